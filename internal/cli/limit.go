package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/volume"
)

func (a *app) volumeLimit() *cobra.Command {
	options := map[string]string{}
	var clearFirst bool
	cmd := &cobra.Command{
		Use: "limit NAME [LIMIT=VALUE...]", Args: takes(1, -1), ValidArgsFunction: a.completeLimits,
		Short: "Limit how fast each workload may read and write a volume",
		Long: `Changes the I/O limits that are named, also while the volume is in use, and prints them all.
Each can be given as a flag, or under its name as an option: maxReadIops, maxWriteIops,
maxReadBps or maxWriteBps. The value off lifts one.

The limits hold for commands under berth run. They need cgroup v2, and a volume that is an
image in a pool. They do not hold at a fixed path or in Docker, and Berth warns of that.`,
		Example: `  berth volume limit logs --max-write-bps 20Mi --max-write-iops 500
  berth volume limit logs maxWriteIops=off
  berth volume limit logs --clear`,
	}
	set := func(key, value string) error {
		if other, twice := options[key]; twice && other != value {
			return fmt.Errorf("the limit %s is given twice, as %s and as %s", key, other, value)
		}
		options[key] = value
		return nil
	}
	cmd.RunE = a.change(func(ctx context.Context, h *host.Host, args []string) error {
		for _, arg := range args[1:] {
			key, value, found := strings.Cut(arg, "=")
			if !found {
				return usageError(cmd, fmt.Sprintf("%q is not a limit; write one such as maxWriteIops=500", arg))
			} else if err := set(key, value); err != nil {
				return err
			}
		}
		for _, key := range volume.IOLimitOptions {
			if _, given := options[key]; clearFirst && !given {
				options[key] = "off"
			}
		}
		return apply.Limit(ctx, h, a.namespace, args[0], options)
	})
	for _, flag := range []struct{ name, option, usage string }{
		{"max-read-iops", volume.OptionMaxReadIOPS, "the `number` of reads each second"},
		{"max-write-iops", volume.OptionMaxWriteIOPS, "the `number` of writes each second"},
		{"max-read-bps", volume.OptionMaxReadBPS, "the `size` that may be read each second, such as 50Mi"},
		{"max-write-bps", volume.OptionMaxWriteBPS, "the `size` that may be written each second, such as 50Mi"},
	} {
		cmd.Flags().Func(flag.name, flag.usage, func(value string) error { return set(flag.option, value) })
	}
	cmd.Flags().BoolVar(&clearFirst, "clear", false, "lift all limits that are not named")
	return a.namespaced(cmd)
}

func (a *app) completeLimits(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeNames(host.Claims)(cmd, args, prefix)
	}
	return surround("", volume.IOLimitOptions, "="), partOfArgument
}
