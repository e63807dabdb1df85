package pool

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Space is a pool's room, in bytes.
type Space struct {
	Total int64 `json:"total"`
	// Free is what new volumes may take, after what is to be kept free.
	Free int64 `json:"free"`
	// KeepFree is what the pool leaves free on its filesystem.
	KeepFree int64 `json:"keepFree"`
	// Filesystem is the same for all pools that share their space.
	Filesystem string `json:"-"`
	// Reserves is whether the pool's filesystem can guarantee space.
	Reserves bool `json:"reserves"`
}

// Space measures the pool. It gives up on a filesystem that does not answer.
func (p Pool) Space() (Space, error) {
	if err := mount.CheckResponsive(p.Path); err != nil {
		return Space{}, fmt.Errorf("pool %s: %w", p.Name, err)
	}
	return p.space()
}

func (p Pool) space() (Space, error) {
	if err := p.Check(); err != nil {
		return Space{}, err
	}
	var st unix.Statfs_t
	if err := unix.Statfs(p.NearestDir(), &st); err != nil {
		return Space{}, fmt.Errorf("pool %s: %w", p.Name, err)
	}
	headroom, err := p.headroom()
	if err != nil {
		return Space{}, fmt.Errorf("pool %s: cannot tell whether it shares kubelet's disk: %w", p.Name, err)
	}
	space := Space{Total: int64(st.Blocks) * st.Bsize}
	space.KeepFree = headroom.Of(space.Total)
	space.Free = max(0, int64(st.Bavail)*st.Bsize-space.KeepFree)
	if space.Filesystem, err = filesystemID(p.NearestDir()); err != nil {
		return Space{}, fmt.Errorf("pool %s: %w", p.Name, err)
	}
	// A reservation holds only on a filesystem that overwrites in place. Btrfs does so for the files that Extend makes.
	switch st.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		space.Reserves = true
	}
	return space, nil
}

// Fits fails with volume.ErrNoSpace if a volume needs more than the pool has free now. It sets nothing aside.
func (p Pool) Fits(more int64, thin bool) error {
	space, err := p.space()
	if err == nil && !thin && more > space.Free {
		return p.noRoom(space, more)
	}
	return err
}

// Full reports whether the pool has so little left that writes to a volume without a reservation fail.
func (p Pool) Full() bool {
	p.KeepFree = &config.Headroom{} // Volumes that exist may use the space that is kept from new ones.
	space, err := p.space()
	return err == nil && space.Free < volume.MiB
}

func (p Pool) noRoom(space Space, need int64) error {
	format := "pool %s has %s free, and this needs %s; " +
		`free some space, ask for less, or make a new volume with thin: "true"`
	if forKubelet := p.KeepFree == nil && space.KeepFree > 0; forKubelet {
		format += "; the pool leaves " + volume.FormatSize(space.KeepFree) + " free for kubelet, whose disk it shares"
	}
	if p.HasDrive() {
		format += "; if its drive has been enlarged, `berth sync` adds that space"
	}
	return volume.Errorf(volume.ErrNoSpace, format, p.Name, volume.FormatSize(space.Free), volume.FormatSize(need))
}
