package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newRehearseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rehearse SERVICE",
		Short: "Release the running version against itself, to see whether Perch works with your gateway and metrics",
		Long: `Starts a copy of the running version, gives it a little real traffic, takes that back and removes the copy.
It reports whether the gateway took the weights, what the metrics can see, and what a broken release would cost.
It promotes nothing and leaves nothing behind. The Service needs no policy, but it needs requests.`,
		Example: `  perch rehearse checkout -n shop
  perch rehearse checkout -n shop --limit 15m   # a quiet Service`,
	}
	var format cli.Format
	cmd.Flags().VarP(&format, "output", "o", "Print the report as JSON or YAML")
	limit := cmd.Flags().Duration("limit", 3*time.Minute, "How long to wait for the first requests, and then for enough of them; from 10s to 1h")
	onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error {
		return s.Rehearse(ctx, name, *limit, format, cmd.ErrOrStderr())
	})
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) != 1 || args[0] == "":
			return errors.New("give one Service, or a Deployment as deployment/NAME: perch status lists them")
		case *limit < 10*time.Second || *limit > time.Hour:
			return errors.New("--limit must be from 10s to 1h")
		}
		return nil
	}
	return cmd
}
