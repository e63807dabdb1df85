package csi

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-storage/berth/internal/volume"
)

// This file lets work on a volume outlast the call that started it.

// beforeDeadline returns a context that ends a little before the caller's deadline. Once its own deadline has passed,
// kubelet shows only "deadline exceeded", and not Berth's explanation.
func beforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/10, 5*time.Second)))
	}
	return context.WithCancel(ctx)
}

// runToCompletion runs f to its end even if the caller gives up, so that a long step, such as a change of ownership,
// does not start over at each retry. A repeated call with the same key waits for the first one's result.
func (s *Server) runToCompletion(ctx context.Context, id volume.ID, key string, f func(context.Context) error) error {
	return s.runOnce(ctx, id, key, func() error {
		if s.Cluster != nil {
			defer s.Cluster.VolumeChanged(id)
		}
		defer s.Manager.Store.NotifyChanged()
		return f(context.WithoutCancel(ctx))
	})
}

// runOnce starts f unless work with the same key is running, and waits for the result. If the context ends first, the
// work goes on, and the error says what the volume is waiting for.
func (s *Server) runOnce(ctx context.Context, id volume.ID, key string, f func() error) error {
	select {
	case result := <-s.running.DoChan(key, func() (any, error) { return struct{}{}, f() }):
		return result.Err
	case <-ctx.Done():
	}
	waits := "it is still being worked on"
	if record, err := s.Manager.Store.Volume(id); err == nil {
		if _, why := s.Manager.Inspect.Status(record, s.Manager.Inspect.Faults(record)); why != "" {
			waits = why
		}
	} else if !errors.Is(err, volume.ErrNotFound) {
		waits += ", and its record cannot be read: " + err.Error()
	}
	return status.Errorf(codes.DeadlineExceeded, "volume %s: %s", id, waits)
}
