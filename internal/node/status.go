package node

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/driver/bounded"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// Live reports whether a use is complete, and the kernel agrees.
func (m *Manager) Live(u *store.Use) bool {
	if u == nil || u.Publish.Progress != store.Done {
		return false
	}
	if u.Publish.Mounted || u.Covered {
		mounted, _ := mount.Is(u.Target)
		return mounted
	}
	_, err := os.Lstat(u.Target)
	return err == nil && u.Publish.Boot == bootID()
}

func (j *job) anyLive() bool { return slices.ContainsFunc(j.Uses, j.m.Live) }

// A State is a volume's condition in one word.
type State string

// The states.
const (
	Pending   State = "Pending"   // wanted, and not there yet
	Mounted   State = "Mounted"   // every use is served
	Idle      State = "Idle"      // kept, with no user
	Lingering State = "Lingering" // its pod has gone, and it has not expired
	Releasing State = "Releasing" // something is left to undo
)

// Status returns a volume's state and, if it waits, one sentence on what for.
func (m *Manager) Status(v *store.Volume) (State, string) {
	state, waits := Mounted, ""
	_, due := v.Due()
	switch {
	case v.Lingers():
		return Lingering, fmt.Sprintf("its pod has gone; the data is at %s until %s", m.StagePath(v.Spec), v.Expires.Format(time.RFC3339))
	case due:
		state, waits = Releasing, "it is no longer wanted; `berth sync` takes it down"
	case slices.ContainsFunc(v.Uses, func(u *store.Use) bool { return u.Hold == "" && !m.Live(u) }):
		state, waits = Pending, "it is not mounted, as after a reboot; `berth sync` mounts it"
	case v.Spec.Dynamic && v.Provision != store.Done:
		state, waits = Pending, "it has not been made yet; `berth sync` makes it"
	case !slices.ContainsFunc(v.Uses, m.Live):
		state, waits = Idle, m.missing(v)
	}
	switch {
	case v.Doing != "" && m.Store.Locked(store.VolumeLock, string(v.Spec.ID)):
		waits = fmt.Sprintf("driver %s is at the step %q", v.Plan.Driver, v.Doing)
		if v.Problem != "" {
			waits += ", after: " + v.Problem
		}
	case v.Link == store.LinkStale:
		waits = errStale.Error()
	case v.Growth != nil && v.Growth.Waiting != "" && waits == "":
		waits = fmt.Sprintf("growing to %s: %s", volume.FormatSize(v.Growth.Size), v.Growth.Waiting)
	case v.Problem != "":
		waits = v.Problem
	}
	return state, waits
}

// missing says why a volume that was made in a pool is not there, or returns "".
func (m *Manager) missing(v *store.Volume) string {
	if v.Facts.Pool != "" && v.Provision == store.Done {
		if err := bounded.Present(m.Config, v.Facts.Pool, v.Spec); err != nil {
			return err.Error()
		}
	}
	return ""
}

// Usage is how full a filesystem is.
type Usage struct {
	Bytes      int64 `json:"bytes"`
	UsedBytes  int64 `json:"usedBytes"`
	FreeBytes  int64 `json:"freeBytes"`
	Inodes     int64 `json:"inodes"`
	UsedInodes int64 `json:"usedInodes"`
}

// statsTimeout keeps a dead server from holding up a listing.
const statsTimeout = 2 * time.Second

// UsageAt measures the filesystem at path.
func (m *Manager) UsageAt(path string) (Usage, error) {
	st, err := mount.Statfs(path, min(statsTimeout, m.Config.DriverTimeout))
	return Usage{
		Bytes: int64(st.Blocks) * st.Bsize, UsedBytes: int64(st.Blocks-st.Bfree) * st.Bsize, FreeBytes: int64(st.Bavail) * st.Bsize,
		Inodes: int64(st.Files), UsedInodes: int64(st.Files - st.Ffree),
	}, err
}

// Usage measures a volume. It fails with ErrNotFound if the volume is not
// mounted, or shares its filesystem with other things.
func (m *Manager) Usage(v *store.Volume) (Usage, error) {
	if i := slices.IndexFunc(v.Uses, m.Live); i >= 0 && v.Plan.Stats {
		return m.UsageAt(v.Uses[i].Target)
	}
	if staged, _ := mount.Is(m.StagePath(v.Spec)); staged && v.Plan.Stats {
		return m.UsageAt(m.StagePath(v.Spec))
	}
	return Usage{}, volume.ErrNotFound
}
