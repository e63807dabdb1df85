package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/transport"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	os.Exit(m.Run())
}

// A machine is a real volume manager with a pool on a filesystem of its own, and an endpoint on the loopback address.
type machine struct {
	*node.Manager
	*transport.Endpoint
	t   *testing.T
	dir string
}

func newMachine(t *testing.T, name string, poolType filesystem.Type) *machine {
	return newMachineWith(t, name, func(m *machine) {
		testenv.Filesystem(t, m.dir+"/disk", poolType, volume.GiB)
		if poolType == filesystem.Btrfs {
			m.sh("btrfs quota enable disk")
		}
	})
}

// newMachineWith is given a function that mounts the pool's filesystem at "disk", below the machine's directory.
func newMachineWith(t *testing.T, name string, mountDisk func(*machine)) *machine {
	m := &machine{t: t, dir: testenv.Dir(t, "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs", "btrfs")}
	mountDisk(m)
	m.sh("mkdir root disk/pool; echo 'pools: [{name: default, path: " + m.dir + "/disk/pool}]' >root/config.yaml")
	var err error
	m.Endpoint, err = transport.NewEndpoint("127.0.0.1:0", 0)
	testenv.Must(t, err)
	m.open(name)
	t.Cleanup(func() { testenv.Must(t, m.Close()) })
	return m
}

func (m *machine) open(name string) {
	cfg := &config.Config{
		Root: m.dir + "/root", PluginDir: m.dir + "/plugins", CollectDir: m.dir + "/collect", NodeName: name,
		DriverTimeout: time.Minute,
	}
	err := cfg.Load()
	if err == nil {
		m.Manager, err = node.Open(m.t.Context(), cfg)
	}
	testenv.Must(m.t, err)
}

func (m *machine) sh(line string) string {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "sh", "-ec", line)
	cmd.Dir = m.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v: %s", line, err, out)
	}
	return strings.TrimSpace(string(out))
}

// stored lists the files in the pool that hold data or describe it.
func (m *machine) stored() string { return m.sh("ls disk/pool") }

// mount gives a pod the volume at the path POD, below the machine's directory.
func (m *machine) mount(spec volume.Spec, pod string) error {
	use := volume.Use{Target: m.dir + "/" + pod, Owner: volume.OwnerCSI, Pod: volume.Pod{Name: pod, UID: pod}}
	return m.Publish(m.t.Context(), spec, use)
}

func (m *machine) unmount(pod string) {
	m.t.Helper()
	testenv.Must(m.t, m.Unpublish(m.t.Context(), m.dir+"/"+pod, volume.OwnerCSI))
}

// create makes a volume of 64 MiB, and returns it as its PV would describe it.
func (m *machine) create(id volume.ID, kind volume.Spec) volume.Spec {
	spec := kind
	spec.ID, spec.Name, spec.Driver, spec.Size, spec.Dynamic = id, string(id), volume.Bounded, 64*volume.MiB, true
	_, err := m.Provision(m.t.Context(), node.InCluster(spec))
	testenv.Must(m.t, err)
	spec.Dynamic, spec.MustExist = false, true
	return spec
}

// A handover is one that is under way between two machines.
type handover struct {
	t        *testing.T
	sender   *node.Sender
	receiver *node.Receiver
	peer     *flakyPeer
	address  transport.Peer
}

func connect(from, to *machine, h node.Handover) *handover {
	t := from.t
	x := &handover{t: t, sender: &node.Sender{Manager: from.Manager, Handover: h}}
	x.receiver = &node.Receiver{Manager: to.Manager, Handover: h}
	x.sender.Peer, x.receiver.Peer = to.Config.NodeName, from.Config.NodeName
	x.hold(0)
	port, err := from.Grant(t.Context(), h.ID, to.Key(), x.sender)
	testenv.Must(t, err)
	t.Cleanup(func() { from.Revoke(h.ID)() })
	x.address = transport.Peer{Node: x.receiver.Peer, Address: fmt.Sprint("127.0.0.1:", port), Key: from.Key()}
	x.peer = &flakyPeer{Peer: to.Reach(h.ID, x.address)}
	return x
}

func (x *handover) hold(sealAt int64) []volume.Pod {
	x.t.Helper()
	users, err := x.sender.Hold(x.t.Context(), sealAt)
	testenv.Must(x.t, err)
	return users
}

// round makes a round, and returns the bytes of data that it sent.
func (x *handover) round(finalAt int64) int64 {
	x.t.Helper()
	round, err := x.receiver.Round(x.t.Context(), x.peer, finalAt)
	if err != nil || round.Final != (finalAt != 0) {
		x.t.Fatalf("the round gives %+v and %v", round, err)
	}
	return round.Bytes
}

// finish takes the steps that follow the last round, each twice.
func (x *handover) finish(finalAt int64) {
	x.t.Helper()
	ctx := x.t.Context()
	testenv.Must(x.t, errors.Join(x.receiver.Commit(ctx, finalAt), x.receiver.Commit(ctx, finalAt)))
	testenv.Must(x.t, errors.Join(x.receiver.Open(ctx), x.receiver.Open(ctx)))
	testenv.Must(x.t, errors.Join(x.sender.Erase(ctx), x.sender.Erase(ctx)))
}

// A flakyPeer lets a test interfere with the next stream.
type flakyPeer struct {
	node.Peer
	// cutAfter, if not 0, is after how many bytes the connection breaks.
	cutAfter int64
	// afterStream, if not nil, is called before the receiver reads back what it has written.
	afterStream func()
}

type stream struct {
	io.Reader
	close func() error
}

func (s stream) Close() error { return s.close() }

func (p *flakyPeer) Changes(ctx context.Context, part node.Part, summary io.Reader) (io.ReadCloser, error) {
	body, err := p.Peer.Changes(ctx, part, summary)
	if err != nil {
		return nil, err
	}
	s, after := stream{Reader: body}, p.afterStream
	s.close = func() error {
		if after != nil {
			after()
		}
		return body.Close()
	}
	if p.cutAfter > 0 {
		s.Reader = io.LimitReader(body, p.cutAfter)
	}
	p.cutAfter, p.afterStream = 0, nil
	return s, nil
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q, got %v", text, err)
	}
}
