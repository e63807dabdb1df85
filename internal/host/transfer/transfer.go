// Package transfer gets the contents of one machine's named volumes in and out. It exports and imports streams, makes
// volumes from directories, images and backups, and moves volumes between pools.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// A Target is a volume that is to be filled, with whatever the user has said about it.
type Target struct {
	apply.NamedVolume
	// Rate is how many bytes may be copied each second, or 0 for any number.
	Rate int64
}

func (t Target) subject() string { return "volume " + t.Name }

// create makes the volume, and has fill give it its contents. After a failure there is no such volume.
func (t Target) create(ctx context.Context, h *host.Host, fill func(node.Arrival) error) error {
	claim := t.Claim()
	if err := manifest.NewSet().Put(claim); err != nil {
		return err
	}
	if err := t.checkNoOwnerIsGiven(); err != nil {
		return err
	}
	held, err := lock.Try(h.Store.LockPath(store.RunLock, store.Claims.Subject(claim)))
	if errors.Is(err, lock.ErrHeld) {
		return volume.Errorf(volume.ErrConflict, "%s is being created by another command", t.subject())
	} else if err != nil {
		return err
	}
	defer held.Release()
	if err := t.checkNameIsFree(h); err != nil {
		return err
	}
	arrival, err := reconcile.PlanArrival(ctx, h, claim)
	if arrival.Pace = h.Pace(t.subject(), t.Rate); err == nil {
		err = fill(arrival)
	}
	if errors.Is(err, quota.ErrNotEnforced) {
		err = fmt.Errorf("%w; or choose another pool with --pool, or put the files in an image with "+
			"-o layout=image", err)
	}
	if err != nil {
		return fmt.Errorf("%s was not created: %w", t.subject(), err)
	}
	if arrival.Spec.Encrypted() && arrival.Spec.KeyFile == "" && arrival.Spec.KeySecret == "" {
		h.Report.Note(fmt.Sprintf("%s is encrypted; before you mount it, name its key with "+
			"`berth volume rekey %s --key-file PATH`", t.subject(), t.Name))
	}
	return reconcile.Claim(context.WithoutCancel(ctx), h, claim) // This protects it, if that was asked for.
}

func (t Target) checkNoOwnerIsGiven() error {
	for _, key := range []string{volume.OptionUID, volume.OptionGID, volume.OptionMode} {
		if _, given := t.Parameters[key]; given {
			return volume.Errorf(volume.ErrInvalid, "a copy has the owner and the mode of its source, "+
				"so it takes no --owner, --mode or option %s", key)
		}
	}
	return nil
}

func (t Target) checkNameIsFree(h *host.Host) error {
	old, err := store.OrNil(store.Claims.Get(h.Store.Tx, t.Namespace, host.ClaimNameFor(t.Name)))
	if old != nil {
		return volume.Errorf(volume.ErrConflict, "%s exists already, and was left as it is; choose another name, "+
			"or delete it first", t.subject())
	}
	return err
}

// takeForm gives the volume those settings that say what its contents are, except where the user has chosen others.
// None of them reaches anything outside the volume.
func (t *Target) takeForm(s stream.Settings) {
	inside := s.Kind.Inside()
	t.Size, t.Block, t.Protect = max(t.Size, s.Capacity), t.Block || inside == stream.Raw, t.Protect || s.Protected
	parameters := map[string]string{"layout": "image"}
	if s.Kind == stream.Directory && t.Parameters[volume.ParamFSType]+t.Parameters[volume.ParamKeyFile] == "" {
		parameters["layout"] = "quota"
	} else if inside.HasFilesystem() && cmp.Or(t.Parameters["layout"], "image") == "image" {
		parameters[volume.ParamFSType] = string(inside)
	}
	if s.Kind.IsEncrypted() {
		parameters[volume.OptionEncrypted] = "true"
	}
	if s.Thin {
		parameters["thin"] = "true"
	}
	maps.Copy(parameters, t.Parameters)
	t.Parameters = parameters
}

// furtherOptions returns the settings that takeForm leaves out, and that the user has not given, as options.
func (t Target) furtherOptions(s stream.Settings) map[string]string {
	options := map[string]string{}
	if s.MountOptions != "" {
		options[volume.OptionMountOptions] = s.MountOptions
	}
	if limit := volume.Quantity(s.AutoGrowTo); s.AutoGrowTo > t.Size {
		options[volume.ParamAutoGrowTo] = limit.String()
	}
	if s.LogCollectCopy {
		options["logCollectCopy"] = "true"
	}
	for _, key := range volume.IOLimitOptions {
		if limit, found := s.IOLimits[key]; found {
			options[key] = limit
		}
	}
	maps.DeleteFunc(options, func(key, _ string) bool {
		_, given := t.Parameters[key]
		return given
	})
	return options
}
