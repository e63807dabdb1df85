package watchcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/testenv"
)

// A placement is what these tests pick from a pod that has a node.
type placement struct{ Pod, Node string }

func (p *placement) String() string {
	if p == nil {
		return "nothing"
	}
	return p.Pod + " on " + p.Node
}

type fixture struct {
	*kubetest.Cluster
	pods       kubetest.Kind[*corev1.Pod]
	source     *Source[*corev1.Pod]
	placements *Map[placement]

	mu      sync.Mutex
	changes []string
}

func newFixture(t *testing.T, fieldSelector string) *fixture {
	f := &fixture{Cluster: kubetest.New(t)}
	f.pods, f.source = f.Core.Pods("app"), Watch[*corev1.Pod](f.Core.Pods(""), fieldSelector)
	pick := func(pod *corev1.Pod) *placement {
		if pod.Spec.NodeName == "" {
			return nil
		}
		return &placement{pod.Name, pod.Spec.NodeName}
	}
	f.placements = Pick(f.source, pick, func(p *placement) []string { return []string{p.Node} })
	f.placements.OnChange(func(old, now *placement) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changes = append(f.changes, fmt.Sprintf("%v -> %v", old, now))
	})
	return f
}

func (f *fixture) start() { testenv.Must(f.T, Await(f.T.Context(), f.source.Start(f.T.Context()))) }

func (f *fixture) add(name, node string) {
	kubetest.Create(f.Cluster, f.pods, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node},
	})
}

func (f *fixture) move(name, node string) {
	kubetest.Edit(f.Cluster, f.pods, name, func(pod *corev1.Pod) { pod.Spec.NodeName = node })
}

func (f *fixture) changesSoFar() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.changes)
}

func TestTheMapFollowsWhatIsPicked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.add("a", "node1")
		f.add("b", "")
		f.start()
		kubetest.Equal(t, "the keys after the first list", f.placements.Keys(), []string{"app/a"})

		f.move("b", "node1")
		f.move("a", "node2")
		kubetest.Equal(t, "all values", f.placements.All(), []*placement{{"a", "node2"}, {"b", "node1"}})
		kubetest.Equal(t, "the index of node1", f.placements.Find("node1"), []*placement{{"b", "node1"}})

		f.move("b", "")
		kubetest.Delete(f.Cluster, f.pods, "a")
		kubetest.Delete(f.Cluster, f.pods, "b")
		kubetest.Equal(t, "a deleted value", f.placements.Get("app/a"), nil)
		kubetest.Equal(t, "the index of node2", f.placements.Find("node2"), nil)
		kubetest.Equal(t, "the changes", f.changesSoFar(), []string{
			"nothing -> a on node1",
			"nothing -> b on node1",
			"a on node1 -> a on node2",
			"b on node1 -> nothing",
			"a on node2 -> nothing",
		})
	})
}

func TestTheSelectorAppliesToTheListAndTheWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "spec.nodeName=node1")
		f.add("listed", "node1")
		f.add("listed-elsewhere", "node2")
		f.start()
		f.add("watched", "node1")
		f.add("watched-elsewhere", "node2")
		kubetest.Equal(t, "the keys", f.placements.Keys(), []string{"app/listed", "app/watched"})
	})
}

func TestEveryPageIsReadBeforeTheCacheIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 1001
		f := newFixture(t, "")
		for i := range pods {
			f.add(fmt.Sprint("pod", i), "node1")
		}
		f.start()
		kubetest.Equal(t, "the number of values", len(f.placements.Keys()), pods)
	})
}

func TestAListThatFailsIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		f.add("a", "node1")
		list, backAt := f.source.list, time.Now().Add(time.Second)
		f.source.list = func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			if time.Now().Before(backAt) {
				return nil, errors.New("the API server is down")
			}
			return list(ctx, opts)
		}
		f.source.Start(t.Context())
		f.Pass(time.Minute)
		kubetest.Equal(t, "the keys", f.placements.Keys(), []string{"app/a"})
	})
}

func TestARelistMakesUpForWhatABrokenWatchMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "")
		for _, name := range []string{"deleted", "kept", "moved"} {
			f.add(name, "node1")
		}
		f.start()
		release := f.HoldWatches("pods")
		kubetest.Delete(f.Cluster, f.pods, "deleted")
		f.move("moved", "node2")
		f.add("added", "node2")
		kubetest.Equal(t, "the stale keys", f.placements.Keys(), []string{"app/deleted", "app/kept", "app/moved"})

		f.ExpireWatches("pods")
		f.Pass(time.Minute)
		want := []*placement{{"added", "node2"}, {"kept", "node1"}, {"moved", "node2"}}
		kubetest.Equal(t, "the values", f.placements.All(), want)
		changes := f.changesSoFar()
		if !slices.Contains(changes, "deleted on node1 -> nothing") ||
			slices.Contains(changes, "kept on node1 -> nothing") {
			t.Errorf("listeners must hear of the one deletion, and of no other: %q", changes)
		}

		release()
		f.add("later", "node3")
		kubetest.Equal(t, "what the new watch brought", f.placements.Get("app/later"), &placement{"later", "node3"})
	})
}

func TestAwaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("the lease was lost")
	cancel(cause)
	if err := Await(ctx, make(chan struct{})); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}
