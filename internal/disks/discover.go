package disks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// A Disk is one entry of a discovery directory.
type Disk struct {
	// Name is the name of the disk's PV. A drive gets the same name under whichever path it appears.
	Name     string `json:"name"`
	Path     string `json:"path"`
	Device   bool   `json:"device"`
	Capacity int64  `json:"capacity"` // Capacity is 0 if nothing usable is there.
	// Drive is the id of the drive that is mounted at a directory, if it has one.
	Drive string `json:"drive,omitempty"`
	// Unfit says why the disk cannot be offered, and is empty if it can.
	Unfit string `json:"unfit,omitempty"`
	// Used is set if the disk is held back only because it awaits a wipe by Berth.
	Used bool `json:"used,omitempty"`

	From config.Discovery `json:"from"`
}

// Scan lists what the discovery directories hold. It does not look into the
// disks for which offered is true, since their users may be writing to them.
func (k Keeper) Scan(ctx context.Context, offered func(name string) bool) ([]Disk, error) {
	var found []Disk
	for _, from := range k.Config.Discovery {
		entries, err := os.ReadDir(from.Path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Name()[0] == '.' || entry.Name() == "lost+found" {
				continue
			}
			d, err := k.identify(from, entry)
			if err != nil {
				d.Unfit = err.Error()
			}
			if errors.Is(err, errNotMounted) && offered(d.Name) {
				d.Unfit = "nothing is mounted at " + d.Path +
					"; mount its disk, and restart any pod that has started without it"
			}
			if i := slices.IndexFunc(found, func(other Disk) bool { return other.Name == d.Name }); i >= 0 {
				d.Name, d.Unfit = "", "it is the same drive as "+found[i].Path
			}
			if d.Unfit == "" && !offered(d.Name) {
				d.Unfit, d.Used = k.checkRecord(d)
				if d.Unfit == "" {
					d.Unfit = k.inspect(ctx, d)
				}
			}
			found = append(found, d)
		}
	}
	return found, nil
}

var (
	errNotMounted = errors.New("nothing is mounted there; mount its disk, " +
		"or set `directories: true` to offer plain directories")
	errNoStableID = errors.New("the drive has no stable id, such as a serial number; " +
		"give it one, or write its PV by hand")
)

// identify names and measures an entry of a discovery directory, without looking at its contents. The error says why
// the entry cannot be offered. The Disk has a name even then.
func (k Keeper) identify(from config.Discovery, entry fs.DirEntry) (Disk, error) {
	d := Disk{Path: filepath.Join(from.Path, entry.Name()), From: from}
	key := d.Path
	mounted, err := mount.Is(d.Path)
	switch number, notDevice := block.Number(d.Path); {
	case notDevice == nil:
		d.Device, key = true, string(block.Identify(number))
		if d.Capacity, err = block.Size(d.Path); err == nil && d.Capacity == 0 {
			err = errors.New("the device has no medium")
		} else if key == "" {
			key, err = d.Path, errNoStableID
		}
	case err != nil:
	case !entry.IsDir():
		err = errors.New("it is neither a directory nor a link to a block device that is present")
	case !mounted && !from.Directories:
		err = errNotMounted
	default:
		var st unix.Statfs_t
		st, err = mount.Statfs(d.Path, 2*time.Second)
		d.Capacity = int64(st.Blocks) * st.Bsize
		if dirStat := new(unix.Stat_t); err == nil && mounted && unix.Stat(d.Path, dirStat) == nil {
			d.Drive = string(block.Identify(dirStat.Dev))
		}
	}
	d.Name = "local-" + volume.Digest(12, k.Config.NodeName, key)
	return d, err
}

var namePattern = regexp.MustCompile(`^local-[0-9a-f]{12}$`)

// IsName reports whether discovery could have given a disk that name.
func IsName(name string) bool { return namePattern.MatchString(name) }

// checkRecord says why Berth's own record holds a disk back, or returns "". It also reports whether a wipe ends that.
func (k Keeper) checkRecord(d Disk) (why string, used bool) {
	record, err := k.Store.Disk(keyOf(d.Path))
	switch {
	case err == nil && record.Wiping != "":
		return fmt.Sprintf("its wipe has not ended; `berth volume wipe %s` finishes it", d.Name), true
	case err == nil:
		const format = "it was used as %s and has not been wiped; `berth volume wipe %s` erases it"
		return fmt.Sprintf(format, record.PV, d.Name), true
	case !errors.Is(err, volume.ErrNotFound):
		return err.Error(), false
	}
	return "", false
}

// inspect says why a disk may hold somebody's data, or returns "".
func (k Keeper) inspect(ctx context.Context, d Disk) string {
	if d.Device {
		return inspectDevice(ctx, d.Path)
	}
	if err := k.checkProtected(d.Path); err != nil {
		return err.Error()
	}
	if name, err := firstFile(d.Path); err != nil {
		return err.Error()
	} else if name != "" {
		return fmt.Sprintf("it is not empty: it holds %q; it is offered once you have emptied it", name)
	}
	return ""
}

// RemoveLostFound removes the empty lost+found from a free directory, since databases refuse a
// directory that is not empty. Call it for each disk that is about to be offered.
func (d Disk) RemoveLostFound() {
	if d.Unfit == "" && !d.Device {
		filesystem.RemoveLostFound(d.Path)
	}
}

// firstFile returns the name of some entry of a directory, or "" if it has none but an empty lost+found.
func firstFile(path string) (string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(2)
	if err != nil && !errors.Is(err, io.EOF) { // An empty directory gives io.EOF.
		return "", err
	}
	for _, name := range names {
		if name != "lost+found" {
			return name, nil
		}
		if inside, err := firstFile(filepath.Join(path, name)); err != nil || inside != "" {
			return name, err
		}
	}
	return "", nil
}

// inspectDevice says why a block device may be in use or hold somebody's data, or returns "".
func inspectDevice(ctx context.Context, path string) string {
	number, err := block.Number(path)
	switch {
	case err != nil:
		return err.Error()
	case block.Partitioned(number):
		return "it is partitioned"
	case block.Busy(path):
		return "it is in use: mounted, or part of another device"
	}
	found, err := block.Probe(ctx, path)
	if err != nil {
		return err.Error()
	} else if found.Type != "" {
		return "it holds a foreign signature: " + strings.Replace(found.Type, "partitions", "partition table", 1)
	}
	if edges, err := block.Edges(path); err != nil {
		return err.Error()
	} else if !block.Zero(edges) {
		return "it may hold data: its first and last MiB are not zeros"
	}
	return ""
}
