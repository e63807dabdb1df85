package volume

import "path/filepath"

// A CSITarget is what kubelet's target path tells about a use. Kubelet publishes a filesystem at
// .../pods/UID/volumes/kubernetes.io~csi/NAME/mount. Other CSI callers may choose any path.
type CSITarget struct {
	// Name is the name of the target's parent. For kubelet it is the PV's name, or the pod's name for an inline volume.
	Name string
	// InCSIPluginDir is set if that parent is in a directory called kubernetes.io~csi.
	InCSIPluginDir bool
	// PodUID is empty unless the target is three levels below a directory UID/volumes.
	PodUID string
}

// ParseCSITarget takes a clean, absolute target path apart.
func ParseCSITarget(target string) CSITarget {
	volumeDir := filepath.Dir(target)
	pluginDir := filepath.Dir(volumeDir)
	parsed := CSITarget{Name: filepath.Base(volumeDir), InCSIPluginDir: filepath.Base(pluginDir) == "kubernetes.io~csi"}
	volumesDir := filepath.Dir(pluginDir)
	if podDir := filepath.Dir(volumesDir); filepath.Base(volumesDir) == "volumes" && podDir != "/" {
		parsed.PodUID = filepath.Base(podDir)
	}
	return parsed
}

// IsGlobalMapPath reports whether a path is a pod's entry in a raw volume's global map directory, which kubelet spells
// .../volumeDevices/PV/dev/POD-UID. Kubelet asks there for the volume's size, although it has never had the volume
// published there.
func IsGlobalMapPath(path string) bool {
	directory := filepath.Dir(path)
	return filepath.Base(directory) == "dev" && filepath.Base(filepath.Dir(filepath.Dir(directory))) == "volumeDevices"
}
