package csi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// The Controller service is for CSI clients other than Berth's own controller. It
// makes volumes in this node's pools.

// ControllerGetCapabilities implements the Controller service.
func (*Server) ControllerGetCapabilities(
	context.Context,
	*spec.ControllerGetCapabilitiesRequest,
) (*spec.ControllerGetCapabilitiesResponse, error) {
	reply := &spec.ControllerGetCapabilitiesResponse{}
	for _, t := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, spec.ControllerServiceCapability_RPC_LIST_VOLUMES, spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME, spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		reply.Capabilities = append(
			reply.Capabilities,
			&spec.ControllerServiceCapability{
				Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: t}},
			},
		)
	}
	return reply, nil
}

// unfit says why a volume in a pool cannot have all of the capabilities, or returns "".
func unfit(block bool, capabilities []*spec.VolumeCapability) string {
	for _, c := range capabilities {
		if strings.HasPrefix(c.GetAccessMode().GetMode().String(), "MULTI_NODE") {
			return "a volume in a pool is on one node only"
		} else if block != (c.GetBlock() != nil) {
			return "a volume is either a raw device or a filesystem"
		}
	}
	return ""
}

// CreateVolume implements the Controller service.
func (s *Server) CreateVolume(ctx context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	if err := require(
		field{"name", r.GetName() != ""},
		field{"volume capabilities", len(r.GetVolumeCapabilities()) > 0},
	); err != nil {
		return nil, err
	}
	first, least, most := r.GetVolumeCapabilities()[0], r.GetCapacityRange().
		GetRequiredBytes(),
		r.GetCapacityRange().
			GetLimitBytes()
	v := objects.FromAttributes(r.GetParameters())
	v.ID = volume.IDFor(r.GetName())
	if len(v.ID) > 128 { // CSI's limit
		v.ID = volume.IDFor("/" + r.GetName())
	}
	v.Name, v.Dynamic, v.Block, v.FSType = string(
		v.ID,
	), true, first.GetBlock() != nil, cmp.Or(
		first.GetMount().GetFsType(),
		v.FSType,
	)
	v.Size = cmp.Or(least, min(volume.GiB, cmp.Or(most, volume.GiB)))
	plan, err := s.Manager.Drivers.Plan(ctx, v)
	switch requisite := r.GetAccessibilityRequirements().GetRequisite(); {
	case err != nil:
		return nil, err
	case !plan.OnNode || r.GetVolumeContentSource() != nil || r.GetParameters()[volume.ParamWipe] != "":
		return nil, volume.Errorf(
			volume.ErrInvalid,
			"this service makes only empty volumes in the node's pools, and takes no wipe parameter",
		)
	case unfit(v.Block, r.GetVolumeCapabilities()) != "":
		return nil, volume.Errorf(volume.ErrInvalid, "%s", unfit(v.Block, r.GetVolumeCapabilities()))
	case least < 0 || most < 0 || most > 0 && most < plan.Size:
		return nil, status.Errorf(
			codes.OutOfRange,
			"the volume would have %d bytes, which is outside the range",
			plan.Size,
		)
	case len(requisite) > 0 && !slices.ContainsFunc(requisite, s.here):
		return nil, volume.Errorf(
			volume.ErrNoSpace,
			"this service makes volumes on node %s only",
			s.Manager.Config.NodeName,
		)
	}
	record, err := s.Manager.Provision(ctx, node.InCluster(v))
	if err != nil {
		return nil, err
	}
	if have := record.Facts.Capacity; have < least || most > 0 && have > most {
		return nil, volume.Errorf(volume.ErrConflict, "volume %s exists with %s", v.ID, volume.FormatSize(have))
	}
	return &spec.CreateVolumeResponse{Volume: s.describe(record)}, nil
}

func (s *Server) describe(v *store.Volume) *spec.Volume {
	return &spec.Volume{
		VolumeId:      string(v.Spec.ID),
		CapacityBytes: v.Facts.Capacity,
		VolumeContext: objects.Attributes(
			v.Spec.Driver,
			v.Spec.Options,
		),
		AccessibleTopology: []*spec.Topology{s.topology()},
	}
}

func pooled(v *store.Volume) bool { return v.Spec.Pod == nil && v.Plan.InPool() }

// own returns a persistent volume in this node's pools.
func (s *Server) own(handle string) (*store.Volume, error) {
	if err := require(field{"volume id", handle != ""}); err != nil {
		return nil, err
	}
	record, err := s.Manager.Store.Volume(volume.IDFor(handle))
	if err == nil && !pooled(record) {
		return nil, volume.Errorf(volume.ErrNotFound, "volume %s is not in this node's pools", handle)
	}
	return record, err
}

// DeleteVolume implements the Controller service.
func (s *Server) DeleteVolume(ctx context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	record, err := s.own(r.GetVolumeId())
	if errors.Is(err, volume.ErrNotFound) {
		return &spec.DeleteVolumeResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	opts := node.DeleteOptions{Reason: "a CSI client called DeleteVolume"}
	return &spec.DeleteVolumeResponse{}, s.Manager.Delete(ctx, node.ByID(record.Spec.ID), opts)
}

// ValidateVolumeCapabilities implements the Controller service.
func (s *Server) ValidateVolumeCapabilities(
	_ context.Context,
	r *spec.ValidateVolumeCapabilitiesRequest,
) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	record, err := s.own(r.GetVolumeId())
	if err := cmp.Or(require(field{"volume capabilities", len(r.GetVolumeCapabilities()) > 0}), err); err != nil {
		return nil, err
	}
	if why := unfit(record.Spec.Block, r.GetVolumeCapabilities()); why != "" {
		return &spec.ValidateVolumeCapabilitiesResponse{Message: why}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext:      r.GetVolumeContext(),
		VolumeCapabilities: r.GetVolumeCapabilities(),
		Parameters:         r.GetParameters(),
	}}, nil
}

// ListVolumes implements the Controller service.
func (s *Server) ListVolumes(_ context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	const prefix = "from:"
	from, ok := strings.CutPrefix(cmp.Or(r.GetStartingToken(), prefix), prefix)
	if !ok {
		return nil, status.Error(codes.Aborted, "the starting token is not one of this service's")
	}
	records, err := s.Manager.Store.Volumes()
	reply := &spec.ListVolumesResponse{}
	for _, v := range records {
		if !pooled(v) || v.Provision != store.Done || string(v.Spec.ID) < from {
			continue
		}
		if limit := int(r.GetMaxEntries()); limit > 0 && len(reply.Entries) == limit {
			reply.NextToken = prefix + string(v.Spec.ID)
			break
		}
		reply.Entries = append(reply.Entries, &spec.ListVolumesResponse_Entry{Volume: s.describe(v)})
	}
	return reply, err
}

// GetCapacity implements the Controller service.
func (s *Server) GetCapacity(_ context.Context, r *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	pools, err := s.Manager.Inspect.Pools()
	name := cmp.Or(r.GetParameters()["pool"], config.DefaultPool)
	i := slices.IndexFunc(pools, func(p node.PoolView) bool { return p.Name == name })
	if i < 0 || !s.here(r.GetAccessibleTopology()) {
		return &spec.GetCapacityResponse{}, err
	}
	kind := objects.FromAttributes(r.GetParameters())
	for _, capability := range r.GetVolumeCapabilities() {
		kind.FSType = cmp.Or(capability.GetMount().GetFsType(), kind.FSType)
	}
	return &spec.GetCapacityResponse{
		AvailableCapacity: pools[i].Free,
		MaximumVolumeSize: wrapperspb.Int64(driver.Largest(pools[i].Free, kind)),
	}, err
}

// ControllerExpandVolume implements the Controller service.
func (s *Server) ControllerExpandVolume(
	ctx context.Context,
	r *spec.ControllerExpandVolumeRequest,
) (*spec.ControllerExpandVolumeResponse, error) {
	record, err := s.own(r.GetVolumeId())
	if err := cmp.Or(require(field{"capacity range", r.GetCapacityRange() != nil}), err); err != nil {
		return nil, err
	}
	size := r.GetCapacityRange().GetRequiredBytes()
	if record, err = s.Manager.Grow(ctx, node.ByID(record.Spec.ID), node.GrowOptions{Size: size}); err != nil {
		return nil, err
	}
	return &spec.ControllerExpandVolumeResponse{
		CapacityBytes:         max(size, record.Facts.Capacity),
		NodeExpansionRequired: record.Growth != nil,
	}, nil
}
