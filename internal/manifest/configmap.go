package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/objects"
)

// configMap adds a ConfigMap, or skips it if it is invalid. An application's files have many that no volume shows, and
// a mistake in one of those must not keep the volumes from being mounted.
func (s *Set) configMap(d decoder, root *yaml.Node) {
	before := len(s.ConfigMaps)
	err := s.object(d, root, string(objects.ConfigMapKind))
	if err == nil {
		return
	}
	var head struct {
		Metadata struct {
			Name      string `json:"name"`
			Namespace string `json:"namespace"`
		} `json:"metadata"`
	}
	_ = d.value(root, reflect.ValueOf(&head).Elem(), "", 0) // Without a name, no pod can mount it.
	namespace := cmp.Or(head.Metadata.Namespace, metav1.NamespaceDefault)
	s.Invalid[objects.DataRef{Kind: objects.ConfigMapKind, Namespace: namespace, Name: head.Metadata.Name}] = err
	s.ConfigMaps = s.ConfigMaps[:before]
	s.skipped++
	s.Notes = append(s.Notes, fmt.Sprintf("skipped an invalid ConfigMap: %v", err))
}

func (c *checker) configMap(m *corev1.ConfigMap) {
	c.keys("data", slices.Sorted(maps.Keys(m.Data)))
	binary := slices.Sorted(maps.Keys(m.BinaryData))
	c.keys("binaryData", binary)
	for _, key := range binary {
		if _, twice := m.Data[key]; twice {
			c.fail("binaryData."+key, "this key is under data too; remove one")
		}
	}
	c.unusedIf(ptr.Deref(m.Immutable, false), "immutable", "applying other data changes the ConfigMap")
}

// DataRefs names the set's ConfigMaps and Secrets.
func (s *Set) DataRefs() (refs []objects.DataRef) {
	for _, m := range s.ConfigMaps {
		refs = append(refs, objects.DataRef{Kind: objects.ConfigMapKind, Namespace: m.Namespace, Name: m.Name})
	}
	for _, secret := range s.Secrets {
		refs = append(refs, objects.DataRef{Kind: objects.SecretKind, Namespace: secret.Namespace, Name: secret.Name})
	}
	return refs
}
