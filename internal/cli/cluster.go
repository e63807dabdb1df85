package cli

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/flextool"
	"github.com/berth-storage/berth/internal/kube/agent"
	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/kube/controller"
	"github.com/berth-storage/berth/internal/kube/transport"
	"github.com/berth-storage/berth/internal/manifest"
)

// asDaemon sets up a long-running command. It adds --metrics-address, turns the log on, and lets environment variables
// set the command's own flags.
func asDaemon(cmd *cobra.Command, metricsAddress *string) *cobra.Command {
	cmd.Flags().StringVar(metricsAddress, "metrics-address", "", "HOST:PORT at which to serve /metrics (default none)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		showLog()
		return fromEnvironment(cmd.LocalFlags())
	}
	return cmd
}

const kubeconfigUsage = "kubeconfig file (default the one that kubectl uses, or the pod's service account)"

func (a *app) node() *cobra.Command {
	opts := agent.Options{Version: Version()}
	var shims bool
	cmd := &cobra.Command{
		Use: "node", Args: takes(0, 0),
		Short:   "Run the node agent, which serves CSI to the kubelet and does the controller's tasks",
		Example: "  berth node --node-name worker1 --kubelet-dir /var/lib/kubelet",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.cfg.Load(); err != nil && os.Geteuid() == 0 {
				return err
			}
			if shims {
				if err := flextool.InstallFromPod(&a.cfg); err != nil {
					return err
				}
			}
			return agent.Run(cmd.Context(), &a.cfg, opts)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.Standalone, "standalone", false, "serve CSI alone, with no API server or kubelet")
	flags.StringVar(&opts.Endpoint, "csi-endpoint", "",
		"unix://PATH of the CSI socket (default KUBELET-DIR/plugins/berth.dev/csi.sock)")
	flags.StringVar(&opts.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's root directory")
	flags.StringVar(&opts.Kubeconfig, "kubeconfig", "", kubeconfigUsage)
	flags.BoolVar(&opts.EnterHost, "enter-host", false,
		"run FlexVolume drivers and wipes in the host's namespaces, those of process 1")
	flags.IntVar(&opts.TransferPort, "transfer-port", transport.DefaultPort,
		"TCP port at which other nodes fetch a volume, only while one is being moved")
	flags.Var((*rateValue)(&opts.TransferRate), "transfer-rate",
		"send no more than this each second to other nodes, and receive no more, such as 100Mi")
	flags.BoolVar(&shims, "flex-shims", false,
		"first install the built-in drivers for flexVolume sources, as flex install does")
	return asDaemon(cmd, &opts.MetricsAddress)
}

func controllerCommand() *cobra.Command {
	var opts controller.Options
	cmd := &cobra.Command{
		Use: "controller", Args: takes(0, 0),
		Short:   "Run the controller, which provisions, attaches, grows and reclaims a cluster's volumes",
		Example: "  berth controller --namespace berth-system",
		RunE:    func(cmd *cobra.Command, _ []string) error { return controller.Run(cmd.Context(), opts) },
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Kubeconfig, "kubeconfig", "", kubeconfigUsage)
	flags.StringVar(&opts.Namespace, "namespace", api.DefaultNamespace,
		"namespace of the leader lease and the CSIStorageCapacity objects")
	flags.BoolVar(&opts.LeaderElect, "leader-elect", true, "use leader election, so that only one replica is active")
	flags.StringSliceVar(&opts.WipeClasses, "wipe-class", nil,
		"a class whose hand-written local PVs are wiped when released; may be repeated")
	flags.DurationVar(&opts.ReleaseAfter, "release-lost-claims-after", 0,
		"delete a claim whose Node has not existed for this long (default never)")
	flags.DurationVar(&opts.Attach.MaxWait, "max-wait-for-unmount", 6*time.Minute,
		"force-detach an unwanted volume from a node that is not Ready after this long; 0 means never")
	flags.BoolVar(&opts.Attach.Replace, "replace-attach-detach", false,
		"replace Kubernetes' attach/detach controller, which must be disabled")
	return asDaemon(cmd, &opts.MetricsAddress)
}

func migrate() *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use: "migrate -f FILE...", Args: takes(0, 0),
		Short: "Convert manifests from FlexVolume to Berth's CSI driver, and print them",
		Long: `Rewrites flexVolume sources to CSI, and alpha node affinity to spec.nodeAffinity. The
rest of each file is unchanged, including comments. Warnings go to stderr.

It moves no data. To bring a claim of another local provisioner into Berth, with its data,
use "kubectl berth import".`,
		Example: "  berth migrate -f old.yaml >new.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(files) == 0 {
				return usageError(cmd, "name a file with -f")
			}
			var warnings []string
			text, err := interruptible(cmd.Context(), func() (text []byte, err error) {
				text, warnings, err = manifest.MigrateFiles(files, os.Stdin)
				return text, err
			})
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				warn(warning)
			}
			_, err = os.Stdout.Write(text)
			return err
		},
	}
	return filesFlag(cmd, &files)
}
