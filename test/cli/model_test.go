package cli_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

// A model is the state that a user expects the machine to be in.
type model struct {
	*script.Machine
	sizes map[string]int    // This is each volume's size in MiB.
	data  map[string]string // This is the text that each volume holds.
	pods  map[string]string // This is the volume that each pod uses.
}

// TestModel runs random commands on real mounts, and compares their outcomes with
// a model. Set -rapid.seed and -rapid.checks for other and longer runs.
func TestModel(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": "6", "rapid.steps": "25", "rapid.nofailfile": "true",
	} {
		if !given[name] {
			testenv.Must(t, flag.Set(name, value))
		}
	}
	t.Parallel()
	testenv.Need(t, "mkfs.btrfs") // Btrfs can grow while mounted on any kernel.
	machine := script.NewMachine(t, "../..")
	rapid.Check(t, func(t *rapid.T) {
		m := &model{machine, map[string]int{}, map[string]string{}, map[string]string{}}
		defer m.clear(t)
		t.Repeat(map[string]func(*rapid.T){
			"create": m.create,
			"grow":   m.grow,
			"remove": m.remove,
			"write":  m.write,
			"start":  m.start,
			"stop":   m.stop,
			"reboot": m.reboot,
			"":       m.check,
		})
	})
}

var (
	volumeNames = rapid.SampledFrom([]string{"a", "b"})
	podNames    = rapid.SampledFrom([]string{"p", "q"})
	sizes       = rapid.SampledFrom([]int{240, 260, 300})
)

// expect runs a shell line, fails the test unless its success is as predicted by works, and returns works.
func (m *model) expect(t *rapid.T, works bool, line string) bool {
	if out, err := m.Try(line); works != (err == nil) {
		t.Fatalf("%s: expected success to be %t:\n%s", line, works, out)
	}
	return works
}

func (m *model) used(name string) bool {
	return slices.Contains(slices.Collect(maps.Values(m.pods)), name)
}

func (m *model) create(t *rapid.T) {
	name, size := volumeNames.Draw(t, "volume"), sizes.Draw(t, "size")
	newOrSame := m.sizes[name] == 0 || m.sizes[name] == size
	if m.expect(t, newOrSame, fmt.Sprintf("berth volume create %s --size %dMi -o fsType=btrfs", name, size)) {
		m.sizes[name] = size
	}
}

func (m *model) grow(t *rapid.T) {
	name, size := volumeNames.Draw(t, "volume"), sizes.Draw(t, "size")
	canGrow := m.sizes[name] > 0 && size >= m.sizes[name]
	if m.expect(t, canGrow, fmt.Sprintf("berth volume grow %s --size %dMi", name, size)) {
		m.sizes[name] = size
	}
}

func (m *model) remove(t *rapid.T) {
	if name := volumeNames.Draw(t, "volume"); m.expect(t, m.sizes[name] > 0 && !m.used(name), "berth volume rm "+name) {
		delete(m.sizes, name)
		delete(m.data, name)
	}
}

func (m *model) write(t *rapid.T) {
	name, text := volumeNames.Draw(t, "volume"), rapid.StringMatching("[a-z]{8}").Draw(t, "text")
	const checkAndWrite = `berth run -v %s:/data -- sh -ec '[ "$(cat /data/f)" = "%s" ]; ` +
		`echo %s >/data/f; sync /data/f'`
	if m.expect(t, m.sizes[name] > 0, fmt.Sprintf(checkAndWrite, name, m.data[name], text)) {
		m.data[name] = text
	}
}

// start applies a pod. One whose volume is missing is stored too, and waits.
func (m *model) start(t *rapid.T) {
	pod, name := podNames.Draw(t, "pod"), volumeNames.Draw(t, "volume")
	if m.pods[pod] != "" {
		name = m.pods[pod]
	}
	const apply = `echo '{kind: Pod, metadata: {name: %s}, ` +
		`spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: %s}}]}}' | berth apply -f -`
	m.expect(t, m.sizes[name] > 0, fmt.Sprintf(apply, pod, name))
	m.pods[pod] = name
}

func (m *model) stop(t *rapid.T) {
	pod := podNames.Draw(t, "pod")
	m.expect(t, m.pods[pod] != "", "berth delete pod "+pod)
	delete(m.pods, pod)
}

func (m *model) reboot(t *rapid.T) {
	testenv.Reboot(m.Dir + "/root")
	missing := func(name string) bool { return m.sizes[name] == 0 }
	m.expect(t, !slices.ContainsFunc(slices.Collect(maps.Values(m.pods)), missing), "berth sync")
}

func (m *model) check(t *rapid.T) {
	var want []string
	for _, name := range slices.Sorted(maps.Keys(m.sizes)) {
		want = append(want, fmt.Sprintf("%s %dMi", name, m.sizes[name]))
	}
	want = append(want, fmt.Sprint(len(m.sizes)))
	got := m.Must(t, `berth get pvc 2>/dev/null | awk 'NR > 1 {print $1, $4}'; `+
		`find root -name '*.img' -path '*/pools/*' | wc -l`)
	if got != strings.Join(want, "\n") {
		t.Fatalf("the claims and the number of images are %q, not %q", got, want)
	}
	for pod, name := range m.pods {
		if m.sizes[name] > 0 {
			const checkMount = `dir=$(berth path %s v); mountpoint -q $dir; [ "$(cat $dir/f)" = "%s" ]; ` +
				`[ $(df -m --output=size $dir | tail -1) -ge %d ]`
			m.Must(t, fmt.Sprintf(checkMount, pod, m.data[name], m.sizes[name]))
		}
	}
}

func (m *model) clear(t *rapid.T) {
	_, _ = m.Try("berth delete pod p q; exit 0")
	_, _ = m.Try("berth volume rm a b; exit 0")
	if left := m.Leftovers(m.Dir + "/root/pools/*/[^.]*"); len(left) > 0 {
		t.Fatalf("left behind: %q", left)
	}
}
