package attachdetach

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// volumeForAgent returns what an agent needs to know to attach a volume. It reads the PV from the API server, because
// a stale cache could allow a used volume to be formatted.
func (c *Controller) volumeForAgent(ctx context.Context, call *pendingCall) (*berthv1.Volume, error) {
	if call.kind == flexKind {
		driver, _ := c.report(string(call.Node)).Inventory().Driver(call.driver)
		v := &berthv1.Volume{VolumeSpec: api.SpecToV1(*call.flex)}
		v.UniqueName, v.RemoteDetach = string(call.id), driver.RemoteDetach
		return v, nil
	}
	pv, err := c.client.Core.PersistentVolumes().Get(ctx, call.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	v, err := api.VolumeOf(pv)
	if err != nil {
		return nil, err
	}
	v.RemoteDetach, v.Content = call.remoteDetach, volume.Content(pv.Annotations[objects.ContentKey])
	if err := c.addUnfinishedGrowth(ctx, pv, v); err != nil {
		return nil, err
	}
	return v, nil
}

// addUnfinishedGrowth asks for the filesystem to be grown if another node has grown only the device. The claim's
// capacity is then still that of the filesystem.
func (c *Controller) addUnfinishedGrowth(ctx context.Context, pv *corev1.PersistentVolume, v *berthv1.Volume) error {
	for _, a := range c.assignments.Find(pv.Name) {
		deviceGrown := a.Outcome() == berthv1.Waiting || a.Outcome() == berthv1.Deferred
		if a.Spec.Task == berthv1.Grow && deviceGrown {
			v.Size = max(v.Size, a.Spec.Volume.GrowTo)
		}
	}
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil
	}
	claim, err := api.Fetch(ctx, c.client.Core.PersistentVolumeClaims(ref.Namespace), ref.Name)
	if err != nil || claim == nil {
		return err
	}
	if filesystemSize := claim.Status.Capacity.Storage().Value(); filesystemSize < v.Size {
		v.Size, v.GrowTo = filesystemSize, v.Size
	}
	return nil
}
