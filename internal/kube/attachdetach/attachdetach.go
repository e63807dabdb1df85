// Package attachdetach connects the attach machine to a cluster. It turns what the
// API server shows into events, and calls into API writes. It decides nothing.
//
// Berth's own volumes are recorded in assignments alone. In the place of
// Kubernetes' controller it also serves all others, through Nodes' status,
// VolumeAttachments and, for FlexVolume drivers, the agents.
package attachdetach

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
)

// Options are the settings of attaching and detaching.
type Options struct {
	// Replace takes over the work of Kubernetes' attach/detach controller.
	Replace bool
	MaxWait time.Duration
}

// Sources are the watches that are shared with the rest of the controller.
type Sources struct {
	Assignments *watchcache.Map[berthv1.Assignment]
	Nodes       *watchcache.Source[*corev1.Node]
	PVs         *watchcache.Source[*corev1.PersistentVolume]
	Claims      *watchcache.Source[*corev1.PersistentVolumeClaim]
}

// A Controller attaches and detaches.
type Controller struct {
	Options
	client *api.Client
	events record.EventRecorder
	meters meters
	starts []func(context.Context) <-chan struct{}
	queue  work.Queue[attach.Key]
	chores work.Queue[string] // assignments to clear away

	assignments *watchcache.Map[berthv1.Assignment]
	nodes       *watchcache.Map[node]
	pvs         *watchcache.Map[source]
	claims      *watchcache.Map[claim]
	pods        *watchcache.Map[pod]
	attachments *watchcache.Map[attachment]
	drivers     *watchcache.Map[csiDriver]

	mu      sync.Mutex
	started time.Time // zero until all has been listed
	machine *attach.Machine
	timer   *time.Timer
	wanted  map[types.UID][]*source // by pod
	links   map[attach.Key]*link
	ledgers map[string]*ledger
	awaited map[string]attach.Key // by the name of a VolumeAttachment
}

// A link is what is kept beside each of the machine's attachments.
type link struct {
	*source
	job *job // the call under way
}

// A job is one call. Only its key's worker touches it.
type job struct {
	attach.Call
	*source
	withdrawn bool
	seen      bool // the cache has shown the object
	// uid and generation are of the object whose answer is awaited.
	uid        types.UID
	generation int64
}

// New returns a controller. Call it before the sources are started.
func New(
	client *api.Client,
	events record.EventRecorder,
	opts Options,
	registry prometheus.Registerer,
	shared Sources,
) *Controller {
	c := &Controller{
		Options:     opts,
		client:      client,
		events:      events,
		queue:       work.New[attach.Key](),
		chores:      work.New[string](),
		assignments: shared.Assignments,
		machine: attach.New(
			opts.MaxWait,
		),
		wanted:  map[types.UID][]*source{},
		links:   map[attach.Key]*link{},
		ledgers: map[string]*ledger{},
		awaited: map[string]attach.Key{},
	}
	c.meters = newMeters(registry, func() (counts attach.Counts) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.machine.Counts()
	})
	pods := watchcache.Watch[*corev1.Pod](client.Core.Pods(""), "spec.nodeName!=")
	attachments := watchcache.Watch[*storagev1.VolumeAttachment](client.Storage.VolumeAttachments(), "")
	drivers := watchcache.Watch[*storagev1.CSIDriver](client.Storage.CSIDrivers(), "")
	c.nodes = watchcache.Pick(shared.Nodes, c.pickNode, nil)
	c.pvs = watchcache.Pick(shared.PVs, c.pickPV, nil)
	c.claims = watchcache.Pick(shared.Claims, pickClaim, nil)
	c.pods = watchcache.Pick(pods, c.pickPod, (*pod).terms)
	c.attachments = watchcache.Pick(attachments, pickAttachment, nil)
	c.drivers = watchcache.Pick(drivers, pickDriver, nil)
	listen(c, c.nodes, c.onNode)
	listen(c, c.pvs, c.onPV)
	listen(c, c.claims, c.onClaim)
	listen(c, c.pods, c.onPod)
	listen(c, c.assignments, c.onAssignment)
	listen(c, c.attachments, c.onAttachment)
	listen(c, c.drivers, c.onDriver)
	c.starts = append(c.starts, pods.Start)
	if opts.Replace {
		c.starts = append(c.starts, attachments.Start, drivers.Start, c.watchForStock)
	}
	return c
}

// listen calls f under the lock, for the changes that come after the start.
func listen[V any](c *Controller, m *watchcache.Map[V], f func(old, now *V)) {
	m.OnChange(func(old, now *V) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.started.IsZero() {
			f(old, now)
		}
	})
}

// Run works until the context ends. The shared sources must have been listed.
func (c *Controller) Run(ctx context.Context, ready func()) {
	var synced []<-chan struct{}
	for _, start := range c.starts {
		synced = append(synced, start(ctx))
	}
	if watchcache.Await(ctx, synced...) != nil {
		return
	}
	c.rebuild()
	ready()
	go c.chores.Run(ctx, "assignment", c.clear)
	c.queue.Run(ctx, "attachment", c.carryOut)
}

// rebuild tells the machine all that the API holds, and then lets it act.
func (c *Controller) rebuild() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(time.Hour, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.step(attach.Tick{})
	})
	for _, p := range c.pods.All() {
		c.onPod(nil, p)
	}
	for _, n := range c.nodes.All() {
		c.onNode(nil, n)
	}
	for _, a := range c.assignments.All() {
		c.onAssignment(nil, a)
	}
	for _, a := range c.attachments.All() {
		c.onAttachment(nil, a)
	}
	for key, l := range c.links {
		if c.nodes.Get(string(key.Node)) == nil {
			c.step(attach.Node{Name: key.Node, Deleted: true})
			if c.Replace {
				c.ledgers[string(key.Node)] = &ledger{devices: map[attach.VolumeID]string{}}
			}
		}
		if l.kind == csiKind && !c.attachments.Get(l.attachmentName(key.Node)).stands() {
			c.step(attach.Doubt{Key: key})
		}
	}
	c.started = time.Now()
	c.step(attach.Start{})
}

// step gives the machine one event, and passes on its actions. The lock is held.
func (c *Controller) step(e attach.Event) {
	for _, action := range c.machine.Step(time.Now(), e) {
		switch a := action.(type) {
		case attach.Call:
			l := c.links[a.Key]
			l.job = &job{Call: a, source: l.source}
			c.queue.Add(a.Key)
			if a.Cause != "" {
				c.meters.forced.WithLabelValues(string(a.Cause)).Inc()
				slog.Warn("forcing a detach", "volume", l.name, "node", a.Node, "cause", a.Cause)
			}
		case attach.Forgotten:
			if l := c.links[a.Key]; l.job != nil {
				delete(c.awaited, l.attachmentName(a.Node))
			}
			delete(c.links, a.Key)
		case attach.Notice:
			about := api.PodRef(a.Pod.Namespace, a.Pod.Name, string(a.Pod.ID))
			if a.Waiting {
				c.events.Event(about, corev1.EventTypeWarning, "FailedAttachVolume", a.Text)
			} else {
				c.events.Event(about, corev1.EventTypeNormal, "SuccessfulAttachVolume", a.Text)
				c.meters.waits.Observe(a.Waited.Seconds())
			}
		}
	}
	if next := c.machine.Next(); !next.IsZero() {
		c.timer.Reset(time.Until(next))
	}
}

// link returns the link of a volume and a node, making it if it is new.
func (c *Controller) link(s *source, node string) *link {
	key := s.key(node)
	if c.links[key] == nil {
		c.links[key] = &link{source: s}
	}
	return c.links[key]
}

// found reports the record of an attachment.
func (c *Controller) found(s *source, node string, finding attach.Finding, since time.Time) {
	c.step(attach.Found{Volume: c.link(s, node).volume(), Node: attach.NodeName(node), Finding: finding, Since: since})
}

// poke has the call that awaits an object looked at again. It reports whether there is one.
func (c *Controller) poke(key attach.Key) bool {
	l := c.links[key]
	if l != nil && l.job != nil {
		c.queue.Add(key)
	}
	return l != nil && l.job != nil
}
