package daemon

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// A plannerTest has more pods that need nothing than the spot checks of a pass can cover.
type plannerTest struct {
	*testing.T
	host    *host.Host
	planner planner
}

func newPlannerTest(t *testing.T) *plannerTest {
	s, err := store.Open(t.Context(), t.TempDir())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, s.Close()) })
	pt := &plannerTest{T: t, host: &host.Host{Store: s, Config: &config.Config{}}}
	pt.write(func(tx store.Tx) error {
		for i := range 20 * spotChecks {
			if err := store.Pods.Put(tx, podOwnedBy(volume.OwnerApply, fmt.Sprint("idle", i))); err != nil {
				return err
			}
		}
		return nil
	})
	pt.wantTasks()
	return pt
}

func podOwnedBy(owner volume.Owner, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace:   "default",
		Name:        name,
		UID:         types.UID(name),
		Annotations: map[string]string{objects.OwnerKey: string(owner)},
	}}
}

func (pt *plannerTest) write(f func(store.Tx) error) { testenv.Must(pt, pt.host.Store.Update(f)) }

func (pt *plannerTest) wantTasks(want ...string) {
	pt.Helper()
	a, err := pt.planner.plan(pt.host)
	testenv.Must(pt, err)
	var got []string
	for _, task := range a.Tasks {
		got = append(got, task.Subject)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		pt.Fatalf("the tasks are %q, want %q", got, want)
	}
}

func TestPlannerFollowsWritesWithoutReadingEverything(t *testing.T) {
	pt := newPlannerTest(t)
	firstRead := pt.planner.readAll
	pod := podOwnedBy(volume.OwnerApply, "idle7")
	pod.DeletionTimestamp = new(metav1.Now())
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: pod.ObjectMeta}
	pt.write(func(tx store.Tx) error { return store.Pods.Put(tx, pod) })
	pt.write(func(tx store.Tx) error { return store.Claims.Put(tx, claim) })
	pt.wantTasks("persistentvolumeclaim/idle7", "pod/idle7")
	pt.wantTasks("persistentvolumeclaim/idle7", "pod/idle7")

	pt.write(func(tx store.Tx) error { return store.Pods.Delete(tx, pod) })
	pt.write(func(tx store.Tx) error { return store.Claims.Delete(tx, claim) })
	pt.wantTasks()
	if !pt.planner.readAll.Equal(firstRead) {
		t.Error("it read everything again")
	}
}

func TestPlannerSeesARunEndWithoutAWrite(t *testing.T) {
	pt := newPlannerTest(t)
	running, err := pt.host.Store.Lock(t.Context(), store.RunLock, "job")
	testenv.Must(t, err)
	pt.write(func(tx store.Tx) error { return store.Pods.Put(tx, podOwnedBy(volume.OwnerRun, "job")) })
	pt.wantTasks()
	running.Release()
	pt.wantTasks("pod/job")
}

func TestPlannerCatchesUpWhenTheLogOfChangesHasOverflowed(t *testing.T) {
	pt := newPlannerTest(t)
	pt.write(func(tx store.Tx) error { return store.Pods.Put(tx, podOwnedBy(volume.OwnerRun, "ended")) })
	pt.write(func(tx store.Tx) error {
		for range 5000 {
			if err := store.Secrets.Put(tx, &corev1.Secret{}); err != nil {
				return err
			}
		}
		return nil
	})
	pt.wantTasks("pod/ended")
}

func TestPlannerReadsEverythingFromTimeToTime(t *testing.T) {
	pt := newPlannerTest(t)
	pt.planner.readAll = pt.planner.readAll.Add(-verifyEvery)
	if pt.planner.nextFullRead().After(time.Now()) {
		t.Error("no full read is due")
	}
	pt.wantTasks()
	if !pt.planner.nextFullRead().After(time.Now()) {
		t.Error("the full read is still due after a pass")
	}
}
