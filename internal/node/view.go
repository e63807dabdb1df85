package node

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A VolumeView describes a volume's present state, for listings and metrics.
type VolumeView struct {
	ID         volume.ID `json:"id"`
	Name       string    `json:"name"`
	Driver     string    `json:"driver"`
	Claim      string    `json:"claim,omitempty"`
	Pool       string    `json:"pool,omitempty"`
	Device     string    `json:"device,omitempty"`
	Capacity   int64     `json:"capacity"`
	Usage      *Usage    `json:"usage,omitempty"`
	Users      []string  `json:"users"`
	Mirror     string    `json:"mirror,omitempty"`
	Created    time.Time `json:"created"`
	Filesystem string    `json:"filesystem,omitempty"`
	// Storage is the image, the directory or the drive that holds the volume, if that is on this machine.
	Storage   string `json:"storage,omitempty"`
	Protected bool   `json:"protected,omitempty"`
	Encrypted bool   `json:"encrypted,omitempty"`
	// KeyFile and KeySecret say where an encrypted volume's passphrase is.
	KeyFile   string          `json:"keyFile,omitempty"`
	KeySecret string          `json:"keySecret,omitempty"`
	IOLimits  volume.IOLimits `json:"ioLimits,omitzero"`
	// IO counts what its device has done since the volume was mounted. It is nil unless it is mounted from one.
	IO *block.Stats `json:"-"`
	// UsedBytes is known for more volumes than Usage is, since an image can be read without mounting it.
	UsedBytes *int64 `json:"-"`
	Status    struct {
		State   State   `json:"state"`
		Waiting string  `json:"waiting,omitempty"`
		Faults  []Fault `json:"faults,omitempty"`
		// Progress says how far an export, an import, a move or a backup is.
		Progress string `json:"progress,omitempty"`
	} `json:"status"`
}

// Volumes lists and measures all volumes.
func (in *Inspector) Volumes() ([]VolumeView, error) {
	records, err := in.store.Volumes()
	return in.viewVolumes(records), err
}

// VolumesCalled lists and measures the volumes that have this id or this name, or whose claim has this name.
func (in *Inspector) VolumesCalled(name string) ([]VolumeView, error) {
	records, err := in.store.VolumesCalled(name)
	return in.viewVolumes(records), err
}

func (in *Inspector) viewVolumes(records []*store.Volume) []VolumeView {
	views := make([]VolumeView, len(records))
	var wg sync.WaitGroup // The checks run in parallel, so that several dead servers cost only one timeout.
	for i, v := range records {
		wg.Go(func() { views[i] = in.Volume(v) })
	}
	wg.Wait()
	return views
}

// Volume describes and measures one volume.
func (in *Inspector) Volume(v *store.Volume) VolumeView {
	health := in.examine(v, v.Uses)
	view := VolumeView{
		ID:         v.Spec.ID,
		Name:       v.Spec.Name,
		Driver:     v.Plan.Driver,
		Claim:      v.Spec.Claim,
		Pool:       v.DriverState.Pool,
		Device:     v.DriverState.Device,
		Capacity:   cmp.Or(health.ActualCapacity, v.DriverState.Capacity),
		Usage:      health.Usage,
		Users:      []string{},
		Mirror:     v.DriverState.Mirror,
		Created:    v.Created,
		Filesystem: in.filesystemOf(v, health),
		Storage:    cmp.Or(health.Storage, localPath(v)),
		Protected:  v.DriverState.Protected,
		UsedBytes:  health.IdleBytes,
		Encrypted:  v.Encrypted(),
		KeyFile:    v.Spec.KeyFile,
		KeySecret:  v.Spec.KeySecret,
		IOLimits:   v.Limits(),
		IO:         in.ioOf(v),
	}
	if health.Usage != nil {
		view.UsedBytes = &health.Usage.UsedBytes
	}
	for _, u := range v.Uses {
		if u.Hold == "" {
			view.Users = append(view.Users, u.Pod.String())
		}
	}
	slices.Sort(view.Users)
	view.Users = slices.Compact(view.Users)
	view.Status.State, view.Status.Waiting = in.Status(v, health.Faults)
	view.Status.Faults, view.Status.Progress = health.Faults, in.Progress(v.Spec.ID)
	return view
}

func (in *Inspector) ioOf(v *store.Volume) *block.Stats {
	if v.Stage.Device == 0 || v.Stage.Progress != store.Done {
		return nil
	}
	staged, _ := mount.Is(in.StagePath(v.Spec)) // After a reboot the device's number may be another volume's.
	now, err := block.ReadStats(v.Stage.Device)
	if !staged || err != nil {
		return nil
	}
	return new(now.Since(v.Stage.IOBefore))
}

// filesystemOf names a volume's filesystem. Unless its driver knows, it asks the kernel or goes by the spec.
func (in *Inspector) filesystemOf(v *store.Volume, health volume.Health) string {
	switch {
	case health.Filesystem != "":
		return health.Filesystem
	case v.Spec.Block:
		return "raw"
	}
	if i := slices.IndexFunc(v.Uses, IsPublished); i >= 0 && !health.Has(volume.FaultNoAnswer) {
		if st, err := mount.Statfs(v.Uses[i].Dir(), statsTimeout); err == nil {
			return cmp.Or(string(filesystem.TypeOf(&st)), v.Spec.FSType)
		}
	}
	return v.Spec.FSType
}

// A PoolView describes a pool's present state, for listings and metrics.
type PoolView struct {
	Name string `json:"name"`
	Path string `json:"path"`
	// UUID is that of the pool's filesystem, if the pool has a drive of its own.
	UUID string `json:"uuid,omitempty"`
	pool.Space
	// Given is the sum of its volumes' capacities.
	Given   int64       `json:"given"`
	Volumes []volume.ID `json:"volumes"`
	Problem string      `json:"problem,omitempty"`
}

// Pools lists and measures all pools.
func (in *Inspector) Pools() ([]PoolView, error) {
	records, err := in.store.Volumes()
	var views []PoolView
	for _, p := range pool.All(in.config) {
		view := PoolView{Name: p.Name, Path: p.Path, Volumes: []volume.ID{}}
		view.UUID = p.Drive.UUID
		var problem error
		if view.Space, problem = p.Space(); problem != nil {
			view.Problem = problem.Error()
			if p.KeepFree != nil {
				view.KeepFree = int64(p.KeepFree.Bytes)
			}
		}
		for _, v := range records {
			if v.DriverState.Pool == p.Name {
				view.Given, view.Volumes = view.Given+v.DriverState.Capacity, append(view.Volumes, v.Spec.ID)
			}
		}
		views = append(views, view)
	}
	return views, err
}

// WatchPools calls changed when a pool's disk has been mounted or unmounted.
func (in *Inspector) WatchPools(ctx context.Context, changed func()) error {
	measure := func() (sizes []int64) {
		for _, p := range pool.All(in.config) {
			space, _ := p.Space() // A missing pool has a size of 0.
			sizes = append(sizes, space.Total)
		}
		return sizes
	}
	last := measure()
	return mount.Watch(ctx, func() {
		if now := measure(); !slices.Equal(now, last) {
			last = now
			changed()
		}
	})
}
