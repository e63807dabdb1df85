package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/volume"
)

func (a *app) df() *cobra.Command {
	var flags listFlags
	cmd := &cobra.Command{
		Use: "df [NAME|PATH...]", ValidArgsFunction: a.completeNames(host.Claims),
		Short: "Show how full each volume is, and where it is mounted",
		Long: `Lists all volumes under the names that they were given, whether or not they are mounted.
USE% is USED as a part of SIZE. A last column appears if a volume waits for something.`,
		Example: "  berth df\n  berth df /srv/pg\n  berth df pg -o json",
		RunE: a.onHost(func(_ context.Context, h *host.Host, names []string) error {
			spaces, err := view.Spaces(h)
			if err != nil {
				return err
			}
			items := itemsOf(spaces, spaceItem)
			if len(names) > 0 {
				if items, err = pickByName(spaceKind, names, byNameOrPath(items)); err != nil {
					return err
				}
			}
			return flags.print(spaceKind, items, len(names) == 1)
		}),
	}
	// Sizes are always written for people, but fingers type this after df.
	cmd.Flags().BoolP("human-readable", "h", false, "has no effect")
	cmd.Flags().Bool("help", false, "help for df")
	return flags.addOutput(cmd)
}

var spaceKind = kind{
	kind: host.Volumes, aliases: []string{"volume"}, columns: "Name Size Used Use% FS Pool Mounted_at", narrow: 7,
}

// byNameOrPath returns a function that finds a volume by its name, or else by a path at which it is mounted.
func byNameOrPath(items []item) func(string) ([]item, error) {
	find := amongItems(items)
	return func(name string) ([]item, error) {
		if found, err := find(name); len(found) > 0 || err != nil {
			return found, err
		}
		path, err := config.Resolve(name)
		if err != nil {
			return nil, err
		}
		return find(path)
	}
}

func spaceItem(s view.Space) item {
	return item{name: s.Name, otherNames: s.MountedAt, waiting: s.Waiting, cells: []string{
		s.Name, size(s.Size), usedSize(s.Used), percentUsed(s), s.Filesystem, s.Pool, strings.Join(s.MountedAt, ", "),
	}}
}

func usedSize(bytes *int64) string {
	if bytes == nil {
		return ""
	}
	return volume.FormatSize(*bytes)
}

func percentUsed(s view.Space) string {
	if percent, known := s.Percent(); known {
		return strconv.FormatInt(percent, 10) + "%"
	}
	return ""
}
