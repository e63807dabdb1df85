package image

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth-storage/berth/internal/driver/drivertest"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAVolumeAndItsCloneCanBeOverwrittenOnceOthersHaveTakenAllTheyMay(t *testing.T) {
	for _, poolType := range []filesystem.Type{filesystem.XFS, filesystem.Btrfs} {
		t.Run(string(poolType), func(t *testing.T) {
			cfg := drivertest.Config(t, "mkfs."+string(poolType))
			cfg.Pools[0].Path = filepath.Dir(cfg.Root) + "/pool"
			testenv.Filesystem(t, cfg.Pools[0].Path, poolType, 2*volume.GiB)
			d := New(cfg)
			newVolume := func(id string, size int64) *drivertest.Life {
				spec := specOf(filesystem.Ext4, size)
				spec.ID = volume.ID(id)
				return drivertest.NewLife(t, cfg, d, spec)
			}
			overwrite := func(l *drivertest.Life) {
				l.Up()
				dd := exec.CommandContext(t.Context(), "dd", "if=/dev/urandom", "of="+l.StagePath+"/f", "bs=1M",
					"count=150", "conv=fsync,notrunc")
				if out, err := dd.CombinedOutput(); err != nil {
					t.Errorf("volume %s: %s", l.ID, out)
				}
				l.Down()
			}
			source, clone := newVolume("source", 150*mib), newVolume("clone", 150*mib)
			overwrite(source)
			testenv.Must(t, d.ProvisionFrom(t.Context(), clone.Volume, source.Snapshot("s")))
			for i, size := 0, 256*mib; size >= mib; i++ {
				err := d.Provision(t.Context(), newVolume(fmt.Sprint("other", i), size).Volume)
				if errors.Is(err, volume.ErrNoSpace) {
					size /= 4
				} else {
					testenv.Must(t, err)
				}
			}
			overwrite(source)
			overwrite(clone)
		})
	}
}
