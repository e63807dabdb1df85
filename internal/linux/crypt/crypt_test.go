package crypt

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// These tests need cryptsetup, but neither root nor device-mapper. Those in test/guest open mappings.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func cheap(passphrase string) Key { return Key{passphrase, 32 << 10} }

// newImage returns the path of an image that reads as zeros.
func newImage(t *testing.T) string {
	if _, err := tool.Find("cryptsetup"); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	image := filepath.Join(t.TempDir(), "v.img")
	must(t, os.WriteFile(image, nil, 0o600))
	must(t, os.Truncate(image, 2*HeaderSize))
	return image
}

// byHand runs cryptsetup as a user would, with the passphrase on its standard input.
func byHand(t *testing.T, passphrase string, args ...string) {
	t.Helper()
	path, err := tool.Find("cryptsetup")
	must(t, err)
	cmd := exec.CommandContext(t.Context(), path, append(args, "-q", "--key-file", "-")...)
	cmd.Stdin = strings.NewReader(passphrase)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestOnlyTheMarkMakesAnImageBlank(t *testing.T) {
	image := newImage(t)
	if blank, err := IsBlank(image); blank || !errors.Is(err, ErrNoHeader) {
		t.Errorf("zeros give %v, %v", blank, err)
	}
	must(t, MarkBlank(image))
	if blank, err := IsBlank(image); !blank || err != nil {
		t.Errorf("the mark gives %v, %v", blank, err)
	}
	h, err := NewHeader(t.Context(), cheap("pass\x00\nphrase\n"), 4096)
	must(t, err)
	defer h.Close()
	must(t, h.WriteInto(image))
	if blank, err := IsBlank(image); blank || err != nil {
		t.Errorf("a header gives %v, %v", blank, err)
	}
	byHand(t, "pass\x00\nphrase\n", "open", "--test-passphrase", image)
}

func TestTheLastPassphraseIsNeverRemoved(t *testing.T) {
	h, err := NewHeader(t.Context(), cheap("old"), 512)
	must(t, err)
	defer h.Close()
	must(t, h.Remove(t.Context(), 0, 1))
	must(t, h.Add(t.Context(), cheap("old"), 0, cheap("new"), 1))
	must(t, h.Remove(t.Context(), 0, 1))
	must(t, h.Remove(t.Context(), 1, 0))
	must(t, h.read(t.Context()))
	if slot, err := h.Find(t.Context(), cheap("new")); slot != 1 || err != nil {
		t.Errorf("the new passphrase gives slot %d, %v", slot, err)
	}
	if _, err := h.Find(t.Context(), cheap("old")); !errors.Is(err, ErrWrongKey) {
		t.Errorf("the old passphrase gives %v", err)
	}
}

func TestASlotThatTakesTooMuchMemoryIsNotTried(t *testing.T) {
	h, err := NewHeader(t.Context(), Key{"p", DefaultMemory + 1<<20}, 512)
	must(t, err)
	defer h.Close()
	if _, err := h.Find(t.Context(), cheap("p")); err == nil || !strings.Contains(err.Error(), "keyMemory to 65Mi") {
		t.Errorf("got %v", err)
	}
	_, err = h.Find(t.Context(), Key{"p", DefaultMemory + 1<<20})
	must(t, err)
}

func TestAHeaderWithAnotherCipherOrLayoutIsRefused(t *testing.T) {
	for _, settings := range [][]string{{"--offset", "4096", "--cipher", "aes-ecb"}, {"--offset", "2048"}} {
		image := newImage(t)
		format := []string{"luksFormat", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", image}
		byHand(t, "p", append(format, settings...)...)
		if _, err := ReadHeader(t.Context(), image); err == nil || !strings.Contains(err.Error(), cipher) {
			t.Errorf("%q gives %v", settings, err)
		}
	}
}

func TestAKeyIsNeverPrinted(t *testing.T) {
	if text := fmt.Sprintf("%v %+[1]v %#[1]v %[1]s", cheap("secret")); strings.Contains(text, "secret") {
		t.Error(text)
	}
}
