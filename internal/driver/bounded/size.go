package bounded

import (
	"cmp"
	"sort"
	"strconv"
	"strings"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

// The promise: a volume of capacity N stores N bytes, and fewer than
// 1.1 N + 16 MiB. Each filesystem is made with fixed settings, so that its
// overhead follows from its size, and its image is that much larger than N.

const (
	mib = volume.MiB

	sectorSize = 4096
	// Up to here btrfs shares its space between data and metadata. Beyond, it
	// sets metadata apart in chunks that would be too large a part of less.
	btrfsMixedLimit = 5 * volume.GiB
)

// raw stands in for the filesystem of a volume that has none.
const raw filesystem.Type = ""

// capacityFor rounds a request up to what the filesystem allows.
func capacityFor(t filesystem.Type, request int64) int64 {
	switch t {
	case filesystem.XFS:
		return max(request, t.MinSize())
	case filesystem.Btrfs:
		return max(request, 8*mib)
	case raw:
		return roundUp(request, sectorSize)
	default:
		return max(request, mib)
	}
}

// grownCapacity is capacityFor a volume that exists. The kernel resizes btrfs to
// no less than 256 MiB.
func grownCapacity(t filesystem.Type, request int64) int64 {
	if t == filesystem.Btrfs {
		return max(request, 240*mib)
	}
	return capacityFor(t, request)
}

// imageSize returns the size of the image that holds capacity bytes of files.
func imageSize(t filesystem.Type, capacity int64) int64 {
	var overhead int64
	switch {
	case t == raw:
		return capacity
	case t == filesystem.XFS: // the log, and the space that XFS keeps back
		overhead = 100*mib + capacity/33
	case t == filesystem.Btrfs && capacity <= btrfsMixedLimit:
		overhead = 11*mib + capacity/50
	case t == filesystem.Btrfs:
		overhead = 280*mib + capacity/50
	default: // inode tables, the journal, the kernel's reserve, and a last group too short to use
		overhead = capacity/56 + journalSize(capacity) + max(min(capacity/45, 16*mib), capacity/200) + 5*mib
	}
	return roundUp(capacity+overhead, mib)
}

// Largest returns the most, in whole MiB, that a volume of a kind may ask for where so much is free.
func Largest(free int64, kind volume.Spec) int64 {
	t := filesystem.Type(cmp.Or(strings.ToLower(kind.FSType), "ext4"))
	return mib * int64(sort.Search(int(free/mib), func(below int) bool {
		size := int64(below+1) * mib
		if UnderQuota(kind) {
			return quotaFor(size) > free
		}
		return imageSize(t, capacityFor(t, size)) > free
	}))
}

func journalSize(capacity int64) int64 { return min(max(roundUp(capacity/64, mib), 4*mib), 256*mib) }

// mkfsArgs fixes the settings that imageSize counts on.
func mkfsArgs(t filesystem.Type, capacity int64) []string {
	switch {
	case t == filesystem.XFS:
		return []string{"-b", "size=4096", "-s", "size=4096"}
	case t == filesystem.Btrfs && capacity <= btrfsMixedLimit:
		return []string{"--mixed", "-m", "single", "-d", "single"}
	case t == filesystem.Btrfs:
		return []string{"-m", "single", "-d", "single"}
	}
	// A new image reads as zeros, so nothing needs clearing. With meta_bg, growing
	// only appends, and never moves data.
	return []string{
		"-b", "4096", "-I", "256", "-i", "16384", "-O", "64bit,meta_bg,^resize_inode,metadata_csum,metadata_csum_seed",
		"-J", "size=" + strconv.FormatInt(journalSize(capacity)/mib, 10),
		"-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1",
	}
}

func mountOptions(t filesystem.Type) []string {
	if t == filesystem.Ext4 {
		return []string{"nosuid", "nodev", "noinit_itable"}
	}
	return []string{"nosuid", "nodev"}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
