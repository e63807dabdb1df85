//go:build failpoints

// Package crash_test kills the real program at every failure point, and checks that `berth sync` recovers. Run it with
// `make test-crash`.
package crash_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/crash"
	"github.com/berth-storage/berth/test/script"
)

func TestMain(m *testing.M) { script.Main(m) }

func TestKillAtEveryPoint(t *testing.T) {
	testenv.Need(t, "mkfs.btrfs", "mkfs.xfs", "btrfs", "losetup")
	log, ran := filepath.Join(t.TempDir(), "points"), 0
	t.Run("subjects", func(t *testing.T) {
		for _, subject := range crash.Subjects {
			t.Run(subject.Name, func(t *testing.T) {
				ran++
				t.Parallel()
				crash.Run(t, subject, 1, "../..", log)
			})
		}
		for name, run := range crash.Routines {
			t.Run(name, func(t *testing.T) {
				ran++
				t.Parallel()
				run(t, "../..", log)
			})
		}
	})
	if t.Failed() || ran < len(crash.Subjects)+len(crash.Routines) {
		return
	}
	// A point that no subject reaches fails the test, so a new one cannot go untried.
	killed, err := os.ReadFile(log)
	testenv.Must(t, err)
	root, _ := filepath.Abs("../../internal")
	points := 0
	testenv.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source, err := os.ReadFile(path)
		for i, line := range strings.Split(string(source), "\n") {
			if strings.TrimSpace(line) != "defer failpoint.Around()()" {
				continue
			}
			for _, side := range []string{"before", "after"} {
				points++
				if !strings.Contains(string(killed), fmt.Sprintf("%s %s:%d\n", side, path, i+1)) {
					t.Errorf("no process was killed %s %s:%d", side, path, i+1)
				}
			}
		}
		return err
	}))
	t.Logf("%d kills at %d points", strings.Count(string(killed), "\n"), points)
}
