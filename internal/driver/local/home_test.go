package local

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAnOlderRecordIsTiedOnlyToTheFilesystemThatHasItsData(t *testing.T) {
	disk := testenv.Dir(t)
	dir := filepath.Join(disk, "app")
	testenv.Must(t, os.Mkdir(dir, 0o755))
	v := &volume.Volume{Spec: volume.Spec{Options: map[string]string{"path": dir}}}
	v.Content, v.StagePath = volume.ContentUsed, filepath.Join(disk, "stage")
	mendable := func() bool {
		var health volume.Health
		Driver{}.Inspect(v, &health)
		return health.Repairable
	}

	_, err := Driver{}.Storage(t.Context(), v)
	testenv.Must(t, err)
	if mendable() || v.Home.MountPoint != "" {
		t.Fatalf("the empty directory beneath the mount point was taken for the volume: %+v", v.Home)
	}

	testenv.Must(t, unix.Mount("none", disk, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = unix.Unmount(disk, 0) })
	testenv.Must(t, os.MkdirAll(filepath.Join(dir, "data"), 0o755))
	if !mendable() {
		t.Fatal("sync would not tie the volume to its disk")
	}
	testenv.Must(t, Driver{}.Repair(t.Context(), v))

	testenv.Must(t, unix.Unmount(disk, 0))
	_, err = Driver{}.Storage(t.Context(), v)
	if err == nil || !strings.Contains(err.Error(), "mount the right disk") {
		t.Errorf("without its disk, the volume gives %v", err)
	}
}

func TestAnOlderRecordIsTiedToTheFilesystemThatItHasMounted(t *testing.T) {
	for name, diskStays := range map[string]bool{"the disk is mounted": true, "only the volume is": false} {
		t.Run(name, func(t *testing.T) {
			work := testenv.Dir(t)
			disk, stage := filepath.Join(work, "disk"), filepath.Join(work, "stage")
			dir := filepath.Join(disk, "app")
			testenv.Must(t, os.MkdirAll(filepath.Join(dir, "stray"), 0o755))
			testenv.Must(t, unix.Mount("none", disk, "tmpfs", 0, ""))
			t.Cleanup(func() { _ = unix.Unmount(disk, 0) })
			testenv.Must(t, os.Mkdir(dir, 0o755))
			testenv.Must(t, mount.Ensure(dir, stage, false))
			if !diskStays {
				testenv.Must(t, unix.Unmount(disk, 0))
			}
			v := &volume.Volume{Spec: volume.Spec{Options: map[string]string{"path": dir}}, StagePath: stage}
			v.Content = volume.ContentUsed
			testenv.Must(t, Driver{}.Unstage(t.Context(), v))
			if v.Home.MountPoint != disk {
				t.Errorf("it is tied to %+v", v.Home)
			}
		})
	}
}
