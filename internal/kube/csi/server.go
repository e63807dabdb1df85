// Package csi serves the volume manager over the Container Storage Interface,
// and registers it with kubelet.
package csi

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth-storage/berth/internal/linux/socket"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// A Cluster is what the server needs of the cluster around it.
type Cluster interface {
	// Await waits until this node may use an attachable volume.
	Await(ctx context.Context, id volume.ID) error
	// Use runs up, which mounts an attachable volume, once its use is on record.
	// It completes the spec from that record.
	Use(ctx context.Context, from volume.Spec, up func(volume.Spec) error) error
	// Leave runs down, which unmounts some of any volume, once that is safe.
	Leave(ctx context.Context, id volume.ID, down func() error) error
	// TrustsRoot reports whether a pod's fsGroupChangePolicy is OnRootMismatch.
	TrustsRoot(ctx context.Context, pod volume.Pod) bool
	// Ignored tells a pod's author of a setting that has no effect.
	Ignored(pod volume.Pod, sentence string)
	// Changed is told of each volume after it has been worked on.
	Changed(id volume.ID)
}

// A Server is the Identity, Controller and Node services of one node.
type Server struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
	spec.UnimplementedNodeServer

	Manager *node.Manager
	Cluster Cluster // nil on a machine that is in none, and attaches by itself
	// Container is nil if the server is not known to run in one.
	Container *Container
	Version   string

	running singleflight.Group
}

// SocketPath returns the path in an endpoint such as unix:///run/csi.sock.
func SocketPath(endpoint string) (string, error) {
	path, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok && strings.Contains(endpoint, "://") || path == "" {
		return "", errors.New("--csi-endpoint must be unix://PATH, since whoever reaches it can mount anything")
	}
	return filepath.Abs(path)
}

// Serve answers at a socket. The returned function stops it, once its calls have ended.
func (s *Server) Serve(ctx context.Context, path string) (stop func(), err error) {
	server := grpc.NewServer(
		grpc.UnaryInterceptor(
			func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				reply, err := handler(ctx, request)
				if err != nil {
					slog.Warn(
						"CSI call failed",
						"call",
						filepath.Base(info.FullMethod),
						"error",
						err,
					) // never the request, which has secrets
				}
				return reply, withCode(err)
			},
		),
	)
	spec.RegisterIdentityServer(server, s)
	spec.RegisterControllerServer(server, s)
	spec.RegisterNodeServer(server, s)
	return listen(ctx, server, path)
}

func listen(ctx context.Context, server *grpc.Server, path string) (stop func(), err error) {
	listener, err := socket.Listen(ctx, path)
	if err != nil {
		return nil, err
	}
	go func() { _ = server.Serve(listener) }()
	return func() {
		defer time.AfterFunc(5*time.Second, server.Stop).Stop() // a call that is cut short is repeated
		server.GracefulStop()
	}, nil
}

// withCode gives an error the gRPC code of its kind.
func withCode(err error) error {
	if _, has := status.FromError(err); has {
		return err
	}
	for _, kind := range []struct {
		err  error
		code codes.Code
	}{
		{volume.ErrInvalid, codes.InvalidArgument}, {volume.ErrNoSpace, codes.ResourceExhausted}, {volume.ErrConflict, codes.AlreadyExists},
		{volume.ErrRefused, codes.FailedPrecondition}, {volume.ErrNotFound, codes.NotFound},
		{context.DeadlineExceeded, codes.DeadlineExceeded}, {context.Canceled, codes.Canceled},
	} {
		if errors.Is(err, kind.err) {
			return status.Error(kind.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

// A field is a part of a request, and whether it is there.
type field struct {
	name  string
	given bool
}

func require(fields ...field) error {
	for _, f := range fields {
		if !f.given {
			return volume.Errorf(volume.ErrInvalid, "the request has no %s", f.name)
		}
	}
	return nil
}

// GetPluginInfo implements the Identity service.
func (s *Server) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: volume.CSIDriver, VendorVersion: s.Version}, nil
}

// GetPluginCapabilities implements the Identity service.
func (*Server) GetPluginCapabilities(
	context.Context,
	*spec.GetPluginCapabilitiesRequest,
) (*spec.GetPluginCapabilitiesResponse, error) {
	service := func(t spec.PluginCapability_Service_Type) *spec.PluginCapability {
		return &spec.PluginCapability{
			Type: &spec.PluginCapability_Service_{Service: &spec.PluginCapability_Service{Type: t}},
		}
	}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{
		service(
			spec.PluginCapability_Service_CONTROLLER_SERVICE,
		),
		service(spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS),
		{
			Type: &spec.PluginCapability_VolumeExpansion_{
				VolumeExpansion: &spec.PluginCapability_VolumeExpansion{
					Type: spec.PluginCapability_VolumeExpansion_ONLINE,
				},
			},
		},
	}}, nil
}

// Probe implements the Identity service.
func (*Server) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

// Register offers the CSI socket to the kubelet that has its state in dir, which
// finds it again after its own restarts. Told gets each of kubelet's answers.
func Register(ctx context.Context, dir, csiSocket string, told func(error)) (stop func(), err error) {
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{endpoint: csiSocket, told: told})
	return listen(ctx, server, filepath.Join(dir, "plugins_registry", volume.CSIDriver+"-reg.sock"))
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	endpoint string
	told     func(error)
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
	r.told(err)
	return &registration.RegistrationStatusResponse{}, nil
}
