package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// OptionEncrypted says whether a bounded volume's image is kept in the format LUKS2.
	OptionEncrypted = "encrypted"
	// ParamKeyFile is the path of the file that has an encrypted volume's passphrase, on one machine. Like
	// ParamAutoGrowTo, it is Berth's own only for the bounded driver.
	ParamKeyFile = "keyFile"
	// SecretPassphrase is the entry of a Secret that has the passphrase.
	SecretPassphrase = "encryptionPassphrase"
)

// ErrNoKey means that an encrypted volume's passphrase is needed, and is missing or wrong.
var ErrNoKey = fmt.Errorf("no key: %w", ErrRefused)

// Encrypted reports whether the spec of a volume in a pool asks for encryption. A value that cannot be read counts as
// asking, so that the driver gets to refuse it.
func (s Spec) Encrypted() bool {
	asks, err := BoolOption(s.Options, OptionEncrypted, false)
	return asks || err != nil
}

// A Passphrase opens an encrypted volume. Every byte of it counts, as in a key file of cryptsetup.
type Passphrase string

// Format keeps the passphrase out of anything that is printed.
func (Passphrase) Format(f fmt.State, _ rune) { fmt.Fprint(f, "a passphrase") }

// maxPassphrase is the most that cryptsetup reads from a key file.
const maxPassphrase = 8 * MiB

// ReadPassphrase reads all of a passphrase. Origin says where it comes from, for errors.
func ReadPassphrase(from io.Reader, origin string) (Passphrase, error) {
	data, err := io.ReadAll(io.LimitReader(from, maxPassphrase+1))
	switch {
	case err != nil:
		return "", Errorf(ErrNoKey, "%s cannot be read: %w", origin, err)
	case len(data) == 0:
		return "", Errorf(ErrNoKey, "%s is empty", origin)
	case len(bytes.TrimSpace(data)) == 0:
		return "", Errorf(ErrNoKey, "%s has only white space", origin)
	case int64(len(data)) > maxPassphrase:
		return "", Errorf(ErrNoKey, "%s is longer than %s, the limit for a key", origin, FormatSize(maxPassphrase))
	}
	return Passphrase(data), nil
}

// ReadKeyFile reads the passphrase in a file that will be read again at each mount, and so must be a regular one.
func ReadKeyFile(path string) (Passphrase, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // Opening a named pipe would block.
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return "", Errorf(ErrNoKey, "the key file %s cannot be read: %v", path, failure.Err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", Errorf(ErrNoKey, "the key file %s is not a regular file, which Berth could read again at each "+
			"mount; to keep a key off the disks, put its file in /run after each boot", path)
	}
	return ReadPassphrase(f, "the key file "+path)
}

// A KeyChange is the journal of a change of passphrase. In between its steps, both passphrases open the volume.
type KeyChange struct {
	// From and To are the key slots of the old passphrase and of the new one.
	From int `json:"from"`
	To   int `json:"to"`
	// Committed is set once the old passphrase is to be removed. Until then the new one is removed after a crash.
	Committed bool `json:"committed,omitempty"`
}

// A Rekeyer changes the passphrase of an encrypted volume, which may be in use.
type Rekeyer interface {
	// CheckKey fails with ErrNoKey if the volume's key file can be read, and does not open it. It changes nothing, and
	// may run beside any other call.
	CheckKey(ctx context.Context, v *Volume) error
	// AddKey makes a passphrase open the volume. If it has to change the volume for that, it first sets and saves the
	// volume's KeyChange. The present passphrase may be empty, and is needed only then.
	AddKey(ctx context.Context, v *Volume, present, added Passphrase) error
	// FinishKeyChange removes the passphrase that the volume's KeyChange, if it has one, does not keep. It also stores
	// the path of the volume's key file with the volume. It needs no passphrase.
	FinishKeyChange(ctx context.Context, v *Volume) error
}
