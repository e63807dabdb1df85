package flextool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path/filepath"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

type shimReply struct {
	Status       flex.Status     `json:"status"`
	Message      string          `json:"message,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

// Shim answers one call that a kubelet makes to a built-in driver, with one JSON
// value and nothing else. It returns the exit status.
func Shim(ctx context.Context, cfg *config.Config, name string, args []string, out io.Writer) int {
	reply := shimReply{Status: flex.Success}
	var err error
	switch verb := cmp.Or(append(args, "")[0], "nothing"); {
	case verb == "init":
		// Kubelet changes ownership and SELinux labels itself, and must not do that on an NFS share.
		isBounded := cmp.Or(driver.Aliases[name], name) == volume.Bounded
		reply.Capabilities = map[string]bool{
			"attach":           false,
			"fsGroup":          isBounded,
			"selinuxRelabel":   isBounded,
			"supportsMetrics":  true,
			"requiresFSResize": false,
		}
	case verb == "mount" && len(args) == 3:
		err = withManager(ctx, cfg, func(m *node.Manager) error { return shimMount(ctx, m, name, args[1], args[2]) })
	case verb == "unmount" && len(args) == 2:
		err = withManager(ctx, cfg, func(m *node.Manager) error { return shimUnmount(ctx, m, args[1]) })
	case verb == "mount" || verb == "unmount":
		err = errors.New("the calls are `mount DIR OPTIONS` and `unmount DIR`")
	default:
		reply.Status = flex.NotSupported
	}
	if err != nil {
		reply = shimReply{Status: flex.Failure, Message: err.Error()}
	}
	if json.NewEncoder(out).Encode(reply) != nil || err != nil {
		return 1
	}
	return 0
}

func withManager(ctx context.Context, cfg *config.Config, f func(*node.Manager) error) error {
	if err := cfg.Load(); err != nil {
		return err
	}
	m, err := node.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer m.Close()
	defer m.Store.NotifyChanged()
	_ = m.Expire(ctx) // A failure here concerns another volume, and is recorded on that volume.
	return f(m)
}

func shimMount(ctx context.Context, m *node.Manager, name, dir, encoded string) error {
	var options map[string]string
	if err := json.Unmarshal([]byte(encoded), &options); err != nil {
		return errors.New("the options are not a JSON object of strings")
	}
	target, err := config.Target(dir)
	if err != nil {
		return err
	}
	pod := volume.Pod{
		Namespace:      options[flex.KeyPodNamespace],
		Name:           cmp.Or(options[flex.KeyPodName], "pod"),
		UID:            cmp.Or(options[flex.KeyPodUID], volume.Digest(32, target)),
		ServiceAccount: options[flex.KeyServiceAccount],
	}
	spec := volume.Spec{
		Name:   cmp.Or(options[flex.KeyName], filepath.Base(target)),
		Driver: name,
		FSType: options[flex.KeyFSType],
		Pod:    &pod,
	}
	spec.ID = volume.InlineID(pod, spec.Name)
	use := volume.Use{
		Target:   target,
		Name:     spec.Name,
		Owner:    volume.OwnerShim,
		Pod:      pod,
		ReadOnly: options[flex.KeyReadWrite] == "ro",
	}
	maps.DeleteFunc(options, func(key, _ string) bool { return flex.Reserved(key) })
	spec.Options = options

	// Unless the operator has listed drivers, installing a shim allows its driver.
	if err := m.Inspect.CheckInline(ctx, spec, name); err != nil {
		return err
	}
	return m.Publish(ctx, spec, use)
}

func shimUnmount(ctx context.Context, m *node.Manager, dir string) error {
	target, err := config.Target(dir)
	if err != nil {
		return err
	}
	return m.Unpublish(ctx, target, volume.OwnerShim)
}
