package objects

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// This file works out the files of configMap, secret, downwardAPI and projected volumes.

// rootCA is the ConfigMap that a cluster puts into every namespace. Each pod that was exported from a cluster names it,
// beside a token.
const rootCA = "kube-root-ca.crt"

// AsProjected returns a configMap, secret or downwardAPI volume as the projected volume that means the same. It
// returns a projected volume as it is, and nil for any other type.
func AsProjected(v *corev1.Volume) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, user *int64, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		sources := []corev1.VolumeProjection{source}
		return &corev1.ProjectedVolumeSource{Sources: sources, DefaultMode: mode, DefaultUser: user}
	}
	switch c, s, d := v.ConfigMap, v.Secret, v.DownwardAPI; {
	case c != nil:
		return one(c.DefaultMode, c.DefaultUser, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: c.LocalObjectReference, Items: c.Items, Optional: c.Optional,
		}})
	case s != nil:
		return one(s.DefaultMode, s.DefaultUser, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional,
		}})
	case d != nil:
		source := corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: d.Items}}
		return one(d.DefaultMode, d.DefaultUser, source)
	}
	return v.Projected
}

// A DataKind is a kind of object whose keys a volume can show as files.
type DataKind string

// The kinds.
const (
	ConfigMapKind DataKind = "ConfigMap"
	SecretKind    DataKind = "Secret"
)

// A DataRef names a ConfigMap or a Secret.
type DataRef struct {
	Kind            DataKind
	Namespace, Name string
}

// DataRefs lists the objects that one of a pod's volumes shows.
func DataRefs(pod *corev1.Pod, v *corev1.Volume) (refs []DataRef) {
	if projected := AsProjected(v); projected != nil && Supported(pod, v) {
		for _, source := range projected.Sources {
			if keys, ok := keysOf(pod, source); ok {
				refs = append(refs, keys.DataRef)
			}
		}
	}
	return refs
}

// keySelection is what a source takes from a ConfigMap or a Secret.
type keySelection struct {
	DataRef
	items    []corev1.KeyToPath // If it is empty, each key is a file of that name.
	optional bool
}

func keysOf(pod *corev1.Pod, source corev1.VolumeProjection) (keySelection, bool) {
	if c := source.ConfigMap; c != nil {
		optional := ptr.Deref(c.Optional, c.Name == rootCA)
		return keySelection{DataRef{ConfigMapKind, pod.Namespace, c.Name}, c.Items, optional}, true
	} else if s := source.Secret; s != nil {
		return keySelection{DataRef{SecretKind, pod.Namespace, s.Name}, s.Items, ptr.Deref(s.Optional, false)}, true
	}
	return keySelection{}, false
}

// ConfigMapData returns all of a ConfigMap's values, be they text or binary.
func ConfigMapData(c *corev1.ConfigMap) map[string][]byte {
	data := map[string][]byte{}
	maps.Copy(data, c.BinaryData)
	for key, text := range c.Data {
		data[key] = []byte(text)
	}
	return data
}

// A Projector has what a volume's files are made from, apart from its pod.
type Projector struct {
	// Read returns the values of an object, or a volume.ErrNotFound.
	Read func(DataRef) (map[string][]byte, error)
	// Capacity returns how much of a resource the machine has. That stands in for a limit which a container lacks.
	Capacity func(corev1.ResourceName) (int64, error)
}

// Project returns the content of one of a pod's volumes, for which AsProjected is not nil. It fails with
// volume.ErrNotFound if an object or a key is missing that is not optional.
func (p Projector) Project(pod *corev1.Pod, v *corev1.Volume) (*volume.Projection, error) {
	b := builder{Projector: p, pod: pod, source: AsProjected(v), files: map[string]volume.File{}}
	for _, source := range b.source.Sources {
		if keys, ok := keysOf(pod, source); ok {
			if err := b.addKeys(keys); err != nil {
				return nil, err
			}
		}
		for _, item := range ptr.Deref(source.DownwardAPI, corev1.DownwardAPIProjection{}).Items {
			if err := b.addField(item); err != nil {
				return nil, err
			}
		}
	}
	projection := &volume.Projection{Files: b.files}
	for _, file := range projection.Paths() {
		for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
			if _, isFile := b.files[dir]; isFile {
				return nil, volume.Errorf(volume.ErrInvalid,
					"%q cannot be both a file and the directory of %q; give one of them another path", dir, file)
			}
		}
	}
	if runsCommand := volume.Owner(pod.Annotations[OwnerKey]) == volume.OwnerRun; runsCommand {
		return projection, fitToMounts(projection, pod, v.Name, b.incomplete)
	}
	return projection, nil
}

// A builder collects the files of one volume. A later file replaces an earlier one of the same path.
type builder struct {
	Projector
	pod    *corev1.Pod
	source *corev1.ProjectedVolumeSource
	files  map[string]volume.File
	// incomplete is set if any of the files may be left out.
	incomplete bool
}

func (b *builder) add(file string, data []byte, mode *int32, user *int64) error {
	if err := volume.CheckFilePath(file); err != nil {
		return err
	}
	b.files[path.Clean(file)] = volume.File{
		Data: data,
		Mode: fs.FileMode(ptr.Deref(cmp.Or(mode, b.source.DefaultMode), 0o644)).Perm(),
		User: int(ptr.Deref(cmp.Or(user, b.source.DefaultUser), 0)),
	}
	return nil
}

func (b *builder) addKeys(keys keySelection) error {
	b.incomplete = b.incomplete || keys.optional
	data, err := b.Read(keys.DataRef)
	if errors.Is(err, volume.ErrNotFound) && keys.optional {
		return nil
	} else if err != nil {
		return err
	}
	known, items := slices.Sorted(maps.Keys(data)), keys.items
	if len(items) == 0 {
		for _, key := range known {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			err = b.add(item.Path, value, item.Mode, item.User)
		} else if !keys.optional {
			err = volume.Errorf(volume.ErrNotFound, "%s/%s has no key %q; %s",
				strings.ToLower(string(keys.Kind)), keys.Name, item.Key, volume.Suggest(item.Key, known))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) addField(item corev1.DownwardAPIVolumeFile) (err error) {
	var text string
	if item.FieldRef != nil {
		text, err = PodField(b.pod, item.FieldRef.FieldPath)
	} else if item.ResourceFieldRef != nil {
		text, err = resourceField(b.pod, item.ResourceFieldRef, b.Capacity)
	}
	if err != nil {
		return err
	}
	return b.add(item.Path, []byte(text), item.Mode, item.User)
}
