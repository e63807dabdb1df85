package node_test

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestInlineVolumesThatComeAtOnceKeepToTheirTotal(t *testing.T) {
	m, dir := open(t)
	m.Config.Inline.MaxTotal = new(config.Size(40 * volume.MiB))
	failures := make([]error, 6)
	var wg sync.WaitGroup
	for i := range failures {
		pod := volume.Pod{Namespace: "app", Name: fmt.Sprint("pod", i), UID: fmt.Sprint(i)}
		spec := volume.Spec{ID: volume.InlineID(pod, "logs"), Name: "logs", Driver: volume.Bounded, Pod: &pod}
		spec.Options = map[string]string{"size": "16Mi"}
		use := volume.Use{Target: dir + "/" + pod.Name, Owner: volume.OwnerCSI, Pod: pod}
		wg.Go(func() { failures[i] = m.Publish(t.Context(), spec, use) })
	}
	wg.Wait()
	var mounted int
	for i, err := range failures {
		if err == nil {
			mounted++
			testenv.Must(t, m.Unpublish(t.Context(), fmt.Sprint(dir, "/pod", i), volume.OwnerCSI))
		} else if !errors.Is(err, volume.ErrNoSpace) {
			t.Error(err)
		}
	}
	if mounted != 2 {
		t.Errorf("%d volumes of 16Mi were mounted within 40Mi", mounted)
	}
}

func TestOnlyAPoolOnKubeletsFilesystemLeavesItRoomUnasked(t *testing.T) {
	m, dir := open(t)
	testenv.Filesystem(t, dir+"/other", "ext4", 32*volume.MiB)
	for _, name := range []string{"kubelet", "beside", "other/pool"} {
		testenv.Must(t, os.Mkdir(dir+"/"+name, 0o700))
	}
	m.Config.Pools = append(m.Config.Pools, config.Pool{Name: "other", Path: dir + "/other/pool"},
		config.Pool{Name: "zero", Path: dir + "/beside", KeepFree: &config.Headroom{}})
	expect := func(percentages map[string]int64) {
		t.Helper()
		pools, err := m.Inspect.Pools()
		testenv.Must(t, err)
		for _, p := range pools {
			if want := p.Total * percentages[p.Name] / 100; p.Total == 0 || p.KeepFree != want {
				t.Errorf("pool %s keeps %d of %d bytes free, not %d", p.Name, p.KeepFree, p.Total, want)
			}
		}
	}
	expect(nil)
	testenv.Must(t, pool.RecordKubeletDir(m.Config.Root, dir+"/kubelet"))
	expect(map[string]int64{config.DefaultPool: 20})
}
