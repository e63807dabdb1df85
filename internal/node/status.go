package node

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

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
	if u == nil || u.Publish.Progress != store.Done || u.DriverDir != "" && !shown(u.Target) {
		return false
	}
	if u.Publish.Mounted || u.Covered {
		mounted, _ := mount.Is(u.Dir())
		return mounted
	}
	_, err := os.Lstat(u.Dir())
	return err == nil && u.Publish.Boot == bootID()
}

func (j *job) anyLive() bool { return slices.ContainsFunc(j.Uses, j.m.Live) }

// A State is a volume's condition in one word.
type State string

// The states.
const (
	Pending   State = "Pending"   // wanted, and not there yet
	Mounted   State = "Mounted"   // every use is served
	Broken    State = "Broken"    // mounted, and no longer working
	Idle      State = "Idle"      // kept, with no user
	Lingering State = "Lingering" // its pod has gone, and it has not expired
	Releasing State = "Releasing" // something is left to undo
)

// Status returns a volume's state and, if it waits, one sentence on what for.
func (m *Manager) Status(v *store.Volume) (State, string) { return m.StatusWith(v, m.Faults(v)) }

// StatusWith is Status for a caller that has the volume's faults already.
func (m *Manager) StatusWith(v *store.Volume, faults []Fault) (State, string) {
	state, waits := Mounted, ""
	_, due := v.Due()
	var messages []string
	for _, fault := range faults {
		messages = append(messages, fault.Message)
	}
	working := v.Doing != "" && m.Store.Locked(store.VolumeLock, string(v.Spec.ID))
	switch {
	case len(faults) > 0 && faults[0].Reason.Broken() && !due && m.Mounted(v):
		state = Broken
	case v.Lingers():
		return Lingering, fmt.Sprintf(
			"its pod has gone; the data is at %s until %s",
			m.StagePath(v.Spec),
			v.Expires.Format(time.RFC3339),
		)
	case due:
		state, waits = Releasing, "it is no longer wanted; `berth sync` takes it down"
	case slices.ContainsFunc(v.Uses, func(u *store.Use) bool { return u.Hold == "" && !m.Live(u) }):
		state, waits = Pending, "it is not mounted, as after a reboot; `berth sync` mounts it"
	case v.Spec.Dynamic && v.Provision != store.Done:
		state, waits = Pending, "it has not been made yet; `berth sync` makes it"
	case !slices.ContainsFunc(v.Uses, m.Live):
		state = Idle
	}
	switch {
	case working:
		waits = fmt.Sprintf("driver %s is at the step %q", v.Plan.Driver, v.Doing)
		if v.Problem != "" {
			waits += ", after: " + v.Problem
		}
	case state == Broken:
		return state, strings.Join(messages, "; also, ")
	case v.Growth != nil && v.Growth.Waiting != "" && waits == "":
		waits = fmt.Sprintf("growing to %s: %s", volume.FormatSize(v.Growth.Size), v.Growth.Waiting)
	case v.Problem != "":
		waits = v.Problem
	}
	messages = slices.DeleteFunc(
		messages,
		func(message string) bool { return working || strings.Contains(waits, message) },
	)
	if waits != "" {
		messages = slices.Insert(messages, 0, waits)
	}
	return state, strings.Join(messages, "; also, ")
}
