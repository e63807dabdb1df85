package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/remove"
	"github.com/berth-storage/berth/internal/volume"
)

// sizeValue is a flag that holds a size.
type sizeValue int64

func (s *sizeValue) String() string { return size(int64(*s)) }
func (s *sizeValue) Type() string   { return "size" }

func (s *sizeValue) Set(text string) error {
	bytes, err := volume.ParseVolumeSize(text)
	*s = sizeValue(bytes)
	return err
}

func sizeFlag(cmd *cobra.Command, bytes *int64) *cobra.Command {
	cmd.Flags().Var((*sizeValue)(bytes), "size", "the volume's capacity, such as 512Mi or 4Gi")
	_ = cmd.MarkFlagRequired("size") // The flag was just defined, so this cannot fail.
	return cmd
}

func (a *app) volume() *cobra.Command {
	var n apply.NamedVolume
	var class string
	create := &cobra.Command{
		Use: "create NAME --size SIZE", Args: takes(1, 1),
		Short: "Create a persistent volume",
		PreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Flags().Changed("class") {
				n.Class = &class
			}
		},
		RunE: a.changingHost(func(ctx context.Context, h *host.Host, args []string) error {
			n.Namespace, n.Name = a.namespace, args[0]
			return apply.CreateClaim(ctx, h, n.Claim(), nil)
		}),
	}
	create.Flags().StringVar(&class, "class", "", "its StorageClass (default the default class)")
	create.Flags().BoolVar(&n.Block, "block", false, "make a raw block device")
	create.Flags().StringToStringVarP(&n.Parameters, "option", "o", nil,
		"a class parameter for this volume alone, such as fsType=xfs")
	rm := &cobra.Command{
		Use: "rm NAME...", Args: takes(1, -1), ValidArgsFunction: a.completeNames(host.Claims),
		Short: "Delete volumes and, unless their class retains it, their data",
		RunE: a.changingHost(func(ctx context.Context, h *host.Host, args []string) error {
			return remove.ByName(ctx, h, host.Claims, a.namespace, args, false)
		}),
	}
	wipe := &cobra.Command{
		Use: "wipe DISK", Args: takes(1, 1), ValidArgsFunction: a.completeNames(host.Disks),
		Short: "Erase a discovered disk that is not offered because it has been used",
		RunE: a.changingHost(func(ctx context.Context, h *host.Host, args []string) error {
			return reconcile.WipeDisk(ctx, h, args[0])
		}),
	}
	formatOnce := &cobra.Command{
		Use: "format-once TOKEN", Args: takes(1, 1),
		Short: "Allow a device that may hold data to be formatted once; TOKEN is in the error that refused",
		RunE: a.changingHost(func(_ context.Context, _ *host.Host, args []string) error {
			err := driver.AllowFormat(&a.cfg, args[0])
			if err == nil {
				fmt.Println("that device will be erased when it is next mounted, if its contents are still the same")
			}
			return err
		}),
	}
	ls := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Args: takes(0, 0),
		Short: "The same as `berth get pvc`",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.list(new(string), new(bool))(cmd, []string{string(host.Claims)})
		},
	}
	return group("volume", "Create, grow and delete named volumes, without YAML", a.namespaced(ls),
		a.namespaced(sizeFlag(create, &n.Size)), a.volumeGrow(), a.namespaced(rm), wipe,
		formatOnce)
}
