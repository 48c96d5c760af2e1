package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NAME | delivery/NAME]",
		Short: "Show what Perch is doing, and why",
		Example: `  perch status -A                # every policy and Delivery at a glance
  perch status checkout          # steps, measurements, checks and what to do next
  perch status checkout --watch  # a line for each change
  perch status delivery/shop     # sync state, commit, resources, and the plan or drift`,
	}
	var format cli.Format
	watch := cmd.Flags().BoolP("watch", "w", false, "Print a line whenever something changes")
	flags := onPolicies(cmd, &format, func(ctx context.Context, s *cli.Session, name string) error {
		if *watch {
			return s.Watch(ctx, name, format)
		}
		return s.Status(ctx, name, format)
	})
	flags.onDelivery = func(ctx context.Context, s *cli.Session, name string) error {
		if *watch {
			return s.WatchDelivery(ctx, name, format)
		}
		return s.DeliveryStatus(ctx, name, format)
	}
	return cmd
}
