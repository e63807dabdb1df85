package manifest

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A Set holds the objects of some files, validated and with their defaults filled in.
type Set struct {
	Pods       []*corev1.Pod
	Secrets    []*corev1.Secret
	ConfigMaps []*corev1.ConfigMap
	Claims     []*corev1.PersistentVolumeClaim
	PVs        []*corev1.PersistentVolume
	Classes    []*storagev1.StorageClass
	Snapshots  []*snapshotv1.VolumeSnapshot
	// Notes say what was skipped, or has no effect.
	Notes []string
	// Invalid says what is wrong with each ConfigMap that was skipped.
	Invalid map[objects.DataRef]error

	workloads []workload
	origins   map[metav1.Object]*origin
	seen      map[string]*origin
	budget    budget
	skipped   int // This counts the objects of kinds that Berth does not handle.
}

// NewSet returns an empty set.
func NewSet() *Set {
	return &Set{Invalid: map[objects.DataRef]error{}, origins: map[metav1.Object]*origin{}, seen: map[string]*origin{}}
}

// An origin is where an object was written.
type origin struct {
	file, object string
	lines        map[string]int // This has each field's line. The key "" is the object itself.
	unknown      []string       // These unknown fields were skipped.
	// badQuantities are the fields whose quantities could not be read, and were left at zero.
	badQuantities []string
	// template is set for an object that was made from a template at that field of another. Its fields, but for the
	// inherited ones, are written below there.
	template  string
	inherited []string
}

// line returns a field's line. For a field that is absent from the file, it is that of the nearest enclosing one.
func (o *origin) line(field string) int {
	for o.lines[field] == 0 && field != "" {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return o.lines[field]
}

// errorf returns an error that gives the file, line, object and field.
func (o *origin) errorf(field, format string, args ...any) error {
	where, written := o.object, field
	if o.template != "" && !slices.Contains(o.inherited, field) {
		written = strings.TrimSuffix(o.template+"."+field, ".")
	}
	if written != "" {
		where += ": " + written
	}
	if o.file == "" {
		return volume.Errorf(volume.ErrInvalid, "%s: %w", where, fmt.Errorf(format, args...))
	}
	return volume.Errorf(volume.ErrInvalid, "%s:%d: %s: %w", o.file, o.line(field), where, fmt.Errorf(format, args...))
}

// Errorf returns an error about a field of one of the set's objects.
func (s *Set) Errorf(object metav1.Object, field, format string, args ...any) error {
	return s.origins[object].errorf(field, format, args...)
}

// Add reads one file.
func (s *Set) Add(name string, data []byte) error {
	return eachDocument(name, data, func(root *yaml.Node) error { return s.document(name, root, "", 0) })
}

var kinds = []string{"Pod", "Secret", "PersistentVolumeClaim", "PersistentVolume", "StorageClass"}

// document adds one document, or each item of a list. KindOfList is the kind of items that do not give their own.
func (s *Set) document(file string, root *yaml.Node, kindOfList string, depth int) error {
	root = resolveAlias(root)
	o := &origin{file: file, object: "document", lines: map[string]int{"": root.Line}}
	d := decoder{origin: o, budget: &s.budget}
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Items []*yaml.Node `json:"items"`
	}
	if err := d.value(root, reflect.ValueOf(&head).Elem(), "", depth); err != nil {
		return err
	}
	kind := cmp.Or(head.Kind, kindOfList)
	o.object = strings.TrimSuffix(fmt.Sprintf("%s %q", kind, head.Metadata.Name), ` ""`)
	otherAPIGroup := strings.Contains(head.APIVersion, "/") && !strings.HasPrefix(head.APIVersion, "storage.k8s.io/")
	inSnapshotGroup := strings.HasPrefix(head.APIVersion, objects.SnapshotGroup+"/")
	switch near, misspelt := volume.Nearest(kind, kinds); {
	case kind == "":
		o.object = "document"
		return o.errorf("kind", "is missing; check the indentation, and that each object starts after a --- line")
	case strings.HasSuffix(kind, "List") && head.Items != nil || kind == "List":
		for _, item := range head.Items {
			if err := s.document(file, item, strings.TrimSuffix(kind, "List"), depth+1); err != nil {
				return err
			}
		}
		return nil
	case len(s.origins)+s.skipped >= MaxObjects:
		return o.errorf("", "one command takes at most %d objects", MaxObjects)
	case slices.Contains(kinds, kind) && !otherAPIGroup:
		return s.object(d, root, kind)
	case kind == string(objects.ConfigMapKind) && !otherAPIGroup:
		s.configMap(d, root)
		return nil
	case kind == string(objects.FromSnapshot) && (inSnapshotGroup || !otherAPIGroup):
		return s.object(d, root, kind)
	case isWorkload(head.APIVersion, kind):
		w := workload{kind, root, o}
		s.skipped++
		s.workloads, s.Notes = append(s.workloads, w), append(s.Notes, w.skipNote())
		return nil
	case misspelt && !otherAPIGroup && kind != "Node":
		return o.errorf("kind", "unknown kind; did you mean %q?", near)
	}
	s.skipped++
	note := fmt.Sprintf("%s:%d: skipped %s: Berth does not handle this kind", file, root.Line, o.object)
	if near, ok := volume.Nearest(kind, append(workloadKinds, string(objects.ConfigMapKind))); ok && near != kind {
		note += fmt.Sprintf("; did you mean %q?", near)
	}
	s.Notes = append(s.Notes, note)
	return nil
}

func (s *Set) object(d decoder, root *yaml.Node, kind string) error {
	object := map[string]metav1.Object{
		"Pod": &corev1.Pod{}, "Secret": &corev1.Secret{}, "PersistentVolumeClaim": &corev1.PersistentVolumeClaim{},
		"PersistentVolume": &corev1.PersistentVolume{}, "StorageClass": &storagev1.StorageClass{},
		"ConfigMap": &corev1.ConfigMap{}, "VolumeSnapshot": &snapshotv1.VolumeSnapshot{},
	}[kind]
	if err := d.value(root, reflect.ValueOf(object).Elem(), "", 0); err != nil {
		return err
	}
	return s.admit(object, d.origin)
}

// Put checks and adds an object that was made in code.
func (s *Set) Put(object metav1.Object) error {
	return s.admit(object,
		&origin{object: fmt.Sprintf("%s %q", reflect.TypeOf(object).Elem().Name(), object.GetName())})
}

func objectKey(kind string, object metav1.Object) string {
	return kind + "/" + object.GetNamespace() + "/" + object.GetName()
}

// admit validates an object, fills in its defaults and adds it to the set.
func (s *Set) admit(object metav1.Object, o *origin) error {
	c := checker{origin: o}
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: reflect.TypeOf(object).Elem().Name()}
	c.annotations(kind.Kind, "metadata.annotations", object.GetAnnotations())
	c.ownKeys(kind.Kind, "metadata", object)
	switch object := object.(type) {
	case *corev1.Pod:
		c.meta(&object.ObjectMeta, true)
		c.pod(object)
		object.TypeMeta, s.Pods = kind, append(s.Pods, object)
	case *corev1.Secret:
		c.meta(&object.ObjectMeta, true)
		c.secret(object)
		object.TypeMeta, s.Secrets = kind, append(s.Secrets, object)
	case *corev1.ConfigMap:
		c.meta(&object.ObjectMeta, true)
		c.configMap(object)
		object.TypeMeta, s.ConfigMaps = kind, append(s.ConfigMaps, object)
	case *corev1.PersistentVolumeClaim:
		c.unusedLifecycle(&object.ObjectMeta, "metadata")
		c.meta(&object.ObjectMeta, true)
		c.claim(&object.Spec, "spec", object.Annotations)
		object.TypeMeta, s.Claims = kind, append(s.Claims, object)
	case *corev1.PersistentVolume:
		c.unusedLifecycle(&object.ObjectMeta, "metadata")
		c.meta(&object.ObjectMeta, false)
		c.pv(object)
		object.TypeMeta, s.PVs = kind, append(s.PVs, object)
	case *storagev1.StorageClass:
		c.meta(&object.ObjectMeta, false)
		c.class(object)
		kind.APIVersion = storagev1.SchemeGroupVersion.String()
		object.TypeMeta, s.Classes = kind, append(s.Classes, object)
	case *snapshotv1.VolumeSnapshot:
		c.meta(&object.ObjectMeta, true)
		c.snapshot(object)
		object.TypeMeta, s.Snapshots = kind, append(s.Snapshots, object)
	}
	c.unknownFields(object)
	key := objectKey(kind.Kind, object)
	if first := s.seen[key]; first != nil {
		c.fail("", "is given twice; the first is at %s:%d", first.file, first.lines[""])
	}
	s.origins[object], s.seen[key], s.Notes = o, o, append(s.Notes, c.notes...)
	return c.err
}
