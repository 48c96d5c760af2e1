package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newUndoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo (NAME | delivery/NAME)",
		Short: "Go back to an earlier version, without the steps, or pin a Delivery to an earlier revision",
		Long: `Go back to an earlier version, without the steps.

In a run or after a rollback, this sets the Deployment's template back to the stable version.
Otherwise it releases the version that was stable before, which needs the RBAC verb promote on
rolloutruns. Git or Helm will bring the newer template back unless you revert it there too.

A Delivery is pinned to its last healthy revision before this one, which is then applied like any
other, steps included. It stays pinned until perch resume.`,
	}
	to := cmd.Flags().Int64("to", 0, "The number of the run that promoted the version, from perch history; 0 is the version before run 1. For a Delivery, the number of a revision")
	number := func() *int64 {
		if !cmd.Flags().Changed("to") {
			return nil
		}
		return to
	}
	flags := onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error { return s.Undo(ctx, name, number()) })
	flags.onDelivery = func(ctx context.Context, s *cli.Session, name string) error {
		return s.UndoDelivery(ctx, name, number())
	}
	flags.addTimeout(cmd, 5*time.Minute, "the new run to start, or the revision to be applied")
	return cmd
}
