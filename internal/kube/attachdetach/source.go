package attachdetach

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/attach"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// A kind says who attaches a volume.
type kind uint8

const (
	ownKind     kind = iota // an agent, for Berth's CSI driver
	flexKind                // an agent, for a stock kubelet
	csiKind                 // another CSI driver's attacher
	kubeletKind             // kubelet itself (iSCSI and FC); it only needs to be alone
)

// A source is a volume that may need attaching.
type source struct {
	kind   kind
	multi  bool
	remote bool // its driver declares remoteDetach
	// id is Kubernetes' unique name of it, for all but Berth's own.
	id     attach.VolumeID
	name   string // its PV's, or its name in a pod
	driver string

	claim    string // "namespace/name", of a PV
	claimUID types.UID
	flex     *volume.Spec
	inline   *corev1.PersistentVolumeSpec // of a pod's own volume that has been migrated to CSI
}

const (
	ownPrefix = "berth:"
	csiPrefix = "kubernetes.io/csi/"
)

func (s *source) key(node string) attach.Key {
	return attach.Key{Volume: s.id, Node: attach.NodeName(node)}
}

func (s *source) volume() attach.Volume {
	v := attach.Volume{ID: s.id, Name: s.name, Multi: s.multi, Forcing: attach.AsStock}
	if s.kind == ownKind && s.remote {
		v.Forcing = attach.ByTimer
	} else if s.kind == ownKind {
		v.Forcing = attach.ByOperator
	}
	return v
}

// volumeID returns what the agents call the volume.
func (s *source) volumeID() volume.ID {
	if own, ok := strings.CutPrefix(string(s.id), ownPrefix); ok {
		return volume.ID(own)
	}
	return volume.IDFor(string(s.id))
}

func (s *source) attachmentName(node attach.NodeName) string {
	_, handle, _ := strings.Cut(string(s.id), "^")
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+s.driver+string(node))))
}

func (c *Controller) pickPV(pv *corev1.PersistentVolume) *source {
	var s *source
	if api.Ours(pv) {
		v, _ := objects.FromPV(pv) // never fails for Berth's own
		s = &source{kind: ownKind, id: attach.VolumeID(ownPrefix + v.ID), driver: v.Driver}
	} else if c.Replace {
		s = foreign(pv)
	}
	if s == nil {
		return nil
	}
	modes := pv.Spec.AccessModes
	s.name, s.multi = pv.Name, len(modes) == 0 || slices.Contains(modes, corev1.ReadWriteMany) ||
		slices.Contains(modes, corev1.ReadOnlyMany)
	// Kubelet stages by the first mode alone, so a writer's mount could be on two nodes.
	if s.kind == ownKind && len(modes) > 1 && modes[0] != corev1.ReadWriteMany {
		s.multi = false
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		s.claim, s.claimUID = ref.Namespace+"/"+ref.Name, ref.UID
	}
	return s
}

// foreign returns the source of a PV that is not Berth's, with Kubernetes' name for it.
func foreign(pv *corev1.PersistentVolume) *source {
	if translator := translation.New(); translator.IsPVMigratable(pv) {
		if migrated, err := translator.TranslateInTreePVToCSI(klog.Background(), pv); err == nil {
			pv = migrated
		}
	}
	switch p := pv.Spec; {
	case p.CSI != nil:
		return &source{
			kind:   csiKind,
			id:     attach.VolumeID(csiPrefix + p.CSI.Driver + "^" + p.CSI.VolumeHandle),
			driver: p.CSI.Driver,
		}
	case p.FlexVolume != nil:
		v, _ := objects.FromPV(pv)
		return flex(v.Spec)
	case p.ISCSI != nil:
		return iscsi(p.ISCSI.TargetPortal, p.ISCSI.IQN, p.ISCSI.Lun)
	case p.FC != nil:
		return fibreChannel(p.FC)
	}
	return nil
}

// inline returns the source of a pod's own volume, or nil. Nothing keeps such a
// volume to one node.
func inline(p *corev1.Pod, v *corev1.Volume) (s *source) {
	switch translator := translation.New(); {
	case v.FlexVolume != nil:
		from, _ := objects.FromPod(p, v)
		s = flex(from.Spec)
	case v.ISCSI != nil:
		s = iscsi(v.ISCSI.TargetPortal, v.ISCSI.IQN, v.ISCSI.Lun)
	case v.FC != nil:
		s = fibreChannel(v.FC)
	case translator.IsInlineMigratable(v):
		pv, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Background(), v, p.Namespace)
		if err != nil {
			return nil // kubelet says why
		}
		s = foreign(pv)
		s.name, s.inline, s.multi = v.Name, &pv.Spec, slices.Contains(pv.Spec.AccessModes, corev1.ReadOnlyMany)
		return s
	default:
		return nil
	}
	s.name, s.multi = v.Name, true
	return s
}

func flex(spec volume.Spec) *source {
	s := &source{
		kind:   flexKind,
		id:     attach.VolumeID(spec.Driver + "/" + spec.Name),
		name:   spec.Name,
		driver: spec.Driver,
	}
	s.flex = &volume.Spec{
		ID:       s.volumeID(),
		Name:     spec.Name,
		Driver:   spec.Driver,
		FSType:   spec.FSType,
		Options:  spec.Options,
		ReadOnly: spec.ReadOnly,
	}
	return s
}

func iscsi(portal, iqn string, lun int32) *source {
	return &source{
		kind: kubeletKind,
		id:   attach.VolumeID(fmt.Sprintf("kubernetes.io/iscsi/%s:%s:%d", portal, iqn, lun)),
	}
}

func fibreChannel(fc *corev1.FCVolumeSource) *source {
	name := fmt.Sprint(fc.WWIDs)
	if len(fc.TargetWWNs) > 0 {
		name = fmt.Sprintf("%v:%d", fc.TargetWWNs, ptr.Deref(fc.Lun, 0))
	}
	return &source{kind: kubeletKind, id: attach.VolumeID("kubernetes.io/fc/" + name)}
}

// named returns the source of a volume that is known only by Kubernetes' name for
// it, which is enough to detach it.
func named(id attach.VolumeID) *source {
	name := string(id)
	if rest, ok := strings.CutPrefix(name, csiPrefix); ok {
		driver, handle, _ := strings.Cut(rest, "^")
		return &source{kind: csiKind, id: id, name: handle, driver: driver}
	}
	if last := strings.LastIndex(name, "/"); last > 0 && !strings.HasPrefix(name, "kubernetes.io/") {
		return flex(volume.Spec{Driver: name[:last], Name: name[last+1:]})
	}
	return &source{kind: kubeletKind, id: id, name: name}
}

// recorded returns the source of the volume in an assignment.
func recorded(v *berthv1.Volume) *source {
	if v.UniqueName != "" {
		return flex(api.SpecFromV1(v.VolumeSpec))
	}
	return &source{
		kind:   ownKind,
		id:     attach.VolumeID(ownPrefix + v.ID),
		name:   v.PV,
		driver: v.Driver,
		remote: v.RemoteDetach,
	}
}
