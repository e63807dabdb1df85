package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file changes the passphrase of an encrypted volume.
//
// The driver first adds the new passphrase beside the old. One write of the record then commits the change, together
// with the path of the new key file. After a crash before that, the new passphrase is removed again, and after a crash
// behind it the old one is. So the key file on record opens the volume at every instant.

// RekeyOptions say which passphrase a volume is to have.
type RekeyOptions struct {
	// Present may be empty, if the volume has a key file.
	Present, New volume.Passphrase
	// KeyFile, if set, is the file from which the new passphrase is to be read from now on.
	KeyFile string
}

// Rekey replaces the passphrase of an encrypted volume, which may be in use. Its data is not encrypted anew.
// Replaced is false if the volume had the new passphrase already.
func (m *Manager) Rekey(ctx context.Context, ref Ref, opts RekeyOptions) (replaced bool, err error) {
	err = m.withVolume(ctx, ref, func(j *job) error {
		problem := j.Problem
		if j.keepsProblem = true; !j.Plan.InPool() {
			return volume.Errorf(volume.ErrInvalid, "it is not encrypted by Berth, since it is not in a pool")
		}
		if err := j.checkHasContents(ctx); err != nil {
			return err
		}
		if err := errors.Join(m.Inspect.checkKeyPlace(opts.KeyFile), j.finishKeyChange(ctx)); err != nil {
			return err
		}
		failure := runStep(ctx, j, stepRekey, func(ctx context.Context, d volume.Rekeyer, v *volume.Volume) error {
			return d.AddKey(ctx, v, opts.Present, opts.New)
		})
		if failure == nil {
			replaced = j.DriverState.KeyChange != nil
			j.commitKeyChange(opts.KeyFile)
			failure = j.removeOtherKey(ctx)
		} else if j.stuck == nil {
			errUndo := j.finishKeyChange(context.WithoutCancel(ctx))
			if ctx.Err() != nil && errUndo == nil {
				failure = fmt.Errorf("it keeps its old passphrase: %w", failure)
			}
			failure = errors.Join(failure, errUndo)
		}
		if j.DriverState.KeyChange == nil && j.stuck == nil {
			j.Problem = problem
		}
		return failure
	})
	return replaced, err
}

// WhyKeyFails says why an encrypted volume's key file does not open it, or returns "". It takes too long for a listing.
func (in *Inspector) WhyKeyFails(ctx context.Context, v *store.Volume) string {
	d, able := driver.Ability[volume.Rekeyer](in.drivers, v.Plan.Driver)
	if !able || !v.Encrypted() || in.Busy(v.Spec.ID) {
		return ""
	}
	err := d.CheckKey(ctx, &volume.Volume{Spec: v.Spec, DriverState: v.DriverState})
	switch {
	case !errors.Is(err, volume.ErrNoKey): // Anything else is one of its faults.
		return ""
	case in.Mounted(v):
		return err.Error() + "; if the right one is lost, copy the data out before the volume is unmounted"
	}
	return err.Error()
}

// commitKeyChange changes the record. The next step stores that before it does anything.
func (j *job) commitKeyChange(keyFile string) {
	if change := j.DriverState.KeyChange; change != nil {
		j.DriverState.KeyChange = &volume.KeyChange{From: change.From, To: change.To, Committed: true}
		j.recordEvent(store.Event{Reason: "Rekeyed", Message: "its passphrase was changed"})
	}
	if keyFile != "" {
		j.Spec.KeyFile = keyFile
	}
}

// finishKeyChange completes a change of passphrase that has been committed, and undoes any other.
func (j *job) finishKeyChange(ctx context.Context) error {
	if j.DriverState.KeyChange == nil {
		return nil
	}
	return j.removeOtherKey(ctx)
}

func (j *job) removeOtherKey(ctx context.Context) error {
	if err := runStep(ctx, j, stepRekey, func(ctx context.Context, d volume.Rekeyer, v *volume.Volume) error {
		return d.FinishKeyChange(ctx, v)
	}); err != nil {
		return fmt.Errorf("the change of its passphrase has not ended, and `berth sync` tries again: %w", err)
	}
	return j.save() // The slots may be used anew only once the journal can no longer empty one of them.
}
