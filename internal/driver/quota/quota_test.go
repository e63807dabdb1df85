package quota_test

import (
	"errors"
	"testing"

	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/driver/drivertest/quotatest"
	"github.com/berth-storage/berth/internal/driver/quota"
	fsquota "github.com/berth-storage/berth/internal/linux/quota"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

// The tests in test/guest run the same checks on XFS and ext4.
func TestQuotaOnBtrfs(t *testing.T) {
	testenv.Need(t, "mkfs.btrfs", "btrfs")
	quotatest.Run(t, `mkfs.btrfs -q "$1"; mount "$1" "$2"; btrfs quota enable "$2"`)
}

func TestAPoolThatCannotEnforceAQuotaRefuses(t *testing.T) {
	for _, setup := range []string{
		`mkfs.btrfs -q "$1"; mount "$1" "$2"`,
		`mkfs.xfs -q "$1"; mount "$1" "$2"`,
		`mount -t tmpfs tmpfs "$2"`,
	} {
		cfg := drivertest.Config(t, "mkfs.btrfs", "mkfs.xfs")
		quotatest.Pool(t, cfg, setup)
		driver := quota.New(cfg)
		l := drivertest.NewLife(t, cfg, driver, volume.Spec{ID: "v", Name: "v", Size: volume.MiB, Dynamic: true})
		err := driver.Provision(t.Context(), l.Volume)
		if !errors.Is(err, fsquota.ErrNotEnforced) || !errors.Is(err, volume.ErrRefused) {
			t.Errorf("%s: got %v", setup, err)
		}
	}
}
