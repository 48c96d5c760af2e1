package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait for the verdict on the Deployment's current template",
		Long: `Wait for the verdict on the Deployment's current template.

Exit codes:
  0  promoted, or there was nothing to release
  1  the command failed
  2  rolled back
  3  timed out; the release goes on
  4  superseded by another template
  5  stalled for another reason, and needs a person`,
		Example: "  kubectl set image deployment/checkout app=checkout:v2 && perch wait checkout --timeout 30m",
	}
	flags := onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error { return s.Wait(ctx, name) })
	flags.addTimeout(cmd, 0, "the verdict")
	return cmd
}
