package flextool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// A Trial is a driver, and the volume to try it with.
type Trial struct {
	Path             string
	FSType           string
	Options, Secrets map[string]string
}

// A Verdict is how one check came out.
type Verdict string

// The verdicts.
const (
	OK        Verdict = "ok"
	Tolerated Verdict = "tolerated" // works under Berth, but not or not well under a stock kubelet
	Fault     Verdict = "FAULT"
)

// A Finding is one row of the report. The detail of a problem includes its fix.
type Finding struct {
	Check   string
	Verdict Verdict
	Detail  string
}

const trialSize = 64 * volume.MiB

// A checker takes one driver through one volume's life.
type checker struct {
	work     string // all its mounts are below
	d        *flex.Driver
	v        *volume.Volume
	findings []Finding
	calls    []flex.Result // of the check under way
}

// Check tries a driver. The caller must be in a mount namespace of its own.
func Check(ctx context.Context, cfg *config.Config, t Trial) ([]Finding, error) {
	path, err := filepath.Abs(t.Path)
	if err != nil {
		return nil, err
	}
	installed := filepath.Join(cfg.PluginDir, strings.ReplaceAll(t.Path, "/", "~"))
	if _, missing := os.Stat(path); missing != nil {
		if _, err := os.Stat(installed); err == nil {
			path = installed
		}
	}
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if info.IsDir() {
		path = filepath.Join(path, filepath.Base(strings.ReplaceAll(path, "~", "/")))
	}
	work, err := os.MkdirTemp("", "berth-check-")
	if err != nil {
		return nil, err
	}
	c := &checker{work: work}
	dir := &flex.Dir{NodeName: cfg.NodeName, Timeout: cfg.DriverTimeout, Formatter: device.NewFormatter(cfg.Root)}
	dir.Observe = c.observe
	name := strings.ReplaceAll(filepath.Base(filepath.Dir(path)), "~", "/")
	if filepath.Base(name) != filepath.Base(path) {
		name = filepath.Base(path)
		c.add(
			"layout",
			Tolerated,
			fmt.Sprintf("to be found, it must be installed as VENDOR~%s/%[1]s in the plugin directory", name),
		)
	}
	if c.d, err = dir.LoadFile(ctx, name, path); c.judge("init", err, "") {
		c.traits()
		id := "berth-check-" + volume.Digest(8, work)
		c.v = &volume.Volume{StagePath: filepath.Join(work, "mounts", id), Journal: c, Spec: volume.Spec{
			ID: volume.ID(
				id,
			),
			Name:    id,
			Driver:  name,
			FSType:  t.FSType,
			Options: t.Options,
			Size:    trialSize,
			Dynamic: c.d.Provisions,
		}}
		c.life(ctx, work, t)
	}
	return c.findings, errors.Join(mount.DropBelow(work), tree.Remove(context.WithoutCancel(ctx), work))
}

func (c *checker) traits() {
	switch {
	case c.d.Convention == volume.Legacy:
		c.add(
			"convention",
			Tolerated,
			"it takes the arguments of Kubernetes 1.5, which no later kubelet passes; take `mount DIR OPTS`",
		)
	case c.d.Attaches == flex.AttachMaybe:
		c.add(
			"capabilities",
			Tolerated,
			`it does not say whether it attaches, so a stock cluster waits for an attachment; reply to init with "capabilities":{"attach":false}, or true`,
		)
	default:
		c.add("capabilities", OK, c.d.Why)
	}
}

// life goes up as far as the driver can, and then all the way down.
func (c *checker) life(ctx context.Context, work string, t Trial) {
	plan, err := c.d.Plan(ctx, c.v.Spec)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(c.v.StagePath), 0o700)
	}
	if err != nil {
		c.judge("options", err, "")
		return
	}
	undo := context.WithoutCancel(ctx)
	use := volume.Use{
		Secrets: volume.Secrets{},
		Pod: volume.Pod{
			Namespace:      "default",
			Name:           "check",
			UID:            volume.Digest(32, work),
			ServiceAccount: "default",
		},
	}
	for key, value := range t.Secrets {
		use.Secrets[key] = []byte(value)
	}
	if plan.Provision {
		defer c.twice(undo, "delete", func() error { return c.d.Delete(undo, c.v) })
		if !c.twice(ctx, "provision", func() error { return c.d.Provision(ctx, c.v) }) {
			return
		}
	}
	if plan.Attach {
		defer c.twice(undo, "detach", func() error { return c.d.Detach(undo, c.v) })
		if !c.twice(ctx, "attach", func() error { return c.d.Attach(ctx, c.v, use) }) {
			return
		}
		attached, err := c.d.Attached(ctx, c.v)
		if err == nil && !attached {
			err = errors.New(`it says that what it has just attached is not; reply with "attached":true`)
		}
		c.judge("isattached", err, "")
		defer c.twice(undo, "unmountdevice", func() error { return c.d.Unstage(undo, c.v) })
		if !c.twice(ctx, "mountdevice", func() error { return c.d.Stage(ctx, c.v, use) }) {
			return
		}
	}
	use.Target = filepath.Join(work, "pods", use.Pod.UID, "volumes", strings.ReplaceAll(c.v.Driver, "/", "~"), c.v.Name)
	if c.mounted(ctx, "mount", use, func() { c.writes(ctx, use, plan) }) {
		use.ReadOnly = true
		c.mounted(ctx, "mount read-only", use, func() { c.staysUnwritten(use) })
	}
}

// mounted runs try while the volume is mounted.
func (c *checker) mounted(ctx context.Context, check string, use volume.Use, try func()) bool {
	undo := context.WithoutCancel(ctx)
	up := c.twice(ctx, check, func() error {
		if err := os.MkdirAll(filepath.Dir(use.Target), 0o700); err != nil {
			return err
		}
		return c.d.Publish(ctx, c.v, use)
	})
	if up {
		c.v.Content = volume.ContentUsed
		try()
	}
	c.twice(undo, "un"+check, func() error { return c.d.Unpublish(undo, c.v, use) })
	if err := tree.Remove(undo, use.Target); err != nil {
		c.judge("clean-up", err, "")
	}
	return up
}

func (c *checker) writes(ctx context.Context, use volume.Use, plan volume.Plan) {
	mounted, _ := mount.Is(use.Target)
	if _, notLink := os.Readlink(use.Target); !mounted && notLink != nil {
		c.add(
			"write",
			Tolerated,
			"it mounts nothing, so the pod's files are on the node's disk and go with the pod; mount something if they should last, and fail if that fails",
		)
	} else if err := probeWrite(use.Target); err != nil {
		c.add(
			"write",
			Tolerated,
			fmt.Sprintf("a pod cannot write to it (%v); fine only if it is meant to be read-only", err),
		)
	} else {
		c.add("write", OK, "a file can be written")
	}
	if plan.Provision && c.twice(ctx, "expandvolume", func() error { return c.d.GrowDevice(ctx, c.v, 2*trialSize) }) {
		if err := c.d.GrowFilesystem(ctx, c.v, use.Target, 2*trialSize); errors.Is(err, volume.ErrNeedsUnmount) {
			c.judge("expandfs", nil, "the device grew; on this machine its filesystem would follow at the next mount")
		} else {
			c.judge("expandfs", err, "")
		}
	}
}

func (c *checker) staysUnwritten(use volume.Use) {
	var st unix.Statfs_t
	if unix.Statfs(use.Target, &st) == nil && st.Flags&unix.ST_RDONLY != 0 {
		c.add("read-only", OK, "it cannot be written to")
	} else {
		c.add(
			"read-only",
			Tolerated,
			"it is writable unless Berth steps in; mount with the value of kubernetes.io/readwrite",
		)
	}
}

func probeWrite(dir string) error {
	f, err := os.CreateTemp(dir, ".berth-check-")
	if err != nil {
		return err
	}
	_, err = f.WriteString("check\n")
	return cmp.Or(err, f.Close(), os.Remove(f.Name()))
}

// twice takes a step, and then makes its last call again, exactly as before.
func (c *checker) twice(ctx context.Context, check string, step func() error) bool {
	err := step()
	calls := c.calls
	i := slices.IndexFunc(
		calls,
		func(r flex.Result) bool { return r.Verb() == strings.Fields(check)[0] && r.Status == flex.Success },
	)
	if !c.judge(check, err, "") || i < 0 {
		return err == nil
	}
	mounts, _ := mount.Under(c.work)
	again := calls[i].Repeat(ctx)
	c.calls = nil
	after, _ := mount.Under(c.work)
	// Callers look at the mount table before the calls that mount and unmount.
	guarded := Fault
	if strings.Contains(check, "mount") {
		guarded = Tolerated
	}
	switch {
	case again.Status != flex.Success:
		c.add(
			check+" again",
			guarded,
			fmt.Sprintf("%v; calls are repeated after a crash, so succeed if the work is done already", again.Err()),
		)
	case again.Reply.Device != calls[i].Reply.Device:
		c.add(
			check+" again",
			Fault,
			fmt.Sprintf(
				"it gave %s and then %s; find the device that is attached already",
				calls[i].Reply.Device,
				again.Reply.Device,
			),
		)
	case len(after) > len(mounts):
		c.add(
			check+" again",
			Tolerated,
			"it mounts a second time on top; succeed at once if the directory is mounted already",
		)
		_ = mount.UnmountTop(calls[i].Args[1]) // else unmounting finds it
	default:
		c.add(check+" again", OK, "repeatable")
	}
	return true
}
