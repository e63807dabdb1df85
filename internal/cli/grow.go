package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
)

func (a *app) volumeGrow() *cobra.Command {
	var size int64
	cmd := &cobra.Command{
		Use: "grow NAME --size SIZE", Args: takes(1, 1), ValidArgsFunction: a.completeNames(host.Claims),
		Short: "Enlarge a volume",
		RunE: a.changingHost(func(ctx context.Context, h *host.Host, args []string) error {
			return apply.GrowClaim(ctx, h, a.namespace, args[0], size)
		}),
	}
	return a.namespaced(sizeFlag(cmd, &size))
}
