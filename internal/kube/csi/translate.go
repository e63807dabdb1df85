package csi

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// kubeletKeyPrefix starts the keys that kubelet adds to a volume's context.
const kubeletKeyPrefix = "csi.storage.k8s.io/"

// A request is what staging and publishing have in common.
type request interface {
	GetVolumeId() string
	GetVolumeCapability() *spec.VolumeCapability
	GetVolumeContext() map[string]string
	GetSecrets() map[string]string
}

// translate returns the volume and the use that a request describes.
func translate(r request, path string) (v volume.Spec, use volume.Use, err error) {
	capability, attributes := r.GetVolumeCapability(), r.GetVolumeContext()
	hasAccessType := capability.GetMount() != nil || capability.GetBlock() != nil
	if err := require(field{"volume id", r.GetVolumeId() != ""}, field{"path", path != ""},
		field{"volume capability", hasAccessType}); err != nil {
		return v, use, err
	}
	pod := volume.Pod{
		Namespace:      attributes[kubeletKeyPrefix+"pod.namespace"],
		Name:           attributes[kubeletKeyPrefix+"pod.name"],
		UID:            cmp.Or(attributes[kubeletKeyPrefix+"pod.uid"], volume.Digest(32, path)),
		ServiceAccount: attributes[kubeletKeyPrefix+"serviceAccount.name"],
	}
	use = volume.Use{Owner: volume.OwnerCSI, Secrets: volume.Secrets{}, Pod: pod}
	if use.Target, err = config.Target(path); err != nil {
		return v, use, err
	}
	for key, value := range r.GetSecrets() {
		use.Secrets[key] = []byte(value)
	}
	mode := capability.GetAccessMode().GetMode()
	use.MultiNodeWriters = mode == spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER ||
		mode == spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER
	use.Exclusive = mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	use.ReadOnly = mode == spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		mode == spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	if group := capability.GetMount().GetVolumeMountGroup(); group != "" {
		gid, err := strconv.ParseUint(group, 10, 31)
		if err != nil {
			return v, use, volume.Errorf(volume.ErrInvalid, "the mount group %q is not a group id", group)
		}
		use.FSGroup = new(int64(gid))
	}

	v = objects.FromHandle(r.GetVolumeId(), capability.GetMount().GetFsType(), attributes)
	v.Block = capability.GetBlock() != nil
	v.MountOptions, use.SELinuxLabel = splitSELinuxLabel(capability.GetMount().GetMountFlags())
	use.Name = v.Name
	if attributes[kubeletKeyPrefix+"ephemeral"] == "true" {
		use.Name = volume.ParseCSITarget(use.Target).Name // The request does not say what the pod calls the volume.
		v.ID, v.Name, v.Pod, v.MustExist = volume.InlineID(use.Pod, use.Name), use.Name, &use.Pod, false
	}
	return v, use, nil
}

// splitSELinuxLabel separates the label in kubelet's mount option context= from the other options.
func splitSELinuxLabel(flags []string) (options []string, label string) {
	options = slices.DeleteFunc(volume.SplitMountOptions(flags...), func(option string) bool {
		quoted, isLabel := strings.CutPrefix(option, "context=")
		if isLabel {
			label = strings.Trim(quoted, `"`)
		}
		return isLabel
	})
	return options, label
}

// driverDirName returns the name that kubelet would give a FlexVolume driver's directory. That is the PV's name, which
// only the target path tells, or the pod's name for an inline volume.
func driverDirName(use volume.Use) string {
	if target := volume.ParseCSITarget(use.Target); target.InCSIPluginDir {
		return target.Name
	}
	return string(volume.IDFor(use.Name))
}

// topology returns the topology that consists of this node alone.
func (s *Server) topology() *spec.Topology {
	return &spec.Topology{Segments: map[string]string{api.TopologyKey: api.TopologyValue(s.Manager.Config.NodeName)}}
}

// here reports whether a topology includes this node. One that names no node does.
func (s *Server) here(t *spec.Topology) bool {
	value, ok := t.GetSegments()[api.TopologyKey]
	return !ok || value == api.TopologyValue(s.Manager.Config.NodeName)
}

// checkHere refuses a request for a volume or a snapshot that must be on another node.
func (s *Server) checkHere(r *spec.TopologyRequirement) error {
	if requisite := r.GetRequisite(); len(requisite) > 0 && !slices.ContainsFunc(requisite, s.here) {
		return volume.Errorf(volume.ErrNoSpace, "this service makes volumes and snapshots on node %s only",
			s.Manager.Config.NodeName)
	}
	return nil
}
