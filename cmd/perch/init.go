package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/internal/cli"
)

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init SERVICE",
		Short: "Print a policy that fits a Service's routes and traffic",
		Example: `  perch init checkout -n shop > policy.yaml
  perch init checkout -n shop | kubectl apply -f -`,
	}
	newForecaster := addPrometheus(cmd)
	onPolicy(cmd, func(ctx context.Context, s *cli.Session, service string) error {
		f, err := newForecaster()
		if err != nil {
			return err
		}
		return s.Init(ctx, service, f, cmd.ErrOrStderr())
	})
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("give the name of one Service: kubectl get services lists them")
		}
		return nil
	}
	return cmd
}
