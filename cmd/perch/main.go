// Command perch is the Perch controller and its command line.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/delivery"
	"github.com/perch-delivery/perch/delivery/agent/opentofu"
	"github.com/perch-delivery/perch/internal/cli"
)

func main() {
	delivery.RenderIfChild()
	opentofu.RunIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := asInvoked(newRootCommand(), os.Args).ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "perch:", err)
		os.Exit(cli.ExitCode(err))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "perch",
		Short:         "Progressive delivery for Kubernetes: try each release on live traffic, then promote it or roll it back",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newAgentCommand(),
		newAlertCommand(),
		newControllerCommand(),
		newDeliveryControllerCommand(),
		newExportCommand(),
		newPushCommand(),
		newReplayCommand(),
		newVersionCommand(),
	)
	root.AddGroup(&cobra.Group{ID: "policies", Title: "Write and check policies:"})
	for _, cmd := range []*cobra.Command{newInitCommand(), newPlanCommand(), newRehearseCommand(), newLintCommand(), newImportCommand()} {
		cmd.GroupID = "policies"
		root.AddCommand(cmd)
	}
	root.AddGroup(&cobra.Group{ID: "releases", Title: "Follow and steer releases:"})
	for _, cmd := range []*cobra.Command{
		newStatusCommand(), newHistoryCommand(), newWaitCommand(), newDashboardCommand(), newApplyCommand(),
		newApproveCommand(), newPromoteCommand(), newPauseCommand(), newResumeCommand(), newAbortCommand(),
		newRetryCommand(), newRestartCommand(), newUndoCommand(), newFreezeCommand(), newUnfreezeCommand(), newUnlockCommand(),
	} {
		cmd.GroupID = "releases"
		root.AddCommand(cmd)
	}
	root.AddGroup(&cobra.Group{ID: "installation", Title: "Look after Perch itself:"})
	for _, cmd := range []*cobra.Command{newInstallCommand(), newDoctorCommand(), newClusterCommand(), newHostCommand(), newDetachCommand(), newUninstallCommand()} {
		cmd.GroupID = "installation"
		root.AddCommand(cmd)
	}
	return root
}
