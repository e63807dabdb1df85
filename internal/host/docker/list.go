package docker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	plugin "github.com/docker/go-plugins-helpers/volume"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// list shows only the volumes that came through the plugin, so that `docker volume prune` cannot take a claim that was
// applied. A container can still name any claim.
func (c call) list() (*plugin.ListResponse, error) {
	claims, err := c.h.Store.DockerClaims()
	if err != nil {
		return nil, err
	}
	list := &plugin.ListResponse{Volumes: []*plugin.Volume{}}
	for _, claim := range claims {
		described, err := c.describe(claim)
		if err != nil {
			return nil, err
		}
		list.Volumes = append(list.Volumes, described)
	}
	return list, nil
}

func (c call) get(r *plugin.GetRequest) (*plugin.GetResponse, error) {
	claim, err := store.Claims.Get(c.h.Store.Tx, host.DockerNamespace, host.ClaimNameFor(r.Name))
	if errors.Is(err, volume.ErrNotFound) {
		return nil, fmt.Errorf("no such volume: %s", r.Name)
	} else if err != nil {
		return nil, err
	}
	described, err := c.describe(claim)
	return &plugin.GetResponse{Volume: described}, err
}

func (c call) path(r *plugin.PathRequest) (*plugin.PathResponse, error) {
	got, err := c.get(&plugin.GetRequest{Name: r.Name})
	if err != nil {
		return nil, err
	}
	return &plugin.PathResponse{Mountpoint: got.Volume.Mountpoint}, nil
}

func (c call) describe(claim *corev1.PersistentVolumeClaim) (*plugin.Volume, error) {
	v := &plugin.Volume{
		Name:      cmp.Or(claim.Annotations[objects.DockerNameKey], claim.Name),
		CreatedAt: claim.CreationTimestamp.Format(time.RFC3339),
		Status: map[string]any{
			"claim": claim.Name, "phase": claim.Status.Phase, "capacity": claim.Status.Capacity.Storage().String(),
		},
	}
	record, err := host.RecordOf(c.h.Store.Tx, claim)
	if record == nil {
		return v, err
	}
	mountedForDocker := func(u *store.Use) bool { return u.Owner == volume.OwnerDocker && node.IsPublished(u) }
	if i := slices.IndexFunc(record.Uses, mountedForDocker); i >= 0 {
		v.Mountpoint = record.Uses[i].Target
	}
	return v, nil
}
