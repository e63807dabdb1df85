package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

// newMachine returns an empty machine whose `berth` is the program that `make build` made.
func newMachine(b *testing.B) *script.Machine {
	m := script.NewMachine(b, "../..")
	m.Env = append(m.Env, "PATH="+m.Expand("$REPO/bin:$PATH"))
	return m
}

// writeManifest writes a file of count documents into the machine's directory.
func writeManifest(b *testing.B, m *script.Machine, file string, count int, document func(i int) string) {
	var text strings.Builder
	for i := range count {
		text.WriteString("---\n" + document(i) + "\n")
	}
	testenv.Must(b, os.WriteFile(filepath.Join(m.Dir, file), []byte(text.String()), 0o600))
}

// apply applies one document, which has no single quote in it.
func apply(b *testing.B, m *script.Machine, document string) {
	m.Must(b, "echo '"+document+"' | berth apply -f -")
}

// pod returns the manifest of a pod with one volume, whose name is v.
func pod(name, source string) string {
	return fmt.Sprintf("{kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: v, %s}]}}", name, source)
}

func podWithClaim(name, claim string) string {
	return pod(name, "persistentVolumeClaim: {claimName: "+claim+"}")
}
