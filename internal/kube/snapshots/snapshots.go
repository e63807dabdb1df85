// Package snapshots serves Kubernetes' snapshot API, in the place of the sidecar csi-snapshotter. The cluster's common
// snapshot controller makes a content object for each VolumeSnapshot and VolumeGroupSnapshot. This package turns those
// objects into assignments for the agents, and their answers into the objects' status.
//
// The cluster need not have that API. It is picked up when it appears.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/volume"
)

// lookAgainAfter is how often the controller looks at what no watch shows: whether the API has appeared, whether a
// class has changed, and whether an agent has been silent for long.
const lookAgainAfter = 15 * time.Second

// Sources are what this controller shares with the one that it is part of.
type Sources struct {
	Assignments *watchcache.Map[berthv1.Assignment]
	Nodes       *watchcache.Map[corev1.Node]
	// PVsOf returns the PVs that have a volume's handle.
	PVsOf func(volume.ID) []*corev1.PersistentVolume
	// NodeOf returns the node in whose pools a PV's volume is, or says why there is none.
	NodeOf func(*corev1.PersistentVolume) (string, error)
	// NodeWith returns the node that has a snapshot now, which differs from the one in its handle after a move.
	NodeWith func(Handle) string
	// IsMoving reports whether a snapshot is being moved.
	IsMoving func(volume.SnapshotID) bool
	// SourceChanged is called when [Controller.Locate] may give another answer.
	SourceChanged func()
}

// A key names a content object, which may have gone.
type key struct {
	uid     types.UID
	isGroup bool
}

// A Controller serves the snapshot API.
type Controller struct {
	Sources
	client *api.Client
	events record.EventRecorder
	queue  work.Queue[key]

	snapshots       *watchcache.Map[snapshotv1.VolumeSnapshot]
	singles, groups *watchcache.Map[content]
	startSingles    []func(context.Context) <-chan struct{}
	startGroups     []func(context.Context) <-chan struct{}
	// Each is set once its caches are full.
	hasSingles, hasGroups atomic.Bool
}

// New returns a controller. Call it before the watches of the sources are started.
func New(client *api.Client, events record.EventRecorder, sources Sources) *Controller {
	snapshots := watchcache.Watch[*snapshotv1.VolumeSnapshot](client.Snapshots(""), "")
	singles := watchcache.Watch[*snapshotv1.VolumeSnapshotContent](client.SnapshotContents(), "")
	groups := watchcache.Watch[*groupv1.VolumeGroupSnapshotContent](client.GroupContents(), "")
	c := &Controller{Sources: sources, client: client, events: events, queue: work.New[key]()}
	c.snapshots = watchcache.Pick(snapshots, watchcache.Whole, nil)
	c.singles = watchcache.Pick(singles, pickSingle, (*content).terms)
	c.groups = watchcache.Pick(groups, pickGroup, (*content).terms)
	c.startSingles = append(c.startSingles, snapshots.Start, singles.Start)
	c.startGroups = append(c.startGroups, groups.Start)

	c.snapshots.OnChange(func(_, _ *snapshotv1.VolumeSnapshot) { c.sourceChanged() })
	c.singles.OnChange(c.contentChanged)
	c.groups.OnChange(c.contentChanged)
	c.Assignments.OnChange(func(old, now *berthv1.Assignment) { c.queueAssignment(cmp.Or(now, old)) })
	c.Nodes.OnChange(func(old, now *corev1.Node) {
		if c.hasSingles.Load() && (old == nil || now == nil || api.Ready(old) != api.Ready(now)) {
			c.queueAssignments()
		}
	})
	return c
}

func (c *Controller) sourceChanged() {
	if c.hasSingles.Load() {
		c.SourceChanged()
	}
}

func (c *Controller) contentChanged(old, now *content) {
	c.queue.Add(cmp.Or(now, old).key)
	c.sourceChanged()
	if old == nil && now.isImported && c.hasSingles.Load() { // It may name a snapshot whose deletion is under way.
		c.queueAssignments()
	}
}

func (c *Controller) queueAssignment(a *berthv1.Assignment) {
	if s := a.Spec.Snapshots; s != nil {
		c.queue.Add(key{s.ContentUID, s.Group != ""})
	}
}

func (c *Controller) queueAssignments() {
	for _, a := range c.Assignments.All() {
		c.queueAssignment(a)
	}
}

// Run runs the controller until the context ends. The caches of its sources must be full.
func (c *Controller) Run(ctx context.Context) {
	if watchOnceServed(ctx, c.client.SnapshotContents(), c.startSingles) != nil {
		return
	}
	c.hasSingles.Store(true)
	c.SourceChanged()
	slog.Info("serving VolumeSnapshots")
	go func() {
		if watchOnceServed(ctx, c.client.GroupContents(), c.startGroups) == nil {
			c.hasGroups.Store(true)
			c.queueAssignments()
			for _, group := range c.groups.All() {
				c.queue.Add(group.key)
			}
		}
	}()
	c.queue.Run(ctx, "content", c.sync)
}

// watchOnceServed waits until a resource can be listed, and then starts watches and waits for their first lists.
func watchOnceServed[L runtime.Object](
	ctx context.Context, resource watchcache.Lister[L], starts []func(context.Context) <-chan struct{},
) error {
	for warned := false; ; {
		_, err := resource.List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil {
			break
		} else if !apierrors.IsNotFound(err) && !warned && ctx.Err() == nil {
			slog.Warn("cannot list the contents of snapshots", "error", err)
			warned = true
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(lookAgainAfter):
		}
	}
	var synced []<-chan struct{}
	for _, start := range starts {
		synced = append(synced, start(ctx))
	}
	return watchcache.Await(ctx, synced...)
}

// Locate returns the handle of a VolumeSnapshot from which a volume can be made. Otherwise it says why none can.
func (c *Controller) Locate(namespace, name string) (Handle, error) {
	if !c.hasSingles.Load() {
		return Handle{}, api.ErrNoSnapshotAPI
	}
	s := c.snapshots.Get(namespace + "/" + name)
	if s == nil {
		return Handle{}, errors.New("it does not exist")
	}
	if waits := Why(s); waits != "" {
		return Handle{}, errors.New(waits)
	}
	bound := c.singles.Get(*s.Status.BoundVolumeSnapshotContentName)
	switch {
	case bound == nil:
		return Handle{}, fmt.Errorf("it is not a snapshot of the driver %s", volume.CSIDriver)
	case bound.ref.UID != s.UID || len(bound.handles) == 0: // Anybody can name another namespace's content.
		return Handle{}, errors.New("its VolumeSnapshotContent is not bound to it")
	}
	return c.find(bound.handles[0])
}

// find parses a handle, and gives it the node that has its snapshot now.
func (c *Controller) find(handle string) (Handle, error) {
	h, err := parseHandle(handle)
	if err == nil {
		h.Node = c.NodeWith(h)
	}
	return h, err
}
