package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/joho/godotenv"
	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/boot"
	"github.com/berth-storage/berth/internal/host/fixed"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the command lines of the binary when it is named mount.berth or umount.berth. Their flags are those
// that mount(8) and umount(8) pass to any helper.

const (
	// bootPatience is less than the 90 seconds after which systemd would kill the helper, so that it can say why.
	bootPatience = time.Minute
	// mountFailure is the exit status with which mount(8) and umount(8) report a failure.
	mountFailure = 32
)

// helper sets up a command that mount(8) or umount(8) runs.
func (a *app) helper(cmd *cobra.Command, run runner) *cobra.Command {
	cmd.SilenceUsage, cmd.SilenceErrors, cmd.CompletionOptions.DisableDefaultCmd = true, true, true
	a.addGlobalFlags(cmd.PersistentFlags())
	cmd.Flags().BoolP("no-mtab", "n", false, "has no effect")
	cmd.Flags().BoolP("talkative", "v", false, "has no effect")
	cmd.Flags().StringP("types", "t", "", "has no effect")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := godotenv.Load(host.SettingsFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", host.SettingsFile, err)
		}
		if os.Getenv("PATH") == "" { // mount(8) removes it, and drivers need it to find their programs.
			_ = os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") // The name is valid.
		}
		if err := a.readGlobalFlags(cmd, args); err != nil {
			return err
		}
		err := run(cmd, args)
		if _, printed := errors.AsType[exitStatus](err); err == nil {
			return nil
		} else if !printed {
			warn(err.Error())
		}
		return exitStatus(mountFailure)
	}
	return cmd
}

func mountHelper() *cobra.Command {
	a := new(app)
	var options []string
	var fake bool
	cmd := &cobra.Command{
		Use: "mount.berth NAME PATH [-o OPTIONS]", Args: takes(2, 2),
		Short:   "Mount a volume for mount(8), as for the line `NAME PATH berth defaults 0 0` in fstab",
		Example: "  mount -t berth pg /srv/pg",
	}
	cmd.Flags().StringArrayVarP(&options, "options", "o", nil, "ro, flags such as noexec, and namespace=NAME")
	cmd.Flags().BoolVarP(&fake, "fake", "f", false, "only check the options")
	cmd.Flags().BoolP("sloppy", "s", false, "has no effect")
	return a.helper(cmd, func(cmd *cobra.Command, args []string) error {
		line, err := fixed.ParseLine(args[0], args[1], options)
		if err != nil || fake {
			return err
		}
		var patience time.Duration
		if startedBySystemd := os.Getenv("INVOCATION_ID") != ""; startedBySystemd {
			fixed.GuardEarly(line)
			patience = bootPatience
		}
		return boot.Retry(cmd.Context(), patience, func() (final bool, err error) { return a.mountLine(cmd, line) })
	})
}

// mountLine makes one attempt. It never creates a root, since that may be on a filesystem which is not mounted yet.
func (a *app) mountLine(cmd *cobra.Command, line fixed.Request) (final bool, err error) {
	if !store.Exists(a.cfg.Root) && os.Geteuid() == 0 {
		return false, fmt.Errorf("%s holds no volumes; mount its disk, or set BERTH_ROOT in %s",
			a.cfg.Root, host.SettingsFile)
	}
	err = a.changingHost(func(ctx context.Context, h *host.Host, _ []string) error {
		if _, err := h.FindClaim(line.Namespace, line.Name); errors.Is(err, volume.ErrNotFound) {
			final = true
			return err
		}
		err := fixed.MountLine(ctx, h, line)
		final = errors.Is(err, volume.ErrInvalid) || errors.Is(err, volume.ErrConflict)
		return err
	})(cmd, nil)
	return final, err
}

func unmountHelper() *cobra.Command {
	a := new(app)
	cmd := &cobra.Command{
		Use: "umount.berth PATH", Args: takes(1, 1),
		Short:   "Unmount and release a volume for umount(8)",
		Example: "  umount /srv/pg",
	}
	passedOn := map[string]string{"lazy": "l", "force": "f", "read-only": "r"}
	for name, letter := range passedOn {
		cmd.Flags().BoolP(name, letter, false, "as for umount")
	}
	return a.helper(cmd, func(cmd *cobra.Command, args []string) error {
		var flags []string
		for name := range passedOn {
			if cmd.Flags().Changed(name) {
				flags = append(flags, "--"+name)
			}
		}
		if err := fixed.UnmountPath(cmd.Context(), args[0], flags); err != nil {
			return err
		}
		// The path is unmounted, which is what was asked for. Whatever is left, `berth sync` finishes.
		release := func(ctx context.Context, h *host.Host, _ []string) error {
			return fixed.ReleaseLine(ctx, h, args[0])
		}
		if err := a.ifUsed(release)(cmd, nil); err != nil {
			warn(err.Error())
		}
		return nil
	})
}
