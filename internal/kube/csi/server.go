// Package csi serves the volume manager over the Container Storage Interface, and registers that service with kubelet.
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

	"github.com/berth-storage/berth/internal/linux/socket"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/volume"
)

// A Cluster is what the server needs from the Kubernetes cluster that its node belongs to. The agent implements it.
type Cluster interface {
	// AwaitAttached waits until the controller has attached a volume to this node.
	AwaitAttached(ctx context.Context, id volume.ID) error
	// WhileInUse records in the cluster that an attached volume is in use here, and then calls publish. It passes the
	// spec that the controller attached, with the requested mount options.
	WhileInUse(ctx context.Context, requested volume.Spec, publish func(volume.Spec) error) error
	// WhenSafeToUnmount calls unmount, which removes one use of a volume, once it is known that the volume has not been
	// taken from this node. If it has been, its mounts are dropped without a flush instead.
	WhenSafeToUnmount(ctx context.Context, id volume.ID, unmount func() error) error
	// FSGroupOnRootMismatch reports whether a pod's fsGroupChangePolicy is OnRootMismatch.
	FSGroupOnRootMismatch(ctx context.Context, pod volume.Pod) bool
	// Warn raises a warning event on a pod.
	Warn(pod volume.Pod, reason, message string)
	// VolumeChanged is called after each call that has worked on a volume, whether or not that succeeded.
	VolumeChanged(id volume.ID)
}

// A Server is the Identity, Controller, GroupController and Node services of one node.
type Server struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
	spec.UnimplementedGroupControllerServer
	spec.UnimplementedNodeServer

	Manager *node.Manager
	// Cluster is nil on a standalone machine, where the manager attaches volumes without a controller.
	Cluster Cluster
	// Container is nil if the server is not known to run in one.
	Container *Container
	Version   string

	// running has the work in progress, so that a repeated call waits for it instead of starting it again.
	running singleflight.Group
}

// SocketPath returns the path in an endpoint such as unix:///run/csi.sock.
func SocketPath(endpoint string) (string, error) {
	path, ok := strings.CutPrefix(endpoint, "unix://")
	if otherScheme := !ok && strings.Contains(endpoint, "://"); otherScheme || path == "" {
		return "", errors.New("--csi-endpoint must be unix://PATH, since whoever reaches it can mount anything")
	}
	return filepath.Abs(path)
}

// Serve serves CSI on the Unix socket at path, in the background. The returned function stops the server.
func (s *Server) Serve(ctx context.Context, path string) (stop func(), err error) {
	server := grpc.NewServer(grpc.UnaryInterceptor(handleErrors))
	spec.RegisterIdentityServer(server, s)
	spec.RegisterControllerServer(server, s)
	spec.RegisterGroupControllerServer(server, s)
	spec.RegisterNodeServer(server, s)
	return listen(ctx, server, path)
}

// handleErrors logs a failed call, and gives its error a gRPC code. It never logs the request, which holds secrets.
func handleErrors(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	reply, err := next(ctx, request)
	if err != nil {
		slog.Warn("CSI call failed", "call", filepath.Base(info.FullMethod), "error", err)
	}
	return reply, withCode(err)
}

// listen runs a server on a Unix socket. The returned function stops it, and gives running calls five seconds to end.
func listen(ctx context.Context, server *grpc.Server, path string) (stop func(), err error) {
	listener, err := socket.Listen(ctx, path)
	if err != nil {
		return nil, err
	}
	go func() { _ = server.Serve(listener) }()
	return func() {
		defer time.AfterFunc(5*time.Second, server.Stop).Stop() // Kubelet repeats a call that is cut short.
		server.GracefulStop()
	}, nil
}

// withCode gives an error the gRPC code of its kind. ErrRefused comes after the more specific kinds that wrap it.
func withCode(err error) error {
	if _, has := status.FromError(err); has {
		return err
	}
	for _, kind := range []struct {
		err  error
		code codes.Code
	}{
		{volume.ErrTooSmall, codes.OutOfRange},
		{volume.ErrInvalid, codes.InvalidArgument},
		{node.ErrSourceMissing, codes.NotFound},
		{volume.ErrNoSpace, codes.ResourceExhausted},
		{volume.ErrConflict, codes.AlreadyExists},
		{volume.ErrRefused, codes.FailedPrecondition},
		{volume.ErrNotFound, codes.NotFound},
		{context.DeadlineExceeded, codes.DeadlineExceeded},
		{context.Canceled, codes.Canceled},
	} {
		if errors.Is(err, kind.err) {
			return status.Error(kind.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

// A field is a required field of a request, and whether the caller has set it.
type field struct {
	name  string
	given bool
}

// require returns an ErrInvalid for the first field that is not set.
func require(fields ...field) error {
	for _, f := range fields {
		if !f.given {
			return volume.Errorf(volume.ErrInvalid, "the request has no %s", f.name)
		}
	}
	return nil
}
