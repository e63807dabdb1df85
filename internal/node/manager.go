// Package node is the volume manager. It takes one volume at a time up
// (provision, attach, stage, publish, ownership) and down in reverse, records
// each step before taking it, and can pick up after a crash at any point.
//
// Bringing a volume up is always asked for by its owner, who has the secrets.
// Taking one down needs only the journal, so any process can finish that.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Manager manages the volumes under one root. It is safe for concurrent use,
// and beside the managers of other processes.
type Manager struct {
	Config  *config.Config
	Store   *store.Store
	Drivers *driver.Registry
	// Notices are what the user should hear of opening the root.
	Notices []string
	// Refusal, if set, is why this process may look at the root, but not change it.
	Refusal error

	// blocked has the ids of volumes that a call of this process is stuck on.
	blocked sync.Map
	// known has the names of pools whose volumes were all found to be on record.
	known sync.Map
	// unanswered has the ids of volumes on which a look at their health is blocked.
	unanswered sync.Map

	// Notify, if set, is told each event as it happens. It may read the volume's spec and uses.
	Notify func(*store.Volume, store.Event)
	// Observe, if set, is told of each step that a driver has taken.
	Observe func(step, driver string, took time.Duration, err error)
}

// Open opens the manager of a loaded configuration.
func Open(ctx context.Context, cfg *config.Config) (*Manager, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New(
			"berth must run as root, since it mounts filesystems and keeps its state private; try it with sudo",
		)
	}
	s, err := store.Open(ctx, cfg.Root)
	if err != nil {
		return nil, err
	}
	m := &Manager{Config: cfg, Store: s, Drivers: driver.NewRegistry(cfg)}
	if err := m.checkPlace(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return m, nil
}

// Close closes the store. Volumes stay as they are.
func (m *Manager) Close() error {
	defer loop.Finish()
	return m.Store.Close()
}

// Subject names a volume in events.
func Subject(id volume.ID) string { return store.Subject("volume", "", string(id)) }

func (m *Manager) volumeDir(id volume.ID) string {
	return filepath.Join(m.Config.Root, "volumes", string(id))
}

// StagePath returns where a volume is mounted once for the whole node.
func (m *Manager) StagePath(spec volume.Spec) string {
	return filepath.Join(m.volumeDir(spec.ID), string(volume.IDFor(spec.Name)))
}

// Publish makes a volume appear for a use, taking whichever steps that needs.
// After a failure the use stays on record, until its owner releases it.
func (m *Manager) Publish(ctx context.Context, spec volume.Spec, use volume.Use) error {
	return m.withSpec(ctx, spec, func(j *job) error {
		u, err := j.admit(use)
		if err != nil {
			return err
		}
		return j.up(ctx, u)
	})
}

// Release declares a use unwanted, and takes down what no longer has one. It is
// content if there is no such use.
func (m *Manager) Release(ctx context.Context, target string, owner volume.Owner) error {
	v, err := m.Store.VolumeAt(target)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return ignoreUnknown(m.with(ctx, v.Spec.ID, func(j *job) error {
		if u := j.Use(target); u != nil {
			if u.Owner != owner {
				return volume.Errorf(volume.ErrConflict, "%s belongs to %s, not to %s", target, u.Owner, owner)
			}
			u.Released = true
		}
		return j.settle(ctx)
	}))
}

// Define puts a persistent volume on record, and creates it if it is dynamic.
func (m *Manager) Define(ctx context.Context, spec volume.Spec) (v *store.Volume, err error) {
	err = m.withSpec(ctx, spec, func(j *job) error {
		v = j.Volume
		if spec.Dynamic {
			return j.provision(ctx)
		}
		return nil
	})
	return v, err
}

// CheckClass refuses a dynamic volume that could not be made, or wiped as its class asks.
func (m *Manager) CheckClass(ctx context.Context, spec volume.Spec, method volume.WipeMethod) error {
	plan, err := m.Drivers.Plan(ctx, spec)
	if err := cmp.Or(err, m.Config.CheckWipe(method)); err != nil {
		return err
	} else if method != "" && method != volume.WipeRemove && !plan.OnNode {
		return volume.Errorf(
			volume.ErrInvalid,
			"parameter wipe: the data of driver %s is not on this machine, so it can only be removed",
			plan.Driver,
		)
	}
	return nil
}

// Locate returns the directory, device or file that holds a volume's bytes. The
// first call ties the volume to the drive that it finds.
func (m *Manager) Locate(ctx context.Context, spec volume.Spec) (path string, err error) {
	err = m.withSpec(ctx, spec, func(j *job) error {
		path, err = j.locate(ctx)
		return err
	})
	return path, err
}

// A Wipe empties the directory, device or file at path.
type Wipe func(ctx context.Context, path string) error

// Delete wipes an unused volume if wipe is set, has its driver destroy it if the
// driver made it, and forgets it.
func (m *Manager) Delete(ctx context.Context, id volume.ID, wipe Wipe) error {
	return m.DeleteWith(ctx, id, wipe, NoForce)
}

// DeleteWith is Delete, with force. ForceData also forgets a volume whose storage is another root's.
func (m *Manager) DeleteWith(ctx context.Context, id volume.ID, wipe Wipe, force Force) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		j.force = force
		if err := j.idle(ctx); err != nil || j.gone {
			return err
		}
		if wipe != nil && (!j.Plan.Provision || j.Provision == store.Done) {
			path, err := j.locate(ctx)
			if err == nil {
				err = j.erase(func() error { return wipe(ctx, path) })
			} else if j.Plan.Provision && errors.Is(err, volume.ErrNotFound) {
				err = nil // an earlier try got that far
			}
			if err != nil {
				return err
			}
		}
		before := j.Provision
		err := j.destroy(ctx)
		if err != nil {
			// Do not retry a failed deletion unasked: the user may change the policy to Retain.
			j.Deleting, j.Provision = false, before
		}
		return err
	}))
}

// Forget drops the record of an unused volume, and leaves its data. One that its
// driver made stays on record, so that it can be found again.
func (m *Manager) Forget(ctx context.Context, id volume.ID) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error {
		if err := j.idle(ctx); err != nil || j.gone || j.Provision == store.Done {
			return err
		}
		return j.forget()
	}))
}

// Settle finishes whatever was left to undo of a volume, and deletes an expired one.
func (m *Manager) Settle(ctx context.Context, id volume.ID) error {
	return ignoreUnknown(m.with(ctx, id, func(j *job) error { return j.settle(ctx) }))
}

// Expire deletes the volumes whose time is up, but for those that another
// process is working on.
func (m *Manager) Expire(ctx context.Context) error {
	records, err := m.Store.VolumesDue()
	expired := slices.DeleteFunc(records, func(v *store.Volume) bool {
		return v.Expires.IsZero() || len(v.Uses) > 0 || v.Lingers() ||
			m.Store.Locked(store.VolumeLock, string(v.Spec.ID))
	})
	errs := pace.Each(expired, func(v *store.Volume) error {
		if err := m.Settle(ctx, v.Spec.ID); err != nil {
			return fmt.Errorf("%s has expired, but: %w", Subject(v.Spec.ID), err)
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}

// ChangedPath names the file that a daemon watches, to learn of other processes' work.
func (m *Manager) ChangedPath() string { return filepath.Join(m.Config.Root, "changed") }

// Announce wakes that daemon, if there is one.
func (m *Manager) Announce() { _ = os.WriteFile(m.ChangedPath(), nil, 0o600) }

// errUnknown is a volume that is not on record, as opposed to one whose storage
// or driver is missing.
var errUnknown = fmt.Errorf("no such volume: %w", volume.ErrNotFound)

func ignoreUnknown(err error) error {
	if errors.Is(err, errUnknown) {
		return nil
	}
	return err
}
