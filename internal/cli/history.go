package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/perch-delivery/perch/config"
)

// History prints the runs of one policy, or with no name of all, oldest first.
func (s *Session) History(ctx context.Context, name string, format Format) error {
	if name != "" {
		policy, err := s.policy(ctx, name)
		if err != nil {
			return err
		}
		name = policy.Name
	}
	runs, err := s.runs(ctx, name)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, pointers(runs))
	case len(runs) == 0:
		s.say("No run is on record in %s. One starts when a guarded Deployment's pod template changes.", s.place())
		return nil
	}
	s.table(s.runRows(runs))
	return nil
}

// runRows has a column of commits only where a run came from one.
func (s *Session) runRows(runs []config.RolloutRun) [][]string {
	rows := [][]string{s.row("NAMESPACE", "POLICY", "RUN", "CHANGE", "PHASE", "AGE", "TOOK", "WHY")}
	for _, run := range runs {
		took := none
		if run.Status.EndedAt != nil {
			took = span(run.CreationTimestamp.Time, run.Status.EndedAt.Time)
		}
		rows = append(rows, s.row(run.Namespace, run.Spec.PolicyName, strconv.FormatInt(run.Spec.Number, 10), changeOf(&run),
			phaseOf(&run), span(run.CreationTimestamp.Time, s.clock.Now()), took, why(&run)))
	}
	if slices.ContainsFunc(runs, func(run config.RolloutRun) bool { return run.Spec.Origin != nil }) {
		column := len(rows[0]) - 1
		rows[0] = slices.Insert(rows[0], column, "COMMIT")
		for i, run := range runs {
			rows[i+1] = slices.Insert(rows[i+1], column, commitOf(cmp.Or(run.Spec.Origin, &config.Origin{}).Commit))
		}
	}
	return rows
}

func phaseOf(run *config.RolloutRun) string {
	if run.Status.Phase == "" {
		return string(config.PhasePreparing)
	}
	return string(run.Status.Phase)
}

func why(run *config.RolloutRun) string {
	if run.Status.Verdict != nil {
		return run.Status.Verdict.Message
	}
	return run.Status.Message
}
