package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	plugin "github.com/docker/go-plugins-helpers/volume"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/linux/process"
	"github.com/berth-storage/berth/internal/linux/socket"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

const (
	defaultDockerSize = 2 * volume.GiB
	dockerNamespace   = metav1.NamespaceDefault
)

// docker is the volume plugin of Docker and Podman. A volume is a claim, and
// each mount of it is a pod.
type docker struct {
	h   *Host
	ctx context.Context //nolint:containedctx // the plugin interface passes none
	// dockerd is the calling process, if that is Docker's daemon.
	dockerd process.ID
}

func (s *server) servePlugin(ctx context.Context, path string) (stop func(), err error) {
	listener, err := socket.Listen(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("plugin socket (see --plugin-socket): %w", err)
	}
	go socket.ServeEach(listener, func(connection net.Listener, pid int) {
		caller := dockerdID(pid)
		_ = plugin.NewHandler(pluginCalls(func() docker { return docker{s.host(), ctx, caller} })).Serve(connection)
	})
	return func() { _ = listener.Close() }, nil
}

// claimName maps a Docker name, which may have capitals and underscores.
func claimName(name string) string {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	plain := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	return strings.TrimLeft(plain[:min(len(plain), 40)]+"-"+volume.Digest(10, name), "-")
}

// claimCalled returns the claim that has a name in Docker or Podman, or else that name.
// Only a claim that is known to be absent rules the former out. After any other
// failure the caller's own read of that claim reports it.
func (h *Host) claimCalled(name string) string {
	if _, err := store.Claims.Get(h.store.Tx, dockerNamespace, claimName(name)); errors.Is(err, volume.ErrNotFound) {
		return name
	}
	return claimName(name)
}

func (docker) Capabilities() *plugin.CapabilitiesResponse {
	return &plugin.CapabilitiesResponse{Capabilities: plugin.Capability{Scope: "local"}}
}

func (d docker) Create(r *plugin.CreateRequest) (err error) {
	n := Named{Name: claimName(r.Name), Size: defaultDockerSize, Parameters: maps.Clone(r.Options)}
	if class, ok := r.Options["class"]; ok {
		n.Class = &class
	}
	// Docker creates every volume that a container names, with no options.
	if old, err := orNil(store.Claims.Get(d.h.store.Tx, dockerNamespace, n.Name)); err != nil {
		return err
	} else if old != nil && len(r.Options) == 0 {
		return nil
	}
	if size, ok := r.Options["size"]; ok {
		if n.Size, err = volume.ParseVolumeSize(size); err != nil {
			return volume.BadOption("size", "%w", err)
		}
	}
	delete(n.Parameters, "size")
	delete(n.Parameters, "class")
	claim := n.claim()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, objects.DockerNameKey, r.Name)
	pv, err := d.existing(n, claim)
	if err != nil {
		return err
	}
	return d.h.create(d.ctx, claim, pv)
}

// existing returns a PV for storage that is only to be mounted, not made: an NFS
// share, a local path, or whatever a driver that cannot provision stands for.
func (d docker) existing(n Named, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	spec := objects.FromAttributes(n.Parameters)
	source := corev1.PersistentVolumeSource{FlexVolume: &corev1.FlexPersistentVolumeSource{
		Driver:    spec.Driver,
		FSType:    spec.FSType,
		Options:   spec.Options,
		SecretRef: objects.SecretOfClass(n.Parameters, claim),
	}}
	if spec.Driver == "local" {
		if _, err := os.Stat(spec.Options["path"]); err != nil {
			return nil, volume.BadOption("path", "driver local needs a directory or a device: %w", err)
		}
		spec.Driver = volume.Local
		source = corev1.PersistentVolumeSource{
			Local: &corev1.LocalVolumeSource{Path: spec.Options["path"], FSType: &spec.FSType},
		}
	}
	if n.Class != nil || n.Parameters[volume.ParamDriver] == "" {
		return nil, nil //nolint:nilnil // the class makes it
	}
	plan, err := d.h.Node.Drivers.Plan(d.ctx, spec)
	if err != nil {
		return nil, err
	}
	provisions := plan.Provision
	if !provisions && spec.Options["share"] == "" {
		spec.Dynamic = true
		_, err := d.h.Node.Drivers.Plan(d.ctx, spec)
		if provisions = err == nil; !provisions && !errors.Is(err, volume.ErrInvalid) {
			return nil, err // the driver did not say whether it can
		}
	}
	if provisions {
		return nil, nil //nolint:nilnil // its driver makes it
	}
	name := "docker-" + volume.Digest(12, n.Name)
	claim.Spec.VolumeName, claim.Spec.StorageClassName = name, new("")
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{objects.DockerNameKey: n.Name}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               storage(n.Size),
			AccessModes:            claim.Spec.AccessModes,
			PersistentVolumeSource: source,
		},
	}, nil
}

// Remove leaves a claim that did not come through the plugin. Podman takes any that
// is named for its own, and would prune it.
func (d docker) Remove(r *plugin.RemoveRequest) error {
	name := claimName(r.Name)
	if claim, err := orNil(store.Claims.Get(d.h.store.Tx, dockerNamespace, name)); err != nil {
		return err
	} else if claim != nil && claim.Annotations[objects.DockerNameKey] == "" {
		d.h.to.Note(
			store.Claims.Subject(
				claim,
			) + " stays, since it was not made through the plugin; `berth volume rm` deletes it",
		)
		return nil
	}
	if err := d.h.releaseAbandonedMounts(d.ctx, name); err != nil {
		return err
	}
	return d.h.change(d.ctx, func() error {
		if err := d.h.deleteClaim(d.ctx, dockerNamespace, name); err != nil && !errors.Is(err, errAbsent) {
			return err
		}
		pv, err := orNil(store.PVs.Get(d.h.store.Tx, "", "docker-"+volume.Digest(12, name)))
		if pv != nil && pv.Annotations[objects.DockerNameKey] == name {
			return d.h.deletePV(d.ctx, pv.Name)
		}
		return err
	})
}

func (d docker) describe(claim *corev1.PersistentVolumeClaim) (*plugin.Volume, error) {
	v := &plugin.Volume{
		Name:      cmp.Or(claim.Annotations[objects.DockerNameKey], claim.Name),
		CreatedAt: claim.CreationTimestamp.Format(time.RFC3339),
	}
	v.Status = map[string]any{
		"claim":    claim.Name,
		"phase":    claim.Status.Phase,
		"capacity": claim.Status.Capacity.Storage().String(),
	}
	record, err := recordOf(d.h.store.Tx, claim)
	if record != nil {
		if i := slices.IndexFunc(
			record.Uses,
			func(u *store.Use) bool { return u.Owner == volume.OwnerDocker && node.Live(u) },
		); i >= 0 {
			v.Mountpoint = record.Uses[i].Target
		}
	}
	return v, err
}

func (d docker) Get(r *plugin.GetRequest) (*plugin.GetResponse, error) {
	claim, err := store.Claims.Get(d.h.store.Tx, dockerNamespace, claimName(r.Name))
	if errors.Is(err, volume.ErrNotFound) {
		return nil, fmt.Errorf("no such volume: %s", r.Name)
	} else if err != nil {
		return nil, err
	}
	described, err := d.describe(claim)
	return &plugin.GetResponse{Volume: described}, err
}

func (d docker) Path(r *plugin.PathRequest) (*plugin.PathResponse, error) {
	got, err := d.Get(&plugin.GetRequest{Name: r.Name})
	if err != nil {
		return nil, err
	}
	return &plugin.PathResponse{Mountpoint: got.Volume.Mountpoint}, nil
}

// List shows only the volumes that came through the plugin, so that `docker
// volume prune` cannot take a claim that was applied. Any claim can be named.
func (d docker) List() (*plugin.ListResponse, error) {
	claims, err := d.h.store.DockerClaims()
	list := &plugin.ListResponse{Volumes: []*plugin.Volume{}}
	for _, claim := range claims {
		described, err := d.describe(claim)
		if err != nil {
			return nil, err
		}
		list.Volumes = append(list.Volumes, described)
	}
	return list, err
}
