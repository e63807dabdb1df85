package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-storage/berth/internal/flextool"
	"github.com/berth-storage/berth/internal/linux/sandbox"
)

func (a *app) flex() *cobra.Command {
	cmd := group("flex", "Write and check FlexVolume drivers, and install Berth's own for a kubelet", a.flexNew(),
		a.flexCheck(), a.flexInstall(), a.flexShim())
	cmd.Example = "  berth flex new acme/share drivers\n  berth flex check drivers/acme~share/share"
	return cmd
}

func (a *app) flexNew() *cobra.Command {
	return &cobra.Command{
		Use: "new VENDOR/NAME [DIR]", Args: takes(1, 2),
		Short:   "Write a working shell driver into DIR (default the plugin directory)",
		Example: "  berth flex new acme/share",
		RunE: func(_ *cobra.Command, args []string) error {
			path, err := flextool.New(cmp.Or(strings.Join(args[1:], ""), a.cfg.PluginDir), args[0])
			if err == nil {
				fmt.Println(path)
				fmt.Fprintf(os.Stderr, "Edit it, and try it with: berth flex check %s\n", path)
			}
			return err
		},
	}
}

func (a *app) flexCheck() *cobra.Command {
	var options, secrets []string
	var trial flextool.Trial
	const inNamespaceVariable = "_BERTH_FLEX_CHECK"
	cmd := &cobra.Command{
		Use: "check PATH", Args: takes(1, 1),
		Short: "Test a driver through a volume's life cycle, and report what to fix",
		Long: `Runs the driver for real, in a private mount namespace, making each call twice. Give
it options for storage that holds nothing of value. The exit status is 1 if the
driver has a fault that Berth cannot work around.`,
		Example: "  berth flex check examples/drivers/example~dir/dir -o name=trial",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if os.Geteuid() != 0 {
				return errors.New("flex check must run as root, since drivers mount things; try it with sudo")
			}
			// Run this same command again in a private mount namespace.
			if os.Getenv(inNamespaceVariable) == "" {
				_ = os.Setenv(inNamespaceVariable, "1") // The name is valid.
				status, err := sandbox.Run(sandbox.Spec{Command: append([]string{"/proc/self/exe"}, os.Args[1:]...)})
				return cmp.Or(err, error(exitStatus(status)))
			}
			if trial.Options, err = parseKeyValues(options); err != nil {
				return err
			}
			if trial.Secrets, err = parseKeyValues(secrets); err != nil {
				return err
			}
			if err := a.cfg.Load(); err != nil {
				return err
			}
			trial.Path = args[0]
			findings, err := flextool.Check(cmd.Context(), &a.cfg, trial)
			rows := [][]string{{"CHECK", "RESULT", "DETAIL"}}
			for _, f := range findings {
				rows = append(rows, []string{f.Check, string(f.Verdict), f.Detail})
				if f.Verdict == flextool.Fault {
					err = cmp.Or(err, error(exitStatus(1)))
				}
			}
			if len(findings) > 0 {
				printTable("", rows)
			}
			return err
		},
	}
	cmd.Flags().StringArrayVarP(&options, "option", "o", nil, "an option for the driver, as KEY=VALUE; may be repeated")
	cmd.Flags().StringArrayVar(&secrets, "secret", nil, "a secret for the driver, as KEY=VALUE; may be repeated")
	cmd.Flags().StringVar(&trial.FSType, "fs-type", "", "the volume's fsType")
	return cmd
}

func parseKeyValues(texts []string) (map[string]string, error) {
	values := map[string]string{}
	for _, text := range texts {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return nil, errors.New("write each option and secret as KEY=VALUE")
		}
		values[key] = value
	}
	return values, nil
}

func (a *app) flexInstall() *cobra.Command {
	return &cobra.Command{
		Use: "install [DIR]", Args: takes(0, 1),
		Short:   "Install the bounded and NFS drivers for a stock kubelet (default DIR: the plugin directory)",
		Example: "  berth flex install",
		RunE: func(_ *cobra.Command, args []string) error {
			a.cfg.PluginDir = cmp.Or(strings.Join(args, ""), a.cfg.PluginDir)
			if err := a.cfg.Load(); err != nil {
				return err
			}
			installed, skipped, err := flextool.Install(&a.cfg)
			for _, name := range installed {
				fmt.Println("driver/" + name + " installed")
			}
			for _, name := range skipped {
				warn("driver/" + name + " is somebody else's, and was left as it is")
			}
			return err
		},
	}
}

func (a *app) flexShim() *cobra.Command {
	return &cobra.Command{
		Use: "shim DRIVER -- VERB [ARG...]", Args: takes(1, -1), Hidden: true,
		Short: "Answer one FlexVolume call from a kubelet; the drivers that flex install writes run this",
		RunE: func(cmd *cobra.Command, args []string) error {
			return exitStatus(flextool.Shim(cmd.Context(), &a.cfg, args[0], args[1:], os.Stdout))
		},
	}
}
