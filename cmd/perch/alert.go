package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newAlertCommand() *cobra.Command {
	test := &cobra.Command{
		Use:   "test CHANNEL",
		Short: "Send a test alert, and say whether it arrived",
		Long: `Send a test alert, and say whether it arrived.

The controller sends it, with the credentials and over the network path of a real one.
On PagerDuty it opens an alert of severity info, which is resolved after a minute.
It needs the RBAC verbs get and patch on alertchannels.`,
	}
	flags := onPolicy(test, func(ctx context.Context, s *cli.Session, name string) error { return s.TestAlert(ctx, name) })
	flags.addTimeout(test, time.Minute, "the result")
	test.ValidArgsFunction = cobra.NoFileCompletions
	test.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("give the name of one channel: kubectl get alertchannels -A lists them")
		}
		return nil
	}
	cmd := &cobra.Command{
		Use:   "alert",
		Short: "Check alert channels",
		// Without these, a misspelt subcommand would print help and exit 0.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(test)
	return cmd
}
