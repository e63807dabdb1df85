package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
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
}

// An item is one object, formatted for display.
type item struct {
	namespace, name string
	otherNames      []string
	cells           []string
	waiting         string
	encode          func() ([]byte, error)

	// Only describe shows these.
	volumes []volume.ID
	details [][]string
}

var kinds = []kind{
	{
		host.Pods,
		[]string{"pod", "po"},
		"Name Mounted Status Age Owner UID",
		4,
		listing(stored((*host.Host).Pods), podItem),
	},
	{
		host.Claims,
		[]string{"persistentvolumeclaim", "pvc", "pvcs", "claim", "claims"},
		"Name Status Volume Capacity Access Class Age Request Mode Users",
		7,
		listing(stored((*host.Host).Claims), claimItem),
	},
	{
		host.PVs,
		[]string{"persistentvolume", "pv", "pvs"},
		"Name Capacity Access Reclaim Status Claim Class Age Mode Driver Path",
		8,
		listing(stored((*host.Host).PVs), pvItem),
	},
	{
		host.Classes,
		[]string{"storageclass", "sc"},
		"Name Provisioner Reclaim Binding Expansion Age Parameters",
		6,
		listing(stored((*host.Host).Classes), classItem),
	},
	{host.Secrets, []string{"secret"}, "Name Type Data Age Keys", 4, listing(stored((*host.Host).Secrets), secretItem)},
	{
		host.Volumes,
		[]string{"volume", "vol"},
		"Name Claim Driver State Size Used Users Age Pool Device Mirror",
		8,
		listing(
			func(_ context.Context, h *host.Host) ([]node.VolumeView, error) { return h.Node.Inspect.Volumes() },
			volumeItem,
		),
	},
	{
		host.Pools,
		[]string{"pool"},
		"Name Size Free Given Volumes Path Keep-free Reserves",
		6,
		listing(
			func(_ context.Context, h *host.Host) ([]node.PoolView, error) { return h.Node.Inspect.Pools() },
			poolItem,
		),
	},
	{host.Disks, []string{"disk"}, "Name Path Class Capacity Offered", 5,
		listing(func(ctx context.Context, h *host.Host) ([]disks.Disk, error) { return h.Disks(ctx) }, diskItem)},
	{
		host.Drivers,
		[]string{"driver"},
		"Name Status Attach Convention Why Capabilities Path",
		5,
		listing(
			func(ctx context.Context, h *host.Host) ([]driver.Info, error) { return h.Node.Drivers.List(ctx), nil },
			driverItem,
		),
	},
	{
		host.Events,
		[]string{"event", "ev"},
		eventColumns,
		5,
		listing(
			func(_ context.Context, h *host.Host) ([]*store.Event, error) { return h.Node.Store.Events() },
			eventItem,
		),
	},
}

func stored[T any](list func(*host.Host) ([]T, error)) func(context.Context, *host.Host) ([]T, error) {
	return func(_ context.Context, h *host.Host) ([]T, error) { return list(h) }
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
		items := make([]item, len(things))
		for i, thing := range things {
			items[i] = show(thing)
			items[i].encode = func() ([]byte, error) { return json.Marshal(thing) }
		}
		return items, nil
	}
}

func podItem(p host.PodView) item {
	it := item{namespace: p.Namespace, name: p.Name, waiting: p.Status.Message}
	mounted := 0
	for _, v := range p.Volumes {
		if v.Path != "" {
			mounted++
		}
		it.volumes = append(it.volumes, v.ID)
		it.details = append(it.details, []string{"Volume " + v.Name, cmp.Or(v.Path, "not mounted")})
	}
	status := string(p.Status.Phase)
	if p.DeletionTimestamp != nil {
		status = "Terminating"
	} else if p.Status.Reason == host.ReasonVolumeBroken {
		status = p.Status.Reason
	}
	it.cells = []string{
		p.Name,
		fmt.Sprintf("%d/%d", mounted, len(p.Volumes)),
		status,
		age(p.CreationTimestamp.Time),
		string(p.Owner),
		string(p.UID),
	}
	return it
}

// accessModes abbreviates access modes as kubectl does, and joins them with commas.
func accessModes(modes []corev1.PersistentVolumeAccessMode) string {
	return strings.NewReplacer(
		"ReadWriteOncePod", "RWOP", "ReadWriteOnce", "RWO", "ReadWriteMany", "RWX", "ReadOnlyMany", "ROX",
		" ", ",", "[", "", "]", "",
	).Replace(fmt.Sprint(modes))
}

func quantity(list corev1.ResourceList) string {
	if list.Storage().IsZero() {
		return ""
	}
	return list.Storage().String()
}

func claimItem(c host.ClaimView) item {
	status := string(c.Status.Phase)
	if c.DeletionTimestamp != nil {
		status = "Terminating"
	}
	it := item{
		namespace:  c.Namespace,
		name:       c.Name,
		otherNames: []string{c.Alias},
		waiting:    c.Waiting,
		volumes:    []volume.ID{c.ID},
		cells: []string{
			c.Name,
			status,
			c.Spec.VolumeName,
			quantity(c.Status.Capacity),
			accessModes(c.Spec.AccessModes),
			ptr.Deref(c.Spec.StorageClassName, ""),
			age(c.CreationTimestamp.Time),
			quantity(c.Spec.Resources.Requests),
			string(*c.Spec.VolumeMode),
			strings.Join(c.Users, ","),
		},
	}
	for _, condition := range c.Status.Conditions {
		it.details = append(it.details, []string{"Condition", string(condition.Type)})
		if c.Status.Phase == corev1.ClaimBound {
			it.waiting = string(condition.Type) + ": " + it.waiting
		}
	}
	return it
}

func pvItem(p host.PVView) item {
	claim, status := "", string(p.Status.Phase)
	if ref := p.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	if p.Annotations[disks.Unhealthy] != "" {
		status += ",Unhealthy"
	}
	return item{name: p.Name, waiting: p.Waiting, volumes: []volume.ID{p.Source.ID}, cells: []string{
		p.Name,
		quantity(p.Spec.Capacity),
		accessModes(p.Spec.AccessModes),
		string(p.Spec.PersistentVolumeReclaimPolicy),
		status,
		claim,
		p.Spec.StorageClassName,
		age(p.CreationTimestamp.Time),
		string(*p.Spec.VolumeMode),
		p.Source.Driver,
		p.Source.Options["path"],
	}}
}

func classItem(c *storagev1.StorageClass) item {
	name := c.Name
	if c.Annotations[objects.DefaultClassKey] != "" {
		name += " (default)"
	}
	var parameters []string
	for _, key := range slices.Sorted(maps.Keys(c.Parameters)) {
		parameters = append(parameters, key+"="+c.Parameters[key])
	}
	return item{name: c.Name, cells: []string{
		name,
		c.Provisioner,
		string(*c.ReclaimPolicy),
		string(*c.VolumeBindingMode),
		strconv.FormatBool(ptr.Deref(c.AllowVolumeExpansion, false)),
		age(c.CreationTimestamp.Time),
		strings.Join(parameters, ","),
	}}
}

func secretItem(s *corev1.Secret) item {
	return item{namespace: s.Namespace, name: s.Name, cells: []string{
		s.Name,
		string(s.Type),
		strconv.Itoa(len(s.Data)),
		age(s.CreationTimestamp.Time),
		strings.Join(slices.Sorted(maps.Keys(s.Data)), ","),
	}}
}

func volumeItem(v node.VolumeView) item {
	used := ""
	if v.Usage != nil {
		used = volume.FormatSize(v.Usage.UsedBytes)
	}
	_, claim, _ := strings.Cut(v.Claim, "/")
	return item{
		name:       string(v.ID),
		otherNames: []string{v.Name, claim},
		waiting:    v.Status.Waiting,
		volumes:    []volume.ID{v.ID},
		cells: []string{
			string(v.ID),
			v.Claim,
			v.Driver,
			string(v.Status.State),
			size(v.Capacity),
			used,
			strings.Join(v.Users, ","),
			age(v.Created),
			v.Pool,
			v.Device,
			v.Mirror,
		},
	}
}

func poolItem(p node.PoolView) item {
	it := item{name: p.Name, waiting: p.Problem, cells: []string{
		p.Name,
		size(p.Total),
		volume.FormatSize(p.Free),
		volume.FormatSize(p.Given),
		strconv.Itoa(len(p.Volumes)),
		p.Path,
		size(p.KeepFree),
		strconv.FormatBool(p.Reserves),
	}}
	for _, id := range p.Volumes {
		it.details = append(it.details, []string{"Volume", string(id)})
	}
	return it
}

func diskItem(d disks.Disk) item {
	return item{
		name:       d.Name,
		otherNames: []string{d.Path},
		waiting:    d.Unfit,
		cells:      []string{d.Name, d.Path, d.From.Class, size(d.Capacity), strconv.FormatBool(d.Unfit == "")},
	}
}

func driverItem(d driver.Info) item {
	status := "Ready"
	if d.Problem != "" {
		status = "Broken"
	}
	var capabilities []string
	for name, has := range map[string]bool{
		"fsGroup": d.FSGroup, "provision": d.Provisions, "requiresFSResize": d.RequiresFSResize,
		"selinuxRelabel": d.SELinuxRelabel, "supportsMetrics": d.SupportsMetrics,
	} {
		if has {
			capabilities = append(capabilities, name)
		}
	}
	slices.Sort(capabilities)
	return item{
		name:    d.Name,
		waiting: d.Problem,
		cells: []string{
			d.Name,
			status,
			string(d.Attaches),
			string(d.Convention),
			d.Why,
			strings.Join(capabilities, ","),
			d.Path,
		},
	}
}

const eventColumns = "Age Type Reason Object Message"

func eventItem(e *store.Event) item {
	message := e.Message
	if e.Count > 1 {
		message += fmt.Sprintf(" (%d times)", e.Count)
	}
	return item{name: e.Subject, cells: []string{age(e.Time), e.Type(), e.Reason, e.Subject, message}}
}
