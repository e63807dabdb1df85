package pool

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/volume"
)

// This file works out how much of a filesystem's free space is held for volumes that share blocks.
//
// The kernel does not know of that space, so a thin or a quota volume could write into it. While anything is owed,
// all that those volumes could still take is therefore held too.

// An account is what the volumes on one filesystem may still take from it.
type account struct {
	// owed is promised to reserved images, for overwriting their shared blocks.
	owed int64
	// unreserved is what all other volumes could take. It is 0 while nothing is owed.
	unreserved int64
}

func (a account) held() int64 { return a.owed + a.unreserved }

// A precision says whether the ledgers' upper bounds will do, or the images are to be measured.
type precision bool

const (
	byBounds    precision = false
	byMeasuring precision = true
)

// MayShare reports whether the pool's filesystem is of a type that can have reflinks.
func (p Pool) MayShare() bool {
	// A pool on a dead server must not hold up the others. One on the caller's own filesystem answers at once.
	st, err := mount.Statfs(p.Path, 500*time.Millisecond)
	t := filesystem.TypeOf(&st)
	return err == nil && (t == filesystem.XFS || t == filesystem.Btrfs)
}

// neighbours returns the pools on this one's filesystem, with this one first.
func (p Pool) neighbours() []Pool {
	pools := []Pool{p}
	var st unix.Statfs_t
	_ = unix.Statfs(p.NearestDir(), &st) // A filesystem of no type has no neighbours.
	own, err := filesystem.MountedID(p.NearestDir())
	if t := filesystem.TypeOf(&st); err != nil || p.config == nil || t != filesystem.XFS && t != filesystem.Btrfs {
		return pools
	}
	for _, other := range All(p.config) {
		if other.Name == p.Name || !other.MayShare() {
			continue
		}
		if id, err := filesystem.MountedID(other.Path); err == nil && id == own {
			pools = append(pools, other)
		}
	}
	return pools
}

// sumLedgers adds up the ledgers of the pools on a filesystem. If proposed is not nil, it stands in for the first's.
func sumLedgers(pools []Pool, proposed ledger, how precision) (a account, err error) {
	for i, p := range pools {
		l := proposed
		if i > 0 || l == nil {
			if l, err = p.readLedger(); err != nil {
				return a, err
			}
		}
		if how == byMeasuring {
			l = p.lowered(l)
		}
		for _, d := range l {
			if d.Thin {
				a.unreserved += d.Bytes
			} else {
				a.owed += d.Bytes
			}
		}
	}
	return a, nil
}

// account returns the account of the pool's filesystem. If proposed is not nil, it stands in for the pool's ledger.
func (p Pool) account(proposed ledger, how precision) (account, error) {
	pools := p.neighbours()
	a, err := sumLedgers(pools, proposed, how)
	if err != nil || a.owed == 0 {
		return account{}, err
	}
	for _, each := range pools {
		files, err := os.ReadDir(each.Path)
		if err != nil && Exists(each.Path) {
			return a, err
		}
		snapshotted := sync.OnceValue(each.thinlySnapshotted)
		for _, file := range files {
			a.unreserved += each.unwritten(file.Name(), snapshotted)
		}
	}
	return a, nil
}

// unwritten returns how much the volume whose data has this file name could take, apart from any debt. The
// keys of what snapshotted returns are the volumes that have snapshots.
func (p Pool) unwritten(name string, snapshotted func() map[volume.ID]bool) int64 {
	e, path := Entry{p, volume.ID(strings.TrimSuffix(name, filepath.Ext(name)))}, filepath.Join(p.Path, name)
	switch path {
	case e.Draft():
		if isForRollback := Exists(e.Image()); isForRollback { // It gets the space of the image that it replaces.
			return 0
		}
		return HolesIn(path)
	case e.Image():
		holes := HolesIn(path)
		if holes == 0 {
			return 0
		}
		if r, err := e.ReadRecord(); err == nil && r.Spec.IsView() {
			return 0
		}
		return holes
	case e.Directory():
		r, _ := e.ReadRecord()          // A directory without a record is not mounted.
		tally, _ := quota.Measure(path) // Without a tally, all of its capacity counts.
		if r.Spec.IsView() {
			return 0
		}
		// Outside btrfs, a tally counts files as the volume's own even if they share blocks with a copy.
		if _, has := snapshotted()[e.ID]; (has || !r.Spec.Source.IsZero()) && !p.OnBtrfs() {
			tally.Exclusive = 0
		}
		return max(0, max(r.Capacity, tally.Limit)-tally.Exclusive)
	}
	return 0
}

// checkCovered fails if, with the proposed ledger, the pool's filesystem would have less free than it holds.
func (e Entry) checkCovered(proposed ledger) error {
	space, err := e.Pool.measureExactly()
	if err != nil {
		return err
	}
	free := space.available - space.KeepFree
	a, err := e.Pool.account(proposed, byBounds)
	if err == nil && a.held() > free {
		a, err = e.Pool.account(proposed, byMeasuring)
	}
	if err != nil || a.owed == 0 || a.held() <= free {
		return err
	}
	own := proposed[e.ID]
	others := ""
	if rest := a.held() - own.Bytes; rest > 0 {
		others = " beside the " + volume.FormatSize(rest) + " that other volumes may come to need"
	}
	advice := "free some space, or give up this volume's guarantee of space by asking for a thin snapshot (--thin) " +
		"or a thin clone (-o thin=true)"
	if own.Thin {
		advice = "free some space: not even a thin one may take what is promised to reserved volumes with snapshots"
	}
	return volume.Errorf(
		volume.ErrNoSpace,
		"pool %s has %s free, and overwriting the shared blocks could take %s%s; %s",
		e.Pool.Name,
		volume.FormatSize(max(0, free)),
		volume.FormatSize(own.Bytes),
		others,
		advice,
	)
}

// Shortfall returns how much more free space the pool needs for the image's shared blocks to be overwritten.
func (e Entry) Shortfall() (int64, error) {
	space, err := e.Pool.measure()
	if err != nil {
		return 0, err
	}
	l, err := e.Pool.readLedger()
	if err != nil {
		return 0, err
	}
	d := l[e.ID]
	l[e.ID] = debt{Bytes: d.Bytes} // Its own need counts, even if that is not promised.
	pools := e.Pool.neighbours()
	a, err := sumLedgers(pools, l, byBounds)
	if err == nil && a.owed > space.available {
		a, err = sumLedgers(pools, l, byMeasuring)
	}
	return max(0, a.owed-space.available), err
}
