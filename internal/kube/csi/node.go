package csi

import (
	"context"
	"errors"
	"fmt"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// NodeGetInfo implements the Node service.
func (s *Server) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: s.Manager.Config.NodeName, AccessibleTopology: s.topology()}, nil
}

// NodeGetCapabilities implements the Node service.
func (*Server) NodeGetCapabilities(
	context.Context,
	*spec.NodeGetCapabilitiesRequest,
) (*spec.NodeGetCapabilitiesResponse, error) {
	reply := &spec.NodeGetCapabilitiesResponse{}
	for _, t := range []spec.NodeServiceCapability_RPC_Type{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, spec.NodeServiceCapability_RPC_GET_VOLUME_STATS, spec.NodeServiceCapability_RPC_EXPAND_VOLUME,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER, spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP,
		spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH, volumeConditionCapability,
	} {
		reply.Capabilities = append(
			reply.Capabilities,
			&spec.NodeServiceCapability{
				Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: t}},
			},
		)
	}
	return reply, nil
}

// NodeStageVolume implements the Node service. The volume is staged in Berth's own
// root; the staging path only names the hold on it.
func (s *Server) NodeStageVolume(
	ctx context.Context,
	r *spec.NodeStageVolumeRequest,
) (*spec.NodeStageVolumeResponse, error) {
	v, use, err := translate(r, r.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	use.Hold, use.Pod = volume.HoldStaged, volume.Pod{}
	return &spec.NodeStageVolumeResponse{}, s.up(ctx, v, use)
}

// NodePublishVolume implements the Node service.
func (s *Server) NodePublishVolume(
	ctx context.Context,
	r *spec.NodePublishVolumeRequest,
) (*spec.NodePublishVolumeResponse, error) {
	v, use, err := translate(r, r.GetTargetPath())
	if err != nil {
		return nil, err
	}
	// Whatever a pod's author writes, kubelet gives an inline volume no staging path.
	if v.Pod != nil {
		err = s.Manager.Inspect.Permit(ctx, v, volume.Bounded)
	} else if r.GetStagingTargetPath() == "" {
		err = volume.Errorf(volume.ErrRefused, "the request has no staging path; stage the volume first")
	}
	if err != nil {
		return nil, err
	}
	use.ReadOnly, use.DriverDirName = use.ReadOnly || r.GetReadonly(), driverDirName(use)
	use.TrustRoot = use.FSGroup != nil && v.Pod == nil && s.Cluster != nil && s.Cluster.TrustsRoot(ctx, use.Pod)
	if v.Pod != nil && s.Cluster != nil { // the controller speaks for a PV
		for _, sentence := range objects.ParameterWarnings(r.GetVolumeContext()) {
			s.Cluster.Ignored(use.Pod, "volume "+v.Name+": "+sentence)
		}
	}
	return &spec.NodePublishVolumeResponse{}, s.up(ctx, v, use)
}

func (s *Server) up(ctx context.Context, v volume.Spec, use volume.Use) error {
	if err := s.checkTarget(use.Target); err != nil {
		return err
	}
	ctx, cancel := early(ctx)
	defer cancel()
	plan, err := s.plan(ctx, v)
	if err != nil {
		return err
	}
	if plan.Attach && v.Pod != nil {
		return volume.Errorf(
			volume.ErrInvalid,
			"driver %s attaches, so it cannot serve a pod's own volume; use a PersistentVolume and a claim",
			plan.Driver,
		)
	}
	controlled := plan.Attach && s.Cluster != nil
	if controlled {
		if err := s.Cluster.Await(ctx, v.ID); err != nil {
			return err
		}
	}
	return s.detached(ctx, v.ID, "up "+use.Target, func(ctx context.Context) error {
		publish := func(v volume.Spec) error { return s.Manager.Publish(ctx, v, use) }
		if controlled {
			return s.Cluster.Use(ctx, v, publish)
		}
		return publish(v)
	})
}

// plan is that of a volume that is up, whatever has become of its driver since.
func (s *Server) plan(ctx context.Context, v volume.Spec) (volume.Plan, error) {
	record, err := s.Manager.Store.Volume(v.ID)
	if err == nil && len(record.Uses) > 0 {
		return record.Plan, nil
	} else if err != nil && !errors.Is(err, volume.ErrNotFound) {
		return volume.Plan{}, err
	}
	return s.Manager.Drivers.Plan(ctx, v)
}

// NodeUnpublishVolume implements the Node service.
func (s *Server) NodeUnpublishVolume(
	ctx context.Context,
	r *spec.NodeUnpublishVolumeRequest,
) (*spec.NodeUnpublishVolumeResponse, error) {
	return &spec.NodeUnpublishVolumeResponse{}, s.down(ctx, r.GetVolumeId(), r.GetTargetPath())
}

// NodeUnstageVolume implements the Node service.
func (s *Server) NodeUnstageVolume(
	ctx context.Context,
	r *spec.NodeUnstageVolumeRequest,
) (*spec.NodeUnstageVolumeResponse, error) {
	return &spec.NodeUnstageVolumeResponse{}, s.down(ctx, r.GetVolumeId(), r.GetStagingTargetPath())
}

func (s *Server) down(ctx context.Context, handle, path string) error {
	if err := require(field{"volume id", handle != ""}, field{"path", path != ""}); err != nil {
		return err
	}
	target, err := config.Target(path)
	if err != nil {
		return err
	}
	ctx, cancel := early(ctx)
	defer cancel()
	// A call that outlived its caller may still be bringing this very use up.
	if err := s.join(ctx, volume.IDFor(handle), "up "+target, func() error { return nil }); ctx.Err() != nil {
		return err
	}
	id := volume.IDFor(handle)
	record, err := s.Manager.Store.VolumeAt(target)
	if err == nil {
		id = record.Spec.ID // an inline volume's is not its handle
	} else if !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	return s.detached(ctx, id, "down "+target, func(ctx context.Context) error {
		release := func() error { return s.Manager.Unpublish(ctx, target, volume.OwnerCSI) }
		if s.Cluster == nil {
			return release()
		}
		return s.Cluster.Leave(ctx, id, release)
	})
}

// NodeExpandVolume implements the Node service.
func (s *Server) NodeExpandVolume(
	ctx context.Context,
	r *spec.NodeExpandVolumeRequest,
) (*spec.NodeExpandVolumeResponse, error) {
	record, _, err := s.find(r.GetVolumeId(), r.GetVolumePath())
	if err != nil {
		return nil, err
	}
	ctx, cancel := early(ctx)
	defer cancel()
	id, size := record.Spec.ID, r.GetCapacityRange().GetRequiredBytes()
	if err := s.detached(ctx, id, fmt.Sprint("grow ", id, size), func(ctx context.Context) error {
		record, err := s.Manager.Grow(ctx, node.ByID(id), node.GrowOptions{Size: size, DeviceDone: true})
		if err == nil && record.Growth != nil {
			return volume.Errorf(volume.ErrInUse, "%s", record.Growth.Waiting)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return &spec.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

// find returns the volume at a path, and its use there.
func (s *Server) find(handle, path string) (*store.Volume, *store.Use, error) {
	if err := require(field{"volume id", handle != ""}, field{"path", path != ""}); err != nil {
		return nil, nil, err
	}
	target, err := config.Target(path)
	if errors.Is(err, volume.ErrInvalid) {
		return nil, nil, volume.Errorf(volume.ErrNotFound, "no volume is at %s, which is not an absolute path", path)
	} else if err != nil {
		return nil, nil, err
	}
	record, err := s.Manager.Store.VolumeAt(target)
	if err != nil {
		return nil, nil, err
	}
	if record.Spec.Pod == nil && record.Spec.ID != volume.IDFor(handle) {
		return nil, nil, volume.Errorf(volume.ErrNotFound, "volume %s is not at %s", handle, path)
	}
	return record, record.Use(target), nil
}

// early ends a little before the caller's deadline. At its own, kubelet would
// show none of Berth's words.
func early(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/10, 5*time.Second)))
	}
	return context.WithCancel(ctx)
}

// detached runs f to its end even if the caller gives up, so that a long step, such
// as a change of ownership, is not begun anew each time. A repeated call joins it.
func (s *Server) detached(ctx context.Context, id volume.ID, key string, f func(context.Context) error) error {
	return s.join(ctx, id, key, func() error {
		if s.Cluster != nil {
			defer s.Cluster.Changed(id)
		}
		defer s.Manager.Store.Announce()
		return f(context.WithoutCancel(ctx))
	})
}

func (s *Server) join(ctx context.Context, id volume.ID, key string, f func() error) error {
	select {
	case result := <-s.running.DoChan(key, func() (any, error) { return struct{}{}, f() }):
		return result.Err
	case <-ctx.Done():
	}
	waits := "it is still being worked on"
	if record, err := s.Manager.Store.Volume(id); err == nil {
		if _, why := s.Manager.Inspect.Status(record, s.Manager.Inspect.Faults(record)); why != "" {
			waits = why
		}
	} else if !errors.Is(err, volume.ErrNotFound) {
		waits += ", and its record cannot be read: " + err.Error()
	}
	return status.Errorf(codes.DeadlineExceeded, "volume %s: %s", id, waits)
}
