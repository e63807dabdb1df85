package csi

import (
	"context"
	"fmt"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the Controller service's calls for snapshots, and the sources of new volumes.

// CreateSnapshot implements the Controller service.
func (s *Server) CreateSnapshot(
	ctx context.Context, r *spec.CreateSnapshotRequest,
) (*spec.CreateSnapshotResponse, error) {
	err := require(field{"name", r.GetName() != ""}, field{"source volume id", r.GetSourceVolumeId() != ""})
	if err != nil {
		return nil, err
	}
	if err := s.checkHere(r.GetAccessibilityRequirements()); err != nil {
		return nil, err
	}
	member := node.SnapshotMember{
		ID: volume.SnapshotIDFor("csi", r.GetName()), Volume: node.ByID(volume.IDFor(r.GetSourceVolumeId())),
	}
	request := node.SnapshotRequest{Name: r.GetName(), Members: []node.SnapshotMember{member}}
	taken, err := s.takeSnapshots(ctx, request, r.GetParameters())
	if err != nil {
		return nil, err
	}
	snapshot := s.describeSnapshot(taken[0])
	// A client that has required this one node needs no reminder, and csi-sanity 5.6 fails any driver that gives it.
	if len(r.GetAccessibilityRequirements().GetRequisite()) == 1 {
		snapshot.AccessibleTopology = nil
	}
	return &spec.CreateSnapshotResponse{Snapshot: snapshot}, nil
}

// takeSnapshots completes a request with its parameters, and carries it out even if the caller gives up.
func (s *Server) takeSnapshots(
	ctx context.Context, r node.SnapshotRequest, parameters map[string]string,
) (taken []*store.Snapshot, err error) {
	settings, err := policy.ParseSnapshotParameters(parameters)
	if err != nil {
		return nil, err
	}
	r.Thin, r.MaxPause, r.PooledOnly = settings.Thin, time.Duration(settings.MaxPause), true
	take := func(ctx context.Context) error {
		_, err := s.Manager.Snapshot(ctx, r)
		return err
	}
	if err := s.runToCompletion(ctx, r.Members[0].Volume.ID(), fmt.Sprint("snapshot ", r), take); err != nil {
		return nil, err
	}
	for _, member := range r.Members {
		snapshot, err := s.Manager.FindSnapshot(ctx, member.ID)
		if err != nil {
			return nil, err
		}
		taken = append(taken, snapshot)
	}
	return taken, nil
}

func (s *Server) describeSnapshot(found *store.Snapshot) *spec.Snapshot {
	return &spec.Snapshot{
		SnapshotId: string(found.ID), SourceVolumeId: string(found.Of.ID), GroupSnapshotId: found.Group,
		SizeBytes: found.Capacity, CreationTime: timestamppb.New(found.Taken), ReadyToUse: true,
		AccessibleTopology: []*spec.Topology{s.topology()},
	}
}

// DeleteSnapshot implements the Controller service.
func (s *Server) DeleteSnapshot(
	ctx context.Context, r *spec.DeleteSnapshotRequest,
) (*spec.DeleteSnapshotResponse, error) {
	if err := require(field{"snapshot id", r.GetSnapshotId() != ""}); err != nil {
		return nil, err
	}
	return &spec.DeleteSnapshotResponse{}, s.deleteSnapshot(ctx, volume.SnapshotID(r.GetSnapshotId()))
}

func (s *Server) deleteSnapshot(ctx context.Context, id volume.SnapshotID) error {
	defer s.Manager.Store.NotifyChanged()
	return s.Manager.DeleteSnapshot(ctx, id, "a CSI client asked for its deletion")
}

// GetSnapshot implements the Controller service.
func (s *Server) GetSnapshot(ctx context.Context, r *spec.GetSnapshotRequest) (*spec.GetSnapshotResponse, error) {
	if err := require(field{"snapshot id", r.GetSnapshotId() != ""}); err != nil {
		return nil, err
	}
	found, err := s.Manager.FindSnapshot(ctx, volume.SnapshotID(r.GetSnapshotId()))
	if err != nil {
		return nil, err
	}
	return &spec.GetSnapshotResponse{Snapshot: s.describeSnapshot(found)}, nil
}

// ListSnapshots implements the Controller service.
func (s *Server) ListSnapshots(_ context.Context, r *spec.ListSnapshotsRequest) (*spec.ListSnapshotsResponse, error) {
	all, err := s.Manager.Store.Snapshots()
	if err != nil {
		return nil, err
	}
	isUnlisted := func(each *store.Snapshot) bool {
		hasOtherID := r.GetSnapshotId() != "" && string(each.ID) != r.GetSnapshotId()
		hasOtherVolume := r.GetSourceVolumeId() != "" && each.Of.ID != volume.IDFor(r.GetSourceVolumeId())
		return !each.Usable() || each.Pool == "" || hasOtherID || hasOtherVolume
	}
	idOf := func(each *store.Snapshot) string { return string(each.ID) }
	page, next, err := pageOf(r, slices.DeleteFunc(all, isUnlisted), idOf)
	reply := &spec.ListSnapshotsResponse{NextToken: next}
	for _, each := range page {
		reply.Entries = append(reply.Entries, &spec.ListSnapshotsResponse_Entry{Snapshot: s.describeSnapshot(each)})
	}
	return reply, err
}

// sourceOf translates the source of a new volume. It refuses one that names nothing, so that no empty volume is made.
func sourceOf(from *spec.VolumeContentSource) (source volume.Source, err error) {
	source.Snapshot = volume.SnapshotID(from.GetSnapshot().GetSnapshotId())
	if id := from.GetVolume().GetVolumeId(); id != "" {
		source.Volume = volume.IDFor(id)
	}
	return source, require(field{"id in its content source", from == nil || !source.IsZero()})
}

func describeSource(source volume.Source) *spec.VolumeContentSource {
	switch {
	case source.Snapshot != "":
		snapshot := &spec.VolumeContentSource_SnapshotSource{SnapshotId: string(source.Snapshot)}
		return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: snapshot}}
	case source.Volume != "":
		original := &spec.VolumeContentSource_VolumeSource{VolumeId: string(source.Volume)}
		return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{Volume: original}}
	}
	return nil
}

// sizeOf returns the size of a source. It returns 0 if that cannot be told, and then making the volume says why.
func (s *Server) sizeOf(ctx context.Context, source volume.Source) int64 {
	if snapshot, err := s.Manager.FindSnapshot(ctx, source.Snapshot); err == nil {
		return snapshot.Capacity
	}
	if original, err := s.Manager.Store.Volume(source.Volume); err == nil {
		return node.PromisedSize(original)
	}
	return 0
}
