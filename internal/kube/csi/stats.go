package csi

import (
	"cmp"
	"context"
	"errors"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// CSI 1.13 replaced the VolumeCondition in NodeGetVolumeStats with the call NodeGetVolumeHealth. Older kubelets know
// only the condition, so both are served. The generated code no longer has these numbers.
const (
	volumeConditionCapability spec.NodeServiceCapability_RPC_Type = 4
	volumeConditionField      protowire.Number                    = 2
)

// volumeCondition encodes CSI 1.12's VolumeCondition as a field of the stats. An empty problem means healthy.
func volumeCondition(problem string) []byte {
	const abnormalField, messageField = 1, 2
	condition := protowire.AppendTag(nil, abnormalField, protowire.VarintType)
	condition = protowire.AppendVarint(condition, protowire.EncodeBool(problem != ""))
	condition = protowire.AppendTag(condition, messageField, protowire.BytesType)
	condition = protowire.AppendString(condition, cmp.Or(problem, "healthy"))
	return protowire.AppendBytes(protowire.AppendTag(nil, volumeConditionField, protowire.BytesType), condition)
}

// NodeGetVolumeStats implements the Node service.
func (s *Server) NodeGetVolumeStats(
	_ context.Context,
	r *spec.NodeGetVolumeStatsRequest,
) (*spec.NodeGetVolumeStatsResponse, error) {
	record, use, err := s.volumeAt(r.GetVolumeId(), r.GetVolumePath())
	if errors.Is(err, volume.ErrNotFound) && volume.IsGlobalMapPath(r.GetVolumePath()) {
		record, use, err = s.volumeAnywhere(r.GetVolumeId())
	}
	if err != nil {
		return nil, err
	}
	usage, faults := s.measure(record, use)
	reply := &spec.NodeGetVolumeStatsResponse{Usage: usage}
	reply.ProtoReflect().SetUnknown(volumeCondition(api.DescribeFaults(faults)))
	return reply, nil
}

// NodeGetVolumeHealth implements the Node service.
func (s *Server) NodeGetVolumeHealth(
	_ context.Context,
	r *spec.NodeGetVolumeHealthRequest,
) (*spec.NodeGetVolumeHealthResponse, error) {
	if err := require(field{"volume id", r.GetVolumeId() != ""}); err != nil {
		return nil, err
	}
	record, use, err := s.volumeAt(r.GetVolumeId(), r.GetVolumePublishPath())
	if nothingAtPath := errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrInvalid); nothingAtPath {
		record, use, err = s.volumeAnywhere(r.GetVolumeId())
	}
	if err != nil {
		return nil, err
	}
	health := &spec.VolumeHealth{VolumeId: r.GetVolumeId()}
	_, faults := s.measure(record, use)
	for _, fault := range faults {
		health.HealthStatuses = append(health.HealthStatuses, &spec.VolumeHealth_VolumeHealthEntry{
			Status: severity(fault.Reason), Reason: string(fault.Reason), Message: fault.Message,
		})
	}
	return &spec.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

// volumeAnywhere returns a persistent volume and one of the uses that publish it, which is nil if there is none.
func (s *Server) volumeAnywhere(handle string) (*store.Volume, *store.Use, error) {
	record, err := s.Manager.Store.Volume(volume.IDFor(handle))
	if err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(record.Uses, func(u *store.Use) bool { return u.Hold == "" }); i >= 0 {
		return record, record.Uses[i], nil
	}
	return record, nil, nil
}

// unreachable is the fault of a use that is not mounted, or cannot be measured.
const unreachable volume.FaultReason = "Unreachable"

func severity(reason volume.FaultReason) spec.VolumeHealthErrorType {
	if reason.Broken() || reason == unreachable || reason == volume.FaultMissing {
		return spec.VolumeHealthErrorType_INACCESSIBLE
	}
	return spec.VolumeHealthErrorType_DEGRADED
}

// measure returns the usage at a use's target, and the faults of the use and its volume. If the usage cannot be
// measured, or use is nil, it returns only the volume's capacity.
func (s *Server) measure(record *store.Volume, use *store.Use) ([]*spec.VolumeUsage, []volume.Fault) {
	faults := s.Manager.Inspect.Faults(record)
	capacityOnly := []*spec.VolumeUsage{{Unit: spec.VolumeUsage_BYTES, Total: record.DriverState.Capacity}}
	unresponsive := slices.ContainsFunc(faults, func(f volume.Fault) bool { return f.Reason == volume.FaultNoAnswer })
	if use == nil || use.Hold != "" || unresponsive {
		return capacityOnly, faults
	}
	usage, err := s.usage(record, use)
	// The fault of a broken volume says better why it cannot be measured.
	if explained := len(faults) > 0 && faults[0].Reason.Broken(); err != nil && !explained {
		faults = append(faults, volume.Fault{Reason: unreachable, Message: err.Error()})
	}
	if usage == nil {
		return capacityOnly, faults
	}
	return usage, faults
}

// usage measures a use. It returns nil for a volume that shares its filesystem with other things.
func (s *Server) usage(record *store.Volume, use *store.Use) ([]*spec.VolumeUsage, error) {
	if !node.IsPublished(use) {
		return nil, errors.New("it is no longer mounted; restart the pod")
	}
	if record.Spec.Block {
		total, err := block.Size(use.Target)
		if err != nil {
			return nil, err
		}
		return []*spec.VolumeUsage{{Unit: spec.VolumeUsage_BYTES, Total: total}}, nil
	}
	u, err := s.Manager.Inspect.UsageAt(use.Target)
	if err != nil || !record.Plan.Stats {
		return nil, err
	}
	return []*spec.VolumeUsage{
		{Unit: spec.VolumeUsage_BYTES, Total: u.Bytes, Used: u.UsedBytes, Available: u.FreeBytes},
		{Unit: spec.VolumeUsage_INODES, Total: u.Inodes, Used: u.UsedInodes, Available: u.Inodes - u.UsedInodes},
	}, nil
}
