package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli/forecast"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops"
)

var noon = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

func revision(version string) config.Revision {
	image := "registry.example/shop:" + version
	r := config.Revision{Hash: version, Images: []string{image}}
	r.Template.Spec.Containers = []corev1.Container{{Name: "app", Image: image}}
	return r
}

// scenario is a policy whose stable version is v1, and what has happened to it since.
type scenario struct {
	policy   config.RolloutPolicy
	template corev1.PodTemplateSpec
	runs     []config.RolloutRun
}

// play applies events: "v2" changes the template, and the other words are what Perch or a user does next.
func (w *scenario) play(events string) *scenario {
	if w.policy.Name == "" {
		w.policy.Name, w.policy.Status.Accepted, w.template = "shop", new(revision("v1")), revision("v1").Template
		w.setCondition(config.ConditionReady)
	}
	for _, event := range strings.Fields(events) {
		w.apply(event)
	}
	return w
}

func (w *scenario) apply(event string) {
	status, run := &w.policy.Status, &config.RolloutRun{}
	if len(w.runs) > 0 {
		run = &w.runs[len(w.runs)-1]
	}
	switch event {
	case "start":
		status.Runs++
		status.Run, status.Rejected = fmt.Sprint("shop-", status.Runs), nil
		_, version, _ := strings.Cut(w.template.Spec.Containers[0].Image, ":")
		w.runs = append(w.runs, config.RolloutRun{
			ObjectMeta: metav1.ObjectMeta{Name: status.Run, CreationTimestamp: metav1.NewTime(noon)},
			Spec:       config.RolloutRunSpec{Number: status.Runs, Stable: *status.Accepted, Candidate: revision(version)},
			Status:     config.RolloutRunStatus{Phase: config.PhaseProgressing, Step: 1},
		})
		w.setCondition(config.ConditionReconciling)
	case "Promoted", "RolledBack", "Superseded":
		run.Status.Verdict = &config.Verdict{Outcome: config.Phase(event), Message: "because"}
	case "commit":
		run.Status.CommittedAt = new(metav1.NewMicroTime(noon))
	case "end":
		switch run.Status.Phase = run.Status.Verdict.Outcome; run.Status.Phase {
		case config.PhasePromoted:
			status.Accepted = &run.Spec.Candidate
		case config.PhaseRolledBack:
			status.Rejected = &config.Rejection{Run: run.Name, Revision: run.Spec.Candidate}
		}
	case config.ConditionReady, config.ConditionStalled:
		w.setCondition(event)
	case "PausedByUser":
		w.setCondition(config.ConditionReady)
		status.Conditions[0].Reason = event
	case "retry":
		run.Spec.Retry = true
	case "forget":
		w.runs = nil
	case "edit":
		w.policy.Generation++
	case "config":
		metav1.SetMetaDataAnnotation(&w.template.ObjectMeta, keys.Config, "new")
	default:
		w.template, status.Rejected = revision(event).Template, nil
		w.setCondition(config.ConditionReconciling)
	}
}

func (w *scenario) setCondition(condition string) {
	w.policy.Status.Conditions = []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: condition}}
}

func (w *scenario) release() ops.Release {
	r := ops.Release{Policy: &w.policy, Workload: workloads.Of(&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: w.template}})}
	if len(w.runs) > 0 {
		r.Run = &w.runs[len(w.runs)-1]
	}
	return r
}

func TestHowAWaitEnds(t *testing.T) {
	const goesOn = -1
	for _, c := range []struct {
		before, after string
		want          int
	}{
		{"", "", 0},
		{"edit", "", goesOn},
		{"Stalled", "", ExitStalled},
		{"v2", "PausedByUser", ExitStalled},
		{"v2", "start", goesOn},
		{"v2", "start Promoted", goesOn},
		{"v2", "start Promoted end", goesOn},
		{"v2", "start Promoted end Ready", 0},
		{"v2 start Promoted end Ready", "", 0},
		{"v2", "start Promoted end Ready v3 start", 0},
		{"v2 start", "Promoted commit v3", goesOn},
		{"v2 start", "RolledBack Stalled", goesOn},
		{"v2 start", "RolledBack end Stalled", ExitRolledBack},
		{"v2 start RolledBack end Stalled", "", ExitRolledBack},
		{"v2 start RolledBack end Stalled forget", "", ExitRolledBack},
		{"v2 start", "RolledBack end Stalled v1 Ready", ExitRolledBack},
		{"v2 start RolledBack end Stalled v3", "", goesOn},
		{"v2 start RolledBack end Stalled v1", "Ready", 0},
		{"v2 start RolledBack end Stalled retry", "", goesOn},
		{"v2 start RolledBack end Stalled retry", "start Promoted end Ready", 0},
		{"v2 start RolledBack end Stalled v1 Ready v2", "start", goesOn},
		{"v2", "v3", ExitSuperseded},
		{"v2 start", "v1 Superseded end Ready", ExitSuperseded},
		{"v2 start", "v3 Superseded end start Promoted end Ready", ExitSuperseded},
		{"v2 start v3 Superseded v2", "end start Promoted end Ready", 0},
		{"v2", "config start", goesOn},
	} {
		w := new(scenario).play(c.before)
		a := awaitedIn(w.release())
		w.play(c.after)
		got := goesOn
		if end := a.end(w.release(), a.runAmong(w.runs)); end != nil {
			got = end.Code
		}
		if got != c.want {
			t.Errorf("%s | wait | %s: got %d, want %d", c.before, c.after, got, c.want)
		}
	}
}

func testSession() (*Session, *strings.Builder) {
	out := &strings.Builder{}
	return NewSession(&ops.Client{Namespace: "prod", Scope: " -n prod", Clock: clocktesting.NewFakeClock(noon)}, out), out
}

func TestStatusCannotSteerTheTerminal(t *testing.T) {
	const hostile = "\x1b]0;title\x07\r\n\tforged"
	r := new(scenario).play("v2 start").release()
	r.Run.Status.Reason, r.Run.Status.Message = config.ReasonAwaitingApproval, hostile
	r.Run.Status.Hooks = []config.HookStatus{{Name: "gate", Message: hostile}}
	r.Run.Status.Measurements = &config.Measurements{Checks: []config.CheckStatus{{Name: "slo", Message: hostile}}}
	s, out := testSession()
	s.printRelease(r)
	text := out.String()
	if strings.ContainsAny(text, "\x1b\x07\r\t") || strings.Count(text, "title   forged\n") != 3 || !strings.Contains(text, "perch approve shop -n prod") {
		t.Errorf("got:\n%s", text)
	}
}

func TestProgressPrintsEachChangeOnce(t *testing.T) {
	s, _ := testSession()
	progress := newProgressLog(s)
	run := new(scenario).play("v2 start").release().Run
	run.Spec.Policy = config.RolloutPolicySpec{}.WithDefaults()
	expect := func(want ...string) {
		t.Helper()
		if got := progress.ofRun(run); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if again := progress.ofRun(run); len(again) > 0 {
			t.Errorf("told again: %q", again)
		}
	}
	run.Status.Weight, run.Status.Message = 5, "step 1 of 3: judging"
	expect("12:00:00  shop-1  Started          shop:v1 → shop:v2", "12:00:00  shop-1  Step 1/3 5%      judging")
	run.Status.Measurements = &config.Measurements{
		Candidate: config.VersionMeasurements{Requests: 10, ErrorRate: "0.5", P99: "0.02"}, Stable: config.VersionMeasurements{Requests: 190, ErrorRate: "0"},
		EvidencePercent: 40,
	}
	expect("12:00:00  shop-1                   candidate 10 req, 50% errors, p99 20ms | stable 190 req, 0% errors, p99 - | evidence against 40%")
	run.Status.Phase, run.Status.Message = config.PhaseRollingBack, "errors"
	run.Status.Verdict = &config.Verdict{Outcome: config.PhaseRolledBack, Message: "errors"}
	expect("12:00:00  shop-1  Verdict          roll back: errors")
	run.Status.Message = "errors (draining)"
	expect("12:00:00  shop-1  RollingBack      draining")
	run.Status.Phase, run.Status.EndedAt = config.PhaseRolledBack, new(metav1.NewMicroTime(noon.Add(9*time.Second)))
	expect("12:00:00  shop-1  RolledBack       shop:v1 has all traffic; the run took 9s")
}

func TestStatusOffersTheCommandsThatFitTheRun(t *testing.T) {
	type run = config.RolloutRun
	const rolledBack = "v2 start RolledBack end Stalled"
	for _, c := range []struct {
		events string
		change func(*run)
		want   string
	}{
		{"v2 start", func(*run) {}, "status shop --watch, abort shop --run-uid u"},
		{"v2 start", func(r *run) { r.Status.Reason = config.ReasonAwaitingApproval }, "approve shop --run-uid u, abort shop --run-uid u"},
		{"v2 start", func(r *run) { r.Status.Reason = config.ReasonHeldWithoutData }, "promote shop --run-uid u, abort shop --run-uid u"},
		{"v2 start", func(r *run) { r.Spec.Paused = true }, "status shop --watch, resume shop --run-uid u, abort shop --run-uid u"},
		{"v2 start Promoted", func(*run) {}, "wait shop"},
		{"v2 start Promoted end Ready", func(*run) {}, ""},
		{rolledBack, func(*run) {}, "retry shop --run-uid u, undo shop"},
		{rolledBack, func(r *run) { r.Spec.Origin = &config.Origin{Delivery: "prod/store"} }, "retry shop --run-uid u, undo delivery/store"},
	} {
		r := new(scenario).play(c.events).release()
		r.Run.UID = "u"
		c.change(r.Run)
		s, _ := testSession()
		var commands []string
		for _, row := range s.nextRows(r)[1:] {
			commands = append(commands, strings.NewReplacer("perch ", "", s.Scope, "").Replace(row[0]))
		}
		if got := strings.Join(commands, ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.events, got, c.want)
		}
	}
}

func TestStatusOffersNoUndoThatWouldBeRefused(t *testing.T) {
	r := new(scenario).play("v2 start RolledBack end Stalled").release()
	r.NoUndo = true
	s, _ := testSession()
	if rows := s.nextRows(r)[1:]; len(rows) != 1 || !strings.HasPrefix(rows[0][0], "perch retry") {
		t.Errorf("got %q", rows)
	}
}

func TestExplainKeepsExitCodes(t *testing.T) {
	for want, err := range map[int]error{
		0: errors.New("failed"), ExitTimeout: ops.TimeoutError("timed out"), ExitRefused: errors.Join(&ExitError{Code: ExitRefused}, errors.New("and more")),
	} {
		exit := &ExitError{}
		if errors.As(Explain(err), &exit); exit.Code != want {
			t.Errorf("%v: got exit code %d, want %d", err, exit.Code, want)
		}
	}
}

func TestFiguresSayHowOldTheyAre(t *testing.T) {
	for _, c := range [][3]string{
		{"v2 start", "", "\nMeasured 3m ago:\nVERSION"},
		{"v2 start", "NoReplicas", "\nLast measured 3m ago"},
		{"v2 start RolledBack end Stalled", "", "\nLast measured 3m ago"},
	} {
		r := new(scenario).play(c[0]).release()
		r.Run.Status.Reason, r.Run.Status.MeasuredAt = c[1], new(metav1.NewMicroTime(noon.Add(-3*time.Minute)))
		r.Run.Status.Measurements = &config.Measurements{Candidate: config.VersionMeasurements{Pods: &config.PodMeasurements{Ready: 1, Count: 1}}}
		s, out := testSession()
		s.printRelease(r)
		if progress := strings.Join(newProgressLog(s).ofRun(r.Run), "\n"); !strings.Contains(out.String(), c[2]) || !strings.Contains(progress, "(measured 3m ago)") {
			t.Errorf("%q: got\n%s%s", c, out, progress)
		}
	}
}

func TestAPausedWorkloadIsListedAmongMany(t *testing.T) {
	s, out := testSession()
	s.listUnguarded(append(make([]ops.Unguarded, maxUnguarded), ops.Unguarded{Owner: "App a", Paused: "paused"}))
	if !strings.Contains(out.String(), "owned by App a; paused\n") {
		t.Errorf("got:\n%s", out)
	}
}

func TestInitSaysEachWarningOnce(t *testing.T) {
	for warnings, want := range map[string]string{
		"NoTraffic=x NoTraffic=x NoTraffic=y":         "a, b: Warning: x\nc: Warning: y\n",
		"LongerThanHelmWaits=x LongerThanHelmWaits=x": "a, b: Warning: x\n",
		"LongerThanHelmWaits=x LongerThanHelmWaits=y": "a, b: Warning: " + helmWaitsForSeveral + "\n",
	} {
		var all []*forecast.Forecast
		for i, warning := range strings.Fields(warnings) {
			reason, message, _ := strings.Cut(warning, "=")
			all = append(all, &forecast.Forecast{Policy: "abc"[i : i+1]})
			all[i].Warn(reason, "%s", message)
		}
		var out strings.Builder
		if sayFindingsOfAll(&out, all); out.String() != want {
			t.Errorf("%s: got %q, want %q", warnings, &out, want)
		}
	}
}
