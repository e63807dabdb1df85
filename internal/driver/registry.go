// Package driver is the registry of a node's volume drivers. It resolves a driver's name to a built-in driver or to a
// FlexVolume executable, so that the packages above it never import a particular driver. Its subpackages are the
// drivers.
package driver

import (
	"context"
	"os/exec"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver/device"
	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/driver/image"
	"github.com/berth-storage/berth/internal/driver/local"
	"github.com/berth-storage/berth/internal/driver/nfs"
	"github.com/berth-storage/berth/internal/driver/projected"
	"github.com/berth-storage/berth/internal/driver/quota"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/volume"
)

// Aliases maps each alias of a built-in driver to its canonical name.
var Aliases = map[string]string{volume.BoundedAlias: volume.Bounded, volume.NFSAlias: volume.NFS}

// A Registry holds a node's drivers.
type Registry struct {
	flex    *flex.Dir
	builtIn map[string]volume.Driver
}

// NewRegistry returns the built-in drivers and those of the plugin directory.
func NewRegistry(cfg *config.Config) *Registry {
	formatter := device.NewFormatter(cfg.Root)
	return &Registry{
		flex: &flex.Dir{Path: cfg.PluginDir, NodeName: cfg.NodeName, Timeout: cfg.DriverTimeout, Formatter: formatter},
		builtIn: map[string]volume.Driver{
			volume.Bounded:   image.New(cfg),
			volume.Quota:     quota.New(cfg),
			volume.NFS:       nfs.Driver{},
			volume.Local:     local.Driver{Formatter: formatter},
			volume.HostPath:  local.HostPath{Hide: []string{cfg.Root, cfg.CollectDir}},
			volume.EmptyDir:  local.EmptyDir{},
			volume.Projected: projected.Driver{},
		},
	}
}

// Resolve returns a driver's canonical name. An installed Flex driver takes precedence over an alias of that name.
func (r *Registry) Resolve(name string) string {
	if canonical, ok := Aliases[name]; ok && !r.flex.Has(name) {
		return canonical
	}
	return name
}

// Plan resolves a spec's driver, and has it check the spec.
func (r *Registry) Plan(ctx context.Context, spec volume.Spec) (volume.Plan, error) {
	name := r.Resolve(spec.Driver)
	if name == volume.Quota {
		return volume.Plan{}, volume.Errorf(volume.ErrInvalid,
			"ask for %s with the driver %s and the option layout: quota", name, volume.Bounded)
	} else if name == volume.Bounded && pool.LayoutOf(spec) == pool.LayoutQuota {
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
	return plan, err
}

// Prepare tells a built-in driver that a volume is about to be made and mounted.
func (r *Registry) Prepare(spec volume.Spec) {
	if d, ok := r.builtIn[r.Resolve(spec.Driver)].(volume.Preparer); ok {
		d.Prepare(spec)
	}
}

// Reloaded returns the registry for a configuration whose file was read again. The file says nothing about Flex
// drivers, so those that are loaded stay loaded.
func (r *Registry) Reloaded(cfg *config.Config) *Registry {
	reloaded := NewRegistry(cfg)
	reloaded.flex = r.flex
	return reloaded
}

// Watch calls changed whenever a driver may have been installed, changed or removed.
func (r *Registry) Watch(ctx context.Context, changed func()) error {
	return r.flex.Watch(ctx, changed)
}

// RunWith has drivers' programs started by launch, as a process in a container does to run them on its host.
func (r *Registry) RunWith(launch func(*exec.Cmd) error) { r.flex.Launch = launch }

// IsExternal reports whether the driver that a plan names is a program outside Berth. Such a driver may depend on
// kubelet's paths and on a real pod's secrets, and may fail where the kernel would not.
func (r *Registry) IsExternal(name string) bool { return r.builtIn[name] == nil }

// Ability returns the named driver as T, one of the optional interfaces in package volume. It runs no program, and
// so finds only the abilities of built-in drivers.
func Ability[T any](r *Registry, name string) (T, bool) {
	able, ok := r.builtIn[name].(T)
	return able, ok
}

// Available says why this machine cannot use the named driver, or returns nil.
func (r *Registry) Available(name string) error {
	if d, ok := Ability[volume.Checker](r, name); ok {
		return d.Available()
	}
	return nil
}

// AllowFormat lets a device that is not provably blank be formatted once. The token comes from the error that refused
// to format it.
func AllowFormat(cfg *config.Config, token string) error {
	return device.NewFormatter(cfg.Root).Grant(token)
}

// Get returns the driver that a plan names.
func (r *Registry) Get(ctx context.Context, name string) (volume.Driver, error) {
	if d, ok := r.builtIn[name]; ok {
		return d, nil
	}
	return r.flex.Load(ctx, name)
}
