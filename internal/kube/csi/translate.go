package csi

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

// podKey starts what kubelet adds to a volume's context.
const podKey = "csi.storage.k8s.io/"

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
	if err := require(field{"volume id", r.GetVolumeId() != ""}, field{"path", path != ""},
		field{"volume capability", capability.GetMount() != nil || capability.GetBlock() != nil}); err != nil {
		return v, use, err
	}
	use = volume.Use{Owner: volume.OwnerCSI, Secrets: volume.Secrets{}, Pod: volume.Pod{
		Namespace: attributes[podKey+"pod.namespace"],
		Name:      attributes[podKey+"pod.name"],
		UID: cmp.Or(
			attributes[podKey+"pod.uid"],
			volume.Digest(32, path),
		),
		ServiceAccount: attributes[podKey+"serviceAccount.name"],
	}}
	if use.Target, err = config.Target(path); err != nil {
		return v, use, err
	}
	for key, value := range r.GetSecrets() {
		use.Secrets[key] = []byte(value)
	}
	mode := capability.GetAccessMode().GetMode()
	use.AmongWriters = mode == spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER ||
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
	v.MountOptions = slices.DeleteFunc(
		volume.SplitMountOptions(capability.GetMount().GetMountFlags()...),
		func(option string) bool {
			label, ok := strings.CutPrefix(option, "context=")
			if ok {
				use.SELinuxLabel = strings.Trim(label, `"`)
			}
			return ok
		},
	)
	use.Name = v.Name
	if attributes[podKey+"ephemeral"] == "true" {
		// Only kubelet's path tells what the pod calls it: .../NAME/mount.
		use.Name = filepath.Base(filepath.Dir(use.Target))
		v.ID, v.Name, v.Pod, v.MustExist = volume.InlineID(use.Pod, use.Name), use.Name, &use.Pod, false
	}
	return v, use, nil
}

// driverDirName returns the name that kubelet would give a FlexVolume driver's directory:
// the PV's, or the pod's name for its own volume. Only kubelet's path tells a PV's name.
func driverDirName(use volume.Use) string {
	if dir := filepath.Dir(use.Target); filepath.Base(filepath.Dir(dir)) == "kubernetes.io~csi" {
		return filepath.Base(dir)
	}
	return string(volume.IDFor(use.Name))
}

func (s *Server) topology() *spec.Topology {
	return &spec.Topology{Segments: map[string]string{api.TopologyKey: api.TopologyValue(s.Manager.Config.NodeName)}}
}

// here reports whether a topology can mean this node.
func (s *Server) here(t *spec.Topology) bool {
	value, ok := t.GetSegments()[api.TopologyKey]
	return !ok || value == api.TopologyValue(s.Manager.Config.NodeName)
}
