package cli_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A model is the state that a user expects the machine to be in.
type model struct {
	*script.Machine
	sizes map[string]int    // This is each volume's size in MiB.
	data  map[string]string // This is the text that each volume holds.
	pods  map[string]string // This is the volume that each pod uses.
	// snapshots has each snapshot by its VOLUME@NAME.
	snapshots map[string]snapshot
}

// A snapshot is what a volume had. It is orphaned once that volume has been deleted.
type snapshot struct {
	size     int
	data     string
	orphaned bool
}

// TestModel runs random commands on real mounts, and compares their outcomes with
// a model. Set -rapid.seed and -rapid.checks for other and longer runs.
func TestModel(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": "6", "rapid.steps": "50", "rapid.nofailfile": "true",
	} {
		if !given[name] {
			testenv.Must(t, flag.Set(name, value))
		}
	}
	t.Parallel()
	testenv.Need(t, "mkfs.btrfs", "mkfs.xfs") // Btrfs can grow while mounted on any kernel.
	machine := script.NewMachine(t, "../..")
	testenv.Filesystem(t, machine.Dir+"/root", filesystem.XFS, 4*volume.GiB) // Snapshots share blocks there.
	rapid.Check(t, func(t *rapid.T) {
		m := &model{machine, map[string]int{}, map[string]string{}, map[string]string{}, map[string]snapshot{}}
		defer m.clear(t)
		t.Repeat(map[string]func(*rapid.T){
			"create":   m.create,
			"grow":     m.grow,
			"remove":   m.remove,
			"write":    m.write,
			"start":    m.start,
			"stop":     m.stop,
			"reboot":   m.reboot,
			"snapshot": m.snapshot,
			"forget":   m.deleteSnapshot,
			"clone":    m.clone,
			"rollback": m.rollBack,
			"":         m.check,
		})
	})
}

var (
	volumeNames   = rapid.SampledFrom([]string{"a", "b"})
	podNames      = rapid.SampledFrom([]string{"p", "q"})
	sizes         = rapid.SampledFrom([]int{240, 260, 300})
	snapshotNames = rapid.SampledFrom([]string{"a@s", "a@t", "b@s"})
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
	name := volumeNames.Draw(t, "volume")
	flag := rapid.SampledFrom([]string{"", "--keep-snapshots", "--with-snapshots"}).Draw(t, "flag")
	own := maps.Clone(m.snapshots)
	maps.DeleteFunc(own, func(key string, s snapshot) bool { return s.orphaned || volumeOf(key) != name })
	mayGo := m.sizes[name] > 0 && !m.used(name) && (flag != "" || len(own) == 0)
	if !m.expect(t, mayGo, "berth volume rm "+name+" "+flag) {
		return
	}
	delete(m.sizes, name)
	delete(m.data, name)
	for key, s := range own {
		if m.snapshots[key] = (snapshot{s.size, s.data, true}); flag == "--with-snapshots" {
			delete(m.snapshots, key)
		}
	}
}

func volumeOf(snapshot string) string { return strings.Split(snapshot, "@")[0] }

func (m *model) snapshot(t *rapid.T) {
	key := snapshotNames.Draw(t, "snapshot")
	name, line := volumeOf(key), "berth snapshot create "+strings.Replace(key, "@", " --name ", 1)
	if m.expect(t, m.sizes[name] > 0 && m.snapshots[key].size == 0, line) {
		m.snapshots[key] = snapshot{size: m.sizes[name], data: m.data[name]}
	}
}

// deleteSnapshot first checks that nothing has changed the snapshot.
func (m *model) deleteSnapshot(t *rapid.T) {
	key := snapshotNames.Draw(t, "snapshot")
	const checkAndDelete = `berth run -v %s:/data -- sh -ec '[ "$(cat /data/f)" = "%s" ]'; berth snapshot rm %[1]s`
	m.expect(t, m.snapshots[key].size > 0, fmt.Sprintf(checkAndDelete, key, m.snapshots[key].data))
	delete(m.snapshots, key)
}

func (m *model) clone(t *rapid.T) {
	name, source := volumeNames.Draw(t, "volume"), rapid.OneOf(snapshotNames, volumeNames).Draw(t, "source")
	if m.sizes[name] > 0 {
		t.Skip("the name is taken")
	}
	from, isSnapshot := m.snapshots[source]
	if !isSnapshot {
		from = snapshot{size: m.sizes[source], data: m.data[source]}
	}
	size := sizes.Draw(t, "size")
	line := fmt.Sprintf("berth volume create %s --from %s --size %dMi -o fsType=btrfs", name, source, size)
	if m.expect(t, from.size > 0 && from.size <= size, line) {
		m.sizes[name], m.data[name] = size, from.data
	}
}

func (m *model) rollBack(t *rapid.T) {
	key := snapshotNames.Draw(t, "snapshot")
	name, s := volumeOf(key), m.snapshots[key]
	if m.expect(t, s.size > 0 && !s.orphaned && !m.used(name), "berth volume rollback --no-snapshot "+key) {
		m.data[name] = s.data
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
	want = append(want, slices.Sorted(maps.Keys(m.snapshots))...)
	got := m.Must(t, `berth get pvc 2>/dev/null | awk 'NR > 1 {print $1, $4}'; `+
		`find root -name '*.img' -path '*/pools/*' | wc -l; berth snapshot ls -o name | sort`)
	if got != strings.Join(want, "\n") {
		t.Fatalf("the claims, the number of images and the snapshots are %q, not %q", got, want)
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
	_, _ = m.Try("berth snapshot ls -o name | xargs -r berth snapshot rm; berth volume rm a b; exit 0")
	if left := m.Leftovers(m.Dir + "/root/pools/*/[^.]*"); len(left) > 0 {
		t.Fatalf("left behind: %q", left)
	}
}
