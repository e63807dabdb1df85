package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// Apply stores a set's objects, all or none, and brings them about.
func (h *Host) Apply(ctx context.Context, set *manifest.Set) error {
	return h.apply(ctx, set, volume.OwnerApply)
}

func (h *Host) apply(
	ctx context.Context,
	set *manifest.Set,
	owner volume.Owner,
	preconditions ...func(store.Tx) error,
) error {
	for _, note := range set.Notes {
		h.to.Note(note)
	}
	h.prepare(set)
	if err := h.vet(ctx, set); err != nil {
		return err
	}
	return h.change(ctx, func() error {
		if err := h.makeWay(ctx, set); err != nil {
			return err
		}
		if err := h.record(set, owner, preconditions...); err != nil {
			return err
		}
		h.Node.Store.Announce()
		return h.converge(ctx, set)
	})
}

// prepare gives the drivers a head start on the first pod's own volumes, if it is new.
func (h *Host) prepare(set *manifest.Set) {
	if len(set.Pods) == 0 {
		return
	}
	pod := set.Pods[0]
	if _, err := store.Pods.Get(h.store.Tx, pod.Namespace, pod.Name); errors.Is(err, volume.ErrNotFound) {
		for _, v := range pod.Spec.Volumes {
			if source, inline := objects.FromPod(pod, &v); inline {
				h.Node.Drivers.Prepare(source.Spec)
			}
		}
	}
}

// vet has the drivers check their options. A driver that is missing or broken
// is no fault of the manifest's: the volume is stored, and waits for it.
func (h *Host) vet(ctx context.Context, set *manifest.Set) error {
	var checks []func() error
	check := func(object metav1.Object, field, optionsField string, spec volume.Spec) {
		checks = append(checks, func() error {
			_, err := h.Node.Drivers.Plan(ctx, spec)
			if option, ok := errors.AsType[volume.OptionError](err); ok && optionsField != "" {
				field = strings.TrimPrefix(field+"."+optionsField+"."+option.Key, ".")
			}
			if errors.Is(err, volume.ErrInvalid) {
				return set.Errorf(object, field, "%w", err)
			}
			return nil
		})
	}
	optionsOf := map[string]string{"flexVolume": "flexVolume.options", "csi": "csi.volumeAttributes"}
	for _, pod := range set.Pods {
		for i, v := range pod.Spec.Volumes {
			if source, inline := objects.FromPod(pod, &v); inline {
				check(
					pod,
					fmt.Sprintf("spec.volumes[%d]", i),
					optionsOf[objects.SourceNames(v.VolumeSource)[0]],
					source.Spec,
				)
			}
		}
	}
	for _, pv := range set.PVs {
		source, _ := objects.FromPV(pv) // the manifest has checked that
		check(pv, "spec", optionsOf[objects.SourceNames(pv.Spec.PersistentVolumeSource)[0]], source.Spec)
		if err := h.cfg.CheckWipe(volume.WipeMethod(pv.Annotations[objects.WipeKey])); err != nil {
			return set.Errorf(pv, "metadata.annotations."+objects.WipeKey, "%w", err)
		}
	}
	for _, class := range set.Classes {
		if class.Provisioner == volume.CSIDriver {
			spec := objects.FromAttributes(class.Parameters)
			spec.Dynamic, spec.MountOptions = true, volume.SplitMountOptions(class.MountOptions...)
			check(class, "", "parameters", spec)
		}
		if err := h.cfg.CheckWipe(volume.WipeMethod(class.Parameters[volume.ParamWipe])); err != nil {
			return set.Errorf(class, "parameters.wipe", "%w", err)
		}
	}
	return each(checks, func(check func() error) error { return check() })
}

// makeWay finishes off what an earlier object of the same name has left.
func (h *Host) makeWay(ctx context.Context, set *manifest.Set) error {
	for _, pv := range set.PVs {
		if old, err := orNil(store.PVs.Get(h.store.Tx, "", pv.Name)); err != nil {
			return err
		} else if source, _ := objects.FromPV(pv); old == nil && pv.Spec.CSI == nil {
			if err := h.Node.Forget(ctx, source.ID, node.IfNotProvisioned); err != nil {
				return about(store.PVs.Subject(pv), err)
			}
		} else if old != nil && old.Status.Phase == corev1.VolumeReleased && pv.Spec.ClaimRef == nil && !toReclaim(old) {
			h.to.Note(store.PVs.Subject(pv) + " stays Released, with the data of its last claim; " + howToReuse(pv))
		}
	}
	return each(set.Pods, func(pod *corev1.Pod) error {
		old, err := orNil(store.Pods.Get(h.store.Tx, pod.Namespace, pod.Name))
		if old == nil || !h.over(old) {
			return err
		}
		return h.settlePod(ctx, old)
	})
}

// record stores the set in one transaction, if the preconditions hold in that.
func (h *Host) record(set *manifest.Set, owner volume.Owner, preconditions ...func(store.Tx) error) error {
	var done outcome
	err := h.store.Update(func(tx store.Tx) error {
		for _, check := range preconditions {
			if err := check(tx); err != nil {
				return err
			}
		}
		return writer{tx, set, owner, &done}.write()
	})
	if err != nil {
		return err
	}
	for _, note := range done.notes {
		h.to.Note(note)
	}
	if owner == volume.OwnerApply {
		for _, change := range done.changes {
			h.to.Changed(change[0], change[1])
		}
	}
	return nil
}

// A writer stores one set.
type writer struct {
	tx      store.Tx
	set     *manifest.Set
	owner   volume.Owner
	outcome *outcome
}

// An outcome is what the user is told once a set has been stored.
type outcome struct {
	changes [][2]string // an object, and what became of it
	notes   []string
}

func (w writer) write() error {
	if err := upsert(w, store.Secrets, w.set.Secrets, nil); err != nil {
		return err
	}
	if err := upsert(w, store.Classes, w.set.Classes, nil); err != nil {
		return err
	}
	if err := upsert(w, store.PVs, w.set.PVs, w.admitPV); err != nil {
		return err
	}
	if err := upsert(w, store.Claims, w.set.Claims, w.admitClaim); err != nil {
		return err
	}
	return upsert(w, store.Pods, w.set.Pods, func(pod, old *corev1.Pod) error { return w.admitPod(pod, old, w.owner) })
}

// upsert stores objects of one kind. Admit sees each beside its stored self, or
// nil, and may refuse or complete it.
func upsert[T any, P interface {
	*T
	metav1.Object
}](w writer, table store.Table[T, P], objects []*T, admit func(object, old *T) error) error {
	for _, object := range objects {
		now := P(object)
		old, err := orNil(table.Get(w.tx, now.GetNamespace(), now.GetName()))
		if err != nil {
			return err
		}
		how := "created"
		if was := P(old); old == nil {
			stamp(now)
		} else if was.GetDeletionTimestamp() != nil {
			return w.set.Errorf(now, "", "it is being deleted; `berth describe` says what that waits for")
		} else {
			how = "configured"
			inherit(now, was)
		}
		if admit != nil {
			if err := admit(object, old); err != nil {
				return err
			}
		}
		if equality.Semantic.DeepEqual(object, old) {
			how = "unchanged"
		} else if err := table.Put(w.tx, now); err != nil {
			return err
		}
		w.outcome.changes = append(w.outcome.changes, [2]string{table.Subject(now), how})
	}
	return nil
}

// stamp gives a new object its identity.
func stamp(object metav1.Object) {
	if object.GetUID() == "" {
		object.SetUID(types.UID(uuid.NewString()))
	}
	object.SetCreationTimestamp(metav1.Now())
}

func inherit(object, old metav1.Object) {
	object.SetUID(old.GetUID())
	object.SetCreationTimestamp(old.GetCreationTimestamp())
	object.SetOwnerReferences(old.GetOwnerReferences())
	annotations := maps.Clone(old.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, objects.KeyPrefix) })
	if len(annotations) > 0 {
		maps.Copy(annotations, object.GetAnnotations())
		object.SetAnnotations(annotations)
	}
}

// converge brings about a set that has been stored.
func (h *Host) converge(ctx context.Context, set *manifest.Set) error {
	for _, pv := range set.PVs {
		if source, _ := objects.FromPV(pv); pv.Spec.Local != nil {
			// This ties the PV to its drive. One that is missing is tied at its first use.
			path, err := h.Node.Locate(ctx, node.BySpec(source.Spec))
			h.noteStoreFailure(err)
			if !block.Is(path) {
				continue
			}
			if size, err := block.Size(path); err == nil && size < source.Size {
				h.to.Note(
					fmt.Sprintf(
						"%s says that it has %s, but %s measures %s",
						store.PVs.Subject(pv),
						volume.FormatSize(source.Size),
						path,
						volume.FormatSize(size),
					),
				)
			}
		}
	}
	if len(set.Claims)+len(set.Pods) > 0 && len(h.cfg.Discovery) > 0 {
		if err := h.discover(ctx); err != nil {
			h.to.Note(err.Error())
		}
	}
	// Growth goes first, since a volume that is not yet mounted can always grow.
	errGrowth := each(set.Claims, func(claim *corev1.PersistentVolumeClaim) error {
		if claim.Status.Phase != corev1.ClaimBound || !resizing(claim) {
			return nil
		}
		if err := h.noteWaiting(h.settleClaim(ctx, claim)); err != nil {
			return err
		}
		return h.refusedElsewhere(claim)
	})
	var work []func() error
	used := map[types.NamespacedName]bool{}
	for _, pod := range set.Pods {
		work = append(work, func() error { return h.settlePod(ctx, pod) })
		for _, v := range pod.Spec.Volumes {
			used[types.NamespacedName{Namespace: pod.Namespace, Name: objects.ClaimName(pod, &v)}] = true
		}
	}
	for _, claim := range set.Claims {
		if used[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] ||
			claim.Status.Phase == corev1.ClaimBound {
			continue // a pod binds its own claims
		}
		work = append(work, func() error { return h.noteWaiting(h.settleClaim(ctx, claim)) })
	}
	for _, pv := range set.PVs {
		if toReclaim(pv) {
			work = append(work, func() error { return h.reclaim(ctx, pv) })
		}
	}
	return join(errGrowth, each(work, func(f func() error) error { return f() }))
}

// noteWaiting turns a wait for another object from a failure into a note.
func (h *Host) noteWaiting(err error) error {
	if errors.Is(err, errWaiting) {
		h.to.Note(err.Error())
		return nil
	}
	return err
}
