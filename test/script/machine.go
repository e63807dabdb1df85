package script

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
)

// variables returns the environment that confines berth to the directory dir.
func variables(dir, repo string) []string {
	return []string{
		"BERTH_ROOT=" + dir + "/root",
		"BERTH_PLUGIN_DIR=" + dir + "/plugins",
		"BERTH_COLLECT_DIR=" + dir + "/collect",
		"BERTH_NODE_NAME=node1",
		"WORK=" + dir,
		"REPO=" + repo,
		"LC_ALL=C",
		"SUDO_UID=" + os.Getenv("SUDO_UID"),
		"SUDO_GID=" + os.Getenv("SUDO_GID"),
	}
}

// A Machine gives a test that is written in Go the same directory and environment that a script has.
type Machine struct {
	Dir string
	Env []string
}

// NewMachine returns a Machine that lasts as long as the test. Repo is the path of the repository.
func NewMachine(t testing.TB, repo string) *Machine {
	dir := testenv.Dir(t, "mkfs.ext4", "blkid")
	repo, err := filepath.Abs(repo)
	testenv.Must(t, err)
	return &Machine{dir, append(variables(dir, repo), "PATH="+os.Getenv("PATH"))}
}

// Expand replaces the machine's variables in text.
func (m *Machine) Expand(text string) string {
	return os.Expand(text, func(name string) string {
		i := slices.IndexFunc(m.Env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
		return m.Env[i][len(name)+1:]
	})
}

// Try runs a shell line, and returns what it printed.
func (m *Machine) Try(line string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "sh", "-ec", line)
	cmd.Dir, cmd.Env = m.Dir, m.Env
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// A Failer is the part of a test that Must needs.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must is Try for a line that has to succeed.
func (m *Machine) Must(t Failer, line string) string {
	t.Helper()
	out, err := m.Try(line)
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return out
}

// Leftovers lists the mounts, loop devices and directories of volumes, and the files that match the patterns.
func (m *Machine) Leftovers(patterns ...string) []string {
	root := m.Dir + "/root"
	var left []string
	for _, dir := range []string{root + "/pods", root + "/volumes", root + "/pools", m.Dir + "/collect"} {
		left = append(left, testenv.Leftovers(dir)...)
	}
	for _, pattern := range append(patterns, root+"/pods/*", root+"/volumes/*", m.Dir+"/collect/*") {
		files, _ := filepath.Glob(pattern)
		left = append(left, files...)
	}
	return left
}
