package pool

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// Space is a pool's room, in bytes.
type Space struct {
	Total int64 `json:"total"`
	// Free is what new volumes may take, after what is to be kept free.
	Free int64 `json:"free"`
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
	space := Space{Total: int64(st.Blocks) * st.Bsize, Free: max(0, int64(st.Bavail)*st.Bsize-int64(p.KeepFree))}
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
	p.KeepFree = 0 // Volumes that exist may use the space that is kept from new ones.
	space, err := p.space()
	return err == nil && space.Free < volume.MiB
}

func (p Pool) noRoom(space Space, need int64) error {
	format := "pool %s has %s free, and this needs %s; " +
		`free some space, ask for less, or make a new volume with thin: "true"`
	if p.HasDrive() {
		format += "; if its drive has been enlarged, `berth sync` adds that space"
	}
	return volume.Errorf(volume.ErrNoSpace, format, p.Name, volume.FormatSize(space.Free), volume.FormatSize(need))
}
