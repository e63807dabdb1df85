// Package agent is Berth on one node of a cluster. It serves kubelet over CSI, and
// carries out the node's assignments. It watches nothing else, so its load does
// not grow with the cluster.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/csi"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/linux/hostns"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/metrics"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Options are the settings of `berth node`.
type Options struct {
	// Standalone serves CSI alone, with no API server and no kubelet.
	Standalone bool
	Endpoint   string // by default below KubeletDir
	KubeletDir string
	Kubeconfig string
	// EnterHost runs drivers and wipes in the namespaces of process 1.
	EnterHost      bool
	MetricsAddress string
	Version        string
}

type agent struct {
	m      *node.Manager
	disks  disks.Keeper
	onHost func(func() error) error
	health health

	client      *api.Client
	events      record.EventRecorder
	assignments *watchcache.Map[berthv1.Assignment]
	tasks       work.Queue[string]
	reporting   sync.Mutex // held while the list of bound disks is acted on
	confirming  sync.Mutex // held while the marks of unconfirmed volumes are read and changed

	mu      sync.Mutex
	changed chan struct{}                    // closed at the next change of an assignment
	notes   map[volume.ID][]store.Event      // for those whose task is running
	stops   map[types.UID]context.CancelFunc // of the tasks that are running
}

func newAgent(m *node.Manager) *agent {
	a := &agent{
		m:       m,
		disks:   disks.Keeper{Config: m.Config, Store: m.Store},
		onHost:  func(f func() error) error { return f() },
		health:  health{queue: work.New[volume.ID](), findings: map[volume.ID]finding{}},
		changed: make(chan struct{}),
		notes:   map[volume.ID][]store.Event{},
		stops:   map[types.UID]context.CancelFunc{},
	}
	m.Notify = a.notify
	return a
}

// Run runs the agent until the context ends. Volumes stay as they are.
func Run(ctx context.Context, cfg *config.Config, opts Options) error {
	socket, err := csi.SocketPath(
		cmp.Or(opts.Endpoint, filepath.Join(opts.KubeletDir, "plugins", volume.CSIDriver, "csi.sock")),
	)
	if err != nil {
		return err
	}
	m, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer m.Close()
	only, err := lock.Try(m.Store.LockPath(store.NodeLock, store.AgentName))
	if errors.Is(err, lock.ErrHeld) {
		return fmt.Errorf("another `berth node` is running on %s", cfg.Root)
	} else if err != nil {
		return err
	}
	defer only.Release()
	if m.Refusal != nil {
		return m.Refusal
	}

	a := newAgent(m)
	if opts.EnterHost {
		a.onHost = hostns.Do
		if err = m.Drivers.RunOnHost(); err != nil {
			return err
		}
	}
	var registered atomic.Bool
	if opts.MetricsAddress != "" {
		if err := metrics.Serve(
			ctx,
			opts.MetricsAddress,
			metrics.ForNode(m),
			func() bool { return opts.Standalone || registered.Load() },
		); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	server := &csi.Server{Manager: m, Version: opts.Version}
	if opts.EnterHost && !opts.Standalone {
		server.Container = &csi.Container{KubeletDir: opts.KubeletDir, OnHost: a.onHost}
	}
	if !opts.Standalone {
		if err := a.join(ctx, opts.Kubeconfig); err != nil {
			return err
		}
		// Only now, so that running this by mistake where there is no cluster leaves no mark.
		if err := m.Store.MarkCluster(); err != nil {
			return err
		}
		server.Cluster = a
	}
	if err := a.keepUp(ctx); err != nil {
		return err
	}
	var examining sync.WaitGroup
	examining.Go(func() { a.watchHealth(ctx) })
	defer examining.Wait() // before the store is closed
	defer cancel(nil)
	stop, err := server.Serve(ctx, socket)
	if err != nil {
		return err
	}
	defer stop()
	if !opts.Standalone {
		unregister, err := csi.Register(ctx, opts.KubeletDir, socket, func(err error) {
			// Kubelet tries again by itself.
			registered.Store(err == nil)
			if err != nil {
				slog.Error("not registered", "error", err)
			}
		})
		if err != nil {
			return err
		}
		defer unregister()
	}
	slog.Info("ready", "node", cfg.NodeName, "socket", socket)
	<-ctx.Done()
	return nil
}

// join starts the work on assignments. It does not wait for the API server, so
// that a node that boots without one still mounts what is stored on it.
func (a *agent) join(ctx context.Context, kubeconfig string) error {
	client, err := api.Connect(kubeconfig, "")
	if err != nil {
		return fmt.Errorf("%w (or use --standalone)", err)
	}
	a.watchAssignments(ctx, client)
	go a.tasks.Run(ctx, "assignment", a.carryOut)
	return a.watchNode(ctx)
}

// watchAssignments queues each of the node's assignments whenever its spec changes.
func (a *agent) watchAssignments(ctx context.Context, client *api.Client) {
	a.client = client
	a.events, a.tasks = a.client.Recorder(ctx, "berth-node", a.m.Config.NodeName), work.New[string]()
	source := watchcache.Watch[*berthv1.Assignment](a.client.Assignments, "spec.node="+a.m.Config.NodeName)
	a.assignments = watchcache.Pick(source, watchcache.Whole, nil)
	a.assignments.OnChange(func(old, now *berthv1.Assignment) {
		if now != nil && (old == nil || old.UID != now.UID || old.Generation != now.Generation) {
			a.tasks.Forget(now.Name)
			a.tasks.Add(now.Name)
			if now.Spec.Task == berthv1.Revoke {
				go a.halt(now.Spec.Volume.ID) // its task may be stuck on the lost disk
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if now == nil && a.stops[old.UID] != nil {
			a.stops[old.UID]() // as for a wipe that has been taken back
		}
		close(a.changed)
		a.changed = make(chan struct{})
	})
	source.Start(ctx)
}

// notify passes on what a driver has to say: to a running task's answer, and to
// the pods that have the volume.
func (a *agent) notify(v *store.Volume, e store.Event) {
	slog.Info(e.Message, "volume", v.Spec.ID, "reason", e.Reason)
	a.mu.Lock()
	if notes, running := a.notes[v.Spec.ID]; running {
		a.notes[v.Spec.ID] = append(notes, e)
	}
	a.mu.Unlock()
	for _, u := range v.Uses {
		if a.events != nil && u.Pod.Namespace != "" && u.Owner == volume.OwnerCSI {
			a.events.Event(
				api.PodRef(u.Pod.Namespace, u.Pod.Name, u.Pod.UID),
				e.Type(),
				e.Reason,
				"volume "+v.Spec.Name+": "+e.Message,
			)
		}
	}
}

// TrustsRoot implements csi.Cluster. When in doubt, ownership is checked throughout.
func (a *agent) TrustsRoot(ctx context.Context, p volume.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	pod, err := api.Fetch(ctx, a.client.Core.Pods(p.Namespace), p.Name)
	if err != nil {
		slog.Warn("cannot read a pod's fsGroupChangePolicy, so all files are checked", "pod", p, "error", err)
	}
	return pod != nil && objects.UseFor(pod).TrustRoot
}

// Ignored implements csi.Cluster.
func (a *agent) Ignored(p volume.Pod, sentence string) {
	a.events.Event(api.PodRef(p.Namespace, p.Name, p.UID), corev1.EventTypeWarning, api.ReasonIgnored, sentence)
}

// Changed implements csi.Cluster. A mount may have finished a growth, and an
// unmount may let a deletion go on. Either may have ended a fault.
func (a *agent) Changed(id volume.ID) {
	if _, faulty := a.health.faulty()[id]; faulty {
		a.health.queue.Add(id)
	}
	for _, task := range []berthv1.Task{berthv1.Grow, berthv1.Delete} {
		if name := api.AssignmentName(task, id, a.m.Config.NodeName); a.assignments.Get(name) != nil {
			a.tasks.Add(name)
		}
	}
}
