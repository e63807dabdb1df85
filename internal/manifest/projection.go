package manifest

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// This file checks the configMap, secret, downwardAPI and projected volumes that a container mounts.

// projectionFields are the fields of those volumes. Skipping a misspelt one could show a Secret to more users.
var projectionFields = strings.Fields(`configMap secret downwardAPI projected sources name secretName optional items
	key path mode defaultMode user defaultUser fieldRef fieldPath resourceFieldRef containerName resource divisor`)

// A projectionChecker checks one volume.
type projectionChecker struct {
	*checker
	pod *corev1.Pod
	// paths are those that the volume's items have had so far.
	paths map[string]bool
}

func (c *checker) projection(pod *corev1.Pod, v *corev1.Volume, field string) {
	p, source := projectionChecker{c, pod, map[string]bool{}}, objects.AsProjected(v)
	field += "." + objects.SourceNames(v.VolumeSource)[0]
	p.mode(field+".defaultMode", source.DefaultMode)
	p.id(field+".defaultUser", source.DefaultUser)
	switch {
	case v.ConfigMap != nil:
		p.object(field, ".name", v.ConfigMap.Name, v.ConfigMap.Items)
	case v.Secret != nil:
		p.object(field, ".secretName", v.Secret.SecretName, v.Secret.Items)
	case v.DownwardAPI != nil:
		p.podFields(field, v.DownwardAPI.Items)
	default:
		for i, one := range source.Sources {
			p.source(fmt.Sprintf("%s.sources[%d]", field, i), one)
		}
	}
}

// misspeltInProjection refuses an unknown field of a volume that is, or looks like, one of projectionFields.
func (c *checker) misspeltInProjection(field string) {
	for _, unknown := range c.unknown {
		key := unknown[strings.LastIndex(unknown, ".")+1:]
		switch near, ok := volume.Nearest(key, projectionFields); {
		case !ok || !strings.HasPrefix(unknown, field+"."):
		case unknown == field+".secret.name":
			c.fail(unknown, `unknown field; did you mean "secretName"?`)
		case key == "secretName" && strings.Contains(unknown, ".sources["):
			c.fail(unknown, `unknown field; did you mean "name"?`)
		case near == key:
			c.fail(unknown, "this field does not belong here; check its indentation")
		default:
			c.fail(unknown, "unknown field; did you mean %q?", near)
		}
	}
}

func (p projectionChecker) source(field string, source corev1.VolumeProjection) {
	names := objects.SourceNames(source)
	switch {
	case len(names) > 1:
		p.fail(field, `has more than one type: %s; start each with "- "`, strings.Join(names, ", "))
	case source.ConfigMap != nil:
		p.object(field+".configMap", ".name", source.ConfigMap.Name, source.ConfigMap.Items)
	case source.Secret != nil:
		p.object(field+".secret", ".name", source.Secret.Name, source.Secret.Items)
	case source.DownwardAPI != nil:
		p.podFields(field+".downwardAPI", source.DownwardAPI.Items)
	case len(names) == 1:
		p.note(field+"."+names[0], "skipped: only a cluster can provide this, so the volume lacks its file")
	}
}

func (p projectionChecker) object(field, nameField, name string, items []corev1.KeyToPath) {
	p.name(field+nameField, name, validation.IsDNS1123Subdomain)
	for i, item := range items {
		field := fmt.Sprintf("%s.items[%d]", field, i)
		p.require(field+".key", item.Key)
		p.file(field, item.Path, item.Mode, item.User)
	}
}

func (p projectionChecker) podFields(field string, items []corev1.DownwardAPIVolumeFile) {
	for i, item := range items {
		field := fmt.Sprintf("%s.items[%d]", field, i)
		p.file(field, item.Path, item.Mode, item.User)
		switch {
		case (item.FieldRef == nil) == (item.ResourceFieldRef == nil):
			p.fail(field, "needs either fieldRef or resourceFieldRef")
		case item.FieldRef != nil:
			if _, err := objects.PodField(p.pod, item.FieldRef.FieldPath); err != nil {
				p.fail(field+".fieldRef.fieldPath", "%w", err)
			}
		default:
			p.resourceField(field+".resourceFieldRef", item.ResourceFieldRef)
		}
	}
}

func (p projectionChecker) resourceField(field string, ref *corev1.ResourceFieldSelector) {
	if err := objects.CheckResourceField(p.pod, ref); err != nil {
		p.fail(field, "%w", err)
	}
	_, resource, _ := strings.Cut(ref.Resource, ".")
	matters := func(at string) bool { return at == field+".divisor" || strings.HasSuffix(at, "s."+resource) }
	if i := slices.IndexFunc(p.badQuantities, matters); i >= 0 {
		p.fail(p.badQuantities[i], "is not a quantity, such as 250m or 64Mi")
	}
	if ref.Divisor.Sign() < 0 {
		p.fail(field+".divisor", "must be more than 0")
	}
}

func (p projectionChecker) file(field, file string, mode *int32, user *int64) {
	p.require(field+".path", file)
	if err := volume.CheckFilePath(file); err != nil {
		p.fail(field+".path", "%w", err)
	}
	if p.paths[path.Clean(file)] {
		p.note(field+".path", "replaces an earlier item, which has the path %q too", file)
	}
	p.paths[path.Clean(file)] = true
	p.mode(field+".mode", mode)
	p.id(field+".user", user)
}

func (p projectionChecker) mode(field string, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		p.fail(field, "%d is not a mode from 0 to 0777; an octal number starts with 0, as 0644 does", *mode)
	} else if mode != nil && slices.Contains([]int32{400, 440, 444, 500}, *mode) { // Larger slips fail above.
		p.note(field, "%d is a decimal number, and gives the mode %#[1]o; did you mean 0%[1]d?", *mode)
	}
}
