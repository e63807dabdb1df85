package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/volume"
)

// optionsFields says where each kind of volume source keeps its driver's options.
var optionsFields = map[string]string{"flexVolume": "flexVolume.options", "csi": "csi.volumeAttributes"}

// A driverCheck is a volume that a driver is to judge, with its place in the manifest.
type driverCheck struct {
	object       metav1.Object
	field        string
	optionsField string // It is relative to field, and empty if the options have no field of their own.
	spec         volume.Spec
}

// checkWithDrivers has the drivers check a set's options, and the configuration its wipe methods. A driver that is
// missing or broken is no fault of the manifest's, so such a volume is stored, and waits for its driver.
func checkWithDrivers(ctx context.Context, h *host.Host, set *manifest.Set) error {
	var checks []driverCheck
	for _, pod := range set.Pods {
		for i, v := range pod.Spec.Volumes {
			if source, inline := objects.FromPod(pod, &v); inline {
				options := optionsFields[objects.SourceNames(v.VolumeSource)[0]]
				checks = append(checks, driverCheck{pod, fmt.Sprintf("spec.volumes[%d]", i), options, source.Spec})
			}
		}
	}
	for _, pv := range set.PVs {
		source, _ := objects.FromPV(pv) // Reading the manifest has checked the source.
		options := optionsFields[objects.SourceNames(pv.Spec.PersistentVolumeSource)[0]]
		checks = append(checks, driverCheck{pv, "spec", options, source.Spec})
		if _, err := objects.AutoGrowLimit(pv); err != nil {
			return set.Errorf(pv, "metadata.annotations."+objects.AutoGrowToKey, "%w", err)
		}
		if err := h.Config.CheckWipe(policy.WipeMethod(pv, nil)); err != nil {
			return set.Errorf(pv, "metadata.annotations."+objects.WipeKey, "%w", err)
		}
	}
	for _, object := range set.Classes {
		class := policy.ParseClass(object)
		if class.IsBerths {
			checks = append(checks, driverCheck{object, "", "parameters", class.Template})
		}
		if err := cmp.Or(class.AutoGrowErr, class.KeyFileErr); err != nil {
			return set.Errorf(object, "parameters", "%w", err)
		}
		if err := h.Config.CheckWipe(class.Wipe); err != nil {
			return set.Errorf(object, "parameters."+volume.ParamWipe, "%w", err)
		}
	}
	return host.Each(checks, func(c driverCheck) error {
		_, err := h.Node.Drivers.Plan(ctx, c.spec)
		if !errors.Is(err, volume.ErrInvalid) {
			return nil
		}
		if option, ok := errors.AsType[volume.OptionError](err); ok && c.optionsField != "" {
			c.field = strings.TrimPrefix(c.field+"."+c.optionsField+"."+option.Key, ".")
		}
		return set.Errorf(c.object, c.field, "%w", err)
	})
}
