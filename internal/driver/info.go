package driver

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/berth-storage/berth/internal/driver/flex"
	"github.com/berth-storage/berth/internal/volume"
)

// Info describes one driver.
type Info struct {
	Name    string `json:"name"`
	Path    string `json:"path,omitempty"` // It is empty for a built-in driver.
	Problem string `json:"problem,omitempty"`
	// Pooled is set if its volumes are in this node's pools.
	Pooled bool `json:"pooled,omitempty"`
	flex.Traits
}

// MayAttach reports whether the driver works and may have an attach step.
func (i Info) MayAttach() bool { return i.Problem == "" && i.Attaches != flex.AttachNo }

// List loads every driver that a manifest can name, and describes it.
func (r *Registry) List(ctx context.Context) []Info {
	infos := []Info{r.builtInInfo(volume.Bounded, volume.Bounded), r.builtInInfo(volume.NFS, volume.NFS)}
	for _, alias := range slices.Sorted(maps.Keys(Aliases)) {
		if !r.flex.Has(alias) {
			infos = append(infos, r.builtInInfo(alias, Aliases[alias]))
		}
	}
	names := r.flex.Names()
	found := make([]Info, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() {
			found[i].Name = name
			found[i].Path, _ = flex.Executable(r.flex.Path, name)
			d, err := r.flex.Load(ctx, name)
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

func (r *Registry) builtInInfo(name, canonical string) Info {
	isBounded := canonical == volume.Bounded
	info := Info{
		Name:   name,
		Pooled: isBounded,
		Traits: flex.Traits{
			Attaches:        flex.AttachNo,
			Provisions:      true,
			SupportsMetrics: true,
			Snapshots:       isBounded,
			FSGroup:         isBounded,
			Why:             "built in",
		},
	}
	if name != canonical {
		info.Why = "another name for " + canonical
	}
	if err := r.Available(canonical); err != nil {
		info.Problem = err.Error()
	}
	return info
}
