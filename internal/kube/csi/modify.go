package csi

import (
	"context"
	"maps"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// ControllerModifyVolume implements the Controller service. Its parameters are the I/O limits, and those that it does
// not name stay as they are.
func (s *Server) ControllerModifyVolume(
	ctx context.Context, r *spec.ControllerModifyVolumeRequest,
) (*spec.ControllerModifyVolumeResponse, error) {
	record, err := s.pooledVolume(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	_, err = s.Manager.SetIOLimits(ctx, node.ByID(record.Spec.ID), func(now volume.IOLimits) (volume.IOLimits, error) {
		return now.WithOnly(r.GetMutableParameters())
	})
	return &spec.ControllerModifyVolumeResponse{}, err
}

// parametersOf returns the parameters of a new volume. The mutable ones take precedence.
func parametersOf(r *spec.CreateVolumeRequest) (map[string]string, error) {
	parameters := map[string]string{}
	maps.Copy(parameters, r.GetParameters())
	maps.Copy(parameters, r.GetMutableParameters())
	_, err := volume.IOLimits{}.WithOnly(r.GetMutableParameters())
	return parameters, err
}
