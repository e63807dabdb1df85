package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the Controller service, which is for CSI clients other than Berth's own controller. It makes volumes in
// this node's pools.

// ControllerGetCapabilities implements the Controller service.
func (*Server) ControllerGetCapabilities(
	context.Context, *spec.ControllerGetCapabilitiesRequest,
) (*spec.ControllerGetCapabilitiesResponse, error) {
	reply := &spec.ControllerGetCapabilitiesResponse{}
	for _, t := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES,
		spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		spec.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_CLONE_VOLUME,
		spec.ControllerServiceCapability_RPC_MODIFY_VOLUME,
	} {
		rpc := &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: t}}
		reply.Capabilities = append(reply.Capabilities, &spec.ControllerServiceCapability{Type: rpc})
	}
	return reply, nil
}

func isForManyNodes(c *spec.VolumeCapability) bool {
	switch c.GetAccessMode().GetMode() {
	case spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		return true
	default:
		return false
	}
}

// checkCapabilities fails unless a volume in a pool, which is a raw device or not, can have all of the capabilities.
func checkCapabilities(block bool, capabilities []*spec.VolumeCapability) error {
	for _, c := range capabilities {
		if isForManyNodes(c) {
			return policy.ErrOneNodeOnly
		}
		if block != (c.GetBlock() != nil) {
			return volume.Errorf(volume.ErrInvalid, "a volume is either a raw device or a filesystem")
		}
	}
	return nil
}

// CreateVolume implements the Controller service.
func (s *Server) CreateVolume(ctx context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	capabilities := r.GetVolumeCapabilities()
	err := require(field{"name", r.GetName() != ""}, field{"volume capabilities", len(capabilities) > 0})
	if err != nil {
		return nil, err
	}
	source, err := sourceOf(r.GetVolumeContentSource())
	if err != nil {
		return nil, err
	}
	parameters, err := parametersOf(r)
	if err != nil {
		return nil, err
	}
	least, most := r.GetCapacityRange().GetRequiredBytes(), r.GetCapacityRange().GetLimitBytes()
	order := policy.OrderForRequest(policy.Request{
		Name:       r.GetName(),
		Parameters: parameters,
		FSType:     capabilities[0].GetMount().GetFsType(),
		MinBytes:   least,
		MaxBytes:   most,
		Block:      capabilities[0].GetBlock() != nil,
		ManyNodes:  slices.ContainsFunc(capabilities, isForManyNodes),
		Source:     source,
	})
	if least == 0 {
		order.Spec.Size = cmp.Or(s.sizeOf(ctx, source), order.Spec.Size)
	}
	plan, err := s.Manager.Drivers.Plan(ctx, order.Spec)
	if err != nil {
		return nil, err
	}
	if _, err := policy.CSIService.CheckOrder(order, plan.OnNode); err != nil {
		return nil, err
	}
	if err := checkCapabilities(order.Spec.Block, capabilities); err != nil {
		return nil, err
	}
	if least < 0 || most < 0 || most > 0 && most < plan.Size {
		const outside = "the volume would have %d bytes, which is outside the range"
		return nil, status.Errorf(codes.OutOfRange, outside, plan.Size)
	}
	if err := s.checkHere(r.GetAccessibilityRequirements()); err != nil {
		return nil, err
	}
	record, err := s.provision(ctx, order.Spec)
	if err != nil {
		return nil, err
	}
	if record.Spec.Source != source {
		return nil, volume.Errorf(volume.ErrConflict, "volume %s exists, and has another source", order.Spec.ID)
	}
	if have := record.DriverState.Capacity; have < least || most > 0 && have > most {
		return nil, volume.Errorf(volume.ErrConflict,
			"volume %s exists with %s", order.Spec.ID, volume.FormatSize(have))
	}
	return &spec.CreateVolumeResponse{Volume: s.describe(record)}, nil
}

// provision makes a volume. A copy goes on if the caller gives up, so that a retry need not start it again.
func (s *Server) provision(ctx context.Context, wanted volume.Spec) (*store.Volume, error) {
	if wanted.Source.IsZero() {
		return s.Manager.Provision(ctx, node.InCluster(wanted))
	}
	if err := s.runToCompletion(ctx, wanted.ID, fmt.Sprint("create ", wanted), func(ctx context.Context) error {
		_, err := s.Manager.Provision(ctx, node.InCluster(wanted))
		return err
	}); err != nil {
		return nil, err
	}
	return s.Manager.Store.Volume(wanted.ID)
}

func (s *Server) describe(v *store.Volume) *spec.Volume {
	return &spec.Volume{
		VolumeId:           string(v.Spec.ID),
		CapacityBytes:      v.DriverState.Capacity,
		VolumeContext:      objects.Attributes(v.Spec.Driver, v.Spec.Options),
		AccessibleTopology: []*spec.Topology{s.topology()},
		ContentSource:      describeSource(v.Spec.Source),
	}
}

func isPersistentInPool(v *store.Volume) bool { return v.Spec.Pod == nil && v.Plan.InPool() }

// pooledVolume returns a persistent volume in this node's pools.
func (s *Server) pooledVolume(handle string) (*store.Volume, error) {
	if err := require(field{"volume id", handle != ""}); err != nil {
		return nil, err
	}
	record, err := s.Manager.Store.Volume(volume.IDFor(handle))
	if err == nil && !isPersistentInPool(record) {
		return nil, volume.Errorf(volume.ErrNotFound, "volume %s is not in this node's pools", handle)
	}
	return record, err
}

// DeleteVolume implements the Controller service.
func (s *Server) DeleteVolume(ctx context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	record, err := s.pooledVolume(r.GetVolumeId())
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
	if err := require(field{"volume capabilities", len(r.GetVolumeCapabilities()) > 0}); err != nil {
		return nil, err
	}
	record, err := s.pooledVolume(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if why := checkCapabilities(record.Spec.Block, r.GetVolumeCapabilities()); why != nil {
		//nolint:nilerr // CSI wants the reason in the answer, and the call to succeed.
		return &spec.ValidateVolumeCapabilitiesResponse{Message: why.Error()}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext:      r.GetVolumeContext(),
		VolumeCapabilities: r.GetVolumeCapabilities(),
		Parameters:         r.GetParameters(),
	}}, nil
}

// ListVolumes implements the Controller service.
func (s *Server) ListVolumes(_ context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	records, err := s.Manager.Store.Volumes()
	if err != nil {
		return nil, err
	}
	isUnlisted := func(v *store.Volume) bool { return !isPersistentInPool(v) || v.Provision != store.Done }
	idOf := func(v *store.Volume) string { return string(v.Spec.ID) }
	records, next, err := pageOf(r, slices.DeleteFunc(records, isUnlisted), idOf)
	reply := &spec.ListVolumesResponse{NextToken: next}
	for _, v := range records {
		reply.Entries = append(reply.Entries, &spec.ListVolumesResponse_Entry{Volume: s.describe(v)})
	}
	return reply, err
}

// A listRequest asks for one page of a list.
type listRequest interface {
	GetStartingToken() string
	GetMaxEntries() int32
}

// pageOf returns the items that a request asks for, in the order of their ids, and the token of the next page.
func pageOf[T any](r listRequest, items []T, idOf func(T) string) (page []T, next string, err error) {
	const prefix = "from:"
	from, ok := strings.CutPrefix(cmp.Or(r.GetStartingToken(), prefix), prefix)
	if !ok {
		return nil, "", status.Error(codes.Aborted, "the starting token is not one of this service's")
	}
	page = slices.DeleteFunc(items, func(item T) bool { return idOf(item) < from })
	slices.SortFunc(page, func(a, b T) int { return cmp.Compare(idOf(a), idOf(b)) })
	if limit := int(r.GetMaxEntries()); limit > 0 && len(page) > limit {
		return page[:limit], prefix + idOf(page[limit]), nil
	}
	return page, "", nil
}

// GetCapacity implements the Controller service.
func (s *Server) GetCapacity(_ context.Context, r *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	pools, err := s.Manager.Inspect.Pools()
	kind := policy.ParseParameters(r.GetParameters()).Template
	i := slices.IndexFunc(pools, func(p node.PoolView) bool { return p.Name == pool.NameFor(kind) })
	if i < 0 || !s.here(r.GetAccessibleTopology()) {
		return &spec.GetCapacityResponse{}, err
	}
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
	if err := require(field{"capacity range", r.GetCapacityRange() != nil}); err != nil {
		return nil, err
	}
	record, err := s.pooledVolume(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	size := r.GetCapacityRange().GetRequiredBytes()
	if record, err = s.Manager.Grow(ctx, node.ByID(record.Spec.ID), node.GrowOptions{Size: size}); err != nil {
		return nil, err
	}
	return &spec.ControllerExpandVolumeResponse{
		CapacityBytes:         max(size, record.DriverState.Capacity),
		NodeExpansionRequired: policy.JudgeGrowth(record, nil) != policy.Grown,
	}, nil
}
