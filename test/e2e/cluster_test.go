//go:build e2e

package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// TestCluster runs the scripts in testdata on two nodes. Each has a namespace of
// its own, whose deletion must leave nothing behind.
func TestCluster(t *testing.T) {
	l := startLab(
		t,
		2,
		"--node-monitor-grace-period=20s --node-monitor-period=1s",
		onItsOwnDisk(filesystem.Ext4),
		withStrictAdmission,
	)
	// Loop devices belong to the whole machine. This one stands for those of other tests, which are not leftovers.
	testenv.Disk(t, testenv.Dir(t)+"/pvc-00000000-0000-0000-0000-000000000000.img", volume.MiB)
	l.runGroups(t, []group{
		{"install", "true", false},
		{"plain", "kubectl apply -f $REPO/deploy/berth.yaml; settled", true},
		{"configured", "example-drivers; chart", true},
		{"snapshot-api", "example-drivers; chart", false},
		{"snapshots", "example-drivers; snapshot-api resources controller chart", true},
		{"outages", "example-drivers; chart", false},
		{"replace", "example-drivers", false},
	})
}

// TestMoves runs the scripts that move data, on three nodes whose default pools have reflinks.
func TestMoves(t *testing.T) {
	testenv.Need(t, "mkfs.btrfs", "curl")
	l := startLab(t, 3, "", onItsOwnDisk(filesystem.XFS), withStrictAdmission)
	l.sh(
		t,
		"lab-pools node1 node2 node3; snapshot-api resources controller; chart -f $REPO/test/e2e/testdata/moves.yaml",
	)
	l.runGroups(t, []group{{"moves", "true", true}, {"drains", "true", false}})
}

// A group is a directory of scripts, with the shell line that prepares the cluster for them.
type group struct {
	name, setup string
	parallel    bool // Otherwise each script has the cluster to itself.
}

func (l *lab) runGroups(t *testing.T, groups []group) {
	for _, group := range groups {
		passed := t.Run(group.name, func(t *testing.T) {
			l.sh(t, group.setup)
			t.Cleanup(func() { l.checkLeftovers(t) })
			l.runScripts(t, group.name, group.parallel)
		})
		if !passed {
			return // What a failed script left in the cluster would fail the later groups, and hide the cause.
		}
	}
}

// runScripts runs the scripts in one directory of testdata.
func (l *lab) runScripts(t *testing.T, dir string, parallel bool) {
	files, err := filepath.Glob("testdata/" + dir + "/*.txtar")
	testenv.Must(t, err)
	params := testscript.Params{Files: files, Setup: l.setUp, Cmds: script.Commands()}
	testscript.RunT(scriptRunner{t, parallel, l}, params)
}

func (l *lab) checkLeftovers(t *testing.T) {
	if !t.Failed() {
		if out, err := l.try("leftovers"); err != nil {
			t.Fatalf("left behind:\n%s", out)
		}
	}
}

// setUp gives a script its own namespace, and deletes that when the script has ended.
func (l *lab) setUp(env *testscript.Env) error {
	namespace := strings.TrimPrefix(filepath.Base(env.WorkDir), "script-")
	env.Vars = append(append(env.Vars, l.env...), "NS="+namespace)
	env.Defer(func() {
		if t := env.T().(scriptRunner); t.Failed() {
			out, _ := l.try("export NS=" + namespace + `
				kubectl get pods,pvc,pv,assignments,volumemoves -o wide
				kubectl get events --field-selector type=Warning`)
			t.Log(out)
		}
		if out, err := l.try("kubectl delete namespace --wait=false " + namespace); err != nil {
			env.T().Log(out)
		}
	})
	if _, err := l.try("kubectl create namespace " + namespace +
		"; kubectl label namespace " + namespace + " pod-security.kubernetes.io/enforce=privileged" +
		"; NS=" + namespace + " kubectl wait --for=create serviceaccount/default"); err != nil {
		return err
	}
	return os.Chmod(env.WorkDir, 0o755) // Nodes see this directory at the same path.
}

// A scriptRunner is the testscript.T that runs scripts in parallel, or one by one with a check for leftovers.
type scriptRunner struct {
	*testing.T
	parallel bool
	lab      *lab
}

func (s scriptRunner) Parallel() {
	if s.parallel {
		s.T.Parallel()
	}
}

func (s scriptRunner) Run(name string, f func(testscript.T)) {
	s.T.Run(name, func(t *testing.T) {
		if !s.parallel && s.Failed() {
			t.Skip("an earlier script has failed, and what it left in the cluster would fail this one too")
		}
		f(scriptRunner{t, s.parallel, s.lab})
	})
	if !s.parallel {
		s.lab.checkLeftovers(s.T)
	}
}

// Log also keeps the end of a failed script's transcript, which the lab repeats below its own long report.
func (s scriptRunner) Log(args ...any) {
	s.Helper()
	s.T.Log(args...)
	if transcript := fmt.Sprint(args...); strings.Contains(transcript, "\nFAIL: ") {
		lines := strings.Split(strings.TrimSpace(transcript), "\n")
		s.lab.firstFailure.CompareAndSwap(nil, new(strings.Join(lines[max(0, len(lines)-10):], "\n")))
	}
}

func (scriptRunner) Verbose() bool { return false }
