package apply

import (
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
)

// checkConfigMaps fails for an invalid ConfigMap that a pod mounts, be that pod in the set or stored. Any other
// invalid one is skipped, since it does not concern a volume.
func checkConfigMaps(h *host.Host, set *manifest.Set) error {
	var invalid []objects.DataRef
	for ref := range set.Invalid {
		invalid = append(invalid, ref)
	}
	pods, err := reconcile.PodsShowing(h, invalid)
	if err != nil {
		return err
	}
	for _, pod := range append(pods, set.Pods...) {
		for _, v := range pod.Spec.Volumes {
			for _, ref := range objects.DataRefs(pod, &v) {
				if err := set.Invalid[ref]; err != nil {
					return err
				}
			}
		}
	}
	return nil
}
