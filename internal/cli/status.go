package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// Status prints one policy and its latest run in full, or without a name a line for each policy, Delivery and pipeline.
func (s *Session) Status(ctx context.Context, name string, format Format) error {
	if name == "" {
		return s.overview(ctx, format)
	}
	r, err := s.WithRun(ctx, name)
	switch {
	case err != nil:
		return err
	case format != "" && r.Run == nil:
		return s.listStatus(ctx, format, beside{}, r.Policy)
	case format != "":
		return s.listStatus(ctx, format, beside{}, r.Policy, r.Run)
	}
	s.sayFreezes(ctx)
	r.NoUndo = s.RefusesUndo(ctx, r)
	s.printRelease(r)
	return nil
}

func (s *Session) overview(ctx context.Context, format Format) error {
	policies, err := s.Policies(ctx)
	if err != nil {
		return err
	}
	deliveries, err := s.Deliveries(ctx)
	if err != nil {
		return err
	}
	pipelines, err := s.Pipelines(ctx)
	if err != nil {
		return err
	}
	unguarded, err := s.Unguarded(ctx, policies)
	if err != nil {
		return err
	}
	unconnected, err := s.UnconnectedClusters(ctx)
	switch {
	case err != nil:
		return err
	case format != "":
		more := beside{Deliveries: pointers(deliveries), Pipelines: pointers(pipelines), UnconnectedClusters: pointers(unconnected), Unguarded: unguarded}
		return s.listStatus(ctx, format, more, pointers(policies)...)
	}
	s.sayFreezes(ctx)
	s.listPolicies(policies)
	s.listDeliveries(deliveries)
	s.listPipelines(pipelines)
	s.listUnconnected(unconnected)
	s.listUnguarded(unguarded)
	return nil
}

func (s *Session) listPolicies(policies []config.RolloutPolicy) {
	if len(policies) == 0 {
		s.say("There is no RolloutPolicy in %s.", s.place())
		return
	}
	rows := [][]string{s.row("NAMESPACE", "NAME", "STATUS", "STABLE", "WEIGHT", "RUN", "WHY")}
	for _, policy := range policies {
		state, stable, weight := describe.PolicyState(&policy), describe.None, describe.None
		if policy.Status.Accepted != nil {
			stable = describe.Version(*policy.Status.Accepted)
		}
		if policy.Status.Weight > 0 {
			weight = fmt.Sprintf("%g%%", policy.Status.Weight)
		}
		rows = append(rows, s.row(policy.Namespace, policy.Name, state.Reason, stable, weight, cmp.Or(policy.Status.Run, describe.None), state.Message))
	}
	s.table(rows)
}

// maxUnguarded keeps a large cluster's list from pushing its policies off the screen.
const maxUnguarded = 20

func (s *Session) listUnguarded(all []ops.Unguarded) {
	if len(all) == 0 {
		return
	}
	// The paused ones come first, so that the limit does not hide them.
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b ops.Unguarded) int { return min(1, len(b.Paused)) - min(1, len(a.Paused)) })
	rows := [][]string{s.row("NAMESPACE", "UNGUARDED", "NOTE")}
	for _, u := range all[:min(len(all), maxUnguarded)] {
		note := cmp.Or(u.Paused, describe.None)
		if u.Owner != "" {
			note = strings.TrimSuffix("owned by "+u.Owner+"; "+u.Paused, "; ")
		}
		rows = append(rows, s.row(u.Namespace, workloads.Argument(u.Workload), note))
	}
	s.say("")
	s.table(rows)
	if more := len(all) - maxUnguarded; more > 0 {
		s.say("And %d more, which -o json lists.", more)
	}
	if !slices.ContainsFunc(all, func(u ops.Unguarded) bool { return u.Owner == "" }) {
		return
	}
	scope := s.Scope
	if s.Namespace == "" {
		scope = " -n NAMESPACE" + scope
	}
	s.say("To write their policies: perch init --all%s", scope)
}

func (s *Session) printRelease(r ops.Release) {
	s.table(s.summary(r))
	if r.Run != nil {
		m := r.Run.Status.Measurements
		s.sections("", s.stepRows(r.Run))
		s.sections(describe.WhenMeasured(r.Run, s.Clock.Now()), measurementRows(m), podRows(m), checkRows(m))
		s.sections("", hookRows(r.Run))
	}
	s.sections("", s.nextRows(r))
}

// sections prints the tables that have more than a heading, with a caption, if there is one, above the first.
func (s *Session) sections(caption string, tables ...[][]string) {
	for _, rows := range tables {
		if len(rows) < 2 {
			continue
		}
		if s.say(""); caption != "" {
			s.say("%s:", caption)
			caption = ""
		}
		s.table(rows)
	}
}

func (s *Session) summary(r ops.Release) [][]string {
	state := describe.PolicyState(r.Policy)
	rows := [][]string{
		{"Policy", fmt.Sprintf("%s/%s (%s)", r.Policy.Namespace, r.Policy.Name, describe.Guarded(r.Policy))},
		{"Status", state.Reason + ": " + state.Message},
	}
	if r.Policy.Status.Method != "" {
		rows = append(rows, []string{"Method", describe.Strategy(r.Policy)})
	}
	shared := r.Policy.Status.Shared
	if r.Active() {
		shared = r.Run.Spec.Shared
	}
	rows = append(rows, sharedRows("Shared", "Raised", shared)...)
	if accepted := r.Policy.Status.Accepted; accepted != nil {
		rows = append(rows, []string{"Stable", fmt.Sprintf("%s (%s)", strings.Join(accepted.Images, ", "), accepted.Hash)})
	}
	if watch := r.Policy.Status.Watch; watch != nil && watch.Bake != nil {
		rows = append(rows, []string{"Baking", describe.Bake(watch.Bake)})
	} else if watch != nil && watch.Fault == nil && !r.Active() {
		rows = append(rows, []string{"Watched", "for another " + describe.Elapsed(s.Clock.Now(), watch.Until.Time)})
	}
	if r.Run == nil {
		return rows
	}
	return append(rows, s.runSummary(r)...)
}

func (s *Session) runSummary(r ops.Release) (rows [][]string) {
	status, state := r.Run.Status, describe.PolicyState(r.Policy)
	rows = append(rows, []string{"Run", fmt.Sprintf("%s, %s: %s, started %s ago", r.Run.Name, describe.ChangeOf(r.Run), phaseOf(r.Run), describe.Elapsed(r.Run.CreationTimestamp.Time, s.Clock.Now()))})
	if origin := r.Run.Spec.Origin; origin != nil {
		rows = append(rows, []string{"Commit", fmt.Sprintf("%s (revision %d of Delivery %s)", describe.Commit(origin.Commit), origin.Number, origin.Delivery)})
	}
	if r.Active() && r.Run.Spec.Method == config.MethodPodCount {
		rows = append(rows, []string{"Weight", fmt.Sprintf("%g%% of the ready pods are the candidate's", status.Weight)})
	} else if r.Active() {
		rows = append(rows, []string{"Weight", fmt.Sprintf("%g%% to the candidate", status.Weight)})
	}
	if r.Active() && !strings.Contains(state.Message, status.Message) {
		rows = append(rows, []string{"Waiting", status.Message})
	}
	if m := status.Measurements; m != nil && m.Source != "" {
		rows = append(rows, []string{"Counted in", m.Source})
	}
	if status.Verdict != nil {
		rows = append(rows, []string{"Verdict", fmt.Sprintf("%s (%s): %s", status.Verdict.Outcome, status.Verdict.Reason, status.Verdict.Message)})
	}
	return rows
}

func (s *Session) stepRows(run *config.RolloutRun) [][]string {
	rows := [][]string{{"STEP", "CANDIDATE GETS", "FOR", "STATE", "NOTES"}}
	for i, step := range steps.OfRun(run) {
		var record config.StepStatus
		if i < len(run.Status.Steps) {
			record = run.Status.Steps[i]
		}
		var notes []string
		if record.Result != "" {
			notes = append(notes, record.Result)
		}
		if approval := describe.Approval(run, int32(i+1)); approval != nil {
			notes = append(notes, approved(approval))
		} else if step.Approval {
			notes = append(notes, "needs approval")
		}
		rows = append(rows, []string{strconv.Itoa(i + 1), step.String(), describe.Duration(step.For), s.stepState(run, int32(i+1), record), strings.Join(notes, "; ")})
	}
	return rows
}

func (s *Session) stepState(run *config.RolloutRun, number int32, record config.StepStatus) string {
	verdict := run.Status.Verdict
	promoted := verdict != nil && verdict.Outcome == config.PhasePromoted
	switch {
	case record.StartedAt == nil && promoted:
		return "skipped"
	case record.StartedAt == nil && verdict == nil && number == run.Status.Step:
		return "starting"
	case record.StartedAt == nil:
		return describe.None
	case record.EndedAt == nil:
		return "running for " + describe.Elapsed(record.StartedAt.Time, s.Clock.Now())
	case number < run.Status.Step || verdict == nil || promoted && !run.Spec.Promote:
		return "passed in " + describe.Elapsed(record.StartedAt.Time, record.EndedAt.Time)
	}
	return "stopped after " + describe.Elapsed(record.StartedAt.Time, record.EndedAt.Time)
}

func measurementRows(m *config.Measurements) [][]string {
	if m == nil || !describe.HasRequests(m) && len(m.Candidate.Queries) == 0 {
		return nil
	}
	queries := slices.AppendSeq(slices.Collect(maps.Keys(m.Candidate.Queries)), maps.Keys(m.Stable.Queries))
	slices.Sort(queries)
	queries = slices.Compact(queries)
	header := []string{"VERSION", "REQUESTS", "ERRORS", "ERROR RATE", "AVAILABILITY", "P50", "P90", "P95", "P99"}
	clientErrors := m.Candidate.ClientErrors+m.Stable.ClientErrors > 0
	if clientErrors {
		header = append(header, "CLIENT ERRORS")
	}
	row := func(name string, v config.VersionMeasurements) []string {
		cells := []string{name, strconv.FormatInt(v.Requests, 10), strconv.FormatInt(v.Errors, 10), describe.Percent(v.ErrorRate), describe.Percent(v.Availability),
			describe.Latency(v.P50), describe.Latency(v.P90), describe.Latency(v.P95), describe.Latency(v.P99)}
		if clientErrors {
			cells = append(cells, strconv.FormatInt(v.ClientErrors, 10))
		}
		for _, query := range queries {
			cells = append(cells, cmp.Or(v.Queries[query], describe.None))
		}
		return cells
	}
	return [][]string{
		append(header, queries...),
		row("candidate", m.Candidate),
		row(stableName(m), m.Stable),
	}
}

func podRows(m *config.Measurements) [][]string {
	measures := describe.PodMeasures(m)
	if len(measures) == 0 {
		return nil
	}
	rows := [][]string{{"VERSION"}, {"candidate"}, {"stable"}}
	for _, measure := range measures {
		for i, cell := range []string{strings.ToUpper(measure.Name), measure.Candidate, measure.Stable} {
			rows[i] = append(rows[i], cell)
		}
	}
	return rows
}

func stableName(m *config.Measurements) string {
	if m.StableFromPast {
		return "stable (earlier)"
	}
	return "stable"
}

func checkRows(m *config.Measurements) [][]string {
	if m == nil {
		return nil
	}
	rows := [][]string{{"CHECK", "STATE", "DETAIL"}}
	for _, check := range m.Checks {
		state := string(check.State)
		if check.ObserveOnly {
			state += " (observed only)"
		}
		rows = append(rows, []string{check.Name, state, check.Message})
	}
	return rows
}

func hookRows(run *config.RolloutRun) [][]string {
	rows := [][]string{{"HOOK", "STATE", "ATTEMPTS", "LAST ANSWER"}}
	for _, hook := range run.Status.Hooks {
		rows = append(rows, []string{describe.HookName(hook), string(hook.State), strconv.Itoa(int(hook.Attempts)), hook.Message})
	}
	return rows
}

// nextRows offers the commands that make sense now.
func (s *Session) nextRows(r ops.Release) [][]string {
	rows := [][]string{{"NEXT", ""}}
	// With --run-uid, a command that is pasted later cannot change a newer run.
	steer := func(verb, purpose string) {
		command := s.Command(verb, r.Policy)
		if r.Run != nil && (r.Active() || r.Run.Name == r.Policy.Status.Rejected.Run) {
			command += " --run-uid " + string(r.Run.UID)
		}
		rows = append(rows, []string{command, purpose})
	}
	undo := func(purpose string) {
		if !r.NoUndo {
			rows = append(rows, []string{s.UndoCommand(r), purpose})
		}
	}
	switch {
	case !r.Active() && r.Policy.Status.Rejected != nil:
		steer("retry", "try the same version again")
		undo("set the " + describe.Kind(r.Policy) + "'s template back to the stable version")
	case !r.Active() && r.Policy.Status.Watch != nil && r.Policy.Status.Watch.Fault != nil:
		undo("go back to the previous version")
	case !r.Active():
	case r.Run.Status.Verdict != nil:
		rows = append(rows, []string{s.Command("wait", r.Policy), "wait until the verdict is carried out"})
	default:
		switch r.Run.Status.Reason {
		case config.ReasonAwaitingApproval:
			steer("approve", fmt.Sprintf("let it past step %d", r.Run.Status.Step))
		case config.ReasonHeldWithoutData:
			steer("promote", "release it without evidence")
		case config.ReasonStableDown:
			steer("promote", "keep the candidate, since stable has no ready pod")
		default:
			rows = append(rows, []string{s.watchCommand(r.Policy), "follow the run"})
		}
		if r.Run.Spec.Paused {
			steer("resume", "let it continue")
		}
		steer("abort", "roll it back")
	}
	return rows
}
