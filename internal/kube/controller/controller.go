// Package controller is Berth's one authority in a cluster. It turns claims and
// PersistentVolumes into assignments for the agents, and their answers back into
// those objects. Kubernetes itself binds claims and places pods.
package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/attachdetach"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/metrics"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// Options are the settings of `berth controller`.
type Options struct {
	Kubeconfig     string
	Namespace      string
	LeaderElect    bool
	MetricsAddress string
	// WipeClasses are the classes whose hand-written local PVs may be wiped.
	WipeClasses []string
	// ReleaseAfter is how long a claim outlives its Node; 0 is for ever.
	ReleaseAfter time.Duration
	Attach       attachdetach.Options
}

type controller struct {
	Options
	client *api.Client
	events record.EventRecorder

	assignments *watchcache.Map[berthv1.Assignment]
	nodes       *watchcache.Map[corev1.Node]
	pvs         *watchcache.Map[corev1.PersistentVolume]
	claims      *watchcache.Map[corev1.PersistentVolumeClaim] // only those that need work
	classes     *watchcache.Map[storagev1.StorageClass]
	classWipes  *watchcache.Map[volume.WipeMethod] // of any provisioner's classes
	capacities  *watchcache.Map[storagev1.CSIStorageCapacity]

	volumeQueue work.Queue[string] // by the PV's name
	nodeQueue   work.Queue[string]
}

// Run runs the controller until the context ends, or its lease is lost.
func Run(ctx context.Context, opts Options) error {
	if opts.ReleaseAfter < 0 || opts.Attach.MaxWait < 0 {
		return errors.New("--release-lost-claims-after and --max-wait-for-unmount cannot be negative")
	}
	client, err := api.Connect(opts.Kubeconfig, "")
	if err != nil {
		return err
	}
	if err := client.Installed(ctx); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if opts.MetricsAddress != "" {
		if err := metrics.Serve(ctx, opts.MetricsAddress, registry, nil); err != nil {
			return err
		}
	}
	lead := func(ctx context.Context) { newController(ctx, client, opts).run(ctx, registry) }
	if opts.LeaderElect {
		return whileLeading(ctx, client, opts.Namespace, lead)
	}
	lead(ctx)
	return nil
}

func newController(ctx context.Context, client *api.Client, opts Options) *controller {
	return &controller{
		Options:     opts,
		client:      client,
		events:      client.Recorder(ctx, "berth-controller", ""),
		volumeQueue: work.New[string](),
		nodeQueue:   work.New[string](),
	}
}

func (c *controller) run(ctx context.Context, registry *prometheus.Registry) {
	assignments := watchcache.Watch[*berthv1.Assignment](c.client.Assignments, "")
	nodes := watchcache.Watch[*corev1.Node](c.client.Core.Nodes(), "")
	pvs := watchcache.Watch[*corev1.PersistentVolume](c.client.Core.PersistentVolumes(), "")
	claims := watchcache.Watch[*corev1.PersistentVolumeClaim](c.client.Core.PersistentVolumeClaims(""), "")
	classes := watchcache.Watch[*storagev1.StorageClass](c.client.Storage.StorageClasses(), "")
	capacities := watchcache.Watch[*storagev1.CSIStorageCapacity](
		c.client.Storage.CSIStorageCapacities(c.Namespace),
		"",
	)

	c.assignments = watchcache.Pick(assignments, watchcache.Whole, assignmentTerms)
	c.nodes = watchcache.Pick(nodes, slimNode, nil)
	c.pvs = watchcache.Pick(pvs, pickPV, pvTerms)
	c.claims = watchcache.Pick(
		claims,
		pickClaim,
		func(claim *corev1.PersistentVolumeClaim) []string { return []string{pvNameOf(claim)} },
	)
	c.classes = watchcache.Pick(classes, pickClass, nil)
	c.classWipes = watchcache.Pick(classes, pickWipe, nil)
	c.capacities = watchcache.Pick(
		capacities,
		pickCapacity,
		func(o *storagev1.CSIStorageCapacity) []string { return []string{o.Annotations[objects.NodeKey]} },
	)
	c.listen()
	attacher := attachdetach.New(
		c.client,
		c.events,
		c.Attach,
		registry,
		attachdetach.Sources{Assignments: c.assignments, Nodes: nodes, PVs: pvs, Claims: claims},
	)

	if watchcache.Await(
		ctx,
		assignments.Start(ctx),
		nodes.Start(ctx),
		pvs.Start(ctx),
		claims.Start(ctx),
		classes.Start(ctx),
		capacities.Start(ctx),
	) != nil {
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { c.volumeQueue.Run(ctx, "volume", c.syncVolume) })
	wg.Go(func() { c.nodeQueue.Run(ctx, "node", c.syncNode) })
	attacher.Run(ctx, func() {
		debug.FreeOSMemory() // what the first lists took
		slog.Info("ready")
	})
	wg.Wait()
}

// listen has each change queue the work that it bears on.
func (c *controller) listen() {
	waitingClaims := func() {
		for _, claim := range c.claims.All() {
			c.volumeQueue.Add(pvNameOf(claim))
		}
	}
	faultyVolumes := func(report *berthv1.Assignment) {
		for _, fault := range report.Inventory().Faults {
			for _, pv := range c.pvs.Find(byID(fault.Volume)) {
				c.volumeQueue.Add(pv.Name)
			}
		}
	}
	onNode := func(node string) {
		faultyVolumes(c.assignments.Get(api.ReportName(node)))
		c.nodeQueue.Add(node)
		for _, pv := range c.pvs.Find(node) {
			c.volumeQueue.Add(pv.Name)
		}
		for _, job := range c.assignments.Find(byNode(node)) {
			c.volumeQueue.Add(job.Spec.Volume.PV)
		}
		waitingClaims()
	}
	c.assignments.OnChange(func(old, now *berthv1.Assignment) {
		if job := cmp.Or(now, old); job.Spec.Task == berthv1.Report {
			faultyVolumes(old)
			onNode(job.Spec.Node)
		} else if job.Spec.Volume != nil && job.Spec.Volume.PV != "" {
			c.volumeQueue.Add(job.Spec.Volume.PV)
			for _, pv := range c.pvs.Find(byID(job.Spec.Volume.ID)) {
				c.volumeQueue.Add(pv.Name)
			}
			if job.Spec.Volume.Discovered {
				c.nodeQueue.Add(job.Spec.Node)
			}
		}
	})
	c.nodes.OnChange(func(old, now *corev1.Node) {
		if !reflect.DeepEqual(old, now) {
			onNode(cmp.Or(now, old).Name)
		}
	})
	runningWipes := func() {
		for _, wipe := range c.assignments.Find(wipes) {
			c.volumeQueue.Add(wipe.Spec.Volume.PV)
		}
	}
	c.classWipes.OnChange(func(_, _ *volume.WipeMethod) { runningWipes() })
	c.pvs.OnChange(func(old, now *corev1.PersistentVolume) {
		pv := cmp.Or(now, old)
		noteIgnored(c, old, now, ignoredInPV)
		c.announceWipeable(old, now)
		if localPath(pv) != "" {
			runningWipes()
		}
		for _, other := range c.sameVolume(pv) {
			c.volumeQueue.Add(other.Name)
		}
		if objects.IsBerthCSI(pv) { // it may be the PV that a node's volume has been waiting for
			for _, report := range c.assignments.Find(byUnconfirmed(volume.IDFor(pv.Spec.CSI.VolumeHandle))) {
				onNode(report.Spec.Node)
			}
		}
		if old != nil && old.Spec.ClaimRef != nil { // it may have been reserved for a claim that waits
			if claim := c.claims.Get(old.Spec.ClaimRef.Namespace + "/" + old.Spec.ClaimRef.Name); claim != nil {
				c.volumeQueue.Add(pvNameOf(claim))
			}
		}
		c.volumeQueue.Add(pv.Name)
		if discovered(pv) {
			c.nodeQueue.Add(pv.Annotations[objects.NodeKey])
		}
	})
	c.claims.OnChange(func(old, now *corev1.PersistentVolumeClaim) {
		for _, claim := range []*corev1.PersistentVolumeClaim{old, now} {
			if claim != nil {
				c.volumeQueue.Add(pvNameOf(claim))
			}
		}
	})
	c.classes.OnChange(func(old, now *storagev1.StorageClass) {
		noteIgnored(c, old, now, ignoredInClass)
		for _, node := range c.nodes.Keys() {
			c.nodeQueue.Add(node)
		}
		waitingClaims()
	})
	c.capacities.OnChange(func(old, now *storagev1.CSIStorageCapacity) {
		c.nodeQueue.Add(cmp.Or(now, old).Annotations[objects.NodeKey])
	})
}

func byNode(name string) string { return "node " + name }

func byID(id volume.ID) string { return "volume " + string(id) }

// wipes is the term that finds all assignments to wipe.
const wipes = "all wipes"

// assignmentTerms finds a volume's assignments by its PV's name, its id and its node.
// It finds a report by its faulty and its unconfirmed volumes, and by the claims of the latter.
func assignmentTerms(job *berthv1.Assignment) (terms []string) {
	for _, fault := range job.Inventory().Faults {
		terms = append(terms, byFault(fault.Volume))
	}
	for _, v := range job.Inventory().Unconfirmed {
		terms = append(terms, byUnconfirmed(v.ID), byClaim(v.Claim))
	}
	if v := job.Spec.Volume; v != nil && v.PV != "" {
		terms = []string{v.PV, byID(v.ID), byNode(job.Spec.Node)}
		if job.Spec.Task == berthv1.Wipe {
			terms = append(terms, wipes)
		}
	}
	return terms
}

// jobs returns a volume's assignments that have one of the tasks.
func (c *controller) jobs(pv string, tasks ...berthv1.Task) []*berthv1.Assignment {
	return slices.DeleteFunc(
		c.assignments.Find(pv),
		func(job *berthv1.Assignment) bool { return !slices.Contains(tasks, job.Spec.Task) },
	)
}

func slimNode(node *corev1.Node) *corev1.Node {
	slim := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable}}
	slim.Name, slim.UID, slim.Labels = node.Name, node.UID, node.Labels
	if api.Ready(node) {
		slim.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	return slim
}

func pickPV(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if objects.IsBerthCSI(pv) || localPath(pv) != "" {
		return pv
	}
	return nil
}

func pvTerms(pv *corev1.PersistentVolume) []string {
	terms := []string{pv.Annotations[objects.NodeKey]}
	if localPath(pv) != "" {
		terms = append(terms, localPVs)
	}
	if objects.IsBerthCSI(pv) {
		terms = append(terms, byID(volume.IDFor(pv.Spec.CSI.VolumeHandle)))
		if ref := pv.Spec.ClaimRef; ref != nil {
			terms = append(terms, byClaim(ref.Namespace+"/"+ref.Name))
		}
	}
	return slices.DeleteFunc(terms, func(term string) bool { return term == "" })
}

func pickClass(class *storagev1.StorageClass) *storagev1.StorageClass {
	if class.Provisioner == volume.CSIDriver {
		return class
	}
	return nil
}

func pickWipe(class *storagev1.StorageClass) *volume.WipeMethod {
	if method := volume.WipeMethod(class.Parameters[volume.ParamWipe]); method != "" {
		return &method
	}
	return nil
}

func pickClaim(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	if claim.DeletionTimestamp == nil && claim.Spec.VolumeName == "" || growing(claim) || hasAttributesClass(claim) {
		return claim
	}
	return nil
}

// pvNameOf returns the name of the PV that a claim has, or would be given.
func pvNameOf(claim *corev1.PersistentVolumeClaim) string {
	return cmp.Or(claim.Spec.VolumeName, "pvc-"+string(claim.UID))
}

// syncVolume does whatever one volume needs, from its claim's first wish to its deletion.
func (c *controller) syncVolume(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var claim *corev1.PersistentVolumeClaim
	pv := c.pvs.Get(name)
	for _, candidate := range c.claims.Find(name) {
		if pv == nil || pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == candidate.UID {
			claim = candidate
		}
	}
	if err := errors.Join(c.provision(ctx, name, claim), c.grow(ctx, name, pv, claim)); err != nil {
		return err
	}
	if pv == nil {
		return c.tidy(ctx, name)
	}
	if objects.IsBerthCSI(pv) && claim != nil && hasAttributesClass(claim) { // a bound claim may be given one
		c.warn(claim, objects.ReasonIgnored, noAttributesClass)
	}
	return errors.Join(c.checkNode(ctx, pv), c.publishHealth(ctx, pv), c.reclaim(ctx, pv))
}

// repeatEventAfter is when an event about a lasting trouble is raised again, before Kubernetes lets it expire.
const repeatEventAfter = 10 * time.Minute

func (c *controller) warn(about runtime.Object, reason, format string, args ...any) {
	c.events.Eventf(about, corev1.EventTypeWarning, reason, format, args...)
}

// patience is how long an agent may be silent before that is worth an event.
const patience = 15 * time.Second

// explain raises an event if an assignment has failed, or has waited for long.
func (c *controller) explain(job *berthv1.Assignment, about runtime.Object, reason string) {
	c.volumeQueue.AddAfter(job.Spec.Volume.PV, repeatEventAfter)
	if early := time.Until(job.CreationTimestamp.Add(patience)); early > 0 && job.Status.Message == "" {
		c.volumeQueue.AddAfter(job.Spec.Volume.PV, early)
		return
	}
	switch node := c.nodes.Get(job.Spec.Node); {
	case node == nil:
		c.warn(
			about,
			reason,
			"it waits for node %s, which no longer exists; bring that node back, or delete the PV to give up on it",
			job.Spec.Node,
		)
	case !api.Ready(node):
		c.warn(about, reason, "it waits for node %s, which is not Ready", job.Spec.Node)
	case job.Outcome() == berthv1.Working:
		c.events.Event(about, corev1.EventTypeNormal, "Working", job.Describe())
	default:
		c.warn(about, reason, "%s", job.Describe())
	}
}
