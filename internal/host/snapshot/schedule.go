package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// DefaultSchedule is the name of a schedule that was given none.
const DefaultSchedule = "auto"

// A Plan is what the user asks of a schedule.
type Plan struct {
	Name  string
	Every time.Duration
	Keep  int
	Options
}

func (p Plan) check() error {
	const longestName = 200 // The time is added to it.
	switch {
	case p.Every < time.Second:
		return volume.Errorf(volume.ErrInvalid, "--every must be at least 1s")
	case p.Keep < 1:
		return volume.Errorf(volume.ErrInvalid, "--keep must be at least 1")
	case len(p.Name) > longestName:
		return volume.Errorf(volume.ErrInvalid, "a schedule's name may have at most %d characters", longestName)
	}
	return host.CheckSnapshotName(p.Name)
}

// SetSchedule has snapshots of the named volumes taken from now on, and takes the first if one is due. It replaces
// their schedules of that name, but does not split one, since its snapshots would lose their common instant.
func SetSchedule(ctx context.Context, h *host.Host, namespace string, names []string, plan Plan) error {
	if err := plan.check(); err != nil {
		return err
	}
	volumes, err := findVolumes(h, namespace, names)
	if err != nil {
		return err
	}
	s := &store.Schedule{
		ID: rand.Text(), Name: plan.Name, Every: plan.Every, Keep: plan.Keep, Thin: plan.Thin, MaxPause: plan.MaxPause,
	}
	for _, v := range volumes {
		s.Volumes = append(s.Volumes, v.ID)
	}
	slices.Sort(s.Volumes)
	if err := h.Store.Update(func(tx store.Tx) error {
		left, err := leave(tx, s.Name, s.Volumes)
		if err != nil {
			return err
		}
		if err := checkNoneLeftBehind(tx, left, s.Volumes); err != nil {
			return err
		}
		// Repeating the command, as a provisioning script does, takes no snapshot before its time.
		if len(left) == 1 && slices.Equal(left[0].Volumes, s.Volumes) && left[0].Problem == "" {
			s.ID, s.Last = left[0].ID, left[0].Last
		}
		return tx.PutSchedule(s)
	}); err != nil {
		return err
	}
	h.Report.Changed("schedule "+s.Name, fmt.Sprintf("takes snapshots of %s every %s, and keeps the last %d",
		strings.Join(names, ", "), FormatInterval(s.Every), s.Keep))
	if !h.Store.Locked(store.NodeLock, store.ServeName) {
		h.Report.Note("schedules are run by `berth serve`, which is not running now, and by each `berth sync`")
	}
	if err := RunSchedule(ctx, h, s.ID); err != nil {
		return fmt.Errorf("%w; the schedule stays, and tries again at its next time", err)
	}
	return nil
}

func checkNoneLeftBehind(tx store.Tx, left []store.Schedule, named []volume.ID) error {
	for _, s := range left {
		volumes, _, err := volumesOf(tx, &s)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(volumes, func(v Named) bool { return !slices.Contains(named, v.ID) }); i >= 0 {
			return volume.Errorf(volume.ErrConflict, "schedule %s also has volume %s, whose snapshots are of the same "+
				"instants; name that too, or first take it out with --off", s.Name, host.QualifiedName(volumes[i].Claim))
		}
	}
	return nil
}

// FormatInterval writes a duration as people do, such as 1h for 1h0m0s.
func FormatInterval(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// leave takes volumes out of the schedules of a name. It returns those that had any of them, as they were.
func leave(tx store.Tx, name string, ids []volume.ID) (left []store.Schedule, err error) {
	schedules, err := tx.Schedules()
	isLeaving := func(id volume.ID) bool { return slices.Contains(ids, id) }
	for _, s := range schedules {
		if s.Name != name || !slices.ContainsFunc(s.Volumes, isLeaving) {
			continue
		}
		left = append(left, *s)
		s.Volumes = slices.DeleteFunc(slices.Clone(s.Volumes), isLeaving)
		if err := tx.PutSchedule(s); err != nil {
			return nil, err
		}
	}
	return left, err
}

// EndSchedule takes the named volumes out of the schedule of that name. Their snapshots stay.
func EndSchedule(h *host.Host, namespace string, names []string, schedule string) error {
	volumes, err := findVolumes(h, namespace, names)
	if err != nil {
		return err
	}
	err = h.Store.Update(func(tx store.Tx) error {
		for _, v := range volumes {
			if left, err := leave(tx, schedule, []volume.ID{v.ID}); err != nil {
				return err
			} else if len(left) == 0 {
				return volume.Errorf(volume.ErrNotFound, "volume %s is in no schedule called %s; "+
					"`berth snapshot schedule` lists them", host.GivenName(v.Claim), schedule)
			}
		}
		return nil
	})
	if err == nil {
		h.Report.Changed("schedule "+schedule, "has ended for "+strings.Join(names, ", ")+"; its snapshots stay")
	}
	return err
}

// ScheduleLock returns the name of the NodeLock that is held while a schedule runs.
func ScheduleLock(id string) string { return "schedule-" + id }

// RunSchedule takes a schedule's snapshots if they are due, and then deletes those that it no longer keeps. After a
// failure it deletes none, and waits for its next time, since each try may keep writers waiting.
func RunSchedule(ctx context.Context, h *host.Host, id string) error {
	held, err := h.Store.Lock(ctx, store.NodeLock, ScheduleLock(id))
	if err != nil {
		return err
	}
	defer held.Release()
	s, err := store.OrNil(h.Store.Schedule(id))
	start := time.Now()
	if s == nil || s.Next(start).After(start) {
		return err
	}
	volumes, gone, failure := volumesOf(h.Store.Tx, s)
	if failure == nil && len(volumes) > 0 {
		failure = takeAndPrune(ctx, h, s, volumes)
	}
	if ctx.Err() != nil { // It is due again as soon as anything runs it.
		return failure
	}
	err = h.Store.Update(func(tx store.Tx) error {
		now, err := store.OrNil(tx.Schedule(id))
		if now == nil {
			return err
		}
		now.Volumes = slices.DeleteFunc(now.Volumes, func(id volume.ID) bool { return slices.Contains(gone, id) })
		if now.Last, now.Problem = start, ""; failure != nil {
			now.Problem = failure.Error()
		}
		return tx.PutSchedule(now)
	})
	return host.About("schedule "+s.Name, host.Join(failure, err))
}

// volumesOf sorts a schedule's volumes into those that still have a claim, and those that do not. A new volume of the
// same name is never taken for one that has gone, so that its snapshots do not push out the old one's.
func volumesOf(tx store.Tx, s *store.Schedule) (volumes []Named, gone []volume.ID, err error) {
	for _, id := range s.Volumes {
		pv, err := host.PVOf(tx, id)
		var claim *corev1.PersistentVolumeClaim
		if pv != nil && objects.WasBound(pv) {
			claim, err = store.OrNil(store.Claims.Get(tx, pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name))
		}
		switch {
		case err != nil:
			return nil, nil, err
		case claim == nil || claim.UID != pv.Spec.ClaimRef.UID || claim.DeletionTimestamp != nil:
			gone = append(gone, id)
		default:
			volumes = append(volumes, Named{claim, id})
		}
	}
	return volumes, gone, nil
}

func takeAndPrune(ctx context.Context, h *host.Host, s *store.Schedule, volumes []Named) error {
	name, err := FreeName(h, s.Name+"-", volumes)
	if err != nil {
		return err
	}
	request := node.SnapshotRequest{Name: name, Schedule: s.Name, Thin: s.Thin, MaxPause: s.MaxPause}
	if err := take(ctx, h, volumes, request); err != nil {
		return err
	}
	var failure error
	for _, v := range volumes {
		all, err := host.SnapshotsOfVolume(h.Store.Tx, v.ID)
		// The one just taken is always kept, even if the clock has been set back.
		older := slices.DeleteFunc(all, func(each *store.Snapshot) bool {
			return each.Schedule != s.Name || each.Name == name
		})
		for _, old := range older[:max(0, len(older)+1-s.Keep)] {
			err = host.Join(err, Delete(ctx, h, old, fmt.Sprintf("its schedule keeps only %d", s.Keep)))
		}
		failure = host.Join(failure, err)
	}
	return failure
}
