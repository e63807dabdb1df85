// Package loop attaches files to loop devices and releases them. It identifies a loop device by the device and inode
// numbers of its backing file, since paths can change.
package loop

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/thread"
)

// A Device is an open loop device. It keeps its file for as long as it is open.
type Device struct{ file *os.File }

// Options say how a file is attached.
type Options struct {
	// Autoclear frees the device at its last close. A mounted filesystem holds
	// its device open; a bind-mounted device node does not.
	Autoclear bool
	ReadOnly  bool
	// KeepAllocated stops discards, which would punch holes in the file.
	KeepAllocated bool
	// SectorSize defaults to 512. Direct I/O needs at least that of the disk below.
	SectorSize uint32
}

// Open returns the device that holds the file, and attaches the file if there is none. Hint is the device on which the
// file was last seen. Open must not be called concurrently for the same file.
func Open(path, hint string, opts Options) (*Device, error) {
	d, err := Find(path, hint)
	if errors.Is(err, ErrNotAttached) {
		d, err = attach(path, opts)
	}
	if err != nil {
		return nil, err
	}
	if opts.KeepAllocated && !discardsOff(d.name()) {
		if err := turnOffDiscards(d.name()); err != nil {
			d.Close()
			return nil, fmt.Errorf("cannot turn off discards, which would give away reserved space; "+
				"/sys must be writable: %w", err)
		}
	}
	return d, nil
}

func attach(path string, opts Options) (*Device, error) {
	defer failpoint.Around()()
	// The kernel falls back to buffered I/O where direct I/O cannot work.
	mode, flags := os.O_RDWR, uint32(unix.LO_FLAGS_DIRECT_IO)
	if opts.ReadOnly {
		mode, flags = os.O_RDONLY, flags|unix.LO_FLAGS_READ_ONLY
	}
	if opts.Autoclear {
		flags |= unix.LO_FLAGS_AUTOCLEAR
	}
	backing, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	config := unix.LoopConfig{
		Fd:   uint32(backing.Fd()),
		Size: cmp.Or(opts.SectorSize, 512),
		Info: unix.LoopInfo64{Flags: flags},
	}
	config.Info.File_name = label(path)

	if opts.KeepAllocated {
		refuseDiscards(&config)
		name, replace := takeSpare()
		if replace {
			defer Prepare()
		}
		if name != "" {
			if d, err := configure(name, &config, mode, opts); err == nil {
				return d, nil
			}
		}
	}
	for try := 0; ; try++ {
		d, err := configure("", &config, mode, opts)
		if err == nil {
			return d, nil
		}
		// Another process took or recycled the device between our two calls.
		lostRace := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO) || errors.Is(err, fs.ErrNotExist)
		if !lostRace || errors.Is(err, errNoControl) || try == 500 {
			return nil, fmt.Errorf("attach %s to a loop device: %w", path, err)
		}
		time.Sleep(time.Duration(try) * 100 * time.Microsecond)
	}
}

// configure attaches the named device, or any free one.
func configure(name string, config *unix.LoopConfig, mode int, opts Options) (*Device, error) {
	configureMu.Lock()
	defer configureMu.Unlock()
	if name == "" {
		number, err := control(unix.LOOP_CTL_GET_FREE, 0)
		if err != nil {
			return nil, err
		}
		name = fmt.Sprintf("loop%d", number)
	}
	if !opts.KeepAllocated {
		recycle(name)
	}
	d, err := open(name, mode)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(d.fd(), config); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func open(name string, mode int) (*Device, error) {
	path, err := block.Node(name)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	return &Device{file}, nil
}

// Path returns the device node.
func (d *Device) Path() string { return d.file.Name() }

// Close closes the device. With Options.Autoclear, the last close also detaches its file.
func (d *Device) Close() { _ = d.file.Close() }

// Refresh makes the device as large as its file is now.
func (d *Device) Refresh() error {
	defer failpoint.Around()()
	if err := unix.IoctlSetInt(d.fd(), unix.LOOP_SET_CAPACITY, 0); err != nil {
		return fmt.Errorf("resize %s: %w", d.Path(), err)
	}
	return nil
}

func (d *Device) fd() int      { return int(d.file.Fd()) }
func (d *Device) name() string { return filepath.Base(d.Path()) }

func queueFile(name, setting string) string { return "/sys/block/" + name + "/queue/" + setting }

// CanKeepAllocated reports why Options.KeepAllocated would fail, if it would.
func CanKeepAllocated() error {
	if unix.Access("/sys/block", unix.W_OK) == nil {
		return nil
	} else if _, err := writableSysfs(); err != nil {
		return fmt.Errorf("must be writable, to keep reserved space from being discarded; "+
			"mount it read-write (%w)", err)
	}
	return nil
}

func turnOffDiscards(name string) error {
	defer failpoint.Around()()
	path := queueFile(name, "discard_max_bytes")
	err := os.WriteFile(path, []byte("0"), 0)
	if !errors.Is(err, unix.EROFS) {
		return err
	}
	sys, errMount := writableSysfs()
	if errMount != nil {
		return err
	}
	return os.WriteFile(sys.Path()+strings.TrimPrefix(path, "/sys"), []byte("0"), 0)
}

// writableSysfs returns a detached, writable mount of sysfs. A privileged pod on the host's network needs it, because
// containerd makes that pod's /sys read-only. Each network namespace has its own sysfs, so mounting it from a new
// namespace gives a writable one.
var writableSysfs = sync.OnceValues(func() (sys *mount.Tree, err error) {
	err = thread.Disposable(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			sys, err = mount.New("sysfs", "sysfs", nil)
		}
		return err
	})
	return sys, err
})

// discardsOff reports whether discards were turned off on a device that has them.
func discardsOff(name string) bool {
	zero := func(setting string) bool {
		value, _ := os.ReadFile(queueFile(name, setting))
		return strings.TrimSpace(string(value)) == "0"
	}
	return zero("discard_max_bytes") && !zero("discard_max_hw_bytes")
}
