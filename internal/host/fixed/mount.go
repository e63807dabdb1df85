// Package fixed mounts named volumes at paths that the user chooses. It is behind `berth volume mount` and `unmount`,
// whose mounts Berth keeps up itself, and behind the helpers through which mount(8) and fstab do that.
package fixed

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/boot"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Request asks for a volume at a path.
type Request struct {
	Namespace, Name, Path string
	ReadOnly              bool
	// Flags are options that belong to a mount and not to its filesystem, such as noexec.
	Flags []string
}

// Mount mounts a volume at a path, and keeps it there until Unmount. After a failure nothing is left of the attempt.
func Mount(ctx context.Context, h *host.Host, r Request) error {
	path, isNew, err := mountAs(ctx, h, r, volume.OwnerMount)
	if err == nil && isNew {
		h.Report.Changed("volume "+r.Name, "mounted at "+path)
		if boot.UnitsMissing() {
			h.Report.Note("systemd will not mount it at boot until berth-mounts.service is installed and enabled")
		}
	} else if err == nil {
		h.Report.Changed("volume "+r.Name, "is mounted at "+path+" already")
	}
	return err
}

// withPath calls f with the mount that is on record at a path, or with nil, while no other command can change that.
func withPath(ctx context.Context, h *host.Host, path string, f func(*host.FixedMount) error) error {
	turn, err := h.Store.Lock(ctx, store.RunLock, path)
	if err != nil {
		return err
	}
	defer turn.Release()
	mounts, err := host.FixedMounts(h.Store.Tx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(mounts, func(m host.FixedMount) bool { return m.Path == path }); i >= 0 {
		return f(&mounts[i])
	}
	return f(nil)
}

// find returns the mount of the volume or the snapshot that a request names, without its path.
func find(h *host.Host, r Request) (host.FixedMount, error) {
	m, isRaw := host.FixedMount{Claim: r.Name, Name: r.Name, ReadOnly: r.ReadOnly, Options: r.Flags}, false
	if host.IsSnapshotName(r.Name) {
		s, err := host.FindSnapshot(h.Store.Tx, r.Namespace, r.Name)
		if err != nil {
			return m, err
		}
		m.ReadOnly, isRaw = true, s.Of.Block
	} else {
		claim, err := h.FindClaim(r.Namespace, r.Name)
		if err != nil {
			return m, err
		}
		m.Claim, m.Name, isRaw = claim.Name, host.GivenName(claim), objects.IsBlock(claim.Spec.VolumeMode)
	}
	if isRaw {
		return m, volume.Errorf(volume.ErrInvalid, "volume %s is a raw block device, and has no filesystem "+
			"to mount; `berth run -v %[1]s:/dev/NAME` gives it to a command", r.Name)
	}
	return m, nil
}

func mountAs(ctx context.Context, h *host.Host, r Request, owner volume.Owner) (path string, isNew bool, err error) {
	wanted, err := find(h, r)
	if err != nil {
		return "", false, err
	}
	if path, err = resolve(r.Path); err != nil {
		return "", false, err
	}
	wanted.Path = path
	err = withPath(ctx, h, path, func(old *host.FixedMount) error {
		if old != nil && !h.PodTerminated(old.Pod) {
			return acceptExisting(ctx, h, *old, wanted, r.Namespace, owner)
		} else if old != nil {
			if err := reconcile.Pod(ctx, h, old.Pod); err != nil {
				return err
			}
		}
		if err := checkPath(h, path); err != nil {
			return err
		}
		set := manifest.NewSet()
		if err := set.Put(wanted.NewPod(r.Namespace, h.Config.Root)); err != nil {
			return err
		}
		isNew = true
		return apply.WithPod(ctx, h, set, owner, func() (keep bool, err error) { return true, nil })
	})
	return path, isNew, err
}

// acceptExisting makes sure of a mount that is on record, if it is what is asked for.
func acceptExisting(
	ctx context.Context, h *host.Host, old, wanted host.FixedMount, namespace string, owner volume.Owner,
) error {
	var difference string
	switch {
	case old.Claim != wanted.Claim || old.Pod.Namespace != namespace:
	case old.ReadOnly && !wanted.ReadOnly:
		difference = ", read-only"
	case wanted.ReadOnly && !old.ReadOnly:
		difference = ", writable"
	case owner.Lasts() && !host.OwnerOf(old.Pod).Lasts():
		difference = ", through fstab or mount(8)"
	default:
		return reconcile.Change(ctx, h, func() error { return reconcile.Pod(ctx, h, old.Pod) })
	}
	return volume.Errorf(volume.ErrConflict, "%s has volume %s already%s; run `berth volume unmount %[1]s` first",
		old.Path, old.Name, difference)
}

// resolve makes a path absolute and free of symlinks. It does not look into a mount at the path, which may hang.
func resolve(path string) (string, error) {
	if path == "" {
		return "", volume.Errorf(volume.ErrInvalid, "the path is empty")
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	target, err := config.Target(absolute)
	if mounted, _ := mount.Is(target); mounted || err != nil {
		return target, err
	}
	return config.Resolve(target)
}

// checkPath refuses a path at which a mount would hide something.
func checkPath(h *host.Host, path string) error {
	own := []string{h.Config.Root, h.Config.CollectDir}
	for _, p := range h.Config.Pools {
		own = append(own, p.Path)
	}
	for _, dir := range own {
		if mount.Within(path, dir) || mount.Within(dir, path) && tree.IsEmpty(path) {
			return volume.Errorf(volume.ErrInvalid, "%s overlaps Berth's own %s; choose another path", path, dir)
		}
	}
	if mounted, err := mount.Is(path); err != nil {
		return err
	} else if mounted {
		return volume.Errorf(volume.ErrConflict, "something else is mounted at %s; unmount that first", path)
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.IsDir():
		return volume.Errorf(volume.ErrInvalid, "%s is not a directory", path)
	case !tree.IsEmpty(path):
		return volume.Errorf(volume.ErrInvalid, "%s is not empty, and the volume would hide what is in it; "+
			"move the directory aside, mount the volume, and copy the files in", path)
	}
	return nil
}
