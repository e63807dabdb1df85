//go:build e2e

package e2e_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-storage/berth/internal/kube/watchcache"
	"github.com/berth-storage/berth/internal/testenv"
)

// A watcher waits for objects to change. It uses a watch, because a polling interval would distort the timings.
type watcher[T any] struct {
	*watchcache.Map[T]
	changed chan struct{}
}

func watch[T any, P interface {
	*T
	watchcache.Object
}](b *testing.B, source *watchcache.Source[P]) watcher[T] {
	w := watcher[T]{watchcache.Pick(source, func(object P) *T { return object }, nil), make(chan struct{}, 1)}
	w.OnChange(func(_, _ *T) {
		select {
		case w.changed <- struct{}{}:
		default:
		}
	})
	<-source.Start(b.Context())
	return w
}

// until waits until the condition holds for an object, which is nil while it does not exist.
func (w watcher[T]) until(b *testing.B, key string, holds func(*T) bool) {
	b.Helper()
	for timeout := time.After(5 * time.Minute); !holds(w.Get(key)); {
		select {
		case <-w.changed:
		case <-timeout:
			b.Fatalf("waited in vain for %s", key)
		}
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

// A podRunner starts and deletes pods on real kubelets.
type podRunner struct {
	fixture
	b *testing.B
	watcher[corev1.Pod]
}

func onKubelets(b *testing.B, setup string) podRunner {
	l := startLab(b, 2, "")
	l.sh(b, setup)
	return podRunner{fixture{l, b}, b, watch(b, watchcache.Watch[*corev1.Pod](l.Core.Pods("default"), ""))}
}

// run creates pods, each with a new claim if withClaim is set, and returns once all are Running.
func (p podRunner) run(withClaim bool, all ...*corev1.Pod) {
	for _, pod := range all {
		if withClaim {
			claim := newClaim(pod.Name, "berth", corev1.ReadWriteOnce)
			create(p.fixture, p.Core.PersistentVolumeClaims("default"), claim)
		}
		create(p.fixture, p.Core.Pods("default"), pod)
	}
	isRunning := func(now *corev1.Pod) bool { return now != nil && now.Status.Phase == corev1.PodRunning }
	for _, pod := range all {
		p.until(p.b, "default/"+pod.Name, isRunning)
	}
}

// end deletes pods, and returns once all have gone.
func (p podRunner) end(all ...*corev1.Pod) {
	for _, pod := range all {
		p.deletePod(pod.Name, 5)
	}
	for _, pod := range all {
		p.until(p.b, "default/"+pod.Name, func(now *corev1.Pod) bool { return now == nil })
	}
}

// jitter sleeps for a different time in each round, so that rounds do not fall into step with the one-second polls of
// kubelet and the scheduler.
func jitter(round int) { time.Sleep(time.Second + time.Duration(round*618%1000)*time.Millisecond) }

func newPods(prefix string, count int, withClaim bool) (all []*corev1.Pod) {
	for i := range count {
		name := fmt.Sprint(prefix, "-", i)
		all = append(all, newPod(name, ""))
		if withClaim {
			all[i] = newPod(name, "", claimSource(name))
		}
	}
	return all
}

// number runs a shell line that prints a number.
func (l *lab) number(t testing.TB, line string) float64 {
	t.Helper()
	number, err := strconv.ParseFloat(l.sh(t, line), 64)
	testenv.Must(t, err)
	return number
}

func (l *lab) residentMiB(t testing.TB, machine, pid string) float64 {
	return l.number(t, "on "+machine+` 'awk "/VmRSS/ {print \$2}" /proc/`+pid+`/status'`) / 1024
}

// BenchmarkNewClaim times create-to-Running for pods with a new claim, and for pods with no volume.
func BenchmarkNewClaim(b *testing.B) {
	p := onKubelets(b, "kubectl apply -f $REPO/deploy/berth.yaml; settled")
	var lastPV atomic.Pointer[time.Time]
	pvs := watchcache.Watch[*corev1.PersistentVolume](p.Core.PersistentVolumes(), "")
	watchcache.Pick(pvs, watchcache.Whole, nil).OnChange(func(old, _ *corev1.PersistentVolume) {
		if old == nil {
			lastPV.Store(new(time.Now()))
		}
	})
	<-pvs.Start(b.Context())
	for _, size := range []struct{ pods, rounds int }{{1, 21}, {30, 3}} {
		times, provisioned := map[bool][]time.Duration{}, []time.Duration{}
		for round := range size.rounds {
			for _, withClaim := range []bool{false, true} {
				all := newPods(fmt.Sprint("p", size.pods, "-", round, "-", withClaim), size.pods, withClaim)
				jitter(round)
				start := time.Now()
				times[withClaim] = append(times[withClaim], timed(func() { p.run(withClaim, all...) }))
				if withClaim {
					provisioned = append(provisioned, lastPV.Load().Sub(start))
				}
				p.end(all...)
			}
			p.sh(b, "kubectl delete pvc --all; leftovers")
		}
		without, with := median(times[false]), median(times[true])
		b.Logf("%d at once: no volume %.2f s, new claim %.2f s: %+.2f s, %.2f times; all PVs exist after %.2f s",
			size.pods, without, with, with-without, with/without, median(provisioned))
	}
	all := newPods("many", 50, true)
	for _, pod := range all {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "node1"}
	}
	p.run(true, all...)
	b.Logf("agent with 50 volumes: %.1f MiB resident", p.residentMiB(b, "node1", `$(pgrep -f "^berth node")`))
}

// BenchmarkAttach times pods that have one disk of the example driver, through Berth
// and through Kubernetes' own flexVolume, and their moves to the other node.
func BenchmarkAttach(b *testing.B) {
	p := onKubelets(b, `example-drivers node1 node2 control; kubectl apply -f $REPO/deploy/berth.yaml; settled
		mkdir shared/array
		for d in stock berth; do truncate -s 64M shared/array/$d.img; mkfs.ext4 -q shared/array/$d.img; done`)
	own := csiSource("berth.dev", "berth")
	own.CSI.VolumeAttributes = map[string]string{"driver": "example/loop"}
	p.createBoundVolume("berth", own, corev1.ReadWriteOnce)
	flex := &corev1.FlexPersistentVolumeSource{Driver: "example/loop", FSType: "ext4"}
	p.createBoundVolume("stock", corev1.PersistentVolumeSource{FlexVolume: flex}, corev1.ReadWriteOnce)
	starts, moves := map[string][]time.Duration{}, map[string][]time.Duration{}
	for round := range 11 {
		for _, which := range []string{"none", "berth", "stock"} {
			var sources []corev1.VolumeSource
			if which != "none" {
				sources = append(sources, claimSource(which))
			}
			first := newPod(fmt.Sprint(which, round, "a"), "node1", sources...)
			second := newPod(fmt.Sprint(which, round, "b"), "node2", sources...)
			jitter(round)
			starts[which] = append(starts[which], timed(func() { p.run(false, first) }))
			jitter(round)
			moves[which] = append(moves[which], timed(func() {
				p.end(first)
				p.run(false, second)
			}))
			p.end(second)
			p.sh(b, "while ls shared/array/*.holder; do sleep 0.2; done")
		}
	}
	b.Logf("to Running: no volume %.2f s, Berth %.2f s, stock %.2f s",
		median(starts["none"]), median(starts["berth"]), median(starts["stock"]))
	none, berth, stock := median(moves["none"]), median(moves["berth"]), median(moves["stock"])
	b.Logf("move: no volume %.2f s, Berth %.2f s, stock %.2f s: %.2f of stock", none, berth, stock, berth/stock)
}

// BenchmarkStandIn runs each attach/detach controller on a control plane that has
// many attached volumes, twenty to a node, and an attacher that answers at once.
func BenchmarkStandIn(b *testing.B) {
	f := fixture{startControlPlane(b), b}
	attacher := watchcache.Watch[*storagev1.VolumeAttachment](f.Storage.VolumeAttachments(), "")
	watchcache.Pick(attacher, func(a *storagev1.VolumeAttachment) *struct{} {
		if !a.Status.Attached && strings.HasPrefix(*a.Spec.Source.PersistentVolumeName, "probe") {
			client, attached := f.Storage.VolumeAttachments(), []byte(`{"status": {"attached": true}}`)
			_, _ = client.Patch(b.Context(), a.Name, types.MergePatchType, attached, metav1.PatchOptions{}, "status")
		}
		return nil
	}, nil)
	attacher.Start(b.Context())
	nodes := watch(b, watchcache.Watch[*corev1.Node](f.Core.Nodes(), ""))
	have := 0
	for _, size := range []int{1000, 10_000} {
		f.addBusyNodes(have/20, size/20)
		have = size
		stock, berth := measureController(b, f, nodes, "stock", size), measureController(b, f, nodes, "berth", size)
		for i, row := range []string{"attach, ms", "move, ms", "CPU at rest, % of a core", "resident, MiB"} {
			b.Logf("%d volumes: %s: stock %.2f, Berth %.2f: 1/%.1f", size, row, stock[i], berth[i], stock[i]/berth[i])
		}
	}
}

// addBusyNodes creates the nodes with the numbers in a range. Each has twenty pods with an attached volume.
func (f fixture) addBusyNodes(from, to int) {
	var group errgroup.Group
	group.SetLimit(8)
	for n := from; n < to; n++ {
		group.Go(func() error {
			node := fmt.Sprint("n", n)
			var attached []corev1.AttachedVolume
			for i := range 20 {
				name := fmt.Sprint(node, "-", i)
				f.createBoundVolume(name, csiSource(vendor, name), corev1.ReadWriteOnce)
				f.createPod(name, node, claimSource(name))
				a := create(f, f.Storage.VolumeAttachments(), &storagev1.VolumeAttachment{
					ObjectMeta: metav1.ObjectMeta{Name: attachmentName(name, vendor, node)},
					Spec: storagev1.VolumeAttachmentSpec{
						Attacher: vendor,
						NodeName: node,
						Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
					},
				})
				patch(f, f.Storage.VolumeAttachments(), a.Name, `{"status": {"attached": true}}`, "status")
				attached = append(attached, corev1.AttachedVolume{Name: corev1.UniqueVolumeName(uniqueName(name))})
			}
			f.createNode(node, true, attached...)
			return nil
		})
	}
	testenv.Must(f.t, group.Wait())
}

// measureController runs one controller. It returns the milliseconds for an attach and for a move, the percentage of a
// core that the controller uses at rest, and its resident memory in MiB.
func measureController(b *testing.B, f fixture, nodes watcher[corev1.Node], which string, size int) [4]float64 {
	program, stop := f.startController(b, which)
	defer stop()
	pid := "$(cat /run/" + program + ".pid)"
	var attaches, moves []time.Duration
	for round := range 22 {
		name := fmt.Sprint("probe-", which, size, "-", round)
		from, to := fmt.Sprint("n", round), fmt.Sprint("n", round+25)
		listed := func(n *corev1.Node) bool { return listsAttached(n, uniqueName(name)) }
		f.createBoundVolume(name, csiSource(vendor, name), corev1.ReadWriteOnce)
		jitter(round)
		attaches = append(attaches, timed(func() {
			f.createPod(name, from, claimSource(name))
			nodes.until(b, from, listed)
		}))
		jitter(round)
		moves = append(moves, timed(func() {
			f.deletePod(name, 0)
			f.createPod(name+"-moved", to, claimSource(name))
			nodes.until(b, to, listed)
		}))
	}
	const rest = time.Minute // This is long enough to include the stock controller's periodic work.
	cpu := func() float64 {
		const sum = `awk '{sum += $1} END {printf "%.0f", sum}'`
		return f.number(b, `on control 'cat /proc/`+pid+`/task/*/schedstat' | `+sum)
	}
	before := cpu()
	time.Sleep(rest)
	// The first round waits for the controller to start, and does not count.
	return [4]float64{
		1000 * median(attaches[1:]),
		1000 * median(moves[1:]),
		100 * (cpu() - before) / float64(rest),
		f.residentMiB(b, "control", pid),
	}
}
