// Package quotatest checks that the quota driver meets the driver contract and enforces its size limit. The caller
// chooses the pool's filesystem, so that the same checks run on btrfs, XFS and ext4.
package quotatest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/driver/quota"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// Pool gives the default pool a disk of its own. Setup is a shell line that makes a
// filesystem on $1 and mounts it at $2.
func Pool(t testing.TB, cfg *config.Config, setup string) {
	t.Helper()
	dir := filepath.Join(filepath.Dir(cfg.Root), "pool")
	device := testenv.Disk(t, dir+".disk", 400*volume.MiB)
	testenv.Must(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() { testenv.Must(t, mount.Unmount(dir)) })
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", setup, "sh", device, dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", setup, err, out)
	}
	cfg.Pools[0].Path = dir
}

// Run runs all checks on pools made by setup, which is a shell line as for Pool.
func Run(t *testing.T, setup string) {
	spec := volume.Spec{ID: "v", Name: "v", Size: 32 * volume.MiB, Dynamic: true}
	subject := func(t *testing.T, cfg *config.Config) drivertest.Subject {
		Pool(t, cfg, setup)
		return drivertest.Subject{
			Driver: quota.New(cfg),
			Spec:   func(*testing.T, string) volume.Spec { return spec },
		}
	}
	drivertest.Run(t, subject)
	drivertest.RunSnapshots(t, subject)
	t.Run("LimitOfCopies", func(t *testing.T) { checkLimitOfCopies(t, setup, spec) })
	t.Run("Limit", func(t *testing.T) {
		cfg := drivertest.Config(t)
		Pool(t, cfg, setup)
		driver := quota.New(cfg)
		l := drivertest.NewLife(t, cfg, driver, spec)
		l.Up()
		for _, size := range []int64{spec.Size, 3 * spec.Size} {
			testenv.Must(t, driver.GrowDevice(t.Context(), l.Volume, size))
			if stored := testenv.Fill(t, l.StagePath); stored < size || stored >= size+size/10+16*volume.MiB {
				t.Errorf("a volume of %d bytes stored %d", size, stored)
			}
		}
		l.End() // Deletion must work while the volume is full.
		if left, _ := filepath.Glob(cfg.Pools[0].Path + "/[^.]*.*"); len(left) > 0 {
			t.Errorf("left in the pool: %q", left)
		}
	})
	t.Run("Copy", func(t *testing.T) { checkCopy(t, setup, spec) })
}

// checkLimitOfCopies fills a volume that was made from a snapshot, and one that was rolled back. The files that each
// got from the snapshot count against its limit.
func checkLimitOfCopies(t *testing.T, setup string, spec volume.Spec) {
	cfg := drivertest.Config(t)
	Pool(t, cfg, setup)
	driver := quota.New(cfg)
	source := drivertest.NewLife(t, cfg, driver, spec)
	source.Up()
	testenv.Must(t, os.WriteFile(source.StagePath+"/old", make([]byte, 24*volume.MiB), 0o600))
	if isBtrfs := strings.Contains(setup, "btrfs"); !isBtrfs { // A copy of files that may change is of no one instant.
		_, err := driver.BeginSnapshot(t.Context(), source.Volume, &volume.Snapshot{ID: "in-use"}, true)
		if !errors.Is(err, volume.ErrInUse) {
			t.Errorf("a snapshot under a writer gives %v", err)
		}
	}
	source.Down()
	s := source.Snapshot("s")
	spec.ID = "copy"
	clone := drivertest.NewLife(t, cfg, driver, spec)
	testenv.Must(t, driver.ProvisionFrom(t.Context(), clone.Volume, s))
	testenv.Must(t, driver.PrepareRollback(t.Context(), source.Volume, s))
	testenv.Must(t, driver.CommitRollback(t.Context(), source.Volume, s.ID))
	for _, l := range []*drivertest.Life{source, clone} {
		l.Up()
		if stored := testenv.Fill(t, l.StagePath); stored < 8*volume.MiB || stored >= spec.Size {
			t.Errorf("beside 24 MiB, volume %s of %d bytes stored %d", l.ID, spec.Size, stored)
		}
		l.End()
	}
	source.DeleteSnapshot(s)
}

// checkCopy replaces a volume's directory with a copy, as restoring a pool from a backup does. Inspect must report that
// the copy has no limit. Except on btrfs, Repair must then set a limit that counts the existing files.
func checkCopy(t *testing.T, setup string, spec volume.Spec) {
	cfg := drivertest.Config(t)
	Pool(t, cfg, setup)
	driver := quota.New(cfg)
	l := drivertest.NewLife(t, cfg, driver, spec)
	l.Up()
	defer l.End()
	testenv.Must(t, os.Mkdir(l.StagePath+"/sub", 0o777))
	testenv.Must(t, os.WriteFile(l.StagePath+"/sub/old", make([]byte, 24*volume.MiB), 0o600))
	l.Down()
	restore := exec.CommandContext(t.Context(), "sh", "-ec", "cp -a v.dir copy; rm -r v.dir; mv copy v.dir; sync -f .")
	restore.Dir = cfg.Pools[0].Path
	testenv.Must(t, restore.Run())
	l.Up()

	var before, after volume.Health
	if driver.Inspect(l.Volume, &before); !before.Has(volume.FaultNotLimited) {
		t.Fatalf("a copy has the faults %v", before.Faults)
	}
	if isBtrfs := strings.Contains(setup, "btrfs"); before.Repairable == isBtrfs {
		t.Fatalf("Repairable is %v", before.Repairable)
	} else if isBtrfs {
		return
	}
	testenv.Must(t, driver.Repair(t.Context(), l.Volume))
	if driver.Inspect(l.Volume, &after); len(after.Faults) > 0 {
		t.Errorf("after mending, it has the faults %v", after.Faults)
	}
	if stored := testenv.Fill(t, l.StagePath); stored >= spec.Size {
		t.Errorf("beside 24 MiB, a volume of %d bytes stored %d", spec.Size, stored)
	}
}
