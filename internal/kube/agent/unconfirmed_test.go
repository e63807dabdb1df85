package agent

import (
	"os"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/config"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	os.Exit(m.Run())
}

func TestAVolumeIsUnconfirmedUntilItsPVIsSeen(t *testing.T) {
	dir := testenv.Dir(t)
	cfg := &config.Config{
		Root: dir + "/root", PluginDir: dir + "/plugins", CollectDir: dir + "/collect",
		NodeName: "node1", DriverTimeout: time.Minute,
	}
	testenv.Must(t, cfg.Load())
	m, err := open(t.Context(), cfg)
	testenv.Must(t, err)
	defer m.Close()
	_, err = m.Provision(t.Context(), node.InCluster(volume.Spec{
		ID:      "v",
		Name:    "v",
		Driver:  volume.Bounded,
		Block:   true,
		Size:    16 * volume.MiB,
		Dynamic: true,
		Claim:   "app/data",
	}))
	testenv.Must(t, err)

	a, report := &agent{m: m}, &berthv1.Assignment{}
	expect := func(when string, listed bool, confirmed ...volume.ID) {
		t.Helper()
		report.Spec.Confirmed = confirmed
		list, err := a.unconfirmed(report)
		testenv.Must(t, err)
		if listed != (len(list) > 0) || listed && list[0] != (berthv1.UnconfirmedVolume{ID: "v", Claim: "app/data"}) {
			t.Errorf("%s: got %v", when, list)
		}
	}
	report.UID = "first"
	expect("at the first report, as after an upgrade", false)
	report.UID = "second"
	expect("in a new cluster", true)
	expect("at the next report", true)
	expect("once its PV has been seen", false, "v")
	expect("after that PV is deleted on purpose", false)

	testenv.Must(t, m.Store.Update(func(tx store.Tx) error { return tx.DeleteVolume("v") }))
	expect("without a record", true)
	_, err = Adopt(t.Context(), m)
	testenv.Must(t, err)
	expect("adopted, while its PV is not applied", true)
	testenv.Must(t, m.Delete(t.Context(), node.ByID("v"), node.DeleteOptions{}))
	expect("erased", false)
}
