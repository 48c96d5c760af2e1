package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/ops"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// History prints the runs of one policy, or without a name of all policies, oldest first.
func (s *Session) History(ctx context.Context, name string, format Format) error {
	if name != "" {
		policy, err := s.Policy(ctx, name)
		if err != nil {
			return err
		}
		name = policy.Name
	}
	runs, err := s.Runs(ctx, name)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, pointers(runs))
	case len(runs) == 0:
		s.say("No run is on record in %s. One starts when a guarded workload's pod template changes.", s.place())
		return nil
	}
	s.table(s.runRows(runs))
	return nil
}

// runRows adds a COMMIT column only if a Delivery started one of the runs.
func (s *Session) runRows(runs []config.RolloutRun) [][]string {
	rows := [][]string{s.row("NAMESPACE", "POLICY", "RUN", "CHANGE", "PHASE", "AGE", "TOOK", "WHY")}
	policyOf := func(run *config.RolloutRun) string { return run.Namespace + "/" + run.Spec.PolicyName }
	samePolicy := map[string][]config.RolloutRun{}
	for _, run := range runs {
		samePolicy[policyOf(&run)] = append(samePolicy[policyOf(&run)], run)
	}
	for _, run := range runs {
		took := describe.None
		if run.Status.EndedAt != nil {
			took = describe.Elapsed(run.CreationTimestamp.Time, run.Status.EndedAt.Time)
		}
		phase := phaseOf(&run)
		if run.Status.Phase == config.PhasePromoted && ops.Undone(run.Spec.Candidate, samePolicy[policyOf(&run)]) {
			phase += ", undone"
		}
		rows = append(rows, s.row(run.Namespace, run.Spec.PolicyName, strconv.FormatInt(run.Spec.Number, 10), describe.ChangeOf(&run).String(),
			phase, describe.Elapsed(run.CreationTimestamp.Time, s.Clock.Now()), took, aftermath(&run)+why(&run)))
	}
	if slices.ContainsFunc(runs, func(run config.RolloutRun) bool { return run.Spec.Origin != nil }) {
		column := len(rows[0]) - 1
		rows[0] = slices.Insert(rows[0], column, "COMMIT")
		for i, run := range runs {
			rows[i+1] = slices.Insert(rows[i+1], column, describe.Commit(cmp.Or(run.Spec.Origin, &config.Origin{}).Commit))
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

// aftermath says what a run's verdict does not.
func aftermath(run *config.RolloutRun) string {
	switch {
	case run.Annotations[keys.Fault] != "":
		return "failed after its promotion; "
	case run.Spec.Undo:
		return "an undo; "
	}
	return ""
}
