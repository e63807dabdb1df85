package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/mountpoint"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// The volume of a fixed mount is published below the root, as any pod's is, and is bound from there to the user's
// path. So no driver is ever handed that path, and nothing that cleans up after a driver can reach it.

// mountFixed guards a fixed mount's directory, and then mounts its volume there. The guard comes first, since it
// matters most when the volume cannot be mounted.
func mountFixed(ctx context.Context, h *host.Host, m host.FixedMount) error {
	if err := checkNotOriginals(h, m); err != nil {
		return err
	}
	if err := mountParent(ctx, h, m); err != nil {
		return err
	}
	if mount.Orphaned(m.Path) { // The FUSE daemon has died, and its volume is about to be mounted anew.
		if err := HideFixed(h, m); err != nil {
			return err
		}
	}
	if !m.Present() {
		if err := guard(h, m.Path); err != nil {
			return err
		}
		if err := dropUseToGrow(ctx, h, m); err != nil {
			return err
		}
	}
	if err := mountPod(ctx, h, m.Pod); err != nil {
		return err
	}
	if shown, err := isShown(h, m); shown || err != nil {
		return err
	} else if m.Present() {
		return errors.New("something else is mounted there; unmount that")
	}
	return show(h, m)
}

// dropUseToGrow takes down a volume that is away from its path and waits to grow. Some filesystems grow only while they
// are not mounted, and Berth does that when it mounts them.
func dropUseToGrow(ctx context.Context, h *host.Host, m host.FixedMount) error {
	records, err := h.Store.VolumesOfPod(string(m.Pod.UID))
	if len(records) == 0 || records[0].Growth == nil {
		return err
	}
	h.NoteStoreFailure(unpublish(ctx, h, m.Pod, func(*store.Use) bool { return true })) // It is mounted all the same.
	return nil
}

// checkNotOriginals keeps a copied root from putting its copy of a volume where a service expects the original.
func checkNotOriginals(h *host.Host, m host.FixedMount) error {
	return rootdir.CheckNotCopiedFrom(h.Config.Root, m.Pod.Annotations[objects.MountRootKey],
		"this path", "run `berth volume unmount "+m.Path+"` here")
}

// mountParent mounts the fixed mount in whose volume another one's directory is. The locks of such pods are taken
// from the inside out, so they cannot deadlock.
func mountParent(ctx context.Context, h *host.Host, m host.FixedMount) error {
	others, err := host.FixedMounts(h.Store.Tx)
	for _, parent := range others {
		if !parent.Holds(m.Path) || parent.Present() {
			continue
		}
		h.NoteStoreFailure(Pod(ctx, h, parent.Pod)) // Any other failure goes into that pod's own status.
		if !parent.Present() {
			return host.Waitingf("it is inside %s, where volume %s is not mounted", parent.Path, parent.Name)
		}
	}
	return err
}

func guard(h *host.Host, path string) error {
	// Whoever owns a directory above could have put a link in its place, to have root mount somewhere else.
	if resolved, err := config.Resolve(path); err != nil {
		return err
	} else if resolved != path {
		return fmt.Errorf("it leads to %s by now; unmount the volume, and mount it there", resolved)
	}
	stopsRoot, err := mountpoint.Guard(path)
	if errors.Is(err, mountpoint.ErrNotEmpty) {
		return errors.New("it holds files that were written while nothing was mounted there; move them away")
	} else if err == nil && !stopsRoot {
		h.Report.Note(path + " cannot be made immutable, so while its volume is away, root can still write there")
	}
	return err
}

// publishedUse returns the use of a fixed mount's volume, or nil.
func publishedUse(h *host.Host, m host.FixedMount) (*store.Use, error) {
	records, err := h.Store.VolumesOfPod(string(m.Pod.UID))
	return host.UsesOf(m.Pod, records)[m.Pod.Spec.Volumes[0].Name], err
}

// isShown reports whether the top mount at a fixed mount's path is its volume.
func isShown(h *host.Host, m host.FixedMount) (bool, error) {
	u, err := publishedUse(h, m)
	if u == nil || !m.Present() {
		return false, err
	}
	table, err := mount.ReadTable()
	return err == nil && table.Place(m.Path).Same(table.Place(u.Target)), err
}

func show(h *host.Host, m host.FixedMount) error {
	u, err := publishedUse(h, m)
	if u == nil {
		return cmp.Or(err, errors.New("its volume was released meanwhile"))
	}
	tree, err := mount.Clone(unix.AT_FDCWD, u.Target)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := tree.SetFlags(m.Options); err != nil {
		return err
	}
	return tree.Attach(m.Path)
}

// HideFixed unmounts a fixed mount's path, if its volume is there. It leaves anything else that is mounted there, for
// as long as the volume's mount below the root exists to tell the two apart.
func HideFixed(h *host.Host, m host.FixedMount) error {
	u, err := publishedUse(h, m)
	if u == nil || !m.Present() {
		return err
	}
	// The mount below the root may have been unmounted first, as by systemd. Then there is nothing to compare with.
	if sourceHasGone := node.WasPublishedThisBoot(u) && !node.IsPublished(u); !sourceHasGone {
		if shown, err := isShown(h, m); !shown {
			return err
		}
	}
	below, err := mount.Under(m.Path)
	if i := slices.IndexFunc(below, m.Holds); i >= 0 {
		return volume.Errorf(volume.ErrInUse, "%s is mounted inside it; unmount that first", below[i])
	} else if err != nil {
		return err
	}
	if err := mount.UnmountPatiently(m.Path); err != nil && m.Present() { // Somebody else may have been quicker.
		return err
	}
	return nil
}

// releaseFixed takes a fixed mount's volume away from its path. A path in fstab stays guarded, since services go on
// expecting the volume there.
func releaseFixed(h *host.Host, m host.FixedMount) error {
	if err := HideFixed(h, m); err != nil {
		return err
	}
	switch err := checkNotOriginals(h, m); {
	case errors.Is(err, volume.ErrForeign), host.OwnerOf(m.Pod) == volume.OwnerFstab:
		return nil
	case err != nil:
		return err
	}
	return mountpoint.Unguard(m.Path)
}
