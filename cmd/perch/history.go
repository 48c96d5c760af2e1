package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [NAME | delivery/NAME]",
		Short: "List past runs and their verdicts, or a Delivery's revisions",
	}
	var format cli.Format
	flags := onPolicies(cmd, &format, func(ctx context.Context, s *cli.Session, name string) error { return s.History(ctx, name, format) })
	flags.onDelivery = func(ctx context.Context, s *cli.Session, name string) error {
		return s.DeliveryHistory(ctx, name, format)
	}
	return cmd
}
