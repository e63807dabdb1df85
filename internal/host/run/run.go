// Package run is `berth run`. It runs one command with a pod's volumes, in a mount namespace of its own, and releases
// the pod when the command ends.
package run

import (
	"context"
	"os/signal"
	"strings"
	"syscall"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/account"
	"github.com/berth-storage/berth/internal/linux/sandbox"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/volume"
)

// Options say what to run.
type Options struct {
	// Set has at most one pod.
	Set *manifest.Set
	// Namespace is that of the pod which is made if the set has none.
	Namespace string
	// Volumes are claims to add to the pod, each as "NAME:PATH[:ro]".
	Volumes []string
	// Command, if empty, is the command of the pod's first container, or else a shell.
	Command []string
	// User, if set, is whom the command runs as, in place of the pod's user.
	User *account.Account
}

// Command applies the set, runs the command and releases the pod. If the command ran, it returns its exit status, and
// an error then means that releasing the pod failed.
func Command(ctx context.Context, h *host.Host, opts Options) (status int, ran bool, err error) {
	pod, err := podToRun(h, opts)
	if err != nil {
		return 0, false, err
	}
	if unseen := unseenVolumes(pod); len(unseen) > 0 {
		h.Report.Note("the command gets the first container's mounts, so it does not see these volumes: " +
			strings.Join(unseen, ", "))
	}
	var moving []volume.ID
	err = apply.WithPod(ctx, h, opts.Set, volume.OwnerRun, func() (keep bool, err error) {
		defer func() { moving = reconcile.MovingVolumes(h, pod) }()
		spec, err := sandboxFor(h, pod, opts.Command)
		if err != nil {
			return false, err
		}
		if opts.User != nil {
			runAs(&spec, *opts.User, pod)
		}
		if err := context.Cause(ctx); err != nil {
			return false, err
		}
		defer keepLimits(ctx, h, pod)()
		status, err = sandbox.Run(spec)
		ran = err == nil
		return false, err
	})
	if ran {
		err = reconcile.AdviseSync(err)
	}
	// The signal that ended the command does not stop the moves that waited for its volumes, but another one does.
	ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	reconcile.FinishMoves(ctx, h, moving)
	return status, ran, err
}
