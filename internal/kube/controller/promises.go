package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/placement"
	"github.com/berth-storage/berth/internal/volume"
)

// This file counts the space that has been promised to claims, and that the nodes' reports do not show as taken yet.
//
// An assignment to provision is such a promise, and outlives the controller. The promises in memory cover the moments
// before the assignment is in the cache, and after it has gone. Each agent has the last word on what fits, so a
// promise that is missed costs only another try.

// promiseLifetime limits a promise in memory, in case its volume is never made or never listed.
const promiseLifetime = 30 * time.Second

type promise struct {
	node    string
	spec    volume.Spec
	expires time.Time
}

type promises struct {
	// deciding is held from the check that volumes fit until they are promised their space.
	deciding sync.Mutex

	mu   sync.Mutex
	byID map[volume.ID]promise
}

func (p *promises) add(node string, specs []volume.Spec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byID == nil {
		p.byID = map[volume.ID]promise{}
	}
	for _, spec := range specs {
		p.byID[spec.ID] = promise{node, spec, time.Now().Add(promiseLifetime)}
	}
}

// drop ends those promises on a node that isOver picks.
func (p *promises) drop(node string, isOver func(volume.ID) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byID, func(id volume.ID, made promise) bool {
		return made.node == node && isOver(id) || !time.Now().Before(made.expires)
	})
}

// on returns the volumes that are promised space on a node.
func (p *promises) on(node string) map[volume.ID]volume.Spec {
	p.mu.Lock()
	defer p.mu.Unlock()
	specs := map[volume.ID]volume.Spec{}
	for id, made := range p.byID {
		if made.node == node && time.Now().Before(made.expires) {
			specs[id] = made.spec
		}
	}
	return specs
}

// storageOf returns a node's pools with all that is promised there, except to the given volumes.
func (c *controller) storageOf(node string, except ...volume.Spec) placement.Storage {
	promised := c.promises.on(node)
	for _, a := range c.assignments.Find(byNode(node)) {
		if a.Spec.Task.Provisions() && !c.endsPromise(a) {
			promised[a.Spec.Volume.ID] = api.SpecFromV1(a.Spec.Volume.VolumeSpec)
		}
	}
	for _, spec := range except {
		delete(promised, spec.ID)
	}
	report := c.report(node) // It is read once, so that the free space and the list of volumes belong together.
	maps.DeleteFunc(promised, func(id volume.ID, _ volume.Spec) bool { return report.Inventory().HasVolume(id) })
	storage := placement.Storage{Node: node, Promised: slices.Collect(maps.Values(promised))}
	if report != nil {
		storage.Inventory = report.Status.Inventory
	}
	return storage
}

// endsPromise reports whether an assignment shows that its volume will take no more space than its node reports.
func (c *controller) endsPromise(a *berthv1.Assignment) bool {
	switch {
	case !a.Spec.Task.Provisions():
		return a.Spec.Task == berthv1.Delete
	case a.Outcome() == berthv1.Done: // An older agent would never list the volume.
		return !c.report(a.Spec.Node).HasFeature(berthv1.FeatureVolumeList)
	}
	return a.Outcome() == berthv1.NoSpace || a.Outcome() == berthv1.Failed
}

// reviewPromises ends the promises in memory that an assignment, which may be nil, has overtaken.
func (c *controller) reviewPromises(a *berthv1.Assignment) {
	switch {
	case a == nil:
	case a.Spec.Task == berthv1.Report:
		c.promises.drop(a.Spec.Node, a.Inventory().HasVolume)
	case a.Spec.Volume != nil && c.endsPromise(a):
		c.promises.drop(a.Spec.Node, func(id volume.ID) bool { return id == a.Spec.Volume.ID })
	}
}

// reserve promises all of the volumes their space on a node, or none. Unless they must fit, it fails only if they
// would take space that is promised to others. The agent then judges the rest, by figures that are never stale.
func (c *controller) reserve(node string, specs []volume.Spec, mustFit bool) error {
	c.promises.deciding.Lock()
	defer c.promises.deciding.Unlock()
	promised := c.promises.on(node)
	needsPromise := func(spec volume.Spec) bool { return promised[spec.ID].ID == "" }
	if !slices.ContainsFunc(specs, needsPromise) {
		return nil
	}
	madeByOlderAgent := func(spec volume.Spec) bool { // Such an agent does not list what it has made.
		a := c.assignments.Get(api.AssignmentName(berthv1.Provision, spec.ID, node))
		return a != nil && a.Spec.Task == berthv1.Provision && a.Outcome() == berthv1.Done && c.endsPromise(a)
	}
	storage := c.storageOf(node, specs...)
	unmade := slices.DeleteFunc(slices.Clone(specs), madeByOlderAgent)
	if err := storage.CheckFit(unmade); err != nil {
		storage.Promised = nil
		if failsOnlyForPromises := storage.CheckFit(unmade) == nil; mustFit || failsOnlyForPromises {
			return err
		}
	}
	c.promise(node, specs...)
	return nil
}

// promise counts volumes against a node's space, and has its capacity published again when that promise lapses.
func (c *controller) promise(node string, specs ...volume.Spec) {
	c.promises.add(node, specs)
	c.nodeQueue.AddAfter(node, promiseLifetime)
}
