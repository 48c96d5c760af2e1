package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newPauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause NAME",
		Short: "Keep a run at its step",
		Long: `Keep a run at its step.

The run is still judged, and can still roll back. It needs the RBAC verb pause on rolloutruns.`,
	}
	onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error { return s.Pause(ctx, name) })
	return cmd
}
