package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

const arrayDriver = "example/array"

// arrayScript is a Flex driver that needs no privilege. It logs its calls, and fails while the file "offline" exists.
const arrayScript = `
if [ "$1" = init ]; then
	echo '{"status": "Success", "capabilities": {"attach": true, "provision": true}}'
	exit
fi
echo "$*" >>"$dir/calls"
if [ -e "$dir/offline" ]; then
	echo '{"status": "Failure", "message": "the array is offline"}'
	exit 1
fi
case $1 in
provision) echo '{"status": "Success", "options": {"lun": "7"}}' ;;
attach) touch "$dir/attached"; echo '{"status": "Success"}' ;;
detach) rm -f "$dir/attached"; echo '{"status": "Success"}' ;;
isattached) [ -e "$dir/attached" ] && is=true || is=false; echo '{"status": "Success", "attached": '$is'}' ;;
delete | expandvolume) echo '{"status": "Success"}' ;;
*) echo '{"status": "Not supported"}' ;;
esac`

// A fixture is the running agent of node1, with that driver and one directory to discover, disks/a. The test plays
// the controller and kubelet.
type fixture struct {
	*kubetest.Cluster
	dir   string
	agent *agent
	stop  func()
}

func withAgent(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Cluster: kubetest.New(t), dir: t.TempDir()}
		testenv.Script(t, f.path("plugins"), arrayDriver, "dir='"+f.dir+"'"+arrayScript)
		f.write("plugins/example~array/berth.yaml", "remoteDetach: true")
		testenv.Must(t, os.MkdirAll(f.path("disks/a"), 0o755))
		f.write("root/config.yaml", "discovery: [{path: '"+f.path("disks")+"', class: found, directories: true}]")
		f.start()
		report := &berthv1.Assignment{Spec: berthv1.Spec{Node: "node1", Task: berthv1.Report}}
		report.Name = api.ReportName("node1")
		kubetest.Create(f.Cluster, f.Assignments, report)
		test(t, f)
	})
}

// start runs the work on assignments. It leaves out the watches on files, which would keep the simulated clock
// from moving, and node.Open, which insists on root.
func (f *fixture) start() {
	cfg := &config.Config{
		Root: f.path("root"), PluginDir: f.path("plugins"), CollectDir: f.path("collect"),
		NodeName: "node1", DriverTimeout: time.Minute,
	}
	testenv.Must(f.T, cfg.Load())
	s, err := store.Open(f.T.Context(), cfg.Root)
	testenv.Must(f.T, err)
	f.T.Cleanup(func() { testenv.Must(f.T, s.Close()) })
	a := newAgent(node.New(cfg, s, driver.NewRegistry(cfg)))
	f.agent = a
	f.T.Cleanup(a.health.queue.ShutDown)
	f.stop = f.Start(func(ctx context.Context) {
		a.watchAssignments(ctx, f.Client)
		a.tasks.Run(ctx, "assignment", a.syncAssignment)
	})
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) write(name, content string) {
	testenv.Must(f.T, os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	testenv.Must(f.T, os.WriteFile(f.path(name), []byte(content), 0o600))
}

func (f *fixture) exists(name string) bool {
	_, err := os.Stat(f.path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		testenv.Must(f.T, err)
	}
	return err == nil
}

// calls returns the arguments of each time that the driver was called with a verb.
func (f *fixture) calls(verb string) []string {
	if !f.exists("calls") {
		return nil
	}
	log, err := os.ReadFile(f.path("calls"))
	testenv.Must(f.T, err)
	otherVerb := func(line string) bool { return !strings.HasPrefix(line, verb+" ") }
	return slices.DeleteFunc(strings.Split(string(log), "\n"), otherVerb)
}

// expectCall stops the test unless the driver was called with the verb exactly once, with the text in its arguments.
func (f *fixture) expectCall(verb, text string) {
	f.T.Helper()
	if calls := f.calls(verb); len(calls) != 1 || !strings.Contains(calls[0], text) {
		f.T.Fatalf("want one call of %s with %q, got %q", verb, text, calls)
	}
}

// arrayVolume returns a volume of the driver's, as the controller describes it for a claim.
func arrayVolume() *berthv1.Volume {
	spec := volume.Spec{ID: "disk", Name: "disk", Driver: arrayDriver, Size: volume.GiB, Dynamic: true}
	return &berthv1.Volume{VolumeSpec: api.SpecToV1(spec), PV: "disk", Shared: true}
}

// assign creates an assignment, lets the agent work, and returns its name.
func (f *fixture) assign(a *berthv1.Assignment) string {
	return kubetest.Create(f.Cluster, f.Assignments, a).Name
}

func (f *fixture) editSpec(name string, change func(*berthv1.Spec)) {
	kubetest.Edit(f.Cluster, f.Assignments, name, func(a *berthv1.Assignment) { change(&a.Spec) })
}

// expect stops the test unless an assignment's present spec has the result, with the text in its message.
func (f *fixture) expect(name string, result berthv1.Result, text string) berthv1.Status {
	f.T.Helper()
	a := kubetest.Get(f.Cluster, f.Assignments, name)
	if a.Outcome() != result || !strings.Contains(a.Status.Message, text) {
		f.T.Fatalf("want %q with %q, got %q with %q", result, text, a.Outcome(), a.Status.Message)
	}
	return a.Status
}

func (f *fixture) inventory() *berthv1.Inventory {
	f.T.Helper()
	return f.expect(api.ReportName("node1"), berthv1.Done, "").Inventory
}
