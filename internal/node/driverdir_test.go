package node_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAUseKeepsItsDriverDirectory(t *testing.T) {
	m, dir := open(t)
	testenv.Script(t, dir+"/plugins", "test/d", `case $1 in
		init) echo '{"status": "Success", "capabilities": {"attach": false}}' ;;
		mount) basename "$2" >>`+dir+`/names; mkdir -p "$2"; mount -t tmpfs tmpfs "$2"; echo '{"status": "Success"}' ;;
		*) echo '{"status": "Not supported"}' ;;
	esac`)
	spec := volume.Spec{ID: "pv", Name: "pv", Driver: "test/d"}
	old := volume.Use{Target: dir + "/old/mount", Owner: volume.OwnerCSI}
	fresh := volume.Use{Target: dir + "/fresh/mount", Owner: volume.OwnerCSI, DriverDirName: "pv"}
	testenv.Must(t, m.Publish(t.Context(), spec, old)) // The first release set no DriverDirName.
	testenv.Must(t, m.Publish(t.Context(), spec, fresh))

	old.DriverDirName = "pv"
	for _, use := range []volume.Use{old, fresh} { // Each mount is lost, and kubelet asks again.
		testenv.Must(t, mount.Unmount(use.Target))
		testenv.Must(t, m.Publish(t.Context(), spec, use))
		testenv.Must(t, m.Unpublish(t.Context(), use.Target, use.Owner))
	}
	names, err := os.ReadFile(dir + "/names")
	if want := []string{"mount", "pv", "mount", "pv"}; !slices.Equal(strings.Fields(string(names)), want) {
		t.Errorf("the driver mounted at %q, and not %q (%v)", names, want, err)
	}
}
