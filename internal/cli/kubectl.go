package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/inspect"
	"github.com/berth-storage/berth/internal/volume"
)

// kubectlPlugin is the command line of the binary when it is named kubectl-berth.
func kubectlPlugin() *cobra.Command {
	var kubeconfig, kubeContext, namespace string
	connected := func(f func(context.Context, *api.Client, []string) error) runner {
		return func(cmd *cobra.Command, args []string) error {
			client, err := api.Connect(kubeconfig, kubeContext)
			if err != nil {
				return err
			}
			if err := f(cmd.Context(), client, args); err != nil {
				return err
			}
			warn(inspect.Outage(cmd.Context(), client))
			return nil
		}
	}
	list := func(kind, short string, rows func(context.Context, *api.Client) ([][]string, error)) *cobra.Command {
		return &cobra.Command{
			Use:   kind,
			Short: short,
			Args:  takes(0, 0),
			RunE: connected(func(ctx context.Context, client *api.Client, _ []string) error {
				if err := client.Installed(ctx); err != nil {
					return err
				}
				table, err := rows(ctx, client)
				if err == nil && len(table) == 1 {
					fmt.Fprintf(os.Stderr, "No %s found.\n", kind)
				} else if err == nil {
					printTable("", table)
				}
				return err
			}),
		}
	}
	root := group("kubectl-berth", "Inspect Berth's volumes in a cluster",
		list("volumes", "List persistent volumes, where they are and what they wait for", clusterVolumes),
		list("pools", "List each node's pools", clusterPools),
		list("disks", "List what each node has discovered, and why a disk is not offered", clusterDisks),
		&cobra.Command{
			Use: "why POD|PVC", Args: takes(1, 2),
			Short: "Explain what the volumes of a pod or a claim are waiting for",
			RunE: connected(func(ctx context.Context, client *api.Client, args []string) error {
				lines, err := inspect.Why(ctx, client, cmp.Or(namespace, client.Namespace), strings.Join(args, "/"))
				for _, line := range lines {
					fmt.Println(escapeControls(line))
				}
				return err
			}),
		}, version())
	root.SilenceUsage, root.SilenceErrors = true, true
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"}
	root.PersistentFlags().StringVar(&kubeconfig, "kubeconfig", "", kubeconfigUsage)
	root.PersistentFlags().StringVar(&kubeContext, "context", "", "the kubeconfig's context to use")
	root.PersistentFlags().StringVarP(&namespace, "namespace", "n", "", "the namespace of the pod or claim")
	return root
}

func clusterVolumes(ctx context.Context, client *api.Client) ([][]string, error) {
	volumes, err := inspect.Volumes(ctx, client)
	rows := [][]string{{"NAME", "CLAIM", "DRIVER", "NODE", "SIZE", "STATE", "WAITING FOR"}}
	for _, v := range volumes {
		rows = append(rows,
			[]string{v.Name, v.Claim, v.Driver, strings.Join(v.Nodes, ","), size(v.Capacity), v.State, v.Waiting})
	}
	return rows, err
}

func clusterPools(ctx context.Context, client *api.Client) ([][]string, error) {
	nodes, err := inspect.Nodes(ctx, client)
	rows := [][]string{{"NODE", "POOL", "PATH", "SIZE", "FREE", "VOLUMES", "PROBLEM"}}
	for _, n := range nodes {
		for _, p := range n.Pools {
			rows = append(rows, []string{
				n.Name, p.Name, p.Path, size(p.Total), volume.FormatSize(p.Free), strconv.Itoa(p.Volumes), p.Problem,
			})
		}
	}
	return rows, err
}

func clusterDisks(ctx context.Context, client *api.Client) ([][]string, error) {
	nodes, err := inspect.Nodes(ctx, client)
	rows := [][]string{{"NODE", "NAME", "PATH", "CLASS", "SIZE", "NOT OFFERED BECAUSE"}}
	for _, n := range nodes {
		for _, d := range n.Disks {
			rows = append(rows, []string{n.Name, d.Name, d.Path, d.From.Class, size(d.Capacity), d.Unfit})
		}
	}
	return rows, err
}
