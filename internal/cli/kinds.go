package cli

import (
	"context"
	"encoding/json"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/snapshot"
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A kind says how one sort of thing is shown.
type kind struct {
	kind    host.Kind
	aliases []string // the singular first
	columns string
	narrow  int // how many columns show without -o wide
	list    func(context.Context, *host.Host) ([]item, error)
	// find is set for the kinds of which there may be thousands. The others are listed and then searched.
	find finder
}

// A finder returns the items that have a name, without reading the others.
type finder func(h *host.Host, namespace, name string) ([]item, error)

// An item is one object, formatted for display.
type item struct {
	namespace, name string
	// givenName is set where people know the item by another name than its own.
	givenName  string
	otherNames []string
	cells      []string
	waiting    string
	encode     func() ([]byte, error)

	// Only describe shows these.
	volumes []volume.ID
	details [][]string
}

var kinds = []kind{
	{
		kind:    host.Pods,
		aliases: []string{"pod", "po"},
		columns: "Name Mounted Status Age Owner UID",
		narrow:  4,
		list:    listing(stored(view.Pods), podItem),
		find:    finding(view.PodsCalled, podItem),
	},
	{
		kind:    host.Claims,
		aliases: []string{"persistentvolumeclaim", "pvc", "pvcs", "claim", "claims"},
		columns: "Name Status Volume Capacity Access Class Age Request Mode Users",
		narrow:  7,
		list:    listing(stored(view.Claims), claimItem),
		find:    finding(view.ClaimsCalled, claimItem),
	},
	{
		kind:    host.PVs,
		aliases: []string{"persistentvolume", "pv", "pvs"},
		columns: "Name Capacity Access Reclaim Status Claim Class Age Mode Driver Path",
		narrow:  8,
		list:    listing(stored(view.PVs), pvItem),
		find:    finding(ignoringNamespace(view.PVsCalled), pvItem),
	},
	{
		kind:    host.Classes,
		aliases: []string{"storageclass", "sc"},
		columns: "Name Provisioner Reclaim Binding Expansion Age Parameters",
		narrow:  6,
		list:    listing(stored(view.Classes), classItem),
	},
	{
		kind:    host.Secrets,
		aliases: []string{"secret"},
		columns: "Name Type Data Age Keys",
		narrow:  4,
		list:    listing(stored(view.Secrets), secretItem),
		find:    finding(view.SecretsCalled, secretItem),
	},
	{
		kind:    host.ConfigMaps,
		aliases: []string{"configmap", "cm"},
		columns: "Name Data Age Keys",
		narrow:  3,
		list:    listing(stored(view.ConfigMaps), configMapItem),
		find:    finding(view.ConfigMapsCalled, configMapItem),
	},
	{
		kind:    host.Volumes,
		aliases: []string{"volume", "vol"},
		columns: "Name Claim Driver State Size Used Users Age Pool Device Mirror",
		narrow:  8,
		list: listing(
			func(_ context.Context, h *host.Host) ([]node.VolumeView, error) { return h.Node.Inspect.Volumes() },
			volumeItem,
		),
		find: finding(ignoringNamespace(volumesCalled), volumeItem),
	},
	{
		kind:    host.Snapshots,
		aliases: []string{"snapshot", "volumesnapshot", "volumesnapshots", "vs"},
		columns: "Name Status Size Holds Pool Age Taken Schedule Thin ID",
		narrow:  6,
		list:    listing(stored(snapshot.List), snapshotItem),
		find:    finding(snapshot.Called, snapshotItem),
	},
	{
		kind:    host.Pools,
		aliases: []string{"pool"},
		columns: "Name Size Free Given Volumes Path Keep-free Reserves Held",
		narrow:  6,
		list: listing(
			func(_ context.Context, h *host.Host) ([]node.PoolView, error) { return h.Node.Inspect.Pools() },
			poolItem,
		),
	},
	{
		kind:    host.Disks,
		aliases: []string{"disk"},
		columns: "Name Path Class Capacity Offered",
		narrow:  5,
		list:    listing(reconcile.Disks, diskItem),
	},
	{
		kind:    host.Drivers,
		aliases: []string{"driver"},
		columns: "Name Status Attach Convention Why Capabilities Path",
		narrow:  5,
		list: listing(
			func(ctx context.Context, h *host.Host) ([]driver.Info, error) { return h.Node.Drivers.List(ctx), nil },
			driverItem,
		),
	},
	{
		kind:    host.Events,
		aliases: []string{"event", "ev"},
		columns: eventColumns,
		narrow:  5,
		list: listing(
			func(_ context.Context, h *host.Host) ([]*store.Event, error) { return h.Store.Events() },
			eventItem,
		),
	},
}

func volumesCalled(h *host.Host, name string) ([]node.VolumeView, error) {
	views, err := h.Node.Inspect.VolumesCalled(name)
	if len(views) == 0 && err == nil && host.ClaimNameFor(name) != name {
		return h.Node.Inspect.VolumesCalled(host.ClaimNameFor(name))
	}
	return views, err
}

func stored[T any](list func(*host.Host) ([]T, error)) func(context.Context, *host.Host) ([]T, error) {
	return func(_ context.Context, h *host.Host) ([]T, error) { return list(h) }
}

func ignoringNamespace[T any](
	find func(*host.Host, string) ([]T, error),
) func(*host.Host, string, string) ([]T, error) {
	return func(h *host.Host, _, name string) ([]T, error) { return find(h, name) }
}

func listing[T any](
	list func(context.Context, *host.Host) ([]T, error),
	show func(T) item,
) func(context.Context, *host.Host) ([]item, error) {
	return func(ctx context.Context, h *host.Host) ([]item, error) {
		things, err := list(ctx, h)
		if err != nil {
			return nil, err
		}
		return itemsOf(things, show), nil
	}
}

func finding[T any](find func(h *host.Host, namespace, name string) ([]T, error), show func(T) item) finder {
	return func(h *host.Host, namespace, name string) ([]item, error) {
		things, err := find(h, namespace, name)
		if err != nil {
			return nil, err
		}
		return itemsOf(things, show), nil
	}
}

func itemsOf[T any](things []T, show func(T) item) []item {
	items := make([]item, len(things))
	for i, thing := range things {
		items[i] = show(thing)
		items[i].encode = func() ([]byte, error) { return json.Marshal(thing) }
	}
	return items
}
