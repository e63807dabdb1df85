// Package work runs a function for each key that is added to a queue. It never runs twice at once for one key, and it
// runs again, with backoff, after a failure.
package work

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/berth-storage/berth/internal/pace"
)

// A Queue holds the keys that need work.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// New returns an empty queue.
func New[K comparable]() Queue[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](250*time.Millisecond, time.Minute)
	return Queue[K]{workqueue.NewTypedRateLimitingQueue(backoff)}
}

// Run calls f for the queue's keys until the context ends and all calls have returned. The log calls a key keyName.
func (q Queue[K]) Run(ctx context.Context, keyName string, f func(context.Context, K) error) {
	context.AfterFunc(ctx, q.ShutDown)
	group := pace.NewGroup()
	defer group.Wait()
	for {
		key, stopped := q.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		group.Go(func() {
			defer q.Done(key)
			err := f(ctx, key)
			if err == nil {
				q.Forget(key)
				return
			}
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				slog.Warn("will try again", keyName, key, "error", err)
			}
			q.AddRateLimited(key)
		})
	}
}
