package cli

import (
	"cmp"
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
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file fills in the cells of each kind, in the order of its columns.

func podItem(p view.Pod) item {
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
	} else if p.Status.Reason == view.ReasonVolumeBroken {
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

func claimItem(c view.Claim) item {
	status := string(c.Status.Phase)
	if c.DeletionTimestamp != nil {
		status = "Terminating"
	}
	it := item{
		namespace:  c.Namespace,
		name:       c.Name,
		givenName:  c.Alias,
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
	if c.Alias != c.Name {
		it.details = append(it.details, []string{"Given name", c.Alias})
	}
	space := c.Space()
	if space.Used != nil {
		it.details = append(it.details, []string{"Used", usedSize(space.Used) + " (" + percentUsed(space) + ")"})
	}
	it.details = slices.Concat(it.details, storageDetails(c.Volume, c.Protected), [][]string{
		{"Pool", c.Volume.Pool},
		{"Mounted at", strings.Join(c.MountedAt, ", ")},
		{"Options", c.Annotations[objects.ClaimParametersKey]},
	})
	if source := c.Spec.DataSource; source != nil {
		it.details = append(it.details, []string{"Made from", source.Name})
	}
	for _, condition := range c.Status.Conditions {
		it.details = append(it.details, []string{"Condition", string(condition.Type)})
		if c.Status.Phase == corev1.ClaimBound {
			it.waiting = string(condition.Type) + ": " + it.waiting
		}
	}
	return it
}

func pvItem(p view.PV) item {
	claim, status := "", string(p.Status.Phase)
	if ref := p.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	if p.Annotations[objects.UnhealthyKey] != "" {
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
		p.Source.Options[volume.OptionPath],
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

// storageDetails says how and where a volume is stored.
func storageDetails(v node.VolumeView, protected bool) [][]string {
	label := "Path"
	if strings.HasSuffix(v.Storage, ".img") {
		label = "Image"
	}
	details := [][]string{
		{"Filesystem", v.Filesystem},
		{label, v.Storage},
		{"Protected", strconv.FormatBool(protected)},
	}
	switch {
	case v.KeyFile != "":
		details = append(details, []string{"Encrypted", "with the key file " + v.KeyFile})
	case v.KeySecret != "":
		details = append(details, []string{"Encrypted", "with the Secret " + v.KeySecret})
	case v.Encrypted:
		details = append(details, []string{"Encrypted", "with a key that is not on record"})
	}
	if !v.IOLimits.IsZero() {
		details = append(details, []string{"I/O limits", v.IOLimits.String()})
	}
	if v.Status.Progress != "" {
		details = append(details, []string{"Progress", v.Status.Progress})
	}
	return details
}

func volumeItem(v node.VolumeView) item {
	_, claim, _ := strings.Cut(v.Claim, "/")
	return item{
		name:       string(v.ID),
		otherNames: []string{v.Name, claim},
		waiting:    v.Status.Waiting,
		volumes:    []volume.ID{v.ID},
		details:    storageDetails(v, v.Protected),
		cells: []string{
			string(v.ID),
			v.Claim,
			v.Driver,
			string(v.Status.State),
			size(v.Capacity),
			usedSize(v.UsedBytes),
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
		size(p.Held),
	}}
	if p.Shortfall > 0 {
		it.waiting = "something has taken " + size(p.Shortfall) + " of the space that is held for overwriting " +
			"volumes with snapshots or clones; free that much, or delete snapshots"
	}
	if p.UUID != "" {
		it.details = append(it.details, []string{"UUID", p.UUID})
	}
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
		"selinuxRelabel": d.SELinuxRelabel, "supportsMetrics": d.SupportsMetrics, "snapshot": d.Snapshots,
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
