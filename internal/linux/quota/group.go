package quota

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// group returns the id of the directory's own project or subvolume, or fails with ErrNoGroup.
func (d directory) group() (uint64, error) {
	if !d.btrfs {
		_, id, err := d.project()
		if err == nil && id == 0 {
			err = ErrNoGroup
		}
		return uint64(id), err
	}
	const subvolumeInode = 256 // The root directory of every subvolume has this inode number.
	var st unix.Stat_t
	if err := unix.Fstat(int(d.Fd()), &st); err != nil {
		return 0, err
	} else if st.Ino != subvolumeInode {
		return 0, ErrNoGroup
	}
	request := make([]byte, 4096)
	native.PutUint64(request[8:], subvolumeInode)
	err := d.ioctl(btrfsLookup, request)
	return native.Uint64(request), err
}

// qgroups returns the directory in which btrfs shows its quota groups while they are enabled.
func (d directory) qgroups() (string, error) {
	info := make([]byte, 1024)
	err := d.ioctl(btrfsInfo, info)
	id := info[16:32]
	return fmt.Sprintf("/sys/fs/btrfs/%x-%x-%x-%x-%x/qgroups", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), err
}

// A Tally is a directory's limit and usage, in bytes. A Limit of 0 means that it has none.
type Tally struct {
	Limit, Used int64
	// Exclusive is the part of Used that no btrfs snapshot shares.
	Exclusive int64
}

// Measure reads the limit and usage of a directory that Make created.
func Measure(path string) (t Tally, err error) {
	d, err := open(path)
	if err != nil {
		return t, err
	}
	defer d.Close()
	id, err := d.group()
	if err != nil {
		return t, err
	} else if d.btrfs {
		return d.measureSubvolume(id)
	}
	use := make([]byte, diskQuotaSize)
	err = d.quotactl(getQuota, uint32(id), use)
	used := int64(native.Uint64(use[16:]))
	return Tally{Limit: int64(native.Uint64(use)) * 1024, Used: used, Exclusive: used}, err
}

func (d directory) measureSubvolume(id uint64) (t Tally, err error) {
	dir, err := d.qgroups()
	if err != nil {
		return t, err
	}
	// Data that is written but not yet committed appears only in rsv_data.
	for name, sum := range map[string]*int64{
		"max_referenced": &t.Limit, "referenced": &t.Used, "rsv_data": &t.Used, "exclusive": &t.Exclusive,
	} {
		text, err := os.ReadFile(fmt.Sprintf("%s/0_%d/%s", dir, id, name))
		if err != nil {
			return t, err
		}
		bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return t, err
		}
		*sum += bytes
	}
	return t, nil
}
