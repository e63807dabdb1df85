package crash

import (
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// Routines are tasks that do not follow the life cycle of a Subject. Each takes the arguments repo and log of Run.
var Routines = map[string]func(t *testing.T, repo, log string){
	"fixed path with power cuts":           runFixedPath,
	"owner and protection with power cuts": runOwnerAndProtection,
	"pool from a drive":                    runPool,
	"passphrases with power cuts":          runPassphrases,
	"secret":                               runSecretUpdate,
	"snapshots by reflink with power cuts": reflinkSnapshots.run,
	"snapshots by copy":                    copiedSnapshots.run,
	"snapshots of subvolumes":              subvolumeSnapshots.run,
	"snapshots by a driver":                driverSnapshots.run,
	"imports with power cuts":              imageCopies.runImports,
	"imports of directories":               directoryCopies.runImports,
	"moves with power cuts":                imageCopies.runMoves,
	"moves of directories":                 directoryCopies.runMoves,
	"backups":                              runBackups,
}

// require fails the test unless a shell line succeeds.
func (x *trial) require(after, what, line string) {
	x.t.Helper()
	if out, err := x.Try(line); err != nil {
		x.t.Fatalf("round %d: after %s, %s: %s", x.round, after, what, out)
	}
}

// newTrialWithCuts returns a trial whose root loses what it has not synced at each kill.
func newTrialWithCuts(t *testing.T, repo, log string) *trial {
	x := &trial{Machine: script.NewMachine(t, repo), t: t, log: log}
	x.putRootOnDisk(filesystem.Ext4, 128*volume.MiB)
	return x
}

func runOwnerAndProtection(t *testing.T, repo, log string) {
	x := newTrialWithCuts(t, repo, log)
	x.check = x.checkPod
	x.runRounds(1, func() {
		x.step("volume create data --size 8Mi --owner 7:8 --mode 0750 -o mountOptions=noatime --protect")
		x.require("the creation", "it has another owner",
			`debugfs -R "stat /" root/pools/default/*.img | xargs | grep "Mode: 0750 .* User: 7 Group: 8 "`)
		x.require("the creation", "it is not protected", "ls root/pools/default/*.protected; ! berth volume rm data")
		x.step("volume unprotect data")
		x.Must(t, "berth volume rm data")
	})
	x.check("the end")
}

func runFixedPath(t *testing.T, repo, log string) {
	x := newTrialWithCuts(t, repo, log)
	x.Env = append(x.Env, "LIBMOUNT_UTAB="+x.Dir+"/utab")
	x.Must(t, `for name in mount umount; do ln -s "$(command -v berth)" $name.berth; done
		berth volume create data --size 8Mi; berth volume mount data mnt/srv; echo rows >mnt/srv/file
		berth volume unmount data`)
	x.check = func(after string) {
		x.require(after, "the path, the records and the mounts disagree", `if mountpoint -q mnt/srv; then
			grep -x rows mnt/srv/file; [ -n "$(berth get pods -o name)" ]
		else
			[ -z "$(berth get pods -o name)" ]; ! grep "$WORK/root/" /proc/mounts
		fi`)
	}
	x.runRounds(1, func() {
		x.step("volume mount data mnt/srv")
		x.step("boot unmount")
		x.require("the shutdown", "the bare directory is writable", "! touch mnt/srv/stray")
		x.step("boot mount")
		x.require("the boot", "the data is not there", "grep -x rows mnt/srv/file")
		x.step("volume unmount data")
		x.require("unmounting", "the directory is still guarded", "touch mnt/srv/own; rm -r mnt/srv")

		x.stepUnless("./mount.berth data mnt/srv", "false")
		x.require("mounting from fstab", "the data is not there", "grep -x rows mnt/srv/file")
		x.stepUnless("./umount.berth $WORK/mnt/srv", "! mountpoint -q mnt/srv")
	})
	x.Must(t, "berth volume rm data")
	x.checkPod("the end")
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
