package node

import (
	"context"
	"errors"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Provision puts a persistent volume on record, has its driver create it if it is dynamic, and returns the record.
// After a failure it returns the record too, if there is one.
func (m *Manager) Provision(ctx context.Context, ref Ref) (*store.Volume, error) {
	if ref.spec != nil && !ref.spec.Source.IsZero() {
		return m.provisionFromSource(ctx, ref)
	}
	return m.provision(ctx, ref)
}

func (m *Manager) provision(ctx context.Context, ref Ref) (v *store.Volume, err error) {
	err = m.withVolume(ctx, ref, func(j *job) error {
		v = j.Volume
		if ref.spec != nil && !ref.spec.Dynamic {
			return nil
		}
		return j.provision(ctx)
	})
	return v, err
}

// provision makes sure that the volume exists, and has the contents that it is meant to have.
func (j *job) provision(ctx context.Context) error {
	switch {
	case j.Incoming:
		return errIncoming
	case j.Arrival != nil:
		return j.errArriving()
	case !j.Plan.Provision || j.Provision == store.Done:
		if err := j.finishSwitch(ctx); err != nil {
			return err
		}
		// Both passphrases work meanwhile, so a change that cannot end keeps nobody from the data.
		_ = j.finishKeyChange(ctx)
		return j.finishRollback(ctx)
	}
	if !j.Spec.MustExist { // With MustExist, the driver only finds what was made earlier.
		if err := j.m.Inspect.checkLimitsOfNew(j.Spec, j.Plan); err != nil {
			return err
		}
		if !j.Spec.IsView() { // A view has the key file of its snapshot's volume.
			if err := j.m.Inspect.checkKeyPlace(j.Spec.KeyFile); err != nil {
				return err
			}
		}
		j.logDecision("creating a volume", creationReason(j.Spec))
	}
	before := j.Provision
	j.Provision = store.Uncertain
	err := j.create(ctx)
	if err == nil {
		j.Provision = store.Done
	} else if errors.Is(err, volume.ErrRefused) {
		j.Provision = before
	}
	return err
}

func (j *job) create(ctx context.Context) error {
	if !j.Spec.Source.IsZero() {
		return j.copySource(ctx)
	}
	return runStep(ctx, j, stepProvision, func(ctx context.Context, d volume.Provisioner, v *volume.Volume) error {
		return d.Provision(ctx, v)
	})
}

func creationReason(spec volume.Spec) string {
	switch {
	case spec.Pod != nil:
		return "pod " + spec.Pod.String() + " declares it"
	case spec.Claim != "":
		return "claim " + spec.Claim + " has no volume"
	}
	return "it was asked for by name, and does not exist"
}

// Locate returns the directory, device or file that holds a volume's bytes. The first call ties the volume to the
// drive that it finds.
func (m *Manager) Locate(ctx context.Context, ref Ref) (path string, err error) {
	err = m.withVolume(ctx, ref, func(j *job) error {
		path, err = j.locate(ctx)
		return err
	})
	return path, err
}

func (j *job) locate(ctx context.Context) (string, error) {
	path := new(string) // A stuck call may still write this after locate has returned.
	if err := runStep(ctx, j, stepLocate, func(ctx context.Context, d volume.Wipeable, v *volume.Volume) (err error) {
		*path, err = d.Storage(ctx, v)
		return err
	}); err != nil {
		return "", err
	}
	return *path, nil
}
