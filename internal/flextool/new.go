// Package flextool implements the `berth flex` commands, for people who write or install FlexVolume drivers. It has a
// template for a new driver, a checker, and the shims through which a stock (unmodified) kubelet uses Berth's built-in
// drivers.
package flextool

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-storage/berth/internal/driver/flex"
)

//go:embed template.sh
var template string

// New writes a working driver into a plugin directory, and returns its path.
func New(dir, name string) (string, error) {
	path, err := flex.Executable(dir, name)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", fmt.Errorf("%w; name another directory, or use sudo", err)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755) //nolint:gosec // it is a program
	if errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("%s exists already, and was left as it is", path)
	} else if err != nil {
		return "", err
	}
	_, err = f.WriteString(strings.ReplaceAll(template, "VENDOR/NAME", name))
	errClose := f.Close()
	return path, cmp.Or(err, errClose)
}
