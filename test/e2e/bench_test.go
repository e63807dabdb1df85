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

// A watcher waits on a watch, so that no poll blurs a time.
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

// pods starts and ends pods on real kubelets.
type pods struct {
	stage
	b *testing.B
	watcher[corev1.Pod]
}

func onKubelets(b *testing.B, setup string) pods {
	l := up(b, 2, "")
	l.sh(b, setup)
	return pods{stage{l, b}, b, watch(b, watchcache.Watch[*corev1.Pod](l.Core.Pods("default"), ""))}
}

// run creates pods, each with a new claim if fresh is set, and returns once all are Running.
func (p pods) run(fresh bool, all ...*corev1.Pod) {
	for _, pod := range all {
		if fresh {
			must[*corev1.PersistentVolumeClaim](
				p.b,
			)(
				p.Core.PersistentVolumeClaims("default").
					Create(p.b.Context(), newClaim(pod.Name, "berth", corev1.ReadWriteOnce), metav1.CreateOptions{}),
			)
		}
		p.create(pod)
	}
	for _, pod := range all {
		p.until(
			p.b,
			"default/"+pod.Name,
			func(now *corev1.Pod) bool { return now != nil && now.Status.Phase == corev1.PodRunning },
		)
	}
}

func (p pods) end(all ...*corev1.Pod) {
	for _, pod := range all {
		p.remove(pod.Name, 5)
	}
	for _, pod := range all {
		p.until(p.b, "default/"+pod.Name, func(now *corev1.Pod) bool { return now == nil })
	}
}

// offBeat keeps rounds from locking onto the one-second polls of kubelet and the scheduler.
func offBeat(round int) { time.Sleep(time.Second + time.Duration(round*618%1000)*time.Millisecond) }

func batch(prefix string, count int, fresh bool) (all []*corev1.Pod) {
	for i := range count {
		name := fmt.Sprint(prefix, "-", i)
		all = append(all, newPod(name, ""))
		if fresh {
			all[i] = newPod(name, "", ofClaim(name))
		}
	}
	return all
}

func (l *lab) residentMiB(t testing.TB, machine, pid string) float64 {
	return must[float64](
		t,
	)(
		strconv.ParseFloat(l.sh(t, "on "+machine+` 'awk "/VmRSS/ {print \$2}" /proc/`+pid+`/status'`), 64),
	) / 1024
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
			for _, fresh := range []bool{false, true} {
				all := batch(fmt.Sprint("p", size.pods, "-", round, "-", fresh), size.pods, fresh)
				offBeat(round)
				start := time.Now()
				times[fresh] = append(times[fresh], timed(func() { p.run(fresh, all...) }))
				if fresh {
					provisioned = append(provisioned, lastPV.Load().Sub(start))
				}
				p.end(all...)
			}
			p.sh(b, "kubectl delete pvc --all; leftovers")
		}
		bare, fresh := median(times[false]), median(times[true])
		b.Logf(
			"%d at once: no volume %.2f s, new claim %.2f s: %+.2f s, %.2f times; all PVs exist after %.2f s",
			size.pods,
			bare,
			fresh,
			fresh-bare,
			fresh/bare,
			median(provisioned),
		)
	}
	all := batch("many", 50, true)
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
		mkdir shared/array; for d in stock berth; do truncate -s 64M shared/array/$d.img; mkfs.ext4 -q shared/array/$d.img; done`)
	own := csiSource("berth.dev", "berth")
	own.CSI.VolumeAttributes = map[string]string{"driver": "example/loop"}
	p.volume("berth", own, corev1.ReadWriteOnce)
	p.volume(
		"stock",
		corev1.PersistentVolumeSource{
			FlexVolume: &corev1.FlexPersistentVolumeSource{Driver: "example/loop", FSType: "ext4"},
		},
		corev1.ReadWriteOnce,
	)
	starts, moves := map[string][]time.Duration{}, map[string][]time.Duration{}
	for round := range 11 {
		for _, which := range []string{"none", "berth", "stock"} {
			var sources []corev1.VolumeSource
			if which != "none" {
				sources = append(sources, ofClaim(which))
			}
			first, second := newPod(
				fmt.Sprint(which, round, "a"),
				"node1",
				sources...), newPod(
				fmt.Sprint(which, round, "b"),
				"node2",
				sources...)
			offBeat(round)
			starts[which] = append(starts[which], timed(func() { p.run(false, first) }))
			offBeat(round)
			moves[which] = append(moves[which], timed(func() {
				p.end(first)
				p.run(false, second)
			}))
			p.end(second)
			p.sh(b, "while ls shared/array/*.holder; do sleep 0.2; done")
		}
	}
	b.Logf(
		"to Running: no volume %.2f s, Berth %.2f s, stock %.2f s",
		median(starts["none"]),
		median(starts["berth"]),
		median(starts["stock"]),
	)
	b.Logf(
		"move: no volume %.2f s, Berth %.2f s, stock %.2f s: %.2f of stock",
		median(
			moves["none"],
		),
		median(moves["berth"]),
		median(moves["stock"]),
		median(moves["berth"])/median(moves["stock"]),
	)
}

// BenchmarkStandIn runs each attach/detach controller on a control plane that has
// many attached volumes, twenty to a node, and an attacher that answers at once.
func BenchmarkStandIn(b *testing.B) {
	s := stage{controlPlane(b), b}
	attacher := watchcache.Watch[*storagev1.VolumeAttachment](s.Storage.VolumeAttachments(), "")
	watchcache.Pick(attacher, func(a *storagev1.VolumeAttachment) *struct{} {
		if !a.Status.Attached && strings.HasPrefix(*a.Spec.Source.PersistentVolumeName, "probe") {
			_, _ = s.Storage.VolumeAttachments().
				Patch(b.Context(), a.Name, types.MergePatchType, []byte(`{"status": {"attached": true}}`), metav1.PatchOptions{}, "status")
		}
		return nil
	}, nil)
	attacher.Start(b.Context())
	nodes := watch(b, watchcache.Watch[*corev1.Node](s.Core.Nodes(), ""))
	have := 0
	for _, size := range []int{1000, 10_000} {
		s.fill(have/20, size/20)
		have = size
		stock, berth := measure(b, s, nodes, "stock", size), measure(b, s, nodes, "berth", size)
		for i, row := range []string{"attach, ms", "move, ms", "CPU at rest, % of a core", "resident, MiB"} {
			b.Logf("%d volumes: %s: stock %.2f, Berth %.2f: 1/%.1f", size, row, stock[i], berth[i], stock[i]/berth[i])
		}
	}
}

// fill makes nodes that each have twenty pods with an attached volume.
func (s stage) fill(from, to int) {
	var group errgroup.Group
	group.SetLimit(8)
	for n := from; n < to; n++ {
		group.Go(func() error {
			node := fmt.Sprint("n", n)
			var attached []corev1.AttachedVolume
			for i := range 20 {
				name := fmt.Sprint(node, "-", i)
				s.volume(name, csiSource(vendor, name), corev1.ReadWriteOnce)
				s.pod(name, node, ofClaim(name))
				a := must[*storagev1.VolumeAttachment](
					s.t,
				)(
					s.Storage.VolumeAttachments().Create(s.t.Context(), &storagev1.VolumeAttachment{
						ObjectMeta: metav1.ObjectMeta{Name: attachmentName(name, vendor, node)},
						Spec: storagev1.VolumeAttachmentSpec{
							Attacher: vendor,
							NodeName: node,
							Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
						},
					}, metav1.CreateOptions{}),
				)
				patch(s, s.Storage.VolumeAttachments(), a.Name, `{"status": {"attached": true}}`, "status")
				attached = append(attached, corev1.AttachedVolume{Name: corev1.UniqueVolumeName(uniqueName(name))})
			}
			s.node(node, true, attached...)
			return nil
		})
	}
	testenv.Must(s.t, group.Wait())
}

func measure(b *testing.B, s stage, nodes watcher[corev1.Node], which string, size int) [4]float64 {
	program, stop := s.start(b, which)
	defer stop()
	pid := "$(cat /run/" + program + ".pid)"
	var attaches, moves []time.Duration
	for round := range 22 {
		name, from, to := fmt.Sprint(
			"probe-",
			which,
			size,
			"-",
			round,
		), fmt.Sprint(
			"n",
			round,
		), fmt.Sprint(
			"n",
			round+25,
		)
		listed := func(n *corev1.Node) bool { return lists(n, uniqueName(name)) }
		s.volume(name, csiSource(vendor, name), corev1.ReadWriteOnce)
		offBeat(round)
		attaches = append(attaches, timed(func() {
			s.pod(name, from, ofClaim(name))
			nodes.until(b, from, listed)
		}))
		offBeat(round)
		moves = append(moves, timed(func() {
			s.remove(name, 0)
			s.pod(name+"-moved", to, ofClaim(name))
			nodes.until(b, to, listed)
		}))
	}
	const rest = time.Minute // long enough to hold stock's periodic work
	cpu := func() float64 {
		return must[float64](
			b,
		)(
			strconv.ParseFloat(
				s.sh(b, `on control 'cat /proc/`+pid+`/task/*/schedstat' | awk '{sum += $1} END {printf "%.0f", sum}'`),
				64,
			),
		)
	}
	before := cpu()
	time.Sleep(rest)
	// The first round waits for the controller to start, and does not count.
	return [4]float64{
		1000 * median(attaches[1:]),
		1000 * median(moves[1:]),
		100 * (cpu() - before) / float64(rest),
		s.residentMiB(b, "control", pid),
	}
}
