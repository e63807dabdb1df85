package docker

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/linux/process"
	"github.com/berth-storage/berth/internal/objects"
)

// podmanMountID is the id of every mount by Podman. Podman counts its containers
// itself, so a second Mount is a retry, and its Unmount is always the last.
const podmanMountID = "2f73349cfc4630255319c6c8dfc1b46a8996ace9d14d8e07563b165915918ec2"

// A mountCount says how many Mount calls with one id still await their Unmount.
// There are several while `docker cp` works on a running container.
//
// Docker keeps the id on disk, but its own count only in memory. So a dockerd never
// undoes the calls of an earlier one, and the count holds for one dockerd only.
type mountCount struct {
	Open int `json:"open"`
	// Dockerd is the process that made the calls. It is zero for any other caller.
	Dockerd process.ID `json:"dockerd,omitzero"`
}

// dockerdID returns the ID of a process if it is Docker's daemon, and otherwise zero.
func dockerdID(pid int) process.ID {
	if id, name, err := process.Find(pid); err == nil && name == "dockerd" {
		return id
	}
	return process.ID{}
}

// countOf reads a pod's count. A pod that has none stands for one call.
func countOf(pod *corev1.Pod) mountCount {
	var count mountCount
	if json.Unmarshal([]byte(pod.Annotations[objects.MountCountKey]), &count) != nil {
		return mountCount{Open: 1}
	}
	return count
}

func (c mountCount) annotate(pod *corev1.Pod) {
	text, _ := json.Marshal(c) // Plain data always encodes.
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, objects.MountCountKey, string(text))
}

func (c mountCount) afterMount(id string, caller process.ID) mountCount {
	if caller != c.Dockerd || id == podmanMountID {
		return mountCount{1, caller}
	}
	return mountCount{c.Open + 1, caller}
}

func (c mountCount) afterUnmount(caller process.ID) mountCount {
	if caller != c.Dockerd {
		return mountCount{0, caller}
	}
	return mountCount{max(c.Open-1, 0), caller}
}

// abandoned reports whether no Unmount is to be expected any more.
func (c mountCount) abandoned() bool {
	return c.Open == 0 || c.Dockerd != process.ID{} && c.Dockerd.Ended()
}

// mayBeAbandoned reports whether the mount could need releasing without a call.
func (c mountCount) mayBeAbandoned() bool { return c.Open == 0 || c.Dockerd != process.ID{} }
