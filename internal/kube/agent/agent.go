// Package agent runs Berth on one node of a cluster. It serves kubelet over CSI, and carries out the Assignments that
// the controller gives to the node. It watches no other resource, so its load does not grow with the cluster.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/csi"
	"github.com/berth-storage/berth/internal/kube/transport"
	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/kube/work"
	"github.com/berth-storage/berth/internal/linux/cgroup"
	"github.com/berth-storage/berth/internal/linux/hostns"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/metrics"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/operation"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Options are the settings of `berth node`.
type Options struct {
	// Standalone serves CSI alone, with no API server and no kubelet.
	Standalone bool
	// Endpoint is the CSI socket. By default it is in kubelet's plugin directory.
	Endpoint   string
	KubeletDir string
	Kubeconfig string
	// EnterHost runs drivers and wipes in the namespaces of process 1.
	EnterHost      bool
	MetricsAddress string
	// TransferPort is where the agent listens while it sends volumes to another.
	TransferPort int
	// TransferRate is how many bytes it may send each second, and how many it may receive. Zero means any number.
	TransferRate int64
	Version      string
}

type agent struct {
	m     *node.Manager
	disks disks.Keeper
	// onHost runs a function in the node's namespaces, if the agent is in a container.
	onHost func(func() error) error
	health health
	limits limitsAnswers
	// shortages is empty in a standalone agent.
	shortages shortages
	// runningWipes has one element for each wipe that has its turn.
	runningWipes chan struct{}

	// These are nil in a standalone agent.
	client      *api.Client
	events      record.EventRecorder
	assignments *watchcache.Map[berthv1.Assignment]
	tasks       work.Queue[string]
	endpoint    *transport.Endpoint
	// transferRate is as in Options.
	transferRate int64

	scanMu        sync.Mutex // scanMu is held while the controller's list of bound disks is acted on.
	unconfirmedMu sync.Mutex // unconfirmedMu is held while the marks of unconfirmed volumes are read and changed.

	mu sync.Mutex
	// changed is closed, and replaced, whenever an assignment changes.
	changed chan struct{}
	// notes collects the events of each volume that is being provisioned.
	notes map[volume.ID][]store.Event
	// cancels has the cancel function of each running task, by the UID of its assignment.
	cancels map[types.UID]context.CancelFunc
}

func newAgent(m *node.Manager) *agent {
	a := &agent{
		m:            m,
		disks:        disks.Keeper{Config: m.Config, Store: m.Store},
		onHost:       func(f func() error) error { return f() },
		health:       health{queue: work.New[volume.ID](), findings: map[volume.ID]finding{}},
		limits:       limitsAnswers{byVolume: map[volume.ID]berthv1.LimitsAnswer{}},
		runningWipes: make(chan struct{}, operation.Wipe.Limit),
		changed:      make(chan struct{}),
		notes:        map[volume.ID][]store.Event{},
		cancels:      map[types.UID]context.CancelFunc{},
	}
	m.Notify = a.notify
	a.initShortages()
	return a
}

// Run runs the agent until the context ends. Volumes stay mounted after that.
func Run(ctx context.Context, cfg *config.Config, opts Options) error {
	defaultEndpoint := filepath.Join(opts.KubeletDir, "plugins", volume.CSIDriver, "csi.sock")
	socket, err := csi.SocketPath(cmp.Or(opts.Endpoint, defaultEndpoint))
	if err != nil {
		return err
	}
	if opts.EnterHost { // The container may see only its own part of the tree, and that read-only.
		cfg.CgroupDir = "/proc/1/root" + string(cgroup.Usual)
	}
	m, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer m.Close()
	agentLock, err := lock.Try(m.Store.LockPath(store.NodeLock, store.AgentName))
	if errors.Is(err, lock.ErrHeld) {
		return fmt.Errorf("another `berth node` is running on %s", cfg.Root)
	} else if err != nil {
		return err
	}
	defer agentLock.Release()
	if m.Refusal != nil {
		return m.Refusal
	}

	a := newAgent(m)
	if opts.EnterHost {
		a.onHost = hostns.Do
		// On the host, the guard of a freeze outlives this container.
		if m.Freezer.Launch, err = hostns.Launcher(); err != nil {
			return err
		}
		m.Drivers.RunWith(m.Freezer.Launch)
		if err = mountPluginDir(cfg.PluginDir); err != nil {
			return err
		}
	}
	var registered atomic.Bool
	if opts.MetricsAddress != "" {
		ready := func() bool { return opts.Standalone || registered.Load() }
		if err := metrics.Serve(ctx, opts.MetricsAddress, metrics.ForNode(m), ready); err != nil {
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
		if err := a.joinCluster(ctx, opts); err != nil {
			return err
		}
		server.Cluster = a
	}
	if err := a.startCleanup(ctx); err != nil {
		return err
	}
	var examining sync.WaitGroup
	examining.Go(func() { a.watchHealth(ctx) })
	defer examining.Wait() // The health checks and the measurements must end before the store is closed.
	defer a.shortages.watcher.Wait()
	defer cancel(nil)
	stop, err := server.Serve(ctx, socket)
	if err != nil {
		return err
	}
	defer stop()
	if !opts.Standalone {
		unregister, err := csi.Register(ctx, opts.KubeletDir, socket, func(err error) {
			// After a failure, kubelet retries the registration by itself.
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

// joinCluster starts the work on assignments. It does not wait for the API server, so that a node that boots without
// one still mounts the volumes that are stored on it.
func (a *agent) joinCluster(ctx context.Context, opts Options) error {
	client, err := api.Connect(opts.Kubeconfig, "")
	if err != nil {
		return fmt.Errorf("%w (or use --standalone)", err)
	}
	// The root is marked only now, so that running an agent by mistake, outside a cluster, leaves no trace.
	if err := a.m.Store.MarkCluster(); err != nil {
		return err
	}
	if err := pool.RecordKubeletDir(a.m.Config.Root, opts.KubeletDir); err != nil {
		return err
	}
	a.transferRate = opts.TransferRate
	if a.endpoint, err = transport.NewEndpoint(":"+strconv.Itoa(opts.TransferPort), opts.TransferRate); err != nil {
		return err
	}
	a.watchAssignments(ctx, client)
	go a.tasks.Run(ctx, "assignment", a.syncAssignment)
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
				// Halt without the queue, because the assignment's previous task may be stuck on the lost disk.
				go a.halt(now.Spec.Volume.ID)
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if now == nil && a.cancels[old.UID] != nil {
			a.cancels[old.UID]() // This stops a wipe that the user has taken back, for example.
		}
		a.transferChanged(old, now)
		close(a.changed)
		a.changed = make(chan struct{})
	})
	source.Start(ctx)
}

// notify passes a volume's event on to the pods that use the volume, and to the answer of a running Provision task.
func (a *agent) notify(v *store.Volume, e store.Event) {
	slog.Info(e.Message, "volume", v.Spec.ID, "reason", e.Reason)
	a.mu.Lock()
	if notes, running := a.notes[v.Spec.ID]; running {
		a.notes[v.Spec.ID] = append(notes, e)
	}
	a.mu.Unlock()
	for _, u := range v.Uses {
		if a.events != nil && u.Pod.Namespace != "" && u.Owner == volume.OwnerCSI {
			pod := api.PodRef(u.Pod.Namespace, u.Pod.Name, u.Pod.UID)
			a.events.Event(pod, e.Type(), e.Reason, "volume "+v.Spec.Name+": "+e.Message)
		}
	}
}
