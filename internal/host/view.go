package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Kind is a sort of thing that can be listed.
type Kind string

// The kinds.
const (
	Pods    Kind = "pods"
	Claims  Kind = "persistentvolumeclaims"
	PVs     Kind = "persistentvolumes"
	Classes Kind = "storageclasses"
	Secrets Kind = "secrets"
	Volumes Kind = "volumes"
	Pools   Kind = "pools"
	Disks   Kind = "disks"
	Drivers Kind = "drivers"
	Events  Kind = "events"
)

// ReasonVolumeBroken is in the status of a pod one of whose mounted volumes no longer works.
const ReasonVolumeBroken = "VolumeBroken"

// A PodView is a pod, with its status as the kernel has it now.
type PodView struct {
	*corev1.Pod
	Owner   volume.Owner `json:"-"`
	Volumes []PodVolume  `json:"-"`
}

// A PodVolume is one of a pod's volumes.
type PodVolume struct {
	Name    string
	ID      volume.ID // empty until it is on record
	Path    string    // empty unless it is mounted
	Waiting string
}

// Pods lists all pods.
func (h *Host) Pods() ([]PodView, error) {
	pods, err := store.Pods.List(h.store.Tx)
	views := make([]PodView, len(pods))
	errs := make([]error, len(pods))
	group := pace.NewGroup() // dead servers cost one wait in all
	for i, pod := range pods {
		group.Go(func() { views[i], errs[i] = h.viewPod(pod) })
	}
	group.Wait()
	return views, cmp.Or(err, cmp.Or(errs...))
}

func (h *Host) viewPod(pod *corev1.Pod) (PodView, error) {
	view := PodView{Pod: pod, Owner: ownerOf(pod)}
	records, err := h.store.VolumesOfPod(string(pod.UID))
	uses := usesOf(pod, records)
	var waits, troubles []string
	var broken bool
	var said string // the last reason that was spelt out
	for _, v := range wanted(pod) {
		pv, u := PodVolume{Name: v.Name}, uses[v.Name]
		if i := slices.IndexFunc(records, func(r *store.Volume) bool { return slices.Contains(r.Uses, u) }); i >= 0 {
			pv.ID = records[i].Spec.ID
			faults := h.Node.Inspect.Faults(records[i])
			var state node.State
			state, pv.Waiting = h.Node.Inspect.Status(records[i], faults)
			if len(faults) > 0 && node.Live(u) {
				troubles = append(troubles, fmt.Sprintf("volume %q: %s", v.Name, faults[0].Message))
				broken = broken || state == node.Broken
			}
		}
		if node.Live(u) {
			pv.Path = u.Target
		} else if why := cmp.Or(pv.Waiting, "it is not mounted yet; `berth sync` mounts it"); why == said {
			waits = append(waits, fmt.Sprintf("%q too", v.Name))
		} else {
			waits, said = append(waits, fmt.Sprintf("volume %q: %s", v.Name, why)), why
		}
		view.Volumes = append(view.Volumes, pv)
	}
	status, ready := &pod.Status, corev1.ConditionFalse
	status.Phase = corev1.PodPending
	if status.Message == "" || h.store.Locked(store.PodLock, string(pod.UID)) {
		status.Message = strings.Join(waits, "\n")
	}
	switch {
	case pod.DeletionTimestamp != nil:
		status.Reason, status.Message = "Terminating", cmp.Or(
			status.Message,
			"its volumes are not released yet; `berth sync` releases them",
		)
	case h.over(pod):
		status.Phase, status.Reason, status.Message = corev1.PodFailed, "OwnerGone", fmt.Sprintf(
			"the %s that it belonged to has ended; `berth sync` releases its volumes",
			view.Owner,
		)
	case len(waits) == 0 && broken:
		*status = corev1.PodStatus{
			Phase:   corev1.PodRunning,
			Reason:  ReasonVolumeBroken,
			Message: strings.Join(troubles, "\n"),
		}
	case len(waits) == 0:
		*status, ready = corev1.PodStatus{
			Phase:   corev1.PodRunning,
			Message: strings.Join(troubles, "\n"),
		}, corev1.ConditionTrue
	}
	status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	return view, err
}

// Path returns where one of a pod's volumes is mounted.
func (h *Host) Path(namespace, podName, name string) (string, error) {
	pod, err := store.Pods.Get(h.store.Tx, namespace, podName)
	if err != nil {
		return "", err
	}
	view, err := h.viewPod(pod)
	if err != nil {
		return "", err
	}
	var names []string
	for _, v := range view.Volumes {
		names = append(names, v.Name)
		if v.Name == name && v.Path != "" {
			return v.Path, nil
		} else if v.Name == name {
			return "", fmt.Errorf(
				"%s: volume %q has no path: %s",
				store.Pods.Subject(pod),
				name,
				cmp.Or(v.Waiting, pod.Status.Message),
			)
		}
	}
	return "", fmt.Errorf("%s has no volume %q; %s", store.Pods.Subject(pod), name, volume.Suggest(name, names))
}

// A ClaimView is a claim, with its users and what it waits for.
type ClaimView struct {
	*corev1.PersistentVolumeClaim
	ID      volume.ID `json:"-"`
	Alias   string    `json:"-"` // its name in Docker or Podman
	Users   []string  `json:"-"`
	Waiting string    `json:"-"`
}

// Claims lists all claims.
func (h *Host) Claims() ([]ClaimView, error) {
	claims, errClaims := store.Claims.List(h.store.Tx)
	pods, errPods := store.Pods.List(h.store.Tx)
	users := map[string][]string{}
	for _, pod := range pods {
		for _, v := range pod.Spec.Volumes {
			key := pod.Namespace + "/" + objects.ClaimName(pod, &v)
			users[key] = slices.Compact(append(users[key], pod.Name))
		}
	}
	views := make([]ClaimView, len(claims))
	group := pace.NewGroup() // a dead pool costs one wait in all
	defer group.Wait()
	for i, claim := range claims {
		group.Go(func() { views[i] = h.viewClaim(claim, users[claim.Namespace+"/"+claim.Name]) })
	}
	return views, cmp.Or(errClaims, errPods)
}

func (h *Host) viewClaim(claim *corev1.PersistentVolumeClaim, users []string) ClaimView {
	id, pv, err := claimVolume(h.store.Tx, claim)
	view := ClaimView{PersistentVolumeClaim: claim, ID: id, Alias: claim.Annotations[objects.DockerNameKey], Users: users}
	if err != nil {
		view.Waiting = err.Error()
	} else if pv != nil {
		view.Waiting = h.boundWaitsFor(pv, id)
	}
	switch {
	case claim.DeletionTimestamp != nil && (len(claim.Status.Conditions) == 0 || claim.Status.Conditions[0].Type != inUse):
		view.Waiting = "it is being deleted; `berth sync` finishes that, or says why not"
	case len(claim.Status.Conditions) > 0:
		view.Waiting = claim.Status.Conditions[0].Message
	case resizing(claim):
		view.Waiting = "its volume is being made or grown; if no berth process is at work, run `berth sync`"
	}
	return view
}

// A PVView is a PersistentVolume, with what it waits for.
type PVView struct {
	*corev1.PersistentVolume
	Source  volume.Spec `json:"-"`
	Waiting string      `json:"-"`
}

// PVs lists all PersistentVolumes.
func (h *Host) PVs() ([]PVView, error) {
	pvs, err := store.PVs.List(h.store.Tx)
	views := make([]PVView, len(pvs))
	group := pace.NewGroup()
	defer group.Wait()
	for i, pv := range pvs {
		group.Go(func() { views[i] = h.viewPV(pv) })
	}
	return views, err
}

func (h *Host) viewPV(pv *corev1.PersistentVolume) PVView {
	source, _ := objects.FromPV(pv) // The manifest has checked the source.
	return PVView{pv, source.Spec, h.pvWaitsFor(pv, source.Spec)}
}

func (h *Host) pvWaitsFor(pv *corev1.PersistentVolume, spec volume.Spec) string {
	mismatch := objects.CheckAffinity(pv, h.cfg.NodeName, h.cfg.Labels())
	switch {
	case toReclaim(pv) && h.store.Locked(store.PVLock, string(pv.UID)):
		return cmp.Or(h.Node.Inspect.Operation(spec.ID), "it is being wiped or deleted")
	case toReclaim(pv):
		return cmp.Or(pv.Status.Message, "it is to be wiped or deleted; `berth sync` does that")
	case pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed:
		return "it keeps the data of its last claim; " + howToReuse(pv)
	case mismatch != nil:
		return mismatch.Error()
	}
	return h.boundWaitsFor(pv, spec.ID)
}

// boundWaitsFor says what is wrong with a PV's disk, or what its volume waits for.
func (h *Host) boundWaitsFor(pv *corev1.PersistentVolume, id volume.ID) string {
	waits := pv.Annotations[objects.UnhealthyKey]
	if record, err := orNil(h.store.Volume(id)); err != nil {
		return err.Error()
	} else if record != nil && waits == "" {
		_, waits = h.Node.Inspect.Status(record, h.Node.Inspect.Faults(record))
	}
	return waits
}

func howToReuse(pv *corev1.PersistentVolume) string {
	return fmt.Sprintf(
		"to reuse that, save `berth get pv %s -o yaml` without its claimRef, delete the PV and apply it again",
		pv.Name,
	)
}

// Classes lists all classes, with the default one marked.
func (h *Host) Classes() ([]*storagev1.StorageClass, error) {
	classes, errList := store.Classes.List(h.store.Tx)
	if !slices.ContainsFunc(classes, func(c *storagev1.StorageClass) bool { return c.Name == builtInClassName }) {
		classes = slices.Insert(classes, 0, builtInClass())
	}
	name, err := defaultClass(h.store.Tx)
	for _, class := range classes {
		delete(class.Annotations, objects.DefaultClassKey)
		if class.Name == name {
			metav1.SetMetaDataAnnotation(&class.ObjectMeta, objects.DefaultClassKey, "true")
		}
	}
	return classes, cmp.Or(errList, err)
}

// Secrets lists all Secrets.
func (h *Host) Secrets() ([]*corev1.Secret, error) { return store.Secrets.List(h.store.Tx) }
