package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart NAME",
		Short: "Replace the pods of the stable version",
		Long: `Replace the pods of the stable version.

Between releases this is kubectl rollout restart: a run takes the new pods through the steps.
While the Deployment is held, in a run or after a rollback, the stable pods are evicted one at a
time instead, so that the held version is not released.`,
	}
	force := cmd.Flags().Bool("force", false, "Evict a held Deployment's only pod, although that is an outage")
	flags := onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error { return s.Restart(ctx, name, *force) })
	flags.addTimeout(cmd, 30*time.Minute, "all replacements")
	return cmd
}
