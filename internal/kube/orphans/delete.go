package orphans

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/inspect"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

const (
	// patience is how long an agent may take to begin a deletion, and to report that the volume has gone.
	patience     = 30 * time.Second
	pollInterval = 200 * time.Millisecond
)

// A Deletion asks for an orphan to be erased.
type Deletion struct {
	Volume, Node string
	// Namespace, if set, must be the volume's.
	Namespace string
}

// Delete has an orphan's node erase it, by its class's wipe method, and waits for that. It returns the node.
//
// A deletion that fails or does not begin is withdrawn, so that data is never erased later, when nobody expects it. The
// controller withdraws it too if the volume is given a PV meanwhile.
func Delete(ctx context.Context, client *api.Client, d Deletion) (string, error) {
	v, err := find(ctx, client, d.Volume, d.Node)
	if err != nil {
		return "", err
	}
	if d.Namespace != "" && d.Namespace != v.Namespace {
		return "", fmt.Errorf("volume %s was not made in namespace %s", v.Name, d.Namespace)
	}
	if err := checkPodHasEnded(ctx, client, v.Stored.Pod); err != nil {
		return "", fmt.Errorf("volume %s: %w", v.Name, err)
	}
	node := v.Nodes[0]
	if object, err := api.Fetch(ctx, client.Core.Nodes(), node); err != nil {
		return "", err
	} else if object == nil || !api.Ready(object) {
		return "", fmt.Errorf("volume %s is on node %s, which is not Ready; try again once it is back", v.Name, node)
	}
	task := &berthv1.Volume{VolumeSpec: v.Stored.VolumeSpec, PV: v.Name}
	if task.Class != "" {
		if class, err := api.Fetch(ctx, client.Storage.StorageClasses(), task.Class); err != nil {
			return "", err
		} else if class != nil {
			pv, _ := policy.Adopt(api.SpecFromV1(task.VolumeSpec), v.Capacity)
			task.Wipe = policy.Cluster.WipeBeforeDeletion(pv, policy.ParseClass(class), true)
		}
	}
	assignment := api.NewAssignment(berthv1.Delete, task, node)
	metav1.SetMetaDataAnnotation(&assignment.ObjectMeta, objects.RequestedByKey, "`kubectl berth delete`")
	if assignment, err = client.Assign(ctx, nil, assignment); err != nil {
		return "", err
	}
	if err := awaitAnswer(ctx, client, assignment); err != nil {
		return "", fmt.Errorf("volume %s: %w", v.Name, err)
	}
	return node, awaitGone(ctx, client, v)
}

// checkPodHasEnded fails if a volume's pod, which may be nil, could still want it. A node that has just rebooted or
// lost its database cannot tell.
func checkPodHasEnded(ctx context.Context, client *api.Client, owner *berthv1.Pod) error {
	if owner == nil {
		return nil
	}
	pod, err := api.Fetch(ctx, client.Core.Pods(owner.Namespace), owner.Name)
	if pod != nil && string(pod.UID) == owner.UID && !api.Finished(pod) {
		return fmt.Errorf("its pod %s/%s still exists; delete that first", owner.Namespace, owner.Name)
	}
	return err
}

// awaitAnswer waits until a deletion is done, or its assignment has gone.
func awaitAnswer(ctx context.Context, client *api.Client, assignment *berthv1.Assignment) error {
	for giveUpAt := time.Now().Add(patience); ; {
		interrupted := pause(ctx) != nil
		// The assignment must be looked at and withdrawn even after an interrupt.
		lastCall, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		ended, err := review(lastCall, client, assignment.Name, interrupted || time.Now().After(giveUpAt))
		cancel()
		switch {
		case ended:
			return err
		case interrupted:
			return fmt.Errorf("its deletion goes on; `kubectl delete assignment %s` stops it", assignment.Name)
		case err != nil:
			return fmt.Errorf("its deletion may go on, but cannot be followed: %w", err)
		}
	}
}

// review reports whether a deletion has ended, and if so with which error. It withdraws one that has failed, and, if
// the caller is out of patience, one that has not begun.
func review(ctx context.Context, client *api.Client, name string, outOfPatience bool) (ended bool, err error) {
	a, err := api.Fetch(ctx, client.Assignments, name)
	if err != nil {
		return false, err
	}
	if a == nil || a.Outcome() == berthv1.Done {
		return true, nil
	}
	hasFailed := a.Outcome() == berthv1.Failed || a.Outcome() == berthv1.NoSpace
	if isOverdue := a.Outcome() != berthv1.Working && outOfPatience; !hasFailed && !isOverdue {
		return false, nil
	}
	if err := api.Remove(ctx, client.Assignments, a); apierrors.IsConflict(err) { // The agent has just answered.
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, errors.New(a.Describe() + "; the request has been withdrawn")
}

// awaitGone waits until a volume's node no longer lists it.
func awaitGone(ctx context.Context, client *api.Client, v *inspect.Volume) error {
	for giveUpAt := time.Now().Add(patience); time.Now().Before(giveUpAt); {
		report, err := api.Fetch(ctx, client.Assignments, api.ReportName(v.Nodes[0]))
		if err != nil || !report.Inventory().HasVolume(v.Stored.ID) {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("node %s still has volume %s; see `kubectl berth why pv/%[2]s`", v.Nodes[0], v.Name)
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pollInterval):
		return nil
	}
}
