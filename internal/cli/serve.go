package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/daemon"
)

// hangupReloads annotates a command that reloads its configuration on SIGHUP, instead of exiting.
const hangupReloads = "hangup-reloads"

func reloadsOnHangup(root *cobra.Command, args []string) bool {
	cmd, _, err := root.Find(args)
	return err == nil && cmd.Annotations[hangupReloads] != ""
}

func (a *app) serve() *cobra.Command {
	var opts daemon.Options
	cmd := &cobra.Command{
		Use: "serve", Args: takes(0, 0),
		Short: "Run as a daemon that remounts and grows volumes, and serves Docker, Podman and Prometheus",
		Long: `Does the work of berth sync whenever it is needed, and serves the volume plugin for
Docker and Podman, and metrics for Prometheus. It reloads the configuration file when
that changes, and on SIGHUP.`,
		Example:     "  systemctl enable --now berth\n  berth serve --metrics-address 127.0.0.1:9809",
		Annotations: map[string]string{hangupReloads: "true"},
	}
	serve := a.changingHost(func(ctx context.Context, h *host.Host, _ []string) error {
		return daemon.Serve(ctx, h, opts)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		opts.Reload = hangups
		return serve(cmd, args)
	}
	cmd.Flags().StringVar(&opts.PluginSocket, "plugin-socket", "/run/docker/plugins/berth.sock",
		`socket of the volume plugin, or "" for none`)
	return asDaemon(cmd, &opts.MetricsAddress)
}
