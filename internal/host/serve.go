package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/metrics"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
)

// ServeOptions say where `berth serve` listens. An empty one is off.
type ServeOptions struct {
	PluginSocket   string
	MetricsAddress string
	// Reload delivers the signals that ask for the configuration file to be read again.
	Reload <-chan os.Signal
}

const (
	firstBackoff = 500 * time.Millisecond
	lastBackoff  = 2 * time.Minute
	verifyEvery  = time.Minute
	// settleTime gathers a burst of changes into one pass.
	settleTime = 50 * time.Millisecond
	// bootPatience is how long units that start after Berth wait for a stuck volume.
	bootPatience = 30 * time.Second
)

// Serve keeps converging until the context ends. At rest it does nothing: it is
// woken by other berth commands, by the kernel, and by its own timer.
func (h *Host) Serve(ctx context.Context, opts ServeOptions) error {
	only, err := lock.Try(h.store.LockPath(store.NodeLock, store.ServeName))
	if errors.Is(err, lock.ErrHeld) {
		return fmt.Errorf("another `berth serve` is running on %s", h.cfg.Root)
	} else if err != nil {
		return err
	}
	defer only.Release()
	loop.KeepPrepared()
	ctx, stop := context.WithCancel(ctx)
	s := &server{wake: make(chan struct{}, 1), tries: map[string]*try{}, awaited: map[string]bool{}, disksChanged: true}
	s.current.Store(h)
	defer s.work.Wait()
	defer stop()

	if opts.MetricsAddress != "" {
		registry := metrics.ForReloadingNode(func() *node.Manager { return s.host().Node })
		if err := metrics.Serve(ctx, opts.MetricsAddress, registry, nil); err != nil {
			return err
		}
	}
	if opts.PluginSocket != "" {
		closePlugin, err := s.servePlugin(ctx, opts.PluginSocket)
		if err != nil {
			return err
		}
		defer closePlugin()
	}
	if err := s.watch(ctx, opts.Reload); err != nil {
		return err
	}
	s.loop(ctx)
	return nil
}

// A server runs each task by itself, so that a stuck one delays no other.
type server struct {
	current atomic.Pointer[Host] // replaced by each reload
	wake    chan struct{}
	work    sync.WaitGroup
	planner planner // Only the loop uses it.
	// replan is set when something outside the store has changed, so that the planner must read everything.
	replan atomic.Bool

	mu           sync.Mutex
	tries        map[string]*try // by task, for as long as it is on the agenda
	awaited      map[string]bool // runs whose end is being waited for
	disksChanged bool
}

// A try is the state of a task's retries.
type try struct {
	running bool
	backoff time.Duration
	next    time.Time
	said    string
}

// host returns the host of the present configuration. A piece of work asks once,
// and so has one configuration from its start to its end.
func (s *server) host() *Host { return s.current.Load() }

func (s *server) poke() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *server) loop(ctx context.Context) {
	ready := sync.OnceFunc(func() {
		debug.FreeOSMemory()                                // what the first pass took; at rest nothing else would give it back
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // there may be no systemd
		s.host().to.Note("ready")
	})
	defer time.AfterFunc(bootPatience, ready).Stop()
	timer := time.NewTimer(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-s.wake:
			time.Sleep(settleTime)
		}
		next, busy := s.pass(ctx)
		timer.Stop()
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		if !busy {
			ready()
		}
	}
}

// pass starts what is due, and returns when the next thing is.
func (s *server) pass(ctx context.Context) (next time.Time, busy bool) {
	h := s.host()
	if s.replan.Swap(false) {
		s.planner.reset()
	}
	a, err := s.planner.plan(h)
	if err != nil {
		h.to.Note(err.Error())
		return time.Now().Add(5 * time.Second), false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disksChanged {
		a.tasks = append(a.tasks, task{"discovery", store.NodeLock, "discovery", s.discover})
	}
	next = earlier(a.expiry, s.planner.nextFullRead())
	onAgenda := map[string]bool{}
	consider := func(key string, t task, least time.Duration) {
		onAgenda[key] = true
		if s.tries[key] == nil {
			s.tries[key] = &try{next: time.Now().Add(least)}
		}
		if try := s.tries[key]; !try.running && !time.Now().Before(try.next) {
			s.start(ctx, t, try, least)
		} else if !try.running {
			next = earlier(next, try.next)
		}
	}
	for _, t := range a.tasks {
		consider(string(t.scope)+t.name, t, 0)
	}
	for _, t := range a.checks {
		consider("verify"+t.name, t, verifyEvery)
	}
	for key, try := range s.tries {
		busy = busy || try.running
		if !onAgenda[key] && !try.running {
			delete(s.tries, key)
		}
	}
	for _, pod := range a.runs {
		s.await(string(pod.UID))
	}
	return next, busy
}

func (s *server) start(ctx context.Context, t task, try *try, least time.Duration) {
	try.running = true
	s.work.Go(func() {
		var err error
		if !s.host().store.Locked(t.scope, t.name) {
			err = t.run(ctx)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil && err.Error() != try.said && ctx.Err() == nil {
			try.said = err.Error()
			s.host().to.Note(try.said)
		}
		if err == nil {
			try.backoff = 0
		}
		try.backoff = min(max(2*try.backoff, firstBackoff), lastBackoff)
		try.running, try.next = false, time.Now().Add(max(try.backoff, least))
		s.poke()
	})
}

func (s *server) discover(ctx context.Context) error {
	s.noteDisks(false)
	h := s.host()
	err := h.discover(ctx)
	if err != nil {
		s.noteDisks(true)
	}
	h.unblock(ctx)
	return err
}

func (s *server) noteDisks(changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disksChanged = changed
}

// retryNow ends all backoff, because something that volumes wait for has come.
func (s *server) retryNow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, try := range s.tries {
		try.backoff, try.next = 0, time.Time{}
	}
	s.replan.Store(true)
	s.poke()
}

// await wakes the server when a `berth run` ends, however it does.
func (s *server) await(uid string) {
	if s.awaited[uid] {
		return
	}
	s.awaited[uid] = true
	go func() {
		lock.AwaitRelease(s.host().store.LockPath(store.RunLock, uid))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.awaited, uid)
		s.poke()
	}()
}
