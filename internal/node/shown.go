package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/linux/lock"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file lets another program see the files that a transfer works on.

func (m *Manager) shownDir(id volume.ID) string {
	return filepath.Join(m.Config.Root, "shown", string(id))
}

// Show calls f with a directory that has the given detached mounts under their names. The directory is the same each
// time for the same volume. Whatever else f puts there is removed afterwards.
func (t *Transfer) Show(ctx context.Context, mounts map[string]string, f func(dir string) error) (err error) {
	id := t.op.Volume()
	if err := t.m.clearShown(ctx, id); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.m.clearShown(context.WithoutCancel(ctx), id)) }()
	dir := t.m.shownDir(id)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, detached := range mounts {
		if err := mount.AttachFrom(detached, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return f(dir)
}

// clearShown undoes Show. It unmounts lazily, since whoever made a mount still has it open.
func (m *Manager) clearShown(ctx context.Context, id volume.ID) error {
	dir := m.shownDir(id)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		mount.Detach(filepath.Join(dir, entry.Name()))
	}
	return tree.Remove(ctx, dir)
}

// clearAbandonedShown undoes the Show of each transfer whose process has died.
func (m *Manager) clearAbandonedShown(ctx context.Context) (failure error) {
	dirs, _ := os.ReadDir(m.shownDir("")) // Most machines have never made it.
	for _, dir := range dirs {
		held, err := lock.Try(m.Store.LockPath(store.OperationLock, dir.Name()))
		if err == nil {
			err = m.clearShown(ctx, volume.ID(dir.Name()))
			held.Release()
		}
		if !errors.Is(err, lock.ErrHeld) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}
