package crash

import (
	"fmt"
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A copyKind is one kind of volume that is imported and moved. Its machine has the pools one and two.
type copyKind struct {
	// flags are those of `volume create`.
	flags string
	// onXFS puts the root and its pools on XFS, and cuts the power at each kill. Otherwise the pools are on btrfs.
	onXFS bool
}

var (
	imageCopies     = copyKind{onXFS: true}
	directoryCopies = copyKind{flags: "-o layout=quota"}
)

// newTrial returns a trial whose volume a, in pool one, has the text "old" in its snapshot s, and "new" in t and now.
func (k copyKind) newTrial(t *testing.T, repo, log string) *trial {
	x := &trial{Machine: script.NewMachine(t, repo), t: t, log: log}
	pools := x.Dir + "/pools"
	if k.onXFS {
		pools = x.Dir + "/root"
		x.putRootOnDisk(filesystem.XFS, 512*volume.MiB)
		x.Env = append(x.Env, "BERTH_ROOT="+pools+"/state") // Both are on that disk, but no pool may be in the root.
	} else {
		testenv.Filesystem(t, pools, filesystem.Btrfs, 512*volume.MiB)
		x.Must(t, "btrfs quota enable pools")
	}
	t.Cleanup(func() { // After a failure the volumes are still up.
		testenv.Must(t, mount.DropBelow(x.Dir+"/mnt"))
		testenv.Reboot(x.Dir + "/root")
	})
	x.Env = append(x.Env, "POOLS="+pools)
	x.Must(t, `for pool in one two; do mkdir $POOLS/$pool; berth pool create $pool --path $POOLS/$pool; done
		berth volume create a --size 8Mi --pool one `+k.flags+`; berth volume mount a mnt/a
		echo old >mnt/a/f; berth snapshot create a --name s; echo new >mnt/a/f; berth snapshot create a --name t
		berth volume unmount a`)
	return x
}

// holds returns a shell line that succeeds if a volume or a snapshot has a text.
func holds(name, text string) string {
	return fmt.Sprintf(`[ "$(%s)" = %s ]`, snapshotKind{volumes: []string{name}}.read(""), text)
}

// checkOneCopyOfEach verifies that the pools have the files of each volume and each snapshot once, and no others.
func checkOneCopyOfEach(x *trial, after string) {
	x.require(after, "the files and the records disagree", `
		files=$(ls -A $POOLS/one $POOLS/two | grep -Ev '^$|:$|^.berth')
		echo "$files"; volumes=$(berth get volumes -o name | wc -l); [ $(berth get pvc -o name | wc -l) = $volumes ]
		[ $(echo "$files" | wc -l) = $((2 * (volumes + $(berth snapshot ls -o name | wc -l)))) ]
		[ -z "$(ls $BERTH_ROOT/shown 2>/dev/null)" ]`)
}

// rounds runs one command's rounds.
func (x *trial) rounds(check func(after string), round func()) {
	x.round, x.check = 0, func(after string) {
		checkOneCopyOfEach(x, after)
		check(after)
	}
	x.runRounds(1, round)
}

func (k copyKind) runImports(t *testing.T, repo, log string) {
	x := k.newTrial(t, repo, log)
	x.rounds(func(string) {}, func() { x.step("volume export a -f unused") })
	x.Must(t, `berth volume export a@s -f whole; berth volume export a@t --since s -f changes
		mkdir tree; echo old >tree/f`)
	for _, command := range []string{"volume create b --from tree " + k.flags, "volume import b -f whole"} {
		x.rounds(func(after string) {
			x.require(after, "the volume is not whole", "! berth get pvc b || "+holds("b", "old"))
		}, func() {
			x.stepUnless("berth "+command+" --pool two", "berth get pvc b")
			x.Must(t, "berth volume rm b --with-snapshots")
		})
	}
	x.Must(t, "berth volume import b -f whole --pool two")
	x.rounds(func(after string) {
		x.require(after, "the volume and its snapshots disagree",
			"if berth snapshot ls b@t; then "+holds("b", "new")+"; else "+holds("b", "old")+"; fi")
	}, func() {
		x.stepUnless("berth volume import b -f changes", "berth snapshot ls b@t")
		x.require("the import", "the volume lacks the changes", holds("b", "new"))
		x.Must(t, "berth volume rollback b@s --no-snapshot; berth snapshot rm b@t")
	})
	x.Must(t, "berth volume rm a b --with-snapshots")
}

// runMoves moves a volume to and fro. Its first pass is made while it is mounted, and its last by the unmount.
func (k copyKind) runMoves(t *testing.T, repo, log string) {
	x := k.newTrial(t, repo, log)
	x.Must(t, "berth snapshot rm a@t")
	x.check = func(after string) {
		line := fmt.Sprintf("berth volume mount a mnt/a; grep -x %d mnt/a/f", x.round)
		x.require(after, "the volume has lost data", line)
	}
	x.runRounds(1, func() {
		from, to := "one", "two"
		if x.round%2 == 0 {
			from, to = to, from
		}
		x.Must(t, fmt.Sprintf("berth volume mount a mnt/a; echo %d >mnt/a/f; sync -f mnt/a", x.round))
		x.step("volume move a --pool " + to)
		x.Must(t, fmt.Sprintf("echo %d >mnt/a/last; sync -f mnt/a", x.round))
		x.step("volume unmount a")
		x.require("the move", "it is not in its new pool alone", fmt.Sprintf(`[ -z "$(ls $POOLS/%s)" ]
			berth volume mount a mnt/a; grep -x %d mnt/a/last`, from, x.round))
		x.require("the move", "its snapshot is not whole", holds("a@s", "old"))
		checkOneCopyOfEach(x, "the move")
	})
	x.Must(t, "berth volume unmount a; berth volume rm a --with-snapshots")
}

// rememberingRestic runs the real one only once for each call that changes nothing, since each run takes half a second.
// It also drops restic's reports of progress. Berth would journal those only on a slow machine, and so have other
// failure points there. The scripts in test/cli cover a kill while restic runs.
const rememberingRestic = `#!/bin/sh
case $1 in backup | restore) rm -f "$0.$1" ;; esac
[ -e "$0.$1" ] || "$REAL_RESTIC" "$@" >"$0.$1" || exit
sed '/"message_type":"status"/d' "$0.$1"
`

// runBackups does not repeat a command after a kill, since the next round does.
func runBackups(t *testing.T, repo, log string) {
	testenv.Need(t, "restic")
	x := imageCopies.newTrial(t, repo, log)
	x.Env = append(x.Env, "RESTIC_REPOSITORY="+x.Dir+"/repository", "RESTIC_PASSWORD=secret")
	x.Must(t, "berth backup create a; berth backup restore a --to b; berth volume rm b")
	x.Env = append(x.Env, "REAL_RESTIC="+x.Must(t, "command -v restic"), "SCRIPT="+rememberingRestic)
	x.Must(t, `mkdir bin; echo "$SCRIPT" >bin/restic; chmod +x bin/restic; touch bin/restic.init`)
	x.Env = append(x.Env, x.Expand("PATH=$WORK/bin:$PATH"))
	x.rounds(func(string) {}, func() { x.stepUnless("berth backup create a", "true") })
	x.rounds(func(after string) {
		x.require(after, "the volume is not whole", "! berth get pvc b || "+holds("b", "new"))
	}, func() {
		x.stepUnless("berth backup restore a --to b", "true")
		x.Must(t, "! berth get pvc b || berth volume rm b")
	})
	x.Must(t, "$REAL_RESTIC --no-cache check; berth volume rm a --with-snapshots")
}
