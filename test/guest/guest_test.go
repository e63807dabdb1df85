//go:build guest

// Package guest_test holds the tests that need a kernel of their own. They start
// an NFS server and load an SELinux policy, so they run only through boot.sh.
package guest_test

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/driver/drivertest/quotatest"
	"github.com/berth-storage/berth/internal/driver/nfs"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/crash"
	"github.com/berth-storage/berth/test/script"
)

var thorough = flag.Bool("thorough", false, "kill at every point, and try every filesystem, which takes about an hour")

// strideOr returns at which of its points a crash test kills. An emulated guest is too slow for all of them.
func strideOr(usual int) int {
	if *thorough {
		return 1
	}
	return usual
}

func TestMain(m *testing.M) { script.Main(m) }

// shell runs commands that change the kernel's state. It stops the test anywhere but in the guest.
func shell(t *testing.T, commands string) {
	t.Helper()
	if _, err := os.Stat("/run/guest"); err != nil {
		t.Fatal("this is not the guest; run `make test-guest`")
	}
	if out, err := exec.CommandContext(t.Context(), "sh", "-ec", commands).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestNFS(t *testing.T) {
	shell(t, `
		modprobe -a nfsd nfs nfsv3 nfsv4
		mount -t nfsd nfsd /proc/fs/nfsd
		mkdir -p /scratch/export /run/rpcbind
		exec >/dev/null
		rpcbind
		rpc.statd --no-notify
		for client in 127.0.0.1 '[::1]'; do
			exportfs -o rw,no_root_squash,no_subtree_check,fsid=1 "$client:/scratch/export"
		done
		rpc.mountd
		rpc.nfsd --grace-time 10 --lease-time 10 2`)
	startNameServer(t)
	t.Run("CSI", testNFSThroughCSI)
	t.Run("Contract", func(t *testing.T) {
		drivertest.Run(t, func(*testing.T, *config.Config) drivertest.Subject {
			return drivertest.Subject{Driver: nfs.Driver{}, Spec: func(*testing.T, string) volume.Spec {
				return volume.Spec{
					Dynamic: true,
					Size:    volume.MiB,
					Options: map[string]string{"server": "127.0.0.1", "share": "/scratch/export"},
				}
			}}
		})
	})
	t.Run("Crash", func(t *testing.T) { crash.Run(t, crash.NFS, strideOr(7), "../..", "/dev/null") })
	t.Run("Scripts", func(t *testing.T) { script.Run(t, "testdata/nfs", "../..") })
}

func TestProjectQuotas(t *testing.T) {
	shell(t, "modprobe -a xfs quota_v2")
	t.Run("xfs", func(t *testing.T) { quotatest.Run(t, `mkfs.xfs -q "$1"; mount -o prjquota "$1" "$2"`) })
	t.Run("ext4", func(t *testing.T) {
		quotatest.Run(t, `mkfs.ext4 -q -O quota,project "$1"; mount -o prjquota "$1" "$2"`)
	})
	t.Run("Scripts", func(t *testing.T) { script.Run(t, "testdata/quota", "../..") })
}

func TestGrowth(t *testing.T) {
	shell(t, "true") // This only checks that the test runs in the guest.
	script.Run(t, "testdata/growth", "../..")
}

func TestSELinux(t *testing.T) {
	shell(t, `
		mount -t selinuxfs selinuxfs /sys/fs/selinux
		mkdir -p /etc/selinux
		cp -r "$GUEST_POLICY/etc/selinux/default" /etc/selinux/
		printf 'SELINUX=permissive\nSELINUXTYPE=default\n' >/etc/selinux/config
		load_policy`)
	script.Run(t, "testdata/selinux", "../..")
}
