// Package flex runs FlexVolume drivers, which are executables that take a verb and its arguments and answer in JSON. It
// supports both calling conventions: the legacy one of Kubernetes 1.5 and earlier, and the modern one. It parses
// answers leniently, because real drivers mix log lines with their replies and refuse unknown verbs in their own words.
package flex

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/volume"
)

// ShimMark is in the first lines of each driver that `berth flex install` writes.
const ShimMark = "# Berth's FlexVolume shim."

// A Dir is a plugin directory. It notices when drivers are added, changed or removed.
type Dir struct {
	Path      string
	NodeName  string
	Timeout   time.Duration
	Formatter device.Formatter
	Launch    Launcher     // If set, Launch starts the drivers' processes.
	Observe   func(Result) // If set, Observe receives the result of every call.

	mu     sync.Mutex
	loaded map[string]*slot
}

// A slot holds one driver, so that a slow init delays only that driver's volumes.
type slot struct {
	sync.Mutex
	fingerprint string
	driver      *Driver
}

func (d *Dir) launcher() Launcher {
	if d.Launch != nil {
		return d.Launch
	}
	return (*exec.Cmd).Start
}

var namePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*(/[a-zA-Z0-9][a-zA-Z0-9_.-]*)?$`)

// Executable returns where a driver belongs in a plugin directory.
func Executable(dir, name string) (string, error) {
	if !namePattern.MatchString(name) {
		return "", volume.Errorf(volume.ErrInvalid, "%q is not a driver's name; write VENDOR/NAME", name)
	}
	return filepath.Join(dir, strings.ReplaceAll(name, "/", "~"), filepath.Base(name)), nil
}

// IsShim reports whether the file is one of Berth's own shims.
func IsShim(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, 128)
	n, _ := f.Read(start)
	return bytes.Contains(start[:n], []byte("\n"+ShimMark))
}

// Has reports whether a driver of that name is installed. Berth's own shims do not count.
func (d *Dir) Has(name string) bool {
	path, err := Executable(d.Path, name)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return err == nil && !IsShim(path)
}

// Names lists the installed drivers, including broken ones, but not Berth's shims.
func (d *Dir) Names() []string {
	entries, _ := os.ReadDir(d.Path) // A missing directory has no drivers.
	var names []string
	for _, entry := range entries {
		name := strings.ReplaceAll(entry.Name(), "~", "/")
		info, err := os.Stat(filepath.Join(d.Path, entry.Name()))
		if path, _ := Executable(d.Path, name); err == nil && info.IsDir() && name[0] != '.' && !IsShim(path) {
			names = append(names, name)
		}
	}
	return names
}

// Load returns a driver, after running its init if it is new or has changed.
func (d *Dir) Load(ctx context.Context, name string) (*Driver, error) {
	path, err := Executable(d.Path, name)
	if err != nil {
		return nil, err
	}
	if !d.Has(name) {
		hint := ""
		known := append(d.Names(), volume.Bounded, volume.NFS, volume.BoundedAlias, volume.NFSAlias)
		if near, ok := volume.Nearest(name, known); ok && near != name {
			hint = fmt.Sprintf("; did you mean %q?", near)
		}
		return nil, volume.Errorf(volume.ErrNotFound,
			"driver %s is not installed: put its executable at %s (see --plugin-dir)%s", name, path, hint)
	}
	return d.LoadFile(ctx, name, path)
}

// LoadFile is Load for an executable that may be anywhere.
func (d *Dir) LoadFile(ctx context.Context, name, path string) (*Driver, error) {
	if err := checkPermissions(path); err != nil {
		return nil, fmt.Errorf("driver %s: %w", name, err)
	}
	d.mu.Lock()
	if d.loaded == nil {
		d.loaded = map[string]*slot{}
	}
	if d.loaded[name] == nil {
		d.loaded[name] = &slot{}
	}
	s := d.loaded[name]
	d.mu.Unlock()

	s.Lock()
	defer s.Unlock()
	if fingerprint := fingerprintOf(path); fingerprint != s.fingerprint {
		driver := &Driver{Name: name, Path: path, dir: d}
		if err := driver.init(ctx); err != nil {
			return nil, err
		}
		s.fingerprint, s.driver = fingerprint, driver
	}
	return s.driver, nil
}

// fingerprintOf returns a value that changes whenever a driver's executable or its settings file does.
func fingerprintOf(path string) (fingerprint string) {
	for _, file := range []string{path, settingsPath(path)} {
		var st unix.Stat_t
		_ = unix.Stat(file, &st)
		fingerprint += fmt.Sprint(st.Ino, st.Size, st.Ctim)
	}
	return fingerprint
}

// checkPermissions refuses an executable that anyone but root or the operator could change, since it runs as root.
// The operator is the current user, or the one who ran sudo.
func checkPermissions(path string) error {
	isSudoer := func(id uint32, variable string) bool { return strconv.Itoa(int(id)) == os.Getenv(variable) }
	for _, file := range []string{path, filepath.Dir(path)} {
		var st unix.Stat_t
		if err := unix.Stat(file, &st); err != nil {
			return &fs.PathError{Op: "stat", Path: file, Err: err}
		}
		sticky := st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Mode&unix.S_ISVTX != 0
		executable := st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o111 != 0
		trustedOwner := st.Uid == 0 || int(st.Uid) == os.Geteuid() || isSudoer(st.Uid, "SUDO_UID")
		writableByOthers := st.Mode&0o002 != 0 || st.Mode&0o020 != 0 && !isSudoer(st.Gid, "SUDO_GID")
		switch {
		case file == path && !executable:
			return errors.New(path + " is not an executable file; run `chmod +x` on it")
		case !trustedOwner:
			return fmt.Errorf("%s belongs to user %d, who could change what runs as root; run `chown root` on it",
				file, st.Uid)
		case writableByOthers && !sticky:
			return fmt.Errorf("others can write to %s, and so change what runs as root; run `chmod go-w` on it", file)
		}
	}
	return nil
}
