// Package work runs a function for each key that is added: never twice at once for
// one key, and again with backoff after a failure.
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
	return Queue[K]{
		workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[K](250*time.Millisecond, time.Minute),
		),
	}
}

// Run works until the context ends and all calls have returned.
func (q Queue[K]) Run(ctx context.Context, what string, f func(context.Context, K) error) {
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
				slog.Warn("will try again", what, key, "error", err)
			}
			q.AddRateLimited(key)
		})
	}
}
