package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	// repeatFillAfter is how soon a fill that has not changed is told again, since its limit or its pool may have.
	repeatFillAfter = 2 * time.Second
	// unmeasuredPause is how soon a volume that could not be measured is tried again. It may be about to be mounted.
	unmeasuredPause = 250 * time.Millisecond
	// After Measured has failed, a watch waits this long, and twice as long after each further failure.
	firstFillBackoff = 100 * time.Millisecond
	lastFillBackoff  = time.Minute
)

// A FillWatcher measures a set of mounted volumes, each the more often the less room it has. Every volume has a
// goroutine of its own, so that a stuck one delays no other, and an empty set costs nothing.
type FillWatcher struct {
	// Inspector returns the inspector of the present configuration.
	Inspector func() *Inspector
	// Measured is told a volume's fill. That volume is not measured again until it returns, and less often if it
	// fails. It reports its own failures.
	Measured func(ctx context.Context, v *store.Volume, fill volume.Fill) error

	mu      sync.Mutex
	cancels map[volume.ID]context.CancelFunc
	running sync.WaitGroup
}

// Watch replaces the set of volumes. Those that it adds are watched until they are taken out, or the context ends.
func (w *FillWatcher) Watch(ctx context.Context, ids []volume.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, cancel := range w.cancels {
		if !slices.Contains(ids, id) {
			cancel()
			delete(w.cancels, id)
		}
	}
	if w.cancels == nil {
		w.cancels = map[volume.ID]context.CancelFunc{}
	}
	for _, id := range ids {
		if w.cancels[id] == nil && ctx.Err() == nil {
			wanted, cancel := context.WithCancel(ctx)
			w.cancels[id] = cancel
			w.running.Go(func() { w.follow(ctx, wanted.Done(), id) })
		}
	}
}

// Wait blocks until all watches have ended. Call it once their context has ended.
func (w *FillWatcher) Wait() {
	w.mu.Lock() // A call of Watch that is under way may still add one.
	defer w.mu.Unlock()
	w.running.Wait()
}

// follow watches one volume until unwanted is closed. That does not interrupt a growth that Measured has begun.
func (w *FillWatcher) follow(ctx context.Context, unwanted <-chan struct{}, id volume.ID) {
	watch := fillWatch{id: id}
	var backoff time.Duration
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-unwanted:
			return
		case <-timer.C:
		}
		fill, isNews, err := watch.measure(w.Inspector())
		switch {
		case err != nil: // The health check reports that.
			watch = fillWatch{id: id}
			timer.Reset(unmeasuredPause)
		case isNews && w.Measured(ctx, watch.record, fill) != nil:
			backoff, watch.toldAt = min(max(2*backoff, firstFillBackoff), lastFillBackoff), time.Time{}
			timer.Reset(backoff)
		default:
			backoff = 0
			timer.Reset(watch.meter.pause())
		}
	}
}

// A fillWatch is the state of the watch on one volume.
type fillWatch struct {
	id     volume.ID
	meter  meter
	record *store.Volume // It is as it was when the fill was last told.
	toldAt time.Time
}

// measure returns the volume's fill, and whether that is to be told. While nothing changes, it leaves the database
// alone.
func (w *fillWatch) measure(in *Inspector) (fill volume.Fill, isNews bool, err error) {
	if time.Since(w.toldAt) < repeatFillAfter {
		if u, err := in.stagedUsage(w.record); err == nil && u == w.meter.usage {
			return w.meter.add(time.Now(), u, w.record.DriverState.Capacity), false, nil
		}
	}
	// The record is read first, since the free space from before a growth, beside the size from after it, would cause
	// another growth.
	if w.record, err = in.store.Volume(w.id); err != nil {
		return fill, false, err
	}
	u, err := in.stagedUsage(w.record)
	if err != nil {
		return fill, false, err
	}
	w.toldAt = time.Now()
	return w.meter.add(w.toldAt, u, w.record.DriverState.Capacity), true, nil
}
