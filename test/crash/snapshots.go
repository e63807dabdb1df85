package crash

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A snapshotKind is one way in which snapshots are taken.
type snapshotKind struct {
	// setup is a shell line that runs once, and flags are those of `volume create`.
	setup, flags string
	// volumes get their snapshots and are rolled back together.
	volumes []string
	// onXFS puts the root and its pool on XFS, and cuts the power at each kill.
	onXFS bool
}

var (
	reflinkSnapshots   = snapshotKind{volumes: []string{"a", "b"}, onXFS: true}
	copiedSnapshots    = snapshotKind{volumes: []string{"a"}}
	subvolumeSnapshots = snapshotKind{volumes: []string{"a"}, setup: btrfsPool, flags: "-o layout=quota"}
	driverSnapshots    = snapshotKind{volumes: []string{"a"}, setup: exampleDrivers, flags: "-o driver=example/loop"}
)

// each repeats a text for each volume, whose name takes the place of the word NAME.
func (k snapshotKind) each(text, separator string) string {
	var texts []string
	for _, name := range k.volumes {
		texts = append(texts, strings.ReplaceAll(text, "NAME", name))
	}
	return strings.Join(texts, separator)
}

// read returns a shell line that prints the different texts in the volumes, or with a suffix in their snapshots. It
// does without `berth run`, whose namespace would keep the mounts of the other trials through their power cuts.
func (k snapshotKind) read(suffix string) string {
	return "{ " + k.each("berth volume mount NAME"+suffix+" mnt/read >&2; cat mnt/read/f; "+
		"berth volume unmount mnt/read >&2", "; ") + "; } | sort -u"
}

// run gives each command rounds of its own, since they differ much in their number of failure points.
func (k snapshotKind) run(t *testing.T, repo, log string) {
	x := &trial{Machine: script.NewMachine(t, repo), t: t, log: log}
	x.Env = append(x.Env, "DRIVE="+testenv.Disk(t, x.Dir+"/drive", 128*volume.MiB))
	if k.onXFS {
		x.putRootOnDisk(filesystem.XFS, 512*volume.MiB)
	}
	t.Cleanup(func() { // After a failure the volumes are still up.
		testenv.Must(t, mount.DropBelow(x.Dir+"/mnt"))
		testenv.Reboot(x.Dir + "/root")
		testenv.Must(t, mount.Unmount(x.Dir+"/pool"))
	})
	x.Must(t, k.setup)
	x.Must(t, k.each("berth volume create NAME --size 8Mi "+k.flags+"; berth volume mount NAME mnt/NAME", "; "))
	k.takeAndDelete(x)
	x.Must(t, k.each("echo old >mnt/NAME/f", "; ")+"; berth snapshot create --name s "+k.each("NAME", " "))
	x.Must(t, k.each("echo new >mnt/NAME/f; sync -f mnt/NAME", "; "))
	k.clone(x, "a@s", "old")
	k.clone(x, "a", "new")
	x.Must(t, k.each("berth volume unmount NAME", "; "))
	k.rollBack(x)
	x.Must(t, "berth volume rm --with-snapshots "+k.each("NAME", " "))
	if left := x.Leftovers(x.Dir+"/root/pools/*/[^.]*", x.Dir+"/pool/[^.]*", x.Dir+"/array/*"); len(left) > 0 {
		t.Errorf("these have leaked: %q", left)
	}
}

// checkFiles verifies that the stores hold one piece of data for each volume and each snapshot, and no draft.
func checkFiles(x *trial, after string) {
	x.require(after, "the files and the records disagree", `files=$(ls root/pools/default pool array 2>&1 || true)
		echo "$files"
		records=$( (berth snapshot ls -o name; berth get pvc | grep Bound) | wc -l)
		[ $(echo "$files" | grep -cE '[.](img|dir|data|snapshot)$') = $records ]
		! echo "$files" | grep -E '[.](part|draft|replaced)$'`)
}

func (k snapshotKind) takeAndDelete(x *trial) {
	x.check = func(after string) {
		x.require(after, "a volume is still frozen", k.each("timeout 60 touch mnt/NAME/thawed", "; "))
		checkFiles(x, after)
		if strings.Contains(after, "create") {
			x.require(after, "the snapshots are neither all there nor all missing", fmt.Sprintf(
				`[ -z "$(berth snapshot ls -o name)" ] || [ "$(%s)" = %d ]`, k.read("@s"), x.round))
		}
	}
	x.round = 0
	x.runRounds(1, func() {
		x.Must(x.t, k.each(fmt.Sprintf("echo %d >mnt/NAME/f; sync -f mnt/NAME", x.round), "; "))
		x.stepUnless("berth snapshot create --name s "+k.each("NAME", " "), "berth snapshot ls a@s")
		x.stepUnless("berth snapshot rm a@s", "! berth snapshot ls a@s")
		x.Must(x.t, "berth snapshot ls -o name | xargs -r berth snapshot rm")
	})
}

func (k snapshotKind) clone(x *trial, source, text string) {
	holdsIt := `[ "$(` + snapshotKind{volumes: []string{"copy"}}.read("") + `)" = ` + text + " ]"
	x.check = func(after string) {
		x.require(after, "the copy is not whole", "! berth get pvc copy || "+holdsIt)
		x.require(after, "the source is still frozen", "timeout 60 touch mnt/a/thawed")
		checkFiles(x, after)
	}
	x.round = 0
	x.runRounds(1, func() {
		x.step("volume create copy --from " + source)
		x.Must(x.t, "berth volume rm copy")
	})
}

// rollBack goes to and fro between the snapshots s and t.
func (k snapshotKind) rollBack(x *trial) {
	x.Must(x.t, "berth snapshot create --name t "+k.each("NAME", " "))
	x.check = func(after string) {
		x.require(after, "the volumes are not all old, nor all new", `[ $(`+k.read("")+` | grep -cx "old\|new") = 1 ]`)
		checkFiles(x, after)
	}
	x.round = 0
	x.runRounds(1, func() {
		to, text := "@s", "old"
		if x.round%2 == 0 {
			to, text = "@t", "new"
		}
		x.step("volume rollback " + k.each("NAME"+to, " "))
		x.require("the rollback", "the volumes do not hold the snapshot", `[ "$(`+k.read("")+`)" = `+text+" ]")
		x.Must(x.t, "berth snapshot ls -o name | grep before-rollback | xargs berth snapshot rm")
	})
}
