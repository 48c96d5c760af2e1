package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
)

func TestWhichPodARestartEvicts(t *testing.T) {
	// Pods a to c are old. A capital is ready.
	for pods, want := range map[string]string{
		"ABC": "A", "AbC": "b", "abc": "c", "BC": "wait", "BCx": "wait", "BCX": "B", "bcX": "c", "XYz": "wait", "XYZ": "done", "XYZC": "C",
	} {
		stable := stablePods{replicas: 3}
		for _, name := range strings.Split(pods, "") {
			pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(strings.ToLower(name))}}
			if name == strings.ToUpper(name) {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(noon)}}
			}
			stable.pods = append(stable.pods, pod)
		}
		old := sets.New[types.UID]("a", "b", "c")
		victim, done := stable.next(old, noon)
		got := map[bool]string{true: "done", false: "wait"}[done]
		if victim != nil {
			got = victim.Name
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", pods, got, want)
		}
		stable.minReady = time.Minute
		if victim, done := stable.next(old, noon); strings.Contains(pods, "X") && (victim != nil || done) {
			t.Errorf("%s: a replacement counted before minReadySeconds", pods)
		}
	}
}

func TestAPolicyIsFoundByItsServiceOrDeployment(t *testing.T) {
	policy := func(name, service, workload string) config.RolloutPolicy {
		return config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: config.RolloutPolicySpec{Service: service},
			Status: config.RolloutPolicyStatus{Workload: &config.Workload{Name: workload}}}
	}
	policies := []config.RolloutPolicy{policy("checkout", "pay", "web"), policy("search", "web", "finder")}
	for name, want := range map[string]string{"pay": "found checkout", "finder": "found search", "web": "one of checkout, search", "chekout": `did you mean "checkout"`} {
		found, err := policyOf(name, "shop", policies)
		got := fmt.Sprint(err)
		if err == nil {
			got = "found " + found.Name
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestOnlyAStepThatAsksCanBeApproved(t *testing.T) {
	run := &config.RolloutRun{Status: config.RolloutRunStatus{Step: 1}}
	run.Spec.Policy = config.RolloutPolicySpec{Canary: &config.Canary{Steps: []config.Step{{}, {Approval: true}, {}}}}
	for step, want := range map[int32]string{1: "--step 2", 2: "<nil>", 7: "--step 2"} {
		if got := fmt.Sprint(inProd.checkApprovable(run, step)); !strings.Contains(got, want) {
			t.Errorf("step %d: got %q, want %q", step, got, want)
		}
	}
	run.Status.Step = 3
	if got := fmt.Sprint(inProd.checkApprovable(run, 3)); !strings.Contains(got, "waits for no approval") {
		t.Errorf("got %q", got)
	}
}

var (
	noon   = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	inProd = &Client{Namespace: "prod", Scope: " -n prod --context eu"}
)

func revision(version string) config.Revision {
	r := config.Revision{Hash: version, Images: []string{"shop:" + version}}
	r.Template.Spec.Containers = []corev1.Container{{Name: "app", Image: r.Images[0]}}
	return r
}

// released builds a policy that began at v1. The word "v2:Promoted" is a run of v2 in that phase, where Committed is
// a promotion past its point of no return, Undo is one by `perch undo`, and Fault is an automatic undo of that version.
// "v2" alone sets the template, and "config" changes a tracked ConfigMap.
func released(history string) (r Release, runs []config.RolloutRun) {
	r = Release{Policy: &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, Workload: workloads.Of(&appsv1.Deployment{})}
	status, template := &r.Policy.Status, r.Workload.Template
	status.Accepted, *template = new(revision("v1")), revision("v1").Template
	for word := range strings.FieldsSeq(history) {
		if word == "config" {
			metav1.SetMetaDataAnnotation(&template.ObjectMeta, keys.Config, "new")
			continue
		}
		version, phase, isRun := strings.Cut(word, ":")
		if *template, status.Rejected = revision(version).Template, nil; !isRun {
			continue
		}
		run := config.RolloutRun{Spec: config.RolloutRunSpec{Number: int64(len(runs) + 1), Stable: *status.Accepted, Candidate: revision(version)}}
		run.Name, run.Status.Phase = fmt.Sprint("shop-", run.Spec.Number), config.Phase(phase)
		switch run.Status.Phase {
		case config.PhasePromoted:
			status.Accepted = &run.Spec.Candidate
		case "Undo":
			run.Status.Phase, run.Spec.Undo, status.Accepted = config.PhasePromoted, true, &run.Spec.Candidate
		case "Fault":
			run.Status.Phase, run.Spec.Fault, run.Spec.Stable = config.PhaseRolledBack, &config.Fault{}, runs[len(runs)-1].Spec.Stable
			status.Accepted, status.Rejected = &run.Spec.Stable, &config.Rejection{Run: run.Name, Revision: run.Spec.Candidate}
		case config.PhaseRolledBack:
			status.Rejected = &config.Rejection{Run: run.Name, Revision: run.Spec.Candidate}
		case "Committed":
			run.Status.Phase, run.Status.CommittedAt = config.PhasePromoting, new(metav1.NewMicroTime(noon))
		}
		r.Run, runs = &run, append(runs, run)
	}
	return r, runs
}

func TestWhereUndoGoes(t *testing.T) {
	const two = "v2:Promoted v3:Promoted "
	for _, c := range []struct {
		history string
		to      *int64
		want    string
	}{
		{"", nil, "no run on record promoted shop:v1"},
		{"v2:Progressing", nil, "v1 at once"},
		{two + "v4:RolledBack", nil, "v3 at once"},
		{two, nil, "v2 by a run"},
		{two + "v4:RolledBack v3", nil, "v2 by a run"},
		{two + "v4:Promoting", nil, "v3 at once"},
		{two + "v4:Committed", nil, "v3 by a run"},
		{two + "config", nil, "differs only in a ConfigMap or Secret"},
		{two, new(int64(0)), "v1 by a run"},
		{two, new(int64(1)), "v2 by a run"},
		{two, new(int64(2)), "v3 at once, already set"},
		{two + "v2:Progressing", new(int64(1)), "v2 by a run, already set"},
		{two + "v4:Progressing", new(int64(2)), "v3 at once"},
		{two, new(int64(9)), "run 9 is not on record"},
		{two, new(int64(-1)), "run -1 is not on record"},
		{two + "v4:Progressing", new(int64(3)), "never promoted"},
		{two + "v4:RolledBack v3", new(int64(3)), "never promoted"},
		{two + "v2:Superseded v3", new(int64(3)), "v2 by a run"},
		{two + "v2:Undo", nil, "v1 by a run"},
		{two + "v2:Undo v1:Undo", nil, "no run on record promoted shop:v1"},
		{two + "v2:Undo v4:Promoted", nil, "v2 by a run"},
		{two + "v2:Undo", new(int64(2)), "shop:v3 was undone"},
		{two + "v2:Undo v3:Promoted v4:Promoted", nil, "v3 by a run"},
		{two + "v3:Fault", nil, "v2 at once"},
		{two + "v3:Fault v2", nil, "v1 by a run"},
		{two + "v3:Fault v2", new(int64(2)), "shop:v3 was undone"},
	} {
		r, runs := released(c.history)
		plan, err := planUndo(r, runs, Back{To: c.to})
		got := plan.Target.Hash + map[bool]string{true: " at once", false: " by a run"}[plan.IsStable] + map[bool]string{true: ", already set"}[plan.AlreadySet]
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.history, got, err, c.want)
		}
	}
	r, _ := released(two)
	if _, err := planUndo(r, nil, Back{}); !strings.Contains(fmt.Sprint(err), "no run on record promoted shop:v3") {
		t.Errorf("with the runs deleted: got %v", err)
	}
}

func TestAnUndoThatWouldBeRefusedIsKnownWithoutTheWorkload(t *testing.T) {
	for history, want := range map[string]bool{"v2:Promoted": false, "v2:Promoted v1:Undo": true, "v2:Promoted v3:Promoted v2:Undo": false} {
		r, runs := released(history)
		if r.Workload = nil; refusesUndo(r, runs) != want {
			t.Errorf("%s: want %t", history, want)
		}
	}
	r, runs := released("v2:Promoted config")
	r.Policy.Status.Rejected, r.Workload = &config.Rejection{Revision: config.Revision{Template: *r.Workload.Template}}, nil
	if !refusesUndo(r, runs) {
		t.Error("an undo of rejected configuration is offered")
	}
}

func TestWhereUndoTakesADelivery(t *testing.T) {
	for _, c := range []struct {
		history string
		to      *int64
		want    string
	}{
		{"", nil, "no earlier revision"},
		{"a:Healthy", nil, "no earlier revision"},
		{"a:Healthy b:Healthy", nil, "to 1"},
		{"a:Healthy b:Healthy c:Failed d:Superseded e:Progressing", nil, "to 2"},
		{"a:Healthy b:Healthy c:Failed b:Healthy", nil, "to 1"},
		{"a:Healthy b:Healthy c:Failed", new(int64(1)), "to 1"},
		{"a:Healthy b:Failed c:Healthy", new(int64(2)), "revision 2 of delivery/shop is Failed"},
		{"a:Healthy", new(int64(0)), "no revision 0"},
	} {
		d := &config.Delivery{ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: "shop"}}
		for i, word := range strings.Fields(c.history) {
			commit, health, _ := strings.Cut(word, ":")
			d.Status.History = slices.Insert(d.Status.History, 0, config.DeliveredRevision{
				Number: int64(i + 1), Revision: config.SourceRevision{Source: commit}, Content: commit, Health: config.Health(health),
			})
		}
		r, err := inProd.revisionToRestore(d, Back{To: c.to})
		if got := cmp.Or(err, fmt.Errorf("to %d", r.Number)).Error(); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.history, got, c.want)
		}
	}
}

func TestACommandWithNoRunSuggestsOneOtherCommand(t *testing.T) {
	for _, c := range []struct{ history, origin, verb, want string }{
		{"", "", "approve", "perch status shop -n prod --context eu"},
		{"v2:Promoted", "", "pause", "perch status shop -n prod --context eu"},
		{"v2:Promoted", "", "abort", "perch undo shop -n prod --context eu"},
		{"v2:RolledBack", "", "promote", "perch retry shop -n prod --context eu"},
		{"v2:RolledBack", "", "abort", "perch undo shop -n prod --context eu"},
		{"v2:RolledBack", "prod/store", "abort", "perch undo delivery/store -n prod --context eu"},
		{"v2:Promoted", "platform/store", "abort", "perch undo delivery/store -n platform --context eu"},
		// Anyone who may edit the Deployment can write an origin, and the command is meant to be pasted into a shell.
		{"v2:Promoted", "prod/x; echo", "abort", "perch undo shop -n prod --context eu"},
	} {
		r, _ := released(c.history)
		if c.origin != "" {
			r.Run.Spec.Origin = &config.Origin{Delivery: c.origin}
		}
		if got := inProd.idleError(r, c.verb).Error(); !strings.HasSuffix(got, c.want) || strings.Count(got, "perch ") != 1 {
			t.Errorf("%s after %q: got %q, want only %q", c.verb, c.history, got, c.want)
		}
	}
}

func TestOnlyRunChangesNoOtherObject(t *testing.T) {
	c := &Client{}
	c.OnlyRun("shown")
	newer := &config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Name: "shop-1", UID: "newer"}}
	// The client has no connection, so a patch that got through would panic.
	if err := c.patch(t.Context(), newer, func() { newer.Spec.Abort = true }); !strings.Contains(fmt.Sprint(err), "nothing was changed") {
		t.Errorf("got %v", err)
	}
}

func TestTwoRestartsInOneSecondAreTwoTemplates(t *testing.T) {
	original := revision("v1").Template
	first := restarted(original, noon.Add(time.Millisecond))
	second := restarted(first, noon.Add(2*time.Millisecond))
	if first.Annotations[restartedAt] != "2026-01-05T12:00:00Z" || SameAsWritten(first, second) || original.Annotations != nil {
		t.Errorf("got %v, then %v, from %v", first.Annotations, second.Annotations, original.Annotations)
	}
}

func TestDeliveryNamesInArguments(t *testing.T) {
	for argument, want := range map[string]string{"delivery/shop": "shop true", "delivery.perch.delivery/shop": "shop true", "delivery/": " true", "delivery": "delivery false"} {
		name, isDelivery := ParseDeliveryName(argument)
		if got := fmt.Sprintf("%s %t", name, isDelivery); got != want {
			t.Errorf("%s: got %q, want %q", argument, got, want)
		}
	}
}

func TestErrorsAreClassifiedAndExplained(t *testing.T) {
	forbidden := apierrors.NewForbidden(config.GroupVersion.WithResource("deliveries").GroupResource(), "shop", errors.New("no role"))
	for _, c := range []struct {
		err                   error
		transient, unlistable bool
		explained             string
	}{
		{apierrors.NewServiceUnavailable("starting"), true, false, "starting"},
		{apierrors.NewTooManyRequests("busy", 1), true, false, "busy"},
		{fmt.Errorf("read: %w", io.ErrUnexpectedEOF), true, false, "read: unexpected EOF"},
		{&net.OpError{Op: "dial", Err: errors.New("refused")}, true, false, "dial: refused"},
		{forbidden, false, true, `deliveries.perch.delivery "shop" is forbidden: no role`},
		{&meta.NoKindMatchError{}, false, true, "this cluster does not know Perch's resources: install Perch, or choose another cluster with --context"},
		{fmt.Errorf("get: %w", context.Canceled), false, false, "interrupted"},
		{apierrors.NewBadRequest("admission webhook \"command.perch.delivery\" denied the request: too\nlate\x1b"), false, false, "too late"},
		{apierrors.NewBadRequest(`admission webhook "other.example" denied the request: no`), false, false, `admission webhook "other.example" denied the request: no`},
	} {
		if got := Explain(c.err).Error(); got != c.explained || IsTransient(c.err) != c.transient || IsUnlistable(c.err) != c.unlistable {
			t.Errorf("%v: got %q, transient=%t, unlistable=%t", c.err, got, IsTransient(c.err), IsUnlistable(c.err))
		}
	}
}
