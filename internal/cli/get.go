package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/view"
	"github.com/berth-storage/berth/internal/volume"
)

func kindNames() (names []string) {
	for _, k := range kinds {
		names = append(names, string(k.kind))
	}
	return names
}

// parseKind reads "KIND NAME..." and "KIND/NAME".
func parseKind(args []string) (kind, []string, error) {
	if len(args) == 0 {
		return kind{}, nil, errors.New("name a kind: " + strings.Join(kindNames(), ", "))
	}
	word, names := args[0], args[1:]
	if before, name, ok := strings.Cut(word, "/"); ok {
		word, names = before, append([]string{name}, names...)
	}
	for _, k := range kinds {
		if lower := strings.ToLower(word); lower == string(k.kind) || slices.Contains(k.aliases, lower) {
			return k, names, nil
		}
	}
	return kind{}, nil, fmt.Errorf("unknown kind %q; %s", word, volume.Suggest(word, kindNames()))
}

// pick lists the items of a kind that have the given names, or all.
func (a *app) pick(ctx context.Context, h *host.Host, k kind, names []string, everywhere bool) ([]item, error) {
	if len(names) > 0 && k.find != nil && !everywhere {
		return pickByName(k, names, func(name string) ([]item, error) { return k.find(h, a.namespace, name) })
	}
	items, err := k.list(ctx, h)
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(
		items,
		func(it item) bool { return !everywhere && it.namespace != "" && it.namespace != a.namespace },
	)
	if len(names) == 0 {
		return items, nil
	}
	return pickByName(k, names, func(name string) (found []item, _ error) {
		for _, it := range items {
			if it.name == name || slices.Contains(it.otherNames, name) {
				found = append(found, it)
			}
		}
		return found, nil
	})
}

// pickByName gathers what find returns for each name. It fails if nothing has one of the names.
func pickByName(k kind, names []string, find func(name string) ([]item, error)) (picked []item, _ error) {
	for _, name := range names {
		found, err := find(name)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s %q not found; `berth get %s` lists them", k.aliases[0], name, k.kind)
		}
		picked = append(picked, found...)
	}
	return picked, nil
}

// list returns a runner that prints the items that its arguments name. It takes pointers to the flags, which are parsed
// later.
func (a *app) list(output *string, everywhere *bool) runner {
	return a.onHost(func(ctx context.Context, h *host.Host, args []string) error {
		k, names, err := parseKind(args)
		if err != nil {
			return err
		}
		items, err := a.pick(ctx, h, k, names, *everywhere)
		switch {
		case err != nil:
			return err
		case *output == "json" || *output == "yaml":
			return printObjects(items, *output, len(names) == 1 && len(items) == 1)
		case *output != "" && *output != "wide":
			return fmt.Errorf("unknown output format %q; the choices are wide, json, yaml", *output)
		case len(items) == 0:
			fmt.Fprintf(os.Stderr, "No %s found.\n", k.kind)
		default:
			printItems(k, items, *output == "wide", *everywhere && items[0].namespace != "")
		}
		return nil
	})
}

func (a *app) get() *cobra.Command {
	var output string
	var everywhere bool
	cmd := &cobra.Command{
		Use: "get KIND [NAME...]", Short: "List objects", ValidArgsFunction: a.completeObjects,
		Long: "Lists pods, pvc, pv, sc, secrets, volumes, pools, disks, drivers or events.",
		RunE: a.list(&output, &everywhere),
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "wide, json or yaml")
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "list all namespaces")
	_ = cmd.RegisterFlagCompletionFunc(
		"output",
		cobra.FixedCompletions([]string{"wide", "json", "yaml"}, cobra.ShellCompDirectiveNoFileComp),
	)
	return a.namespaced(cmd)
}

func printItems(k kind, items []item, wide, withNamespace bool) {
	waits := slices.ContainsFunc(items, func(it item) bool { return it.waiting != "" })
	row := func(namespace string, cells []string, waiting string) []string {
		cells = slices.Clone(cells)
		if !wide {
			cells = cells[:k.narrow]
		}
		if withNamespace {
			cells = slices.Insert(cells, 0, namespace)
		}
		if waits {
			cells = append(cells, waiting)
		}
		return cells
	}
	rows := [][]string{row("NAMESPACE", strings.Fields(strings.ToUpper(k.columns)), "MESSAGE")}
	for _, it := range items {
		rows = append(rows, row(it.namespace, it.cells, it.waiting))
	}
	printTable("", rows)
}

func printObjects(items []item, format string, single bool) error {
	list := struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Items      []json.RawMessage `json:"items"`
	}{"v1", "List", []json.RawMessage{}}
	for _, it := range items {
		object, err := it.encode()
		if err != nil {
			return err
		}
		list.Items = append(list.Items, object)
	}
	data, err := json.MarshalIndent(list, "", "    ")
	if single {
		data, err = json.MarshalIndent(list.Items[0], "", "    ")
	}
	data = append(data, '\n')
	if err == nil && format == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	return err
}

func (a *app) path() *cobra.Command {
	return a.namespaced(&cobra.Command{
		Use: "path POD VOLUME", Args: takes(2, 2), ValidArgsFunction: a.completeNames(host.Pods),
		Short: "Print the host path of a pod's mounted volume",
		RunE: a.onHost(func(_ context.Context, h *host.Host, args []string) error {
			path, err := view.Path(h, a.namespace, args[0], args[1])
			if err == nil {
				fmt.Println(path)
			}
			return err
		}),
	})
}

func (a *app) completeObjects(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if k, _, err := parseKind(args); err == nil {
		return a.completeNames(k.kind)(cmd, nil, prefix)
	}
	return append(kindNames(), "pvc", "pv", "sc"), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeNames(of host.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		k, _, _ := parseKind([]string{string(of)})
		// After a failure there are no completions.
		_ = a.onHost(func(ctx context.Context, h *host.Host, _ []string) error {
			items, err := a.pick(ctx, h, k, nil, false)
			for _, it := range items {
				names = append(names, it.name)
			}
			return err
		})(cmd, nil)
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
