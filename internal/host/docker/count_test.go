package docker

import (
	"os"
	"testing"

	"github.com/berth-storage/berth/internal/linux/process"
	"github.com/berth-storage/berth/internal/objects"
)

func TestWhenAMountIsAbandoned(t *testing.T) {
	running, _, err := process.Find(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	crashed := process.ID{PID: running.PID, Started: running.Started - 1}
	// M and U are calls by a running dockerd, m and u by one that has crashed, and + and - by another program.
	callers := map[rune]process.ID{'M': running, 'U': running, 'm': crashed, 'u': crashed}
	for _, c := range []struct {
		about, id, calls string
		uncounted, want  bool
	}{
		{about: "a container that runs", calls: "M"},
		{about: "a container that has ended", calls: "MU", want: true},
		{about: "docker cp", calls: "MMU"},
		{about: "docker cp, and then the end", calls: "MMUU", want: true},
		{about: "a surplus Unmount", calls: "MUUM"},
		{about: "a crash", calls: "mmu", want: true},
		{about: "a start after a crash", calls: "mM"},
		{about: "a start and an end after a crash", calls: "mMU", want: true},
		{about: "an end after a crash", calls: "mmU", want: true},
		{about: "another program's nested calls", calls: "++-"},
		{about: "Podman, whose process has ended", id: podmanMountID, calls: "+"},
		{about: "Podman's retry", id: podmanMountID, calls: "++-", want: true},
		{about: "a pod without a count", uncounted: true},
		{about: "its Unmount", uncounted: true, calls: "-", want: true},
	} {
		pod := mountPod("data", c.id)
		if !c.uncounted {
			mountCount{}.annotate(pod)
		}
		for _, call := range c.calls {
			if call == 'M' || call == 'm' || call == '+' {
				countOf(pod).afterMount(c.id, callers[call]).annotate(pod)
			} else {
				countOf(pod).afterUnmount(callers[call]).annotate(pod)
			}
		}
		if got := countOf(pod).abandoned(); got != c.want {
			t.Errorf("%s: abandoned is %v, with %s", c.about, got, pod.Annotations[objects.MountCountKey])
		}
	}
}
