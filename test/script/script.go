// Package script runs testscript files against the real program, each with a
// root of its own. Beyond testscript's own, a script has these commands:
//
//	need TOOL...          skip, or fail under CI, unless the tools are installed
//	sh 'LINE'             exec sh -c
//	await 'LINE'          repeat a shell line until it succeeds
//	render FILE...        replace $VARIABLES in files
//	driver NAME FILE      install FILE as a FlexVolume driver, after a small prelude
//	disk VARIABLE SIZE    make a blank drive, kept in $WORK/disks/VARIABLE
//	mountfs DIR SIZE      mount the ext4 filesystem kept for DIR, making it if new
//	reboot [DIR...]       drop the mounts and loop devices under $BERTH_ROOT, and the mounts under each DIR
//	clean                 fail if any mount, device, file or record of a volume is left
//
// A script that leaves a mount or a loop device of Berth's behind fails.
package script

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/cli"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// Main is the TestMain of a package with scripts.
func Main(m *testing.M) {
	if strings.HasSuffix(os.Args[0], ".test") {
		testenv.Isolate()
	} else { // This is a copy of the test binary that was started as berth, or by berth.
		os.Exit(cli.Main())
	}
	testscript.Main(m, map[string]func(){"berth": func() { os.Exit(cli.Main()) }})
}

// prelude is put at the start of each test driver. It logs the call to $WORK/calls, with each argument in brackets, and
// defines shorthands for the common replies.
const prelude = `#!/bin/sh
printf '[%%s]' "$@" >>%[1]s/calls; echo >>%[1]s/calls
WORK=%[1]s
ok() { echo "{\"status\":\"Success\"${1:+,$1}}"; exit 0; }
no() { echo "{\"status\":\"Failure\",\"message\":\"$1\"}"; exit 1; }
skip() { echo '{"status":"Not supported"}'; exit "${1:-0}"; }
plain() { ok '"capabilities":{"attach":false}'; }
tmpfs() { mkdir -p "$1" && mount -t tmpfs tmpfs "$1"; }
`

// Run runs the scripts in dir. They find the repository as $REPO.
func Run(t *testing.T, dir, repo string) { testscript.Run(t, Params(t, dir, repo)) }

// RunInTurn is Run for scripts that unmount fixed paths or drives, and runs one at a time. Mounts do not propagate in
// the tests' namespace, so a `berth run` of another script would keep copies of theirs.
func RunInTurn(t *testing.T, dir, repo string) {
	files, err := filepath.Glob(dir + "/*.txtar")
	testenv.Must(t, err)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			params := Params(t, "", repo)
			params.Files = []string{file}
			testscript.Run(t, params)
		})
	}
}

// Params returns the parameters that Run uses, for a test that adds variables or commands of its own.
func Params(t *testing.T, dir, repo string) testscript.Params {
	testenv.Need(t, "mkfs.ext4", "blkid")
	repo, err := filepath.Abs(repo)
	testenv.Must(t, err)
	return testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, variables(env.WorkDir, repo)...)
			env.Values[testKey{}] = env.T()
			env.Defer(func() {
				root := env.WorkDir + "/root"
				left := append(testenv.Leftovers(root+"/volumes"), testenv.Leftovers(root+"/pods")...)
				testenv.Reboot(root)
				testenv.Reboot(env.WorkDir)
				testenv.Unguard(env.WorkDir)
				if len(left) > 0 {
					t.Errorf("%s left behind: %q", filepath.Base(env.WorkDir), left)
				}
			})
			return nil
		},
		Cmds: Commands(),
	}
}

// Commands returns the commands that this package adds.
func Commands() map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		"need":    need,
		"sh":      sh,
		"await":   await,
		"render":  render,
		"driver":  driver,
		"disk":    disk,
		"mountfs": mountfs,
		"reboot":  reboot,
		"clean":   clean,
	}
}

type skipper struct{ ts *testscript.TestScript }

func (s skipper) Skip(args ...any)  { s.ts.Value(testKey{}).(testscript.T).Skip(args...) }
func (s skipper) Fatal(args ...any) { s.ts.Fatalf("%s", fmt.Sprint(args...)) }

type testKey struct{}

func need(ts *testscript.TestScript, _ bool, tools []string) { testenv.Need(skipper{ts}, tools...) }

func sh(ts *testscript.TestScript, negated bool, args []string) {
	if err := ts.Exec("sh", "-ec", args[0]); (err != nil) != negated {
		ts.Fatalf("unexpected outcome: %v", err)
	}
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	last := filepath.Join(ts.Getenv("WORK"), ".await")
	start := time.Now()
	for ts.Exec("sh", "-ec", `exec >"$0" 2>&1; `+args[0], last) != nil {
		if time.Since(start) > 150*time.Second {
			ts.Fatalf("it never succeeded; the last try printed:\n%s", ts.ReadFile(last))
		}
		time.Sleep(50*time.Millisecond + min(time.Since(start)/4, 2*time.Second))
	}
}

func render(ts *testscript.TestScript, _ bool, files []string) {
	for _, file := range files {
		ts.Check(os.WriteFile(ts.MkAbs(file), []byte(os.Expand(ts.ReadFile(file), ts.Getenv)), 0o600))
	}
}

func driver(ts *testscript.TestScript, _ bool, args []string) {
	dir := filepath.Join(ts.Getenv("BERTH_PLUGIN_DIR"), strings.ReplaceAll(args[0], "/", "~"))
	ts.Check(os.MkdirAll(dir, 0o755))
	draft := ts.MkAbs(".driver")
	ts.Check(os.WriteFile(draft, []byte(fmt.Sprintf(prelude, ts.Getenv("WORK"))+ts.ReadFile(args[1])), 0o600))
	// Let another process write the executable. If this one did, a concurrent fork could make it "text file busy".
	ts.Check(ts.Exec("install", draft, filepath.Join(dir, filepath.Base(args[0]))))
}

// attachDisk attaches the file $WORK/disks/name to a loop device, and creates the file if it is missing.
func attachDisk(ts *testscript.TestScript, name, size string, opts loop.Options) (d *loop.Device, isNew bool) {
	path := filepath.Join(ts.Getenv("WORK"), "disks", name)
	if _, err := os.Stat(path); err != nil {
		bytes, err := volume.ParseSize(size)
		ts.Check(err)
		ts.Check(os.MkdirAll(filepath.Dir(path), 0o700))
		ts.Check(os.WriteFile(path, nil, 0o600))
		ts.Check(os.Truncate(path, bytes))
		isNew = true
	}
	d, err := loop.Open(path, "", opts)
	ts.Check(err)
	return d, isNew
}

func disk(ts *testscript.TestScript, _ bool, args []string) {
	d, _ := attachDisk(ts, args[0], args[1], loop.Options{})
	d.Close()
	ts.Setenv(args[0], d.Path())
}

func mountfs(ts *testscript.TestScript, _ bool, args []string) {
	d, isNew := attachDisk(ts, filepath.Base(args[0]), args[1], loop.Options{Autoclear: true})
	defer d.Close()
	if isNew {
		ts.Check(filesystem.Format(context.Background(), filesystem.Ext4, d.Path()))
	}
	ts.Check(os.MkdirAll(ts.MkAbs(args[0]), 0o755))
	ts.Check(unix.Mount(d.Path(), ts.MkAbs(args[0]), "ext4", 0, ""))
}

func reboot(ts *testscript.TestScript, _ bool, dirs []string) {
	for _, dir := range dirs {
		ts.Check(mount.DropBelow(ts.MkAbs(dir)))
	}
	ts.Check(mount.DropBelow(ts.Getenv("BERTH_COLLECT_DIR")))
	testenv.Reboot(ts.Getenv("BERTH_ROOT"))
}

func clean(ts *testscript.TestScript, _ bool, _ []string) {
	root := ts.Getenv("BERTH_ROOT")
	machine := &Machine{Dir: ts.Getenv("WORK")}
	if left := machine.Leftovers(root+"/pools/*/[^.]*", root+"/pools/*/.*.new"); len(left) > 0 {
		ts.Fatalf("left behind: %q", left)
	}
	const noRecords = `for kind in pods volumes pvc; do out=$(berth get $kind); echo "$out"; [ -z "$out" ]; done`
	if ts.Exec("sh", "-ec", noRecords) != nil {
		ts.Fatalf("records are left behind")
	}
}
