// Package driver finds the driver that a name stands for. Its subpackages are
// the drivers.
package driver

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/bounded"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/driver/local"
	"github.com/berth-storage/berth/internal/driver/nfs"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/volume"
)

// Aliases maps the other names of built-in drivers to their own.
var Aliases = map[string]string{volume.BoundedAlias: volume.Bounded, volume.NFSAlias: volume.NFS}

// A Registry holds a node's drivers.
type Registry struct {
	Flex    *flex.Dir
	builtIn map[string]volume.Driver
}

// NewRegistry returns the built-in drivers and those of the plugin directory.
func NewRegistry(cfg *config.Config) *Registry {
	formatter := device.NewFormatter(cfg.Root)
	return &Registry{
		Flex: &flex.Dir{Path: cfg.PluginDir, NodeName: cfg.NodeName, Timeout: cfg.DriverTimeout, Formatter: formatter},
		builtIn: map[string]volume.Driver{
			volume.Bounded:  bounded.New(cfg),
			volume.Quota:    bounded.NewQuota(cfg),
			volume.NFS:      nfs.Driver{},
			volume.Local:    local.Driver{Formatter: formatter},
			volume.HostPath: local.HostPath{Hide: []string{cfg.Root, cfg.CollectDir}},
			volume.EmptyDir: local.EmptyDir{},
		},
	}
}

// Resolve returns the own name of the driver that answers to name.
func (r *Registry) Resolve(name string) string {
	if own, ok := Aliases[name]; ok && !r.Flex.Has(name) {
		return own
	}
	return name
}

// Plan resolves a spec's driver, and has it check the spec.
func (r *Registry) Plan(ctx context.Context, spec volume.Spec) (volume.Plan, error) {
	name := r.Resolve(spec.Driver)
	if name == volume.Quota {
		return volume.Plan{}, volume.Errorf(
			volume.ErrInvalid,
			"ask for %s with the driver %s and the option layout: quota",
			name,
			volume.Bounded,
		)
	} else if name == volume.Bounded && bounded.UnderQuota(spec) {
		name = volume.Quota
	}
	d, err := r.Get(ctx, name)
	if err != nil {
		return volume.Plan{}, err
	}
	plan, err := d.Plan(ctx, spec)
	if err == nil && spec.Dynamic && !plan.Provision {
		err = volume.Errorf(volume.ErrInvalid, "driver %s cannot create volumes", name)
	}
	plan.Driver = name
	_, plan.Wipe = d.(volume.Wipeable)
	return plan, err
}

// Prepare tells a built-in driver that a pod's own volume is about to be made.
func (r *Registry) Prepare(spec volume.Spec) {
	if d, ok := r.builtIn[r.Resolve(spec.Driver)].(volume.Preparer); ok {
		d.Prepare(spec)
	}
}

// BuiltIn returns the driver that a plan names, or nil if that is a Flex driver. It runs no program.
func (r *Registry) BuiltIn(name string) volume.Driver { return r.builtIn[name] }

// Get returns the driver that a plan names.
func (r *Registry) Get(ctx context.Context, name string) (volume.Driver, error) {
	if d, ok := r.builtIn[name]; ok {
		return d, nil
	}
	return r.Flex.Load(ctx, name)
}

// Info describes one driver.
type Info struct {
	Name    string `json:"name"`
	Path    string `json:"path,omitempty"` // empty for a built-in one
	Problem string `json:"problem,omitempty"`
	// Pooled is set if its volumes are in this node's pools.
	Pooled bool `json:"pooled,omitempty"`
	flex.Traits
}

// List loads every driver that a manifest can name, and describes it.
func (r *Registry) List(ctx context.Context) []Info {
	infos := []Info{builtInInfo(volume.Bounded, volume.Bounded), builtInInfo(volume.NFS, volume.NFS)}
	for _, alias := range slices.Sorted(maps.Keys(Aliases)) {
		if !r.Flex.Has(alias) {
			infos = append(infos, builtInInfo(alias, Aliases[alias]))
		}
	}
	names := r.Flex.Names()
	found := make([]Info, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() {
			found[i].Name = name
			found[i].Path, _ = flex.Executable(r.Flex.Path, name)
			d, err := r.Flex.Load(ctx, name)
			if err != nil {
				found[i].Problem = err.Error()
				return
			}
			found[i].Traits = d.Traits
			if r.builtIn[name] != nil {
				found[i].Problem = "never used, because a built-in driver has this name"
			}
		})
	}
	wg.Wait()
	return append(infos, found...)
}

func builtInInfo(name, own string) Info {
	isBounded := own == volume.Bounded
	info := Info{
		Name:   name,
		Pooled: isBounded,
		Traits: flex.Traits{
			Attaches:        flex.AttachNo,
			Provisions:      true,
			SupportsMetrics: true,
			FSGroup:         isBounded,
			Why:             "built in",
		},
	}
	if name != own {
		info.Why = "another name for " + own
	}
	available := nfs.Available
	if isBounded {
		available = loop.Available
	}
	if err := available(); err != nil {
		info.Problem = err.Error()
	}
	return info
}
