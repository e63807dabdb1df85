//go:build guest

package transport_test

import (
	"testing"

	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// withProjectQuotas mounts a machine's disk with project quotas, after a shell line has prepared the device $1.
func withProjectQuotas(fsType filesystem.Type, prepare string) func(*machine) {
	return func(m *machine) {
		m.sh("ls /run/guest; modprobe -a xfs quota_v2") // It fails anywhere but in the guest.
		device := testenv.Filesystem(m.t, m.dir+"/disk", fsType, 400*volume.MiB)
		m.sh("set -- " + device + "; umount disk; " + prepare + "; mount -o prjquota $1 disk")
	}
}

// Not every kernel has project quotas, so `make test-guest` runs this test.
func TestADirectoryMovesBetweenProjectQuotasAndKeepsItsLimit(t *testing.T) {
	from := newMachineWith(t, "node1", withProjectQuotas(filesystem.XFS, "true"))
	to := newMachineWith(t, "node2", withProjectQuotas(filesystem.Ext4, "mkfs.ext4 -qF -O quota,project $1"))
	spec := from.create("db", volume.Spec{Options: map[string]string{"layout": "quota"}})
	testenv.Must(t, from.mount(spec, "pod"))
	from.sh("chmod 777 pod")
	from.write(spec, "pod", "0", "24")
	for _, id := range []store.HandoverID{"there", "back"} {
		x := connect(from, to, node.Handover{ID: id, Volumes: []volume.Spec{spec}})
		x.round(0)
		from.write(spec, "pod", "7", "1")
		wanted := from.digest(spec, "pod")
		from.unmount("pod")
		x.hold(2)
		if sent := x.round(2); sent < volume.MiB || sent > 4*volume.MiB {
			t.Errorf("for 1 MiB of changes, the last round sends %d bytes", sent)
		}
		x.finish(2)
		kubetest.Equal(t, "what the source has", from.stored(), "")
		testenv.Must(t, to.mount(spec, "pod"))
		kubetest.Equal(t, "the data", to.digest(spec, "pod"), wanted)
		if stored := testenv.Fill(t, to.dir+"/pod"); stored < 40*volume.MiB || stored >= spec.Size {
			t.Errorf("beside 24 MiB, a volume of %d bytes stored %d", spec.Size, stored)
		}
		to.sh("rm -f pod/fill")
		from, to = to, from
	}
	from.unmount("pod")
}
