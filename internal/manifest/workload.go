package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// This file makes a pod of a Deployment, a StatefulSet, a DaemonSet or a Job.

// A workload is such an object. It is read only if its pod is asked for, so a mistake in it stops nothing else.
type workload struct {
	kind   string
	root   *yaml.Node
	origin *origin
}

var workloadKinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Job"}

func isWorkload(apiVersion, kind string) bool {
	group, _, hasGroup := strings.Cut(apiVersion, "/")
	builtIn := !hasGroup || slices.Contains([]string{"apps", "batch", "extensions"}, group)
	return builtIn && slices.Contains(workloadKinds, kind)
}

func (w workload) String() string {
	return fmt.Sprintf("%s (%s:%d)", w.origin.object, w.origin.file, w.root.Line)
}

func (w workload) skipNote() string {
	return fmt.Sprintf("%s:%d: skipped %s: only `berth run -f` takes this kind, from files that hold no Pod",
		w.origin.file, w.root.Line, w.origin.object)
}

// StatefulSets names the set's StatefulSets, as messages do.
func (s *Set) StatefulSets() (names []string) {
	for _, w := range s.workloads {
		if w.kind == "StatefulSet" {
			names = append(names, w.origin.object)
		}
	}
	return names
}

// Workloads counts the set's Deployments, StatefulSets, DaemonSets and Jobs.
func (s *Set) Workloads() int { return len(s.workloads) }

// AddWorkloadPod adds the pod of the set's one workload. For a StatefulSet that is the pod with the ordinal 0, and
// the result lists the claims that were added for it.
func (s *Set) AddWorkloadPod() (claims []*corev1.PersistentVolumeClaim, err error) {
	if len(s.workloads) != 1 {
		return nil, volume.Errorf(volume.ErrInvalid, "run takes one workload, and the files have %d: %s; "+
			"apply the files, and give run a file with just one of these", len(s.workloads), join(s.workloads))
	}
	w := s.workloads[0]
	s.Notes = slices.DeleteFunc(s.Notes, func(note string) bool { return note == w.skipNote() })
	parts, err := w.decode(&s.budget)
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{ObjectMeta: parts.template.ObjectMeta, Spec: parts.template.Spec}
	// These take the unknown fields that are theirs, so they come before the workload's own check.
	podOrigin := w.origin.part("spec.template", "metadata.name", "metadata.namespace")
	var claimOrigins []*origin
	for i := range parts.claims {
		claimOrigins = append(claimOrigins, w.origin.part(fmt.Sprintf("spec.volumeClaimTemplates[%d]", i)))
	}
	if err := s.checkWorkload(w, parts); err != nil {
		return nil, err
	}
	pod.Name, pod.Namespace = parts.meta.Name, parts.meta.Namespace
	if w.kind == "StatefulSet" {
		pod.Name += "-0"
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.StatefulSetPodNameLabel, pod.Name)
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.PodIndexLabel, "0")
	}
	for i := range parts.claims {
		claim := &parts.claims[i]
		c := checker{origin: claimOrigins[i]}
		if c.name("metadata.name", claim.Name, validation.IsDNS1123Label); c.err != nil {
			return nil, c.err
		}
		giveClaim(pod, claim, parts.selector)
		// A claim that the files spell out takes precedence, as one that exists does in a cluster.
		if s.seen[objectKey("PersistentVolumeClaim", claim)] == nil {
			if err := s.admit(claim, c.origin); err != nil {
				return nil, err
			}
			claims = append(claims, claim)
		}
	}
	return claims, s.admit(pod, podOrigin)
}

func join(workloads []workload) string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.String())
	}
	return strings.Join(names, ", ")
}

// workloadParts are the fields of a workload that concern its pod.
type workloadParts struct {
	meta     *metav1.ObjectMeta
	template *corev1.PodTemplateSpec
	replicas *int32

	// Only a StatefulSet has these.
	claims    []corev1.PersistentVolumeClaim
	selector  *metav1.LabelSelector
	retention *appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy
	ordinals  *appsv1.StatefulSetOrdinals
}

func decodeAs[T appsv1.Deployment | appsv1.StatefulSet | appsv1.DaemonSet | batchv1.Job](
	w workload, b *budget,
) (*T, error) {
	object := new(T)
	return object, decoder{w.origin, b}.value(w.root, reflect.ValueOf(object).Elem(), "", 0)
}

func (w workload) decode(b *budget) (workloadParts, error) {
	switch w.kind {
	case "Deployment":
		o, err := decodeAs[appsv1.Deployment](w, b)
		return workloadParts{meta: &o.ObjectMeta, template: &o.Spec.Template, replicas: o.Spec.Replicas}, err
	case "DaemonSet":
		o, err := decodeAs[appsv1.DaemonSet](w, b)
		return workloadParts{meta: &o.ObjectMeta, template: &o.Spec.Template}, err
	case "Job":
		o, err := decodeAs[batchv1.Job](w, b)
		return workloadParts{meta: &o.ObjectMeta, template: &o.Spec.Template}, err
	default:
		o, err := decodeAs[appsv1.StatefulSet](w, b)
		return workloadParts{
			meta: &o.ObjectMeta, template: &o.Spec.Template, replicas: o.Spec.Replicas,
			claims: o.Spec.VolumeClaimTemplates, selector: o.Spec.Selector,
			retention: o.Spec.PersistentVolumeClaimRetentionPolicy, ordinals: o.Spec.Ordinals,
		}, err
	}
}

// checkWorkload checks what is outside a workload's templates, and fills in its name and namespace.
func (s *Set) checkWorkload(w workload, parts workloadParts) error {
	c := checker{origin: w.origin}
	c.meta(parts.meta, true)
	c.ownKeys(w.kind, "metadata", parts.meta)
	// A misplaced claim template would leave the pod with no claim, or with an emptyDir of that name in its place.
	for _, field := range slices.Sorted(maps.Keys(c.lines)) {
		_, isClaims := volume.Nearest(field[strings.LastIndex(field, ".")+1:], []string{"volumeClaimTemplates"})
		inPlace := field == "spec.volumeClaimTemplates" && w.kind == "StatefulSet"
		if isClaims && !inPlace && !strings.Contains(field, "[") && !strings.Contains(field, "metadata.") {
			c.fail(field, "claim templates belong in a StatefulSet's spec.volumeClaimTemplates, beside template")
		}
	}
	if len(parts.template.Spec.Containers) == 0 {
		c.fail("spec.template.spec.containers", "is missing; check the indentation")
	}
	c.unusedIf(ptr.Deref(parts.replicas, 1) != 1, "spec.replicas", "the command runs once")
	c.unusedIf(parts.ordinals != nil && parts.ordinals.Start != 0, "spec.ordinals", "the pod has the ordinal 0")
	deletes := parts.retention != nil &&
		parts.retention.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	c.unusedIf(deletes, "spec.persistentVolumeClaimRetentionPolicy", "the claims stay until `berth delete pvc`")
	c.unknownFields(parts.meta)
	s.Notes = append(s.Notes, c.notes...)
	return c.err
}

// giveClaim turns a claim template into the claim of a StatefulSet's pod. Its volume replaces one of the same name.
func giveClaim(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim, selector *metav1.LabelSelector) {
	v := corev1.Volume{Name: claim.Name}
	claim.Name, claim.Namespace = claim.Name+"-"+pod.Name, pod.Namespace
	for key, value := range ptr.Deref(selector, metav1.LabelSelector{}).MatchLabels {
		metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
	}
	v.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
	if i := slices.IndexFunc(pod.Spec.Volumes, func(other corev1.Volume) bool { return other.Name == v.Name }); i >= 0 {
		pod.Spec.Volumes[i] = v
	} else {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v)
	}
}

// part returns the origin of an object that is made from the template at a field of o. The inherited fields are not
// the template's but o's own. The template's unknown fields move from o to the result.
func (o *origin) part(template string, inherited ...string) *origin {
	part := &origin{file: o.file, object: o.object, template: template, inherited: inherited, lines: map[string]int{}}
	prefix := template + "."
	for field, line := range o.lines {
		if inner, ok := strings.CutPrefix(field, prefix); ok {
			part.lines[inner] = line
		}
	}
	part.lines[""] = o.line(template)
	for _, field := range inherited {
		part.lines[field] = o.line(field)
	}
	take := func(fields *[]string) (taken []string) {
		*fields = slices.DeleteFunc(*fields, func(field string) bool {
			inner, ok := strings.CutPrefix(field, prefix)
			if ok {
				taken = append(taken, inner)
			}
			return ok
		})
		return taken
	}
	part.unknown, part.badQuantities = take(&o.unknown), take(&o.badQuantities)
	return part
}
