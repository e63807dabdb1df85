package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func (a *app) describe() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use: "describe KIND [NAME...]", ValidArgsFunction: a.completeObjects,
		Short:   "Show an object's state, its driver calls and what it is waiting for",
		Example: "  berth describe volume data\n  berth describe pod web",
		RunE:    a.describeObjects(),
	})
}

// describeObjects returns a runner that describes the items that its arguments name.
func (a *app) describeObjects() runner {
	return a.onHost(func(ctx context.Context, h *host.Host, args []string) error {
		k, names, err := parseKind(args)
		if err != nil {
			return err
		}
		items, err := a.pick(ctx, h, k, names, false)
		for i := 0; err == nil && i < len(items); i++ {
			if i > 0 {
				fmt.Println()
			}
			if k.kind == host.Volumes && items[i].waiting == "" {
				if items[i].waiting, err = view.ClaimWaitsFor(h, volume.ID(items[i].name)); err != nil {
					return err
				}
			}
			err = describe(h.Store, k, items[i])
		}
		return err
	})
}

func describe(history *store.Store, k kind, it item) error {
	var rows [][]string
	for i, column := range strings.Fields(k.columns) {
		rows = append(rows, []string{column + ":", it.cells[i]})
	}
	for _, detail := range it.details {
		rows = append(rows, []string{detail[0] + ":", detail[1]})
	}
	printTable("", append(rows, []string{"Waiting for:", cmp.Or(it.waiting, "nothing")}))

	subjects := []string{store.Subject(k.aliases[0], it.namespace, it.name)}
	for _, id := range it.volumes {
		calls, err := history.CallsFor(id)
		if err != nil {
			return err
		}
		printCalls("Driver calls for "+string(id), calls)
		subjects = append(subjects, node.Subject(id))
	}
	if k.kind == host.Drivers {
		calls, err := history.CallsOf(it.name)
		if err != nil {
			return err
		}
		printCalls("Calls", calls)
	}
	events, err := history.Events(subjects...)
	if len(events) > 0 {
		fmt.Println("\nEvents:")
		rows = nil
		for _, e := range events {
			rows = append(rows, eventItem(e).cells)
		}
		printTable("  ", rows)
	}
	return err
}

func printCalls(title string, calls []*volume.Call) {
	if len(calls) > 0 {
		fmt.Printf("\n%s:\n", title)
	}
	for _, call := range calls {
		args := slices.Clone(call.Args)
		for i, arg := range args {
			args[i] = cmp.Or(arg, `""`)
		}
		fmt.Printf("  %s  %s  %s\n    $ %s\n", call.Time.Local().Format(time.DateTime),
			call.Duration.Round(100*time.Microsecond), call.Status, escapeControls(strings.Join(args, " ")))
		for _, line := range lines(call.Output) {
			fmt.Println("    " + escapeControls(line))
		}
	}
}
