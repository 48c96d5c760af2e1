package main

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/internal/cli"
	"github.com/perch-delivery/perch/internal/cli/install"
)

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade Perch, and find the gateway and its metrics",
		Long: `Install or upgrade Perch, and find the gateway and its metrics.

It applies the CRDs and the chart that is built into this program, as a Helm release. It says what it found
and why it chose it. If several answers fit, it lists them and changes nothing. It then waits for the pods,
and ends with the checks of perch doctor. It is safe to repeat, and keeps the values that were set before.

No image is published: push the one that make dist writes, and name it with --image.`,
		Example: `  perch install --image registry.example.com/perch:0.1.0
  perch install --prometheus http://prometheus.monitoring:9090 --preset istio --dry-run
  perch install --set delivery.enabled=true`,
	}
	var setup install.Setup
	var values install.ValueFlags
	flags := cmd.Flags()
	flags.StringVar(&values.Image, "image", "", "Image that the nodes can pull, as NAME[:TAG][@DIGEST]; needed the first time")
	flags.StringVar(&values.Prometheus, "prometheus", "", "URL at which the controller reaches Prometheus (default: found in the cluster)")
	flags.StringVar(&values.Preset, "preset", "", "Which request metrics to read, such as traefik or istio (default: from the series, or else the gateway)")
	flags.StringArrayVarP(&values.Files, "values", "f", nil, "File with values of the chart, or - for standard input")
	flags.StringArrayVar(&values.Set, "set", nil, "Values of the chart, as with Helm: KEY=VALUE,KEY=VALUE. The value null removes one")
	flags.StringArrayVar(&values.SetString, "set-string", nil, "The same, with each value taken as text")
	flags.BoolVar(&setup.ResetValues, "reset-values", false, "Drop the values that were set or found before")
	flags.BoolVar(&setup.DryRun, "dry-run", false, "Say what was found and what would be applied, and change nothing")
	flags.DurationVar(&setup.Timeout, "timeout", 5*time.Minute, "How long to wait for the pods; 0 means no limit")
	var f *clusterFlags
	f = onPolicy(cmd, func(ctx context.Context, _ *cli.Session, _ string) (err error) {
		log.SetLogger(logr.Discard()) // Without a logger, controller-runtime prints a stack trace after 30 seconds.
		if setup.Values, err = values.Read(cmd.InOrStdin()); err != nil {
			return err
		}
		cluster, _, err := f.cluster()
		if err != nil {
			return err
		}
		// Here -n is Perch's own namespace, so neither the kubeconfig's nor the next command has to do with it.
		setup.Namespace, f.overrides.Context.Namespace = f.overrides.Context.Namespace, ""
		setup.Scope = f.scope()
		return setup.Run(ctx, cluster, cmd.OutOrStdout())
	})
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.Flag("namespace").Usage = "Namespace to install Perch in (default: where it is, or else " + install.DefaultNamespace + ")"
	return cmd
}
