package run

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
)

// limitsInterval is how often a command's I/O limits are checked.
const limitsInterval = 5 * time.Second

// keepLimits restores the I/O limits of a pod's volumes until the returned function is called. When systemd reloads, it
// turns off the controllers that none of its units has asked for, and the limits go with them.
func keepLimits(ctx context.Context, h *host.Host, pod *corev1.Pod) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // The command may outlast a signal.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(limitsInterval):
			}
			// The command owns the terminal. A limit that is not restored shows as a fault of its volume.
			records, _ := h.Store.VolumesOfPod(string(pod.UID))
			for _, v := range records {
				_ = h.Node.RestoreIOLimits(ctx, v)
			}
		}
	}()
	return func() {
		cancel()
		<-ended
	}
}
