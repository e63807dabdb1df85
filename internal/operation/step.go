package operation

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// recordEvery is how often a step's progress is written to the journal, for other processes to see.
const recordEvery = time.Second

// Step begins a part of the work that has no checkpoints, and has so many bytes to deal with. The function that it
// returns is to be told how many more are done, and how many of those are about to be written. It holds the writing to
// bytesPerSecond, unless that is 0.
func (op *Operation) Step(
	ctx context.Context,
	name string,
	total, bytesPerSecond int64,
) func(done, written int64) error {
	const burst = 1 << 20
	limiter := rate.NewLimiter(rate.Limit(bytesPerSecond), burst)
	op.record.Method, op.record.Problem, op.reported = name, "", time.Time{}
	op.Report(0, total)
	return func(done, written int64) error {
		for ; bytesPerSecond > 0 && written > 0; written -= burst {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(limiter.ReserveN(time.Now(), int(min(written, burst))).Delay()):
			}
		}
		op.Report(min(op.record.Done+done, total), total)
		return nil
	}
}

// Waits records what holds the present step up, until that gets further.
func (op *Operation) Waits(cause string) {
	op.record.Problem = cause
	_ = op.save() // Progress that cannot be shown is no reason to stop.
}

// Report says how far the present step is.
func (op *Operation) Report(done, total int64) {
	if done > op.record.Done {
		op.record.Problem = ""
	}
	op.record.Done, op.record.Total = done, total
	op.Advance(done, total)
	if time.Since(op.reported) >= recordEvery {
		_ = op.save() // Progress that cannot be shown is no reason to stop.
		op.reported = time.Now()
	}
}
