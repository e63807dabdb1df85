package daemon

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/docker"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// spotChecks is how many pods and lingering volumes that were in order each pass looks at again. On a small machine
// that is all of them.
const spotChecks = 16

// A planner keeps the agenda of `serve` up to date. A pass reads only what has changed in the store, so that
// work on one volume costs the same however many there are. An unmount by hand changes nothing there, so the
// planner also makes a few spot checks on each pass, and reads everything once in each verifyEvery.
type planner struct {
	host     *host.Host     // The agendas were made for this host's configuration.
	readAll  time.Time      // Everything was last read at this time.
	revision store.Revision // The agendas include all writes up to this one.
	// agendas has an entry for each pod and each volume, and for the claims and PVs that need something.
	agendas map[store.Key]reconcile.Agenda
	// users has the pods that use a volume. Their agendas depend on its record.
	users   map[store.Key][]store.Key
	growing autoGrowing
	// watchFills, unless it is nil, is told on each pass which volumes are to be measured for automatic growth.
	watchFills func([]volume.ID)
}

// reset makes the next pass read everything.
func (p *planner) reset() { p.host = nil }

// plan returns what the machine needs now.
func (p *planner) plan(h *host.Host) (reconcile.Agenda, error) {
	if err := p.update(h); err != nil {
		p.reset()
		return reconcile.Agenda{}, err
	}
	if p.watchFills != nil {
		p.watchFills(p.growing.mounted())
	}
	all, err := reconcile.PlanSnapshots(h)
	if err != nil {
		return all, err
	}
	hasVolumes := false
	for key, a := range p.agendas {
		all.Add(a)
		hasVolumes = hasVolumes || key.Kind == store.VolumeKind
	}
	if hasVolumes || len(h.Config.Discovery) > 0 {
		check := func(ctx context.Context) error { return reconcile.CheckHealth(ctx, h) }
		all.Checks = append(all.Checks, machineTask("health", check))
	}
	return all, nil
}

// nextFullRead returns when everything is to be read again, or the zero time on an empty machine.
func (p *planner) nextFullRead() time.Time {
	if len(p.agendas) == 0 {
		return time.Time{}
	}
	return p.readAll.Add(verifyEvery)
}

func (p *planner) update(h *host.Host) error {
	if h != p.host || time.Since(p.readAll) >= verifyEvery {
		return p.readEverything(h)
	}
	changed, revision, err := h.Store.ChangesSince(p.revision)
	if errors.Is(err, store.ErrTooOld) {
		return p.readEverything(h)
	} else if err != nil {
		return err
	}
	p.revision = revision
	stale := p.changingUnrecorded()
	for _, key := range changed {
		stale[key] = true
	}
	// Volumes go first, since each makes the pods stale that used it before, or that use it now.
	for key := range stale {
		if key.Kind != store.VolumeKind {
			continue
		}
		before := p.users[key]
		if err := p.reread(key); err != nil {
			return err
		}
		for _, pod := range append(before, p.users[key]...) {
			stale[pod] = true
		}
		delete(stale, key)
	}
	for key := range stale {
		if err := p.reread(key); err != nil {
			return err
		}
	}
	return nil
}

// changingUnrecorded returns the pods and volumes whose needs may have changed without a write to the store,
// because they depend on a lock, a mount or the time. A map's order is random, and so are the spot checks.
func (p *planner) changingUnrecorded() map[store.Key]bool {
	keys, spotChecksLeft, now := map[store.Key]bool{}, spotChecks, time.Now()
	for key, a := range p.agendas {
		isPod, lingers := key.Kind == store.Pods.Kind, !a.Expiry.IsZero()
		unfinished := (isPod || key.Kind == store.VolumeKind) && len(a.Tasks)+len(a.Runs) > 0
		switch {
		case unfinished, lingers && !now.Before(a.Expiry):
			keys[key] = true
		case (isPod || lingers) && spotChecksLeft > 0:
			keys[key] = true
			spotChecksLeft--
		}
	}
	return keys
}

func (p *planner) readEverything(h *host.Host) error {
	revision, err := h.Store.Revision() // This comes first, so that a write during the reading counts as a change.
	if err != nil {
		return err
	}
	all, err := reconcile.ReadInventory(h)
	if err != nil {
		return err
	}
	*p = planner{
		host: h, readAll: time.Now(), revision: revision,
		agendas: map[store.Key]reconcile.Agenda{}, users: map[store.Key][]store.Key{},
		growing: newAutoGrowing(), watchFills: p.watchFills,
	}
	for _, pod := range all.Pods {
		p.agendas[store.Pods.Key(pod)] = planPod(h, pod)
	}
	for _, claim := range all.Claims {
		p.keepIfNeeded(store.Claims.Key(claim), reconcile.PlanClaim(h, claim))
	}
	for _, pv := range all.PVs {
		p.keepPV(pv)
	}
	for _, v := range all.Volumes {
		p.keepVolume(v)
	}
	return nil
}

// reread replaces the agenda of one object or volume, which may have gone.
func (p *planner) reread(key store.Key) error {
	h := p.host
	delete(p.agendas, key)
	delete(p.users, key)
	p.growing.forget(key)
	switch key.Kind {
	case store.Pods.Kind:
		pod, err := store.OrNil(store.Pods.Get(h.Store.Tx, key.Namespace, key.Name))
		if pod == nil {
			return err
		}
		p.agendas[key] = planPod(h, pod)
	case store.Claims.Kind:
		claim, err := store.OrNil(store.Claims.Get(h.Store.Tx, key.Namespace, key.Name))
		if claim == nil {
			return err
		}
		p.keepIfNeeded(key, reconcile.PlanClaim(h, claim))
	case store.PVs.Kind:
		pv, err := store.OrNil(store.PVs.Get(h.Store.Tx, "", key.Name))
		if pv == nil {
			return err
		}
		p.keepPV(pv)
	case store.VolumeKind:
		v, err := store.OrNil(h.Store.Volume(volume.ID(key.Name)))
		if v == nil {
			return err
		}
		p.keepVolume(v)
	}
	return nil
}

func (p *planner) keepIfNeeded(key store.Key, a reconcile.Agenda) {
	if len(a.Tasks) > 0 {
		p.agendas[key] = a
	}
}

func (p *planner) keepPV(pv *corev1.PersistentVolume) {
	p.keepIfNeeded(store.PVs.Key(pv), reconcile.PlanPV(p.host, pv))
	p.growing.keepPV(pv)
}

func volumeKey(id volume.ID) store.Key { return store.Key{Kind: store.VolumeKind, Name: string(id)} }

func (p *planner) keepVolume(v *store.Volume) {
	key := volumeKey(v.Spec.ID)
	p.growing.keepVolume(v)
	a := reconcile.PlanVolume(p.host, v)
	a.Add(reconcile.PlanMove(p.host, v))
	p.agendas[key] = a
	for _, u := range v.Uses {
		pod := store.Key{Kind: store.Pods.Kind, Namespace: u.Pod.Namespace, Name: u.Pod.Name}
		p.users[key] = append(p.users[key], pod)
	}
}

// planPod returns what a pod needs. Unlike `berth sync`, the daemon leaves a pod alone that has its volumes.
func planPod(h *host.Host, pod *corev1.Pod) (a reconcile.Agenda) {
	owner := host.OwnerOf(pod)
	lacksVolumes := owner.Lasts() && (pod.Status.Message != "" || !h.PodReady(pod))
	if lacksVolumes || h.PodTerminated(pod) {
		a.Tasks = []reconcile.Task{reconcile.PodTask(h, pod)}
	} else if owner == volume.OwnerRun {
		a.Runs = []*corev1.Pod{pod}
	}
	a.Checks = append(docker.Checks(h, pod), reconcile.ProjectionChecks(h, pod)...)
	return a
}

// machineTask returns a task that belongs to no object.
func machineTask(name string, run func(context.Context) error) reconcile.Task {
	return reconcile.Task{Subject: name, Scope: store.NodeLock, Name: name, Run: run}
}
