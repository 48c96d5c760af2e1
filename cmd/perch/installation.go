package main

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/internal/cli"
	"github.com/perch-delivery/perch/internal/cli/install"
)

// onInstallation makes cmd act on Perch itself. It gives run the user's namespace, and takes the arguments of onPolicy.
func onInstallation(cmd *cobra.Command, run func(ctx context.Context, perch *install.Installation, namespace string) error) *clusterFlags {
	home := cmd.Flags().String("controller-namespace", "", "Namespace that Perch is installed in; found if you may list leases, or else perch-system")
	var f *clusterFlags
	f = onPolicy(cmd, func(ctx context.Context, s *cli.Session, _ string) error {
		log.SetLogger(logr.Discard()) // Without a logger, controller-runtime prints a stack trace after 30 seconds.
		cluster, err := f.kubeconfig().ClientConfig()
		if err != nil {
			return err
		}
		perch, err := install.Connect(ctx, cluster, *home, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return run(ctx, perch, s.Namespace)
	})
	return f
}

// clusterWide is for a command that has neither an argument nor a namespace.
func clusterWide(cmd *cobra.Command) {
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.Flag("namespace").Hidden = true
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the installation, and say how to fix it",
		Long: `Check the installation, and say how to fix it.

It changes nothing, skips the checks for which you lack the rights, and exits 1 if one fails.`,
	}
	var format cli.Format
	addFormat(cmd, &format, "Print the findings in place of text")
	onInstallation(cmd, func(ctx context.Context, perch *install.Installation, _ string) (err error) {
		report := perch.Doctor(ctx)
		if format == "" {
			err = report.Write(cmd.OutOrStdout())
		} else {
			err = format.Print(cmd.OutOrStdout(), report)
		}
		if err == nil && !report.Healthy() {
			return errors.New("the installation is not healthy")
		}
		return err
	}).addTimeout(cmd, time.Minute, "all the checks")
	clusterWide(cmd)
	return cmd
}

func newDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach NAME",
		Short: "Free a workload while no controller is running",
		Long: `Free a workload while no controller is running, so that it can be deployed without Perch.

If a run is in progress, this removes the candidate's traffic, waits for its open requests, and
then stops its pods. A workload whose template was never promoted stays held, and the
command says how to resume it. The policy is kept, so the controller guards the workload again when it is back.

It acts in the controller's place, so it needs an administrator's rights.`,
		Example: "  perch detach checkout -n shop",
	}
	onInstallation(cmd, func(ctx context.Context, perch *install.Installation, namespace string) error {
		return perch.Detach(ctx, types.NamespacedName{Namespace: namespace, Name: cmd.Flags().Arg(0)})
	}).addTimeout(cmd, 15*time.Minute, "traffic to drain and pods to stop")
	return cmd
}

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop the controller, remove its webhooks and detach every policy",
		Long: `Stop the controller, remove its webhooks and detach every policy, in all namespaces.

It refuses while a workload is held, restarts none of your pods, and keeps the policies and their history.
helm uninstall runs this first. With --delete-release, it needs no Helm to remove the rest of what perch install made.`,
		Example: "  perch uninstall --delete-release",
	}
	var removal install.Removal
	cmd.Flags().BoolVar(&removal.Release, "delete-release", false, "Then delete the Helm release with its objects and values, as helm uninstall does")
	cmd.Flags().BoolVar(&removal.CRDs, "delete-crds", false, "Then delete the release and the CRDs, and with them every policy, run, channel, Delivery and pipeline")
	onInstallation(cmd, func(ctx context.Context, perch *install.Installation, _ string) error {
		return perch.Remove(ctx, removal)
	}).addTimeout(cmd, 4*time.Minute, "it to finish")
	clusterWide(cmd)
	return cmd
}
