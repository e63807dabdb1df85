package node_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	os.Exit(m.Run())
}

func open(t *testing.T) (m *node.Manager, dir string) {
	dir = testenv.Dir(t, "mkfs.ext4", "mkfs.xfs", "blkid")
	cfg := &config.Config{
		Root:          dir + "/root",
		PluginDir:     dir + "/plugins",
		CollectDir:    dir + "/collect",
		NodeName:      "node1",
		DriverTimeout: time.Minute,
	}
	testenv.Must(t, cfg.Load())
	m, err := node.Open(t.Context(), cfg)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m, dir
}

// installArray installs a driver whose attach names a device, and whose mountdevice runs a line of shell.
func installArray(t *testing.T, dir, device, mountdevice string) {
	testenv.Script(t, dir+"/plugins", "test/array", `case $1 in
		init) echo '{"status": "Success", "capabilities": {"attach": true}}' ;;
		attach) echo '{"status": "Success", "device": "`+device+`"}' ;;
		mountdevice) `+mountdevice+` ;;
		detach) touch `+dir+`/detached; echo '{"status": "Success"}' ;;
		*) echo '{"status": "Not supported"}' ;;
	esac`)
}

func mountShared(t *testing.T, m *node.Manager, dir, fsType string) (spec volume.Spec, target string) {
	spec, target = volume.Spec{ID: "disk", Name: "disk", Driver: "test/array", FSType: fsType}, dir+"/target"
	_, err := m.Attach(t.Context(), spec, node.AttachOptions{Content: volume.ContentNew})
	testenv.Must(t, err)
	testenv.Must(t, m.Publish(t.Context(), spec, volume.Use{Target: target, Owner: volume.OwnerCSI}))
	return spec, target
}

func TestDroppingMountsWritesNothing(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			m, dir := open(t)
			installArray(t, dir, testenv.Disk(t, dir+"/disk", 300*volume.MiB), `echo '{"status": "Not supported"}'`)
			spec, target := mountShared(t, m, dir, fsType)
			stale, err := os.Create(target + "/stale")
			testenv.Must(t, err)
			_, err = stale.WriteString("written as the node was cut off")
			testenv.Must(t, err)
			if err := m.Detach(t.Context(), spec); !errors.Is(err, volume.ErrInUse) {
				t.Fatalf("a detach in use gave %v", err)
			}

			testenv.Must(t, m.Forget(t.Context(), spec.ID, node.DropMounts)) // A file is still open.
			if _, err := stale.WriteString("later"); err == nil {
				t.Error("the old pod can still write")
			}
			_ = stale.Close()
			image, err := os.ReadFile(dir + "/disk")
			testenv.Must(t, err)
			if bytes.Contains(image, []byte("written as the node")) {
				t.Error("the stale write reached the disk")
			}
			if _, err := os.Stat(dir + "/detached"); err == nil {
				t.Error("the driver was called")
			}
		})
	}
}

func TestDroppingMountsSparesAFilesystemThatIsNotTheVolumes(t *testing.T) {
	m, dir := open(t)
	testenv.Filesystem(t, dir+"/host", "ext4", 32*volume.MiB)
	bindHost := `mount --bind ` + dir + `/host "$2" && echo '{"status": "Success"}'`
	installArray(t, dir, testenv.Disk(t, dir+"/disk", volume.MiB), bindHost)
	spec, _ := mountShared(t, m, dir, "")
	testenv.Must(t, m.Forget(t.Context(), spec.ID, node.DropMounts))
	testenv.Must(t, os.WriteFile(dir+"/host/file", nil, 0o600))
}

func TestADiskUsedOnAnotherNodeIsNeverFormatted(t *testing.T) {
	m, dir := open(t)
	installArray(t, dir, testenv.Disk(t, dir+"/disk", 32*volume.MiB), `echo '{"status": "Not supported"}'`)
	spec := volume.Spec{ID: "disk", Name: "disk", Driver: "test/array"}
	_, err := m.Attach(t.Context(), spec, node.AttachOptions{Content: volume.ContentUsed})
	testenv.Must(t, err)
	err = m.Publish(t.Context(), spec, volume.Use{Target: dir + "/target", Owner: volume.OwnerCSI})
	if err == nil || !strings.Contains(err.Error(), "has been used before") {
		t.Errorf("got %v", err)
	}
	testenv.Must(t, m.Detach(t.Context(), spec))
	if image, _ := os.ReadFile(dir + "/disk"); !block.Zero(image) {
		t.Error("the disk was written to")
	}
}

// installProvisioner installs a driver that does not attach. A call fails while the file fail-CALL exists.
func installProvisioner(t *testing.T, dir string) (dynamic, fromPV volume.Spec) {
	testenv.Script(t, dir+"/plugins", "test/share", `
	[ ! -e `+dir+`/fail-$1 ] || { echo '{"status": "Failure"}'; exit 1; }
	case $1 in
		init) echo '{"status": "Success", "capabilities": {"attach": false, "provision": true}}'; exit ;;
		delete) touch `+dir+`/deleted ;;
	esac
	echo '{"status": "Success"}'`)
	fromPV = objects.FromHandle("share", "", map[string]string{"driver": "test/share", "kept": "by provision"})
	return volume.Spec{ID: "share", Name: "share", Driver: "test/share", Dynamic: true}, fromPV
}

// useAndExpectNoDeletion mounts and unmounts a volume, and fails the test if the driver was asked to delete it.
func useAndExpectNoDeletion(t *testing.T, m *node.Manager, dir string, spec volume.Spec) {
	testenv.Must(t, m.Reconcile(t.Context(), spec.ID, node.ReconcileOptions{}))
	testenv.Must(t, m.Publish(t.Context(), spec, volume.Use{Target: dir + "/target", Owner: volume.OwnerCSI}))
	testenv.Must(t, m.Unpublish(t.Context(), dir+"/target", volume.OwnerCSI))
	if _, err := os.Stat(dir + "/deleted"); err == nil {
		t.Error("the volume was deleted")
	}
}

func TestAHalfMadeRecordDoesNotDeleteWhatAnotherNodeMade(t *testing.T) {
	m, dir := open(t)
	dynamic, fromPV := installProvisioner(t, dir)
	testenv.Must(t, os.WriteFile(dir+"/fail-provision", nil, 0o600))
	if _, err := m.Provision(t.Context(), node.BySpec(dynamic)); err == nil {
		t.Fatal("the provision was to fail")
	}
	useAndExpectNoDeletion(t, m, dir, fromPV)
}

func TestAFailedDeletionIsNotResumedUnasked(t *testing.T) {
	m, dir := open(t)
	dynamic, fromPV := installProvisioner(t, dir)
	testenv.Must(t, os.WriteFile(dir+"/fail-delete", nil, 0o600))
	if err := m.Delete(t.Context(), node.InCluster(dynamic), node.DeleteOptions{}); err == nil {
		t.Fatal("the deletion was to fail")
	}
	testenv.Must(t, os.Remove(dir+"/fail-delete"))
	useAndExpectNoDeletion(t, m, dir, fromPV)
}
