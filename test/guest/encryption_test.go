//go:build guest

package guest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/driver/image"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/crash"
	"github.com/berth-storage/berth/test/script"
)

// leastKeyMemory keeps the derivation of keys from taking seconds in an emulated guest.
const leastKeyMemory = 32 << 10

// encrypted returns the setup of the driver contract for encrypted volumes. An empty fsType stands for a raw one.
func encrypted(fsType string) func(*testing.T, *config.Config) drivertest.Subject {
	return func(t *testing.T, cfg *config.Config) drivertest.Subject {
		key := filepath.Join(cfg.Root, "key")
		testenv.Must(t, os.WriteFile(key, []byte("passphrase"), 0o600))
		cfg.KeyMemory = leastKeyMemory
		return drivertest.Subject{Driver: image.New(cfg), Spec: func(*testing.T, string) volume.Spec {
			return volume.Spec{
				Driver: volume.Bounded, FSType: fsType, Block: fsType == "", Size: 8 * volume.MiB, Dynamic: true,
				Options: map[string]string{volume.OptionEncrypted: "true"}, KeyFile: key,
			}
		}}
	}
}

func TestEncryption(t *testing.T) {
	shell(t, "modprobe -a dm_crypt xts")
	t.Run("Contract", func(t *testing.T) { drivertest.Run(t, encrypted("ext4")) })
	// Btrfs is the filesystem that minds a copy with its original's UUID.
	t.Run("Snapshots", func(t *testing.T) { drivertest.RunSnapshots(t, encrypted("btrfs")) })
	if *thorough {
		for name, fsType := range map[string]string{"raw": "", "xfs": "xfs"} {
			t.Run("Contract/"+name, func(t *testing.T) { drivertest.Run(t, encrypted(fsType)) })
			t.Run("Snapshots/"+name, func(t *testing.T) { drivertest.RunSnapshots(t, encrypted(fsType)) })
		}
	}
	t.Run("CSI", testEncryptionThroughCSI)
	t.Run("Scripts", func(t *testing.T) { script.Run(t, "testdata/encryption", "../..") })
	t.Run("Crash", func(t *testing.T) { crash.Run(t, crash.Encrypted, strideOr(23), "../..", "/dev/null") })
	shell(t, "! ls /sys/block/dm-*")
}

func testEncryptionThroughCSI(t *testing.T) {
	dir := testenv.Dir(t)
	v := createThroughCSI(t, dir, map[string]string{"encrypted": "true"})
	key := func(text string) map[string]string { return map[string]string{volume.SecretPassphrase: text} }
	refused := func(secrets map[string]string, want string) {
		t.Helper()
		err := v.stage(secrets)
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), want) {
			t.Fatalf("want a refusal with %q, got %v", want, err)
		}
	}
	refused(nil, "has no key")
	refused(map[string]string{"password": "right"}, "no passphrase under the name encryptionPassphrase")

	testenv.Must(t, v.stage(key("right")))
	target := v.publish("uid") // Kubelet sends no Secret with this call, nor with the growth.
	testenv.Must(t, os.WriteFile(target+"/rows", []byte("TOP-SECRET"), 0o600))
	v.grow(32 * volume.MiB)
	shell(t, "fallocate -l 30M "+target+"/large; sync -f "+target+"; ! grep -rla TOP-SECRET "+dir+"/root/pools")
	v.unpublish("uid")
	v.unstage()

	if reply := v.grow(48 * volume.MiB); !reply.GetNodeExpansionRequired() {
		t.Error("its filesystem is said to have grown without a key")
	}
	refused(key("right\n"), "ends with a line break")
	testenv.Must(t, v.stage(key("right")))
	target = v.publish("uid")
	shell(t, "grep -x TOP-SECRET "+target+"/rows; fallocate -l 16M "+target+"/more")
	v.unpublish("uid")
	v.unstage()
	_, err := v.controller.DeleteVolume(t.Context(), &spec.DeleteVolumeRequest{VolumeId: v.GetVolumeId()})
	testenv.Must(t, err)
}
