package daemon

import (
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/store"
)

const (
	firstBackoff = 500 * time.Millisecond
	lastBackoff  = 2 * time.Minute
	// verifyEvery is how often the checks are repeated.
	verifyEvery = time.Minute
	// debounce gathers a burst of changes into one pass.
	debounce = 50 * time.Millisecond
	// bootPatience is how long the units that start after Berth wait for a stuck volume.
	bootPatience = 30 * time.Second
)

// A server runs each task in a goroutine of its own, so that a stuck one delays no other.
type server struct {
	current atomic.Pointer[host.Host] // Each reload replaces it.
	wake    chan struct{}
	work    sync.WaitGroup
	planner planner // Only the loop uses it.
	// replan is set when something outside the store has changed, so that the planner must read everything.
	replan atomic.Bool

	mu           sync.Mutex
	retries      map[string]*retry // Each task has an entry for as long as it is on the agenda.
	awaitedRuns  map[string]bool   // These are the UIDs of the pods of `berth run` commands that are being watched.
	disksChanged bool
}

// A retry is the state of one task between its attempts.
type retry struct {
	running      bool
	mayTakeHours bool
	backoff      time.Duration
	next         time.Time
	lastError    string // The same failure is not logged twice.
}

func newServer(h *host.Host) *server {
	s := &server{
		wake: make(chan struct{}, 1), retries: map[string]*retry{}, awaitedRuns: map[string]bool{}, disksChanged: true,
	}
	s.current.Store(h)
	return s
}

// host returns the host of the present configuration. A piece of work asks once, and so has one configuration from
// its start to its end.
func (s *server) host() *host.Host { return s.current.Load() }

// wakeUp has the loop make another pass.
func (s *server) wakeUp() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *server) loop(ctx context.Context) {
	announceReady := sync.OnceFunc(func() {
		// At rest, nothing else would give back the memory that the first pass took.
		debug.FreeOSMemory()
		_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // There may be no systemd.
		s.host().Report.Note("ready")
	})
	defer time.AfterFunc(bootPatience, announceReady).Stop()
	timer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-s.wake:
			time.Sleep(debounce)
		}
		next, busy := s.pass(ctx)
		timer.Stop()
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		if !busy {
			announceReady()
		}
	}
}

// pass starts what is due. It returns when the next thing is due, and whether any task is running that workloads
// may be waiting for.
func (s *server) pass(ctx context.Context) (next time.Time, busy bool) {
	h := s.host()
	if s.replan.Swap(false) {
		s.planner.reset()
	}
	a, err := s.planner.plan(h)
	if err != nil {
		h.Report.Note(err.Error())
		return time.Now().Add(5 * time.Second), false
	}
	if reconcile.PoolsAwaitDrives(h) {
		mountPools := func(ctx context.Context) error { return reconcile.MountPools(ctx, h) }
		a.Tasks = append(a.Tasks, machineTask("drives", mountPools))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disksChanged {
		a.Tasks = append(a.Tasks, machineTask(reconcile.DiscoveryLock, s.discover))
	}
	next = reconcile.Earlier(a.Expiry, s.planner.nextFullRead())
	onAgenda := map[string]bool{}
	schedule := func(key string, t reconcile.Task, interval time.Duration) {
		onAgenda[key] = true
		if s.retries[key] == nil {
			s.retries[key] = &retry{next: time.Now().Add(interval), mayTakeHours: t.MayTakeHours()}
		}
		if r := s.retries[key]; !r.running && !time.Now().Before(r.next) {
			s.start(ctx, t, r, interval)
		} else if !r.running {
			next = reconcile.Earlier(next, r.next)
		}
	}
	for _, t := range a.Tasks {
		schedule(string(t.Scope)+t.Name, t, 0)
	}
	for _, t := range a.Checks {
		schedule("verify"+t.Name, t, verifyEvery)
	}
	for key, r := range s.retries {
		busy = busy || r.running && !r.mayTakeHours
		if !onAgenda[key] && !r.running {
			delete(s.retries, key)
		}
	}
	for _, pod := range a.Runs {
		s.awaitRun(string(pod.UID))
	}
	return next, busy
}

// start runs a task, unless another process is working on its object. The next attempt comes after the backoff, and
// no sooner than the interval. The caller holds the mutex.
func (s *server) start(ctx context.Context, t reconcile.Task, r *retry, interval time.Duration) {
	r.running = true
	s.work.Go(func() {
		var err error
		if !s.host().Store.Locked(t.Scope, t.Name) {
			err = t.Run(ctx)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil && err.Error() != r.lastError && ctx.Err() == nil {
			r.lastError = err.Error()
			s.host().Report.Note(r.lastError)
		}
		if err == nil {
			r.backoff = 0
		}
		r.backoff = min(max(2*r.backoff, firstBackoff), lastBackoff)
		r.running, r.next = false, time.Now().Add(max(r.backoff, interval))
		s.wakeUp()
	})
}

func (s *server) discover(ctx context.Context) error {
	s.setDisksChanged(false)
	h := s.host()
	err := reconcile.Discover(ctx, h)
	if err != nil {
		s.setDisksChanged(true)
	}
	reconcile.RetryWaiting(ctx, h)
	return err
}

func (s *server) setDisksChanged(changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disksChanged = changed
}

// retryNow ends all backoff, because something has come that volumes may be waiting for.
func (s *server) retryNow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.retries {
		r.backoff, r.next = 0, time.Time{}
	}
	s.replan.Store(true)
	s.wakeUp()
}

// awaitRun wakes the server when a `berth run` ends, however it ends. The caller holds the mutex.
func (s *server) awaitRun(uid string) {
	if s.awaitedRuns[uid] {
		return
	}
	s.awaitedRuns[uid] = true
	go func() {
		lock.AwaitRelease(s.host().Store.LockPath(store.RunLock, uid))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.awaitedRuns, uid)
		s.wakeUp()
	}()
}
