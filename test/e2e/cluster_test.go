//go:build e2e

package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

// TestCluster runs the scripts in testdata on two nodes. Each has a namespace of
// its own, whose deletion must leave nothing behind.
func TestCluster(t *testing.T) {
	l := up(t, 2, "--node-monitor-grace-period=20s --node-monitor-period=1s")
	for _, group := range []struct {
		name, setup string
		together    bool // else each script has the cluster to itself
	}{
		{"plain", "kubectl apply -f $REPO/deploy/berth.yaml; settled", true},
		{"configured", "example-drivers; chart", true},
		{"outages", "example-drivers; chart", false},
		{"replace", "example-drivers", false},
	} {
		t.Run(group.name, func(t *testing.T) {
			l.sh(t, group.setup)
			t.Cleanup(func() { l.checkLeftovers(t) })
			l.runScripts(t, group.name, group.together)
		})
	}
}

// runScripts runs the scripts in one directory of testdata, side by side if together is set.
func (l *lab) runScripts(t *testing.T, dir string, together bool) {
	files, err := filepath.Glob("testdata/" + dir + "/*.txtar")
	testenv.Must(t, err)
	testscript.RunT(scripts{t, together, l}, testscript.Params{Files: files, Setup: l.setUp, Cmds: script.Commands()})
}

func (l *lab) checkLeftovers(t *testing.T) {
	if !t.Failed() {
		if out, err := l.try("leftovers"); err != nil {
			t.Fatalf("left behind:\n%s", out)
		}
	}
}

func (l *lab) setUp(env *testscript.Env) error {
	namespace := strings.TrimPrefix(filepath.Base(env.WorkDir), "script-")
	env.Vars = append(append(env.Vars, l.env...), "NS="+namespace)
	env.Defer(func() {
		if t := env.T().(scripts); t.Failed() {
			out, _ := l.try("export NS=" + namespace + `
				kubectl get pods,pvc,pv,assignments -o wide
				kubectl get events --field-selector type=Warning`)
			t.Log(out)
		}
		if out, err := l.try("kubectl delete namespace --wait=false " + namespace); err != nil {
			env.T().Log(out)
		}
	})
	// Nodes see this directory at the same path.
	_, err := l.try("kubectl create namespace " + namespace +
		"; NS=" + namespace + " kubectl wait --for=create serviceaccount/default")
	return errors.Join(err, os.Chmod(env.WorkDir, 0o755))
}

// scripts runs scripts side by side, or one after the other.
type scripts struct {
	*testing.T
	together bool
	lab      *lab
}

func (s scripts) Parallel() {
	if s.together {
		s.T.Parallel()
	}
}

func (s scripts) Run(name string, f func(testscript.T)) {
	s.T.Run(name, func(t *testing.T) { f(scripts{t, s.together, s.lab}) })
	if !s.together {
		s.lab.checkLeftovers(s.T)
	}
}

func (scripts) Verbose() bool { return false }
