package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [NAME]",
		Short: "List past runs and their verdicts",
	}
	var format cli.Format
	onPolicies(cmd, &format, func(ctx context.Context, s *cli.Session, name string) error { return s.History(ctx, name, format) })
	return cmd
}
