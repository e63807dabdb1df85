package pool

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

// Extend makes the image at path size bytes long, and creates it if need be. Unless the image is thin, the pool's
// filesystem allocates all of those bytes. After a failure the image has its old size.
func (p Pool) Extend(ctx context.Context, path string, size int64, thin bool) error {
	defer failpoint.Around()()
	held, err := p.Lock(ctx)
	if err != nil {
		return err
	}
	defer held.Release()
	image, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if errors.Is(err, unix.ENOSPC) {
		return volume.Errorf(volume.ErrNoSpace, "pool %s is full: 0 bytes are free", p.Name)
	} else if err != nil {
		return err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	if info.Size() == 0 {
		filesystem.OverwriteInPlace(image)
	}
	if thin {
		if err := p.Fits(size-info.Size(), thin); err != nil {
			return err
		}
		if err := image.Truncate(size); err != nil {
			const format = "pool %s cannot hold a file of %s: %w"
			return volume.Errorf(volume.ErrInvalid, format, p.Name, volume.FormatSize(size), err)
		}
		return nil
	}
	return p.allocate(image, info.Size(), size)
}

// allocate reserves the space by which an image grows. After a failure it gives back what it has taken.
func (p Pool) allocate(image *os.File, from, to int64) error {
	space, err := p.space(to - from)
	if err != nil {
		return err
	}
	switch {
	case !space.Reserves:
		err = unix.EOPNOTSUPP
	case to-from > space.Free:
		err = unix.ENOSPC
	default:
		if err = fallocate(image, from, to); err != nil {
			if err := image.Truncate(from); err != nil {
				return err
			}
		}
	}
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return volume.Errorf(volume.ErrInvalid, "the filesystem of pool %s (%s) cannot guarantee space; "+
			`set thin: "true", or use another pool`, p.Name, p.Path)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT), errors.Is(err, unix.EFBIG):
		return p.noRoom(space, to-from)
	}
	return err
}

func fallocate(image *os.File, from, to int64) error {
	for {
		if err := unix.Fallocate(int(image.Fd()), 0, from, to-from); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// FillHoles allocates again whatever part of an image has lost its space.
func FillHoles(path string) error {
	defer failpoint.Around()()
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return err
	}
	// XFS requires as much free space as the range is long, even if the range is allocated already. So the steps get
	// smaller on a pool that is nearly full.
	const leastStep = 64 << 10
	step := max(16*volume.MiB, volume.RoundUp(info.Size()/64, volume.MiB))
	for at := int64(0); at < info.Size(); {
		err := fallocate(image, at, min(at+step, info.Size()))
		switch {
		case errors.Is(err, unix.ENOSPC) && step > leastStep:
			step /= 2
		case err != nil:
			return fmt.Errorf("reserve space for %s: %w", path, err)
		default:
			at += step
		}
	}
	return nil
}

// ReserveAgain fills the holes of an image, if the pool has room for all of them.
// Taking less would only starve the pool's thin volumes.
func (e Entry) ReserveAgain() error {
	missing := HolesIn(e.Image())
	if missing == 0 {
		return nil
	}
	space, err := e.Pool.space(missing)
	if err != nil || !space.Reserves || missing > space.available-space.KeepFree-space.owed {
		return err
	}
	return FillHoles(e.Image())
}

// HolesIn returns how much less room an image takes than its size.
func HolesIn(path string) int64 {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return 0
	}
	return max(0, st.Size-st.Blocks*512)
}

// ReplaceImage gives the draft the place of the image, whose space it takes over unless it is thin.
func (e Entry) ReplaceImage(ctx context.Context, thin bool) error {
	held, err := e.Pool.Lock(ctx) // No new volume may take the space that is free in between.
	if err != nil {
		return err
	}
	defer held.Release()
	if err := durable.Rename(e.Draft(), e.Image()); err != nil || thin {
		return err
	}
	// The filesystem frees the old image only once it has flushed. Holes that remain are reported as a fault.
	_ = durable.SyncFilesystem(e.Pool.Path)
	_ = FillHoles(e.Image())
	return nil
}
