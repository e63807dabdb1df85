// Package docker is the volume plugin for Docker and Podman. A volume is a claim, and each mount of it is a pod.
package docker

import (
	"context"
	"fmt"
	"net"

	plugin "github.com/docker/go-plugins-helpers/volume"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/linux/process"
	"github.com/berth-storage/berth/internal/linux/socket"
)

// Serve answers the plugin's calls on a Unix socket until stop is called. Current is asked for the host at each call,
// since Docker keeps its connection open while the configuration is reloaded.
func Serve(ctx context.Context, path string, current func() *host.Host) (stop func(), err error) {
	listener, err := socket.Listen(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("plugin socket (see --plugin-socket): %w", err)
	}
	go socket.ServeEach(listener, func(connection net.Listener, pid int) {
		caller := dockerdID(pid)
		newCall := func() call { return call{current(), ctx, caller} }
		_ = plugin.NewHandler(calls(newCall)).Serve(connection) // It fails when the caller hangs up.
	})
	return func() { _ = listener.Close() }, nil
}

// A call is one request to the plugin.
type call struct {
	h   *host.Host
	ctx context.Context //nolint:containedctx // The plugin's interface passes no context.
	// dockerd is the calling process, if that is Docker's daemon.
	dockerd process.ID
}

// calls implements the plugin's interface, with a new call for each request.
type calls func() call

func (calls) Capabilities() *plugin.CapabilitiesResponse {
	return &plugin.CapabilitiesResponse{Capabilities: plugin.Capability{Scope: "local"}}
}

func (c calls) Create(r *plugin.CreateRequest) error   { return c().create(r) }
func (c calls) Remove(r *plugin.RemoveRequest) error   { return c().remove(r) }
func (c calls) Unmount(r *plugin.UnmountRequest) error { return c().unmount(r) }
func (c calls) List() (*plugin.ListResponse, error)    { return c().list() }

func (c calls) Get(r *plugin.GetRequest) (*plugin.GetResponse, error)       { return c().get(r) }
func (c calls) Path(r *plugin.PathRequest) (*plugin.PathResponse, error)    { return c().path(r) }
func (c calls) Mount(r *plugin.MountRequest) (*plugin.MountResponse, error) { return c().mount(r) }
