package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// CheckInline refuses a volume that the author of a cluster's pod wrote into that pod, unless the operator allows it.
// If the operator has listed no drivers, only the fallback driver is allowed.
func (in *Inspector) CheckInline(ctx context.Context, spec volume.Spec, fallback string) error {
	if v, err := in.store.Volume(spec.ID); err != nil && !errors.Is(err, volume.ErrNotFound) {
		return err
	} else if err == nil && v.Served {
		return nil // Limits that were tightened since must not keep a pod from its data after a reboot.
	}
	limits := in.config.Inline
	if limits.Drivers == nil {
		limits.Drivers = []string{fallback}
	}
	isItsDriver := func(name string) bool {
		listed := objects.FromAttributes(map[string]string{volume.ParamDriver: name}).Driver
		return in.drivers.Resolve(listed) == in.drivers.Resolve(spec.Driver)
	}
	if !slices.ContainsFunc(limits.Drivers, isItsDriver) {
		allowed := cmp.Or(strings.Join(limits.Drivers, ", "), "none")
		return volume.Errorf(volume.ErrInvalid, "a pod's own volume may not use driver %s here (allowed: %s); "+
			"use a claim, or have the operator add it to inline.drivers", spec.Driver, allowed)
	}
	plan, err := in.drivers.Plan(ctx, spec)
	if err != nil {
		return err
	}
	if most := int64(cmp.Or(limits.MaxSize, config.DefaultInlineSize)); plan.Size > most {
		return volume.Errorf(volume.ErrInvalid, "a pod's own volume may have at most %s here, not %s; "+
			"use a claim, or have the operator raise inline.maxSize",
			volume.FormatSize(most), volume.FormatSize(plan.Size))
	}
	return nil
}

// PlanNewVolume returns the plan of a volume that is to be made. It fails if the driver refuses the volume, or if this
// node does not know the method with which the volume is later to be wiped.
func (in *Inspector) PlanNewVolume(ctx context.Context, spec volume.Spec, wipe volume.WipeMethod) (volume.Plan, error) {
	plan, err := in.drivers.Plan(ctx, spec)
	if err != nil {
		return plan, err
	}
	return plan, in.config.CheckWipe(wipe)
}
