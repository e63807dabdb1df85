package manifest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A checker validates one object and fills in its defaults. It keeps the first error, and collects notes, which are
// warnings about fields that have no effect.
type checker struct {
	*origin
	err   error
	notes []string
}

func (c *checker) fail(field, format string, args ...any) {
	c.err = cmp.Or(c.err, c.errorf(field, format, args...))
}

func (c *checker) require(field, value string) {
	if value == "" {
		c.fail(field, "is missing")
	}
}

func (c *checker) name(field, name string, faults func(string) []string) {
	c.require(field, name)
	if len(faults(name)) > 0 {
		c.fail(field, "%q is not a valid name; use up to 63 lower-case letters, digits and dashes, "+
			"with no dash at either end", name)
	}
}

// oneOf fails the check unless value is among those allowed.
func oneOf[S ~string](c *checker, field string, value S, allowed ...S) {
	if !slices.Contains(allowed, value) {
		var names []string
		for _, name := range allowed {
			names = append(names, string(name))
		}
		c.fail(field, "%q is not supported; %s", value, volume.Suggest(string(value), names))
	}
}

// meta validates an object's name and namespace. It keeps the labels and annotations, and drops the rest, such as what
// an API server added.
func (c *checker) meta(m *metav1.ObjectMeta, namespaced bool) {
	if m.Name == "" && m.GenerateName != "" {
		m.Name = m.GenerateName + strings.ToLower(rand.Text()[:6])
	}
	kept := metav1.ObjectMeta{Name: m.Name, Labels: m.Labels, Annotations: m.Annotations}
	delete(kept.Annotations, corev1.LastAppliedConfigAnnotation) // This annotation may repeat a Secret's data.
	c.name("metadata.name", m.Name, validation.IsDNS1123Subdomain)
	if namespaced {
		kept.Namespace = cmp.Or(m.Namespace, metav1.NamespaceDefault)
		c.name("metadata.namespace", kept.Namespace, validation.IsDNS1123Label)
	}
	*m = kept
}

func (c *checker) secret(s *corev1.Secret) {
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	s.StringData, s.Type = nil, cmp.Or(s.Type, corev1.SecretTypeOpaque)
	c.keys("data", slices.Sorted(maps.Keys(s.Data)))
}

// keys checks the keys of a ConfigMap or a Secret, each of which may become the name of a file.
func (c *checker) keys(field string, keys []string) {
	for _, key := range keys {
		if len(validation.IsConfigMapKey(key)) > 0 {
			c.fail(field, "the key %q must be letters, digits, dashes, underscores and dots, "+
				"and not start with two dots", key)
		}
	}
}

func (c *checker) modes(field string, access []corev1.PersistentVolumeAccessMode, mode **corev1.PersistentVolumeMode) {
	if len(access) == 0 {
		c.fail(field+".accessModes", "is missing; most volumes want [ReadWriteOnce]")
	}
	for i, m := range access {
		oneOf(c, fmt.Sprintf("%s.accessModes[%d]", field, i), m, corev1.ReadWriteOnce, corev1.ReadOnlyMany,
			corev1.ReadWriteMany, corev1.ReadWriteOncePod)
	}
	if len(access) > 1 && slices.Contains(access, corev1.ReadWriteOncePod) {
		c.fail(field+".accessModes", "ReadWriteOncePod cannot be combined with another mode")
	}
	*mode = cmp.Or(*mode, new(corev1.PersistentVolumeFilesystem))
	oneOf(c, field+".volumeMode", **mode, corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeBlock)
}

func (c *checker) size(field string, list corev1.ResourceList) {
	if list.Storage().Sign() <= 0 {
		c.fail(field+".storage", "must be given, and more than 0, such as 1Gi")
	}
}

func (c *checker) claim(spec *corev1.PersistentVolumeClaimSpec, field string, annotations map[string]string) {
	c.modes(field, spec.AccessModes, &spec.VolumeMode)
	c.size(field+".resources.requests", spec.Resources.Requests)
	if class, ok := annotations[corev1.BetaStorageClassAnnotation]; ok {
		c.overriddenClass(field, ptr.Deref(spec.StorageClassName, ""), class)
		spec.StorageClassName = &class
	}
	c.unusedInClaim(spec, field)
	if _, err := metav1.LabelSelectorAsSelector(spec.Selector); err != nil {
		c.fail(field+".selector", "%w", err)
	}
	c.dataSource(spec, field)
}

func (c *checker) pv(pv *corev1.PersistentVolume) {
	spec := &pv.Spec
	c.modes("spec", spec.AccessModes, &spec.VolumeMode)
	c.size("spec.capacity", spec.Capacity)
	if class := pv.Annotations[corev1.BetaStorageClassAnnotation]; class != "" {
		c.overriddenClass("spec", spec.StorageClassName, class)
		spec.StorageClassName = class
	}
	c.mountOptionsAnnotation(pv)
	c.unusedInPV(spec)
	spec.PersistentVolumeReclaimPolicy = cmp.Or(
		spec.PersistentVolumeReclaimPolicy,
		corev1.PersistentVolumeReclaimRetain,
	)
	oneOf(c, "spec.persistentVolumeReclaimPolicy", spec.PersistentVolumeReclaimPolicy,
		corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete)
	if ref := spec.ClaimRef; ref != nil {
		c.require("spec.claimRef.name", ref.Name)
		spec.ClaimRef = &corev1.ObjectReference{
			Namespace: cmp.Or(ref.Namespace, metav1.NamespaceDefault),
			Name:      ref.Name,
		}
	}
	if sources := objects.SourceNames(spec.PersistentVolumeSource); len(sources) > 1 {
		c.fail("spec", "has more than one source: %s", strings.Join(sources, ", "))
	} else if _, err := objects.FromPV(pv); err != nil {
		c.fail("spec", "%w", err)
	} else if spec.CSI != nil {
		c.require("spec.csi.volumeHandle", spec.CSI.VolumeHandle)
	}
	field := "spec.nodeAffinity"
	if text, ok := pv.Annotations[objects.AlphaAffinity]; ok && spec.NodeAffinity == nil {
		var err error
		field = "metadata.annotations." + objects.AlphaAffinity
		if spec.NodeAffinity, err = objects.ParseAlphaAffinity(text); err != nil {
			c.fail(field, "%w", err)
		}
	} else if ok {
		older, err := objects.ParseAlphaAffinity(text)
		c.unusedIf(err != nil || !reflect.DeepEqual(older, spec.NodeAffinity),
			"metadata.annotations."+objects.AlphaAffinity, "spec.nodeAffinity takes precedence")
	}
	if a := spec.NodeAffinity; a != nil && (a.Required == nil || len(a.Required.NodeSelectorTerms) == 0) {
		c.fail(field, "needs required.nodeSelectorTerms")
	} else if a != nil {
		if _, err := nodeaffinity.NewNodeSelector(a.Required); err != nil {
			c.fail(field, "%w", err)
		}
	}
}

func (c *checker) class(class *storagev1.StorageClass) {
	c.require("provisioner", class.Provisioner)
	c.unusedInClass(class)
	class.ReclaimPolicy = cmp.Or(class.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete))
	oneOf(c, "reclaimPolicy", *class.ReclaimPolicy, corev1.PersistentVolumeReclaimRetain,
		corev1.PersistentVolumeReclaimDelete)
	class.VolumeBindingMode = cmp.Or(class.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
	oneOf(c, "volumeBindingMode", *class.VolumeBindingMode, storagev1.VolumeBindingImmediate,
		storagev1.VolumeBindingWaitForFirstConsumer)
}
