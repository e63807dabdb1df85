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

// Routines are tasks that do not follow the life cycle of a Subject. Each takes the arguments repo and log of Run.
var Routines = map[string]func(t *testing.T, repo, log string){
	"fixed path with power cuts": runFixedPath,
	"pool from a drive":          runPool,
	"secret":                     runSecretUpdate,
}

// require fails the test unless a shell line succeeds.
func (x *trial) require(after, what, line string) {
	x.t.Helper()
	if out, err := x.Try(line); err != nil {
		x.t.Fatalf("round %d: after %s, %s: %s", x.round, after, what, out)
	}
}

func runFixedPath(t *testing.T, repo, log string) {
	x := &trial{Subject: Subject{Cut: true}, Machine: script.NewMachine(t, repo), t: t, log: log}
	x.Env = append(x.Env, "LIBMOUNT_UTAB="+x.Dir+"/utab")
	x.rootDisk = testenv.Filesystem(t, x.Dir+"/root", filesystem.Ext4, 128*volume.MiB)
	x.Must(t, `berth sync; for name in mount umount; do ln -s "$(command -v berth)" $name.berth; done`)
	x.check = func(after string) {
		const holdsData = `if mountpoint -q mnt/srv; then [ "$(cat mnt/srv/file 2>/dev/null)" = "%s" ]; fi`
		x.require(after, "the path shows other data", fmt.Sprintf(holdsData, x.data))
		x.require(after, "a mount on record is not in place",
			`[ -z "$(berth get pods -o name)" ] || mountpoint -q mnt/srv`)
		x.require(after, "a volume is mounted that nothing wants",
			`mountpoint -q mnt/srv || ! grep "$WORK/root/" /proc/mounts`)
	}
	x.runRounds(1, func() {
		x.step("volume create data --size 8Mi --owner 7:8 --mode 0750 -o mountOptions=noatime --protect")
		x.step("volume mount data mnt/srv")
		x.require("mounting", "it has another owner", `[ "$(stat -c '%u:%g %a' mnt/srv)" = "7:8 750" ]`)
		x.data = fmt.Sprintf("round %05d", x.round)
		x.Must(t, "echo "+x.data+" >mnt/srv/file; sync -f mnt/srv")
		x.step("boot unmount")
		x.require("the shutdown", "the bare directory is writable", "! touch mnt/srv/stray")
		x.step("boot mount")
		x.step("volume unmount data")
		x.require("unmounting", "the directory is still guarded", "touch mnt/srv/own; rm -r mnt/srv")

		x.stepUnless("./mount.berth data mnt/srv", "false")
		x.require("the last mount", "the data has gone", "grep -x '"+x.data+"' mnt/srv/file")
		x.stepUnless("./umount.berth $WORK/mnt/srv", "! mountpoint -q mnt/srv")
		x.Must(t, "berth volume unmount mnt/srv")

		x.require("all kills", "it is not protected", "ls root/pools/default/*.protected; ! berth volume rm data")
		x.step("volume unprotect data")
		x.stepUnless("berth volume rm data", "! berth get pvc data")
		x.checkPod("the end")
	})
}

func runPool(t *testing.T, repo, log string) {
	x := &trial{Machine: script.NewMachine(t, repo), t: t, log: log}
	x.Env = append(x.Env, "DRIVE="+testenv.Disk(t, x.Dir+"/drive", 320*volume.MiB))
	t.Cleanup(func() { testenv.Must(t, mount.Unmount(x.Dir+"/root/pools/fast")) })
	x.check = func(after string) {
		x.require(after, "a registered pool is not mounted, or the other way round",
			`if berth get pool fast; then mountpoint root/pools/fast; else ! mountpoint root/pools/fast; fi`)
	}
	x.runRounds(1, func() {
		x.step("pool create fast --device $DRIVE")
		x.Must(t, "berth volume create data --size 1Mi --pool fast; umount root/pools/fast")
		x.step("boot mount")
		x.Must(t, "ls root/pools/fast/*.img; berth volume rm data")
		x.stepUnless("berth pool rm fast", "! berth get pool fast")
		x.check("the end")
		x.Must(t, "blkdiscard --force $DRIVE")
	})
}
