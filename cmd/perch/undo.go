package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newUndoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo NAME",
		Short: "Go back to an earlier version, without the steps",
		Long: `Go back to an earlier version, without the steps.

In a run or after a rollback, this sets the Deployment's template back to the stable version.
Otherwise it releases the version that was stable before, which needs the RBAC verb promote on
rolloutruns. Git or Helm will bring the newer template back unless you revert it there too.`,
	}
	to := cmd.Flags().Int64("to", 0, "The number of the run that promoted the version, from perch history; 0 is the version before run 1")
	flags := onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error {
		if !cmd.Flags().Changed("to") {
			return s.Undo(ctx, name, nil)
		}
		return s.Undo(ctx, name, to)
	})
	flags.addTimeout(cmd, 5*time.Minute, "the new run to start")
	return cmd
}
