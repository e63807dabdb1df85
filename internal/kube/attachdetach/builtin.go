package attachdetach

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/kube/watchcache"
)

// watchForBuiltInController warns whenever Kubernetes' own attach/detach controller raises a new event.
func (c *Controller) watchForBuiltInController(ctx context.Context) <-chan struct{} {
	const warning = "Kubernetes' attach/detach controller seems to be running beside Berth's; " +
		"give kube-controller-manager --controllers=*,-persistentvolume-attach-detach-controller, " +
		"or run Berth without --replace-attach-detach"
	events := watchcache.Watch[*corev1.Event](c.client.Core.Events(""), "source=attachdetach-controller")
	since := time.Now()
	watchcache.Pick(events, func(e *corev1.Event) *struct{} {
		if e.LastTimestamp.After(since) {
			slog.Warn(warning)
			c.events.Event(&e.InvolvedObject, corev1.EventTypeWarning, "TwoAttachDetachControllers", warning)
		}
		return nil
	}, nil)
	return events.Start(ctx)
}
