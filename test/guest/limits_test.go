//go:build guest

package guest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

func TestIOLimits(t *testing.T) {
	shell(t, "mount -t cgroup2 none /sys/fs/cgroup")
	t.Run("Scripts", func(t *testing.T) { script.Run(t, "testdata/limits", "../..") })
	t.Run("CSI", testLimitsThroughCSI)
}

// podGroups has a cgroup of each shape that kubelet makes, by the UID of its pod.
var podGroups = map[string]string{
	"a-1": "kubepods/poda-1",
	"a-2": "kubepods/burstable/poda-2",
	"a-3": "kubepods/besteffort/poda-3",
	"b-1": "kubepods.slice/kubepods-podb_1.slice",
	"b-2": "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podb_2.slice",
	"b-3": "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podb_3.slice",
}

// testLimitsThroughCSI plays kubelet, with real cgroups. Its volume is encrypted, so the limits are on a mapping.
func testLimitsThroughCSI(t *testing.T) {
	v := createThroughCSI(t, testenv.Dir(t), map[string]string{"maxWriteIops": "20", "encrypted": "true"})
	testenv.Must(t, v.stage(map[string]string{"encryptionPassphrase": "right"}))
	var target string
	for uid, group := range podGroups {
		shell(t, "mkdir -p /sys/fs/cgroup/"+group+"/container")
		target = v.publish(uid)
	}
	awaitAll := func(want string) {
		t.Helper()
		for _, group := range podGroups {
			awaitLimits(t, group, want)
		}
	}
	awaitAll("wiops=20")

	modify := &spec.ControllerModifyVolumeRequest{
		VolumeId: v.GetVolumeId(), MutableParameters: map[string]string{"maxWriteIops": "30"},
	}
	_, err := v.controller.ControllerModifyVolume(t.Context(), modify)
	testenv.Must(t, err)
	awaitAll("wiops=30")
	shell(t, fmt.Sprintf(`dd if=/dev/zero of=%[1]s/f bs=256k count=1 conv=fsync
		echo $$ >/sys/fs/cgroup/%[2]s/container/cgroup.procs
		fio --minimal --name=w --filename=%[1]s/f --direct=1 --rw=randwrite --time_based --runtime=5 |
			awk -F';' '{print $49; exit !($49 >= 0.85 * 30 && $49 <= 1.15 * 30)}'`, target, podGroups["b-2"]))

	// Turning the controller off drops the limits, and an agent that starts restores them.
	v.stopAgent()
	shell(t, "for group in kubepods/burstable kubepods/besteffort kubepods; do "+
		"echo -io >/sys/fs/cgroup/$group/cgroup.subtree_control; done")
	v.startAgent()
	awaitAll("wiops=30")

	for uid := range podGroups {
		v.unpublish(uid)
	}
	awaitAll("")
	v.unstage()
}

// awaitLimits waits until a cgroup has one limit that ends with the text, or none if that is empty.
func awaitLimits(t *testing.T, group, want string) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		text, err := os.ReadFile("/sys/fs/cgroup/" + group + "/io.max")
		got := strings.TrimSpace(string(text))
		if err == nil && strings.HasSuffix(got, want) && (want != "" || got == "") {
			return
		} else if time.Since(start) > time.Minute {
			t.Fatalf("cgroup %s has %q (%v), want %q", group, got, err, want)
		}
	}
}
