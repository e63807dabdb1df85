package csi

import (
	"context"
	"errors"
	"path/filepath"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// Register offers the CSI socket to the kubelet whose root directory is dir. Kubelet finds the offer again after its
// own restarts. Each time, onResult is called with nil if kubelet has accepted the driver.
func Register(ctx context.Context, dir, csiSocket string, onResult func(error)) (stop func(), err error) {
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{endpoint: csiSocket, onResult: onResult})
	return listen(ctx, server, filepath.Join(dir, "plugins_registry", volume.CSIDriver+"-reg.sock"))
}

// A registrar implements kubelet's plugin registration service.
type registrar struct {
	registration.UnimplementedRegistrationServer
	endpoint string
	onResult func(error)
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              volume.CSIDriver,
		Endpoint:          r.endpoint,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r registrar) NotifyRegistrationStatus(
	_ context.Context,
	answer *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	var err error
	if !answer.GetPluginRegistered() {
		err = errors.New("kubelet refused the driver: " + answer.GetError())
	}
	r.onResult(err)
	return &registration.RegistrationStatusResponse{}, nil
}
