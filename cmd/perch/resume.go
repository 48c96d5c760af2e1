package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume NAME",
		Short: "Let a paused run go on",
		Long: `Let a paused run go on.

It needs the RBAC verb pause on rolloutruns.`,
	}
	onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error { return s.Resume(ctx, name) })
	return cmd
}
