package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli/forecast"
	"github.com/perch-delivery/perch/internal/cli/rehearsal"
	"github.com/perch-delivery/perch/internal/ops"
	"github.com/perch-delivery/perch/internal/text/plain"
)

// Rehearse releases the running version against itself, and prints what that showed. Its progress goes to remarks.
func (s *Session) Rehearse(ctx context.Context, name string, limit time.Duration, format Format, remarks io.Writer) error {
	policy, effective, err := s.rehearsable(ctx, name)
	if err != nil {
		return err
	}
	said := ""
	run, err := s.Client.Rehearse(ctx, policy, limit, func(run *config.RolloutRun) {
		if message := run.Status.Message; message != said && !run.Status.Phase.Ended() {
			said = message
			fmt.Fprintln(remarks, s.Clock.Now().Format(time.TimeOnly), plain.Line(message))
		}
	})
	if err != nil {
		// The command may have been interrupted, and the request must still be withdrawn.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		if s.CancelRehearsal(ctx, policy) == nil && run != nil {
			fmt.Fprintln(remarks, "The rehearsal is cancelled. The controller gives stable all traffic, and removes the copy.")
		}
		return err
	}
	report := rehearsal.Explain(run, *effective)
	cleared := s.EndRehearsal(ctx, policy)
	if format != "" {
		err = format.Print(s.out, report)
	} else {
		s.sayRehearsal(report, cleared == nil)
	}
	if err = cmp.Or(err, cleared); err == nil && !report.Passed {
		return &ExitError{exitProblems, "the rehearsal did not pass"}
	}
	return err
}

// rehearsable finds the policy, or makes a temporary one, and gives the spec that a release would follow.
// It refuses a workload that a rehearsal could harm.
func (s *Session) rehearsable(ctx context.Context, name string) (*config.RolloutPolicy, *config.RolloutPolicySpec, error) {
	f := &forecast.Forecaster{WithoutMetrics: true}
	if err := s.prepare(f); err != nil {
		return nil, nil, err
	}
	policy, err := s.PolicyToRehearse(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if policy == nil {
		draft, err := f.Draft(ctx, s.Namespace, name)
		if err != nil {
			return nil, nil, err
		}
		policy = ops.TemporaryPolicy(draft.Policy)
	}
	seen, err := f.Forecast(ctx, policy)
	if err != nil {
		return nil, nil, err
	}
	if why := rehearsal.Obstacle(seen.Outlook); why != "" {
		return nil, nil, errors.New(why)
	}
	return policy, cmp.Or(seen.Effective, &policy.Spec), nil
}

func (s *Session) sayRehearsal(report rehearsal.Report, cleared bool) {
	var rows [][]string
	for _, f := range report.Findings {
		if rows = append(rows, []string{string(f.Result), f.Check, f.Message}); f.Fix != "" {
			rows = append(rows, []string{"", "", "Fix: " + f.Fix})
		}
	}
	s.table(rows)
	if cleared {
		s.say("")
		s.say("Nothing was promoted, and nothing is left behind once the copy has shut down.")
	}
}
