// Package crash tests recovery from crashes. It takes a volume through its life cycle in rounds. In round n each
// command is killed at its nth failure point, and the rounds end when no command has that many.
package crash

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A trial is the state of one subject's rounds.
type trial struct {
	Subject
	*script.Machine
	t        *testing.T
	log      string
	rootDisk string
	rootType filesystem.Type
	// check verifies what must hold after each recovery.
	check func(after string)

	round  int
	killed bool
	data   string // The volume must hold this text. It is empty while there is none to check.
}

// Run runs one subject's rounds. With a stride of n it runs only every nth round. The source location of each kill is
// appended to the file log.
func Run(t *testing.T, subject Subject, stride int, repo, log string) {
	x := &trial{Subject: subject, Machine: script.NewMachine(t, repo), t: t, log: log}
	x.check = x.checkPod
	x.Env = append(x.Env, "DRIVE="+testenv.Disk(t, x.Dir+"/drive", 32*volume.MiB))
	if subject.Cut {
		x.putRootOnDisk(filesystem.Ext4, 128*volume.MiB)
	}
	t.Cleanup(func() { testenv.Must(t, mount.Unmount(x.Dir+"/pool")) })
	x.Must(t, subject.Setup)
	x.runRounds(stride, x.runLifeCycle)
}

func (x *trial) runRounds(stride int, round func()) {
	for x.killed = true; x.killed; {
		x.round, x.killed, x.data = x.round+stride, false, ""
		round()
	}
}

func (x *trial) write(name, text string) {
	testenv.Must(x.t, os.WriteFile(x.Dir+"/"+name, []byte(x.Expand(text)), 0o600))
}

// runLifeCycle runs one round: it creates the volume, mounts it, writes to it, grows it, unmounts it and deletes it.
func (x *trial) runLifeCycle() {
	source, mode, containers := x.Source, "Filesystem", ""
	if x.Block {
		mode, containers = "Block", ", containers: [{name: c, volumeDevices: [{name: v, devicePath: /dev/v}]}]"
	}
	if source == "" {
		source = "persistentVolumeClaim: {claimName: data}"
		const claim = "{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: c, " +
			"volumeMode: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}"
		x.write("claim.yaml", x.Objects+"\n---\n"+fmt.Sprintf(claim, mode, x.Sizes[0]))
		x.step("apply -f claim.yaml")
	}
	const pod = "{kind: Pod, metadata: {name: p}, spec: {securityContext: {fsGroup: 7}, volumes: [{name: v, %s}]%s}}"
	x.write("pod.yaml", fmt.Sprintf(pod, source, containers))
	x.step("apply -f pod.yaml")
	x.data = fmt.Sprintf("round %05d", x.round)
	x.Must(x.t,
		fmt.Sprintf(`printf '%s' | dd of=%s conv=fsync status=none; sync -f "$(berth path p v)"`, x.data, x.file()))
	if len(x.Sizes) > 1 {
		x.step("volume grow data --size " + x.Sizes[1])
	}
	if x.Source != "" {
		x.data = "" // An inline volume is deleted with its pod.
	}
	x.step("delete -f pod.yaml")
	if x.Source == "" {
		if len(x.Sizes) > 2 {
			x.step("volume grow data --size " + x.Sizes[2])
		}
		x.Must(x.t, "berth apply -f pod.yaml")
		x.check("the last mount")
		if size := x.Sizes[len(x.Sizes)-1]; len(x.Sizes) > 1 {
			x.Must(x.t, `berth get pvc | grep " `+size+` "`)
		}
		x.Must(x.t, "berth delete pod p")
		x.data = ""
		x.step("delete -f claim.yaml")
	}
	x.check("the end")
	x.Must(x.t, x.Wiped)
}

func (x *trial) file() string {
	if x.Block {
		return `"$(berth path p v)"`
	}
	return `"$(berth path p v)/file"`
}

// step runs a berth command that may be killed at this round's failure point. If it is, step recovers with `berth
// sync`, checks the result and runs the command again.
func (x *trial) step(command string) { x.stepUnless("berth "+command, "false") }

// stepUnless is step for any program. After a kill it is run again unless the shell line isDone succeeds, which is for
// a command that fails once it has had its effect.
func (x *trial) stepUnless(command, isDone string) {
	out, err := x.Try(fmt.Sprintf("%s=%d %s=%s %s || [ $? = 137 ] && exit; exit 1",
		failpoint.Count, x.round, failpoint.Log, x.Dir+"/killed", command))
	if err != nil {
		x.t.Fatalf("round %d: %s: %s", x.round, command, out)
	}
	where, err := os.ReadFile(x.Dir + "/killed")
	if err != nil {
		return
	}
	x.killed = true
	x.Must(x.t, "cat killed >>"+x.log+"; rm killed")
	after := fmt.Sprintf("`%s` was killed %s", command, strings.TrimSpace(string(where)))
	if x.Cut {
		x.cutPower()
	}
	if out, err := x.Try("berth sync"); err != nil {
		x.t.Fatalf("round %d: after %s, sync failed: %s", x.round, after, out)
	}
	x.check(after)
	if out, err := x.Try(isDone + " || " + command); err != nil {
		x.t.Fatalf("round %d: after %s, it fails: %s", x.round, after, out)
	}
}

// putRootOnDisk gives the root a filesystem of its own, whose power is cut at each kill.
func (x *trial) putRootOnDisk(t filesystem.Type, size int64) {
	x.Cut, x.rootType, x.rootDisk = true, t, testenv.Filesystem(x.t, x.Dir+"/root", t, size)
}

// cutPower simulates a power cut: the root's filesystem loses whatever it had not synced, and is mounted again.
func (x *trial) cutPower() {
	root := x.Dir + "/root"
	testenv.Must(x.t, filesystem.Halt(x.rootDisk, []string{root}))
	testenv.Must(x.t, mount.DropBelow(x.Dir+"/mnt")) // Fixed paths are there.
	testenv.Reboot(root)
	testenv.Must(x.t, mount.Unmount(root))
	testenv.Must(x.t, unix.Mount(x.rootDisk, root, string(x.rootType), 0, ""))
}

// checkPod verifies the data if the pod exists. Otherwise it verifies that no mount, file or record has leaked.
func (x *trial) checkPod(after string) {
	x.t.Helper()
	root := x.Dir + "/root"
	var left []string
	if _, err := x.Try("berth get pod p"); err == nil {
		if got, _ := x.Try("head -c 11 " + x.file()); x.data != "" && got != x.data {
			x.t.Fatalf("round %d: after %s, the volume holds %q, not %q", x.round, after, got, x.data)
		}
		return
	} else if _, err := x.Try("berth get pvc data"); err == nil {
		left = x.Leftovers(root+"/pools/*/*.draft", root+"/pools/*/.*.new")
	} else {
		left = x.Leftovers(root+"/pools/*/[^.]*", root+"/pools/*/.*.new")
		if hasStaticPV := strings.Contains(x.Objects, "PersistentVolume"); !hasStaticPV {
			if out := x.Must(x.t, "berth get volumes 2>/dev/null"); out != "" {
				left = append(left, out)
			}
		}
	}
	if len(left) > 0 {
		x.t.Fatalf("round %d: after %s, these have leaked: %q", x.round, after, left)
	}
}
