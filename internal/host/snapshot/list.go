package snapshot

import (
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A View describes a snapshot for a listing.
type View struct {
	Namespace string            `json:"namespace,omitempty"`
	Volume    string            `json:"volume"`
	Name      string            `json:"name"`
	ID        volume.SnapshotID `json:"id"`
	VolumeID  volume.ID         `json:"volumeID"`
	Taken     time.Time         `json:"taken"`
	// Size is the size that the volume had.
	Size int64 `json:"size"`
	// Holds is how many bytes only this snapshot has, and deleting it would free. It is nil if that is not known.
	Holds    *int64 `json:"holds,omitempty"`
	Pool     string `json:"pool,omitempty"`
	Thin     bool   `json:"thin,omitempty"`
	Schedule string `json:"schedule,omitempty"`
	Ready    bool   `json:"ready"`
	// VolumeDeleted is set if the snapshot has outlived its volume.
	VolumeDeleted bool   `json:"volumeDeleted,omitempty"`
	Waiting       string `json:"waiting,omitempty"`
}

// List describes and measures all snapshots, the oldest first.
func List(h *host.Host) ([]View, error) {
	all, err := h.Store.Snapshots()
	return describeAll(h, all), err
}

// Called is List for the snapshots that go by VOLUME@NAME, by NAME, or by the name of their volume.
func Called(h *host.Host, namespace, name string) ([]View, error) {
	found, err := recordsCalled(h, namespace, name)
	return describeAll(h, found), err
}

// AnyCalled reports whether Called would find a snapshot.
func AnyCalled(h *host.Host, namespace, name string) (bool, error) {
	found, err := recordsCalled(h, namespace, name)
	return len(found) > 0, err
}

func recordsCalled(h *host.Host, namespace, name string) ([]*store.Snapshot, error) {
	found, err := h.Store.SnapshotsOfClaim(namespace + "/" + host.ClaimNameFor(name))
	if len(found) > 0 || err != nil {
		return found, err
	}
	return host.SnapshotsCalled(h.Store.Tx, namespace, name)
}

func describeAll(h *host.Host, records []*store.Snapshot) []View {
	isHidden := func(s *store.Snapshot) bool { return s.TemporaryFor != "" && s.Problem == "" }
	records = slices.DeleteFunc(records, isHidden)
	views := make([]View, len(records))
	group := pace.NewGroup() // Side by side, all the snapshots of a pool that does not answer cost one wait.
	for i, s := range records {
		group.Go(func() { views[i] = describe(h, s) })
	}
	group.Wait()
	return views
}

func describe(h *host.Host, s *store.Snapshot) View {
	view := View{
		Name: s.Name, ID: s.ID, VolumeID: s.Of.ID, Taken: s.Taken, Size: s.Capacity, Pool: s.Pool, Thin: s.Thin,
		Schedule: s.Schedule,
	}
	view.Namespace, view.Volume = host.SnapshotVolume(s)
	record, err := store.OrNil(h.Store.Volume(s.Of.ID))
	view.VolumeDeleted = record == nil && err == nil
	switch atWork := h.Store.Locked(store.SnapshotLock, string(s.ID)); {
	case s.Phase == store.SnapshotReady:
		if view.Holds, err = h.Node.Inspect.SnapshotSpace(s); err != nil {
			view.Waiting = err.Error()
		}
		view.Ready = err == nil
	case atWork && s.Phase == store.SnapshotTaking:
		view.Waiting = "it is being taken"
	case atWork:
		view.Waiting = "it is being deleted"
	case s.Problem != "":
		view.Waiting = "its deletion has failed, and `berth sync` tries again: " + s.Problem
	default:
		view.Waiting = "it was interrupted, and is not whole; `berth sync` removes it"
	}
	return view
}
