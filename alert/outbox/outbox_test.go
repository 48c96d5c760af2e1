package outbox

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

func TestAChannelGetsTheEventsThatItLists(t *testing.T) {
	for _, c := range []struct {
		events []config.AlertEvent
		want   []string
	}{
		{nil, []string{"send RolledBack checkout-1", "send AwaitingApproval checkout-3"}},
		{[]config.AlertEvent{config.EventPromoted}, []string{"send Promoted checkout-3"}},
		{[]config.AlertEvent{config.EventStarted}, []string{"send Started checkout-1", "send Started checkout-2", "send Started checkout-3"}},
	} {
		r := newRig(t, chat)
		r.channel.Spec.Events = c.events
		r.start("v2")
		r.end(config.PhaseRolledBack)
		r.start("v3")
		r.end(config.PhaseSuperseded)
		r.start("v4")
		r.run().Status.Reason = config.ReasonAwaitingApproval
		r.advance(time.Hour)
		r.end(config.PhasePromoted)
		r.advance(time.Hour)
		r.expect(c.want...)
		if s := r.channel.Status; len(s.Outbox)+len(s.Seen) > 0 {
			t.Errorf("left in the status: %+v", s)
		}
	}
}

func TestASelectorStillAppliesOnceThePolicyIsGone(t *testing.T) {
	for team, want := range map[string][]string{"payments": {"send RolledBack checkout-1"}, "search": nil} {
		for _, gone := range []bool{false, true} {
			r := newRig(t, chat)
			r.channel.Spec.PolicySelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": team}}
			r.policy.Labels = map[string]string{"team": "payments"}
			r.start("v2")
			if gone {
				r.run().Annotations = map[string]string{keys.PolicyLabels: "empty=,team=payments"}
				clear(r.Policies)
			}
			r.end(config.PhaseRolledBack)
			r.expect(want...)
		}
	}
}

func TestANewChannelHearsOfWaitsAndNotOfThePast(t *testing.T) {
	r := newRig(t, chat)
	r.channel.Spec.Events = []config.AlertEvent{config.EventStarted, config.EventRolledBack, config.EventHeldWithoutData}
	r.Now = epoch.Add(-time.Minute)
	r.start("v2")
	r.conclude(config.PhaseRolledBack)
	r.start("v3")
	r.run().Status.Reason = config.ReasonHeldWithoutData
	r.Now = epoch
	r.advance(time.Hour)
	r.expect("send HeldWithoutData checkout-2")
}

func TestARunIsKeptUntilItsRollbackIsInTheOutbox(t *testing.T) {
	r := newRig(t, chat)
	r.start("v2")
	r.conclude(config.PhaseRolledBack)
	r.run().DeletionTimestamp, r.run().Finalizers = new(metav1.NewTime(r.Now)), nil
	if !Finished(r.run()) || HasQueued(r.channel, r.run(), r.Snapshot) {
		t.Fatal("the run may go before its rollback is recorded")
	}
	r.answer = down
	r.advance(0)
	if !HasQueued(r.channel, r.run(), r.Snapshot) {
		t.Fatal("a dead receiver keeps the run")
	}
}

func TestARollbackSaysWhatHappened(t *testing.T) {
	r := newRig(t, pager)
	r.start("v2")
	r.advance(time.Minute)
	status := &r.run().Status
	status.Step, status.Steps = 2, append(status.Steps, config.StepStatus{StartedAt: r.now()})
	status.Measurements = &config.Measurements{
		Candidate: config.VersionMeasurements{Requests: 50, Errors: 24, P99: ">5"},
		Stable:    config.VersionMeasurements{Requests: 150, P99: "0.04213"},
	}
	r.advance(12 * time.Second)
	r.end(config.PhaseRolledBack)
	a := r.channel.Status.Outbox[0].Alert
	got := []string{a.Check, a.Message, a.Exposure, a.Traffic, a.Candidate.Images[0], a.Stable.Images[0], a.Candidate.Measured, a.Stable.Measured}
	want := []string{
		"slo", "why", "5% of traffic for 1m, then 25% of traffic for 12s", "All traffic is on the stable version.", "checkout:v2", "checkout:v1",
		"24 of 50 requests failed (48.00%), p99 over 5s", "0 of 150 requests failed (0.00%), p99 42.1ms",
	}
	if !slices.Equal(got, want) || a.Critical {
		t.Errorf("got %q, critical=%t", got, a.Critical)
	}
}

func TestARollbackNamesItsCommit(t *testing.T) {
	r := newRig(t, pager)
	r.start("v2")
	r.run().Spec.Origin = &config.Origin{Delivery: "shop/store", Number: 2, Commit: config.Commit{ID: "9fceb02", Author: "\x1b[31mPayments team", Subject: "Cache prices"}}
	r.end(config.PhaseRolledBack)
	want := &config.Origin{Delivery: "shop/store", Number: 2, Commit: config.Commit{ID: "9fceb02", Author: "Payments team", Subject: "Cache prices"}}
	if got := r.channel.Status.Outbox[0].Alert.Origin; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestARollbackThatCannotRestoreTrafficIsCritical(t *testing.T) {
	r := newRig(t, pager)
	r.start("v2")
	r.conclude(config.PhaseRolledBack)
	r.advance(restoreWait - time.Second)
	r.expect()
	r.advance(time.Second)
	r.expect("send RolledBack checkout-1")
	if a := r.channel.Status.Outbox[0].Alert; !a.Critical || !strings.Contains(a.Traffic, "NOT") {
		t.Errorf("got %+v", a)
	}
	r.end(config.PhaseRolledBack)
	r.expect()
	if r.channel.Status.Outbox[0].Alert.Critical {
		t.Error("still critical with traffic back on stable")
	}
}

func TestWhatResolvesARollback(t *testing.T) {
	for name, c := range map[string]struct {
		then     func(*rig)
		resolves bool
	}{
		"time":                      {func(*rig) {}, false},
		"a newer run under way":     {func(r *rig) { r.start("v3") }, false},
		"a superseded run":          {func(r *rig) { r.start("v3"); r.end(config.PhaseSuperseded) }, false},
		"another rollback":          {func(r *rig) { r.start("v3"); r.end(config.PhaseRolledBack) }, false},
		"a promotion not yet ended": {func(r *rig) { r.start("v3"); r.policy.Status.Accepted = &r.run().Spec.Candidate }, false},
		"a paused newer template":   {func(r *rig) { r.policy.Status.Rejected = nil; r.says("PausedByUser") }, false},
		"a stale policy":            {func(r *rig) { r.policy.Status.Rejected, r.policy.Status.Runs = nil, 0; r.says("Guarding") }, false},
		"a promotion":               {func(r *rig) { r.start("v3"); r.end(config.PhasePromoted) }, true},
		"an unseen promotion":       {func(r *rig) { r.policy.Status.Accepted = &config.Revision{Hash: "v3"}; r.start("v4") }, true},
		"a revert":                  {func(r *rig) { r.policy.Status.Rejected = nil; r.says("Guarding") }, true},
		"deleting the policy":       {func(r *rig) { clear(r.Policies) }, true},
		"replacing the policy":      {func(r *rig) { r.policy.UID = "another" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, pager)
			r.start("v2")
			r.end(config.PhaseRolledBack)
			r.expect("send RolledBack checkout-1")
			c.then(r)
			r.advance(minFiring - time.Second)
			if slices.Contains(r.got, "resolve RolledBack checkout-1") {
				t.Fatal("resolved too soon to have notified anyone")
			}
			r.advance(time.Hour)
			if slices.Contains(r.got, "resolve RolledBack checkout-1") != c.resolves {
				t.Errorf("got %q", r.got)
			}
		})
	}
}

func TestAWaitIsReportedOnceInEachStep(t *testing.T) {
	r := newRig(t, pager)
	r.start("v2")
	for _, reason := range []string{config.ReasonAwaitingApproval, "EvidenceMounting", config.ReasonAwaitingApproval} {
		r.run().Status.Reason = reason
		r.advance(time.Second)
	}
	r.expect("send AwaitingApproval checkout-1")
	r.run().Spec.Approvals = []config.Approval{{Step: 1}}
	r.advance(0)
	r.expect("resolve AwaitingApproval checkout-1")
	r.run().Status.Step = 2
	r.advance(0)
	r.expect("send AwaitingApproval checkout-1")
	r.end(config.PhaseSuperseded)
	r.expect("resolve AwaitingApproval checkout-1")
}

func TestAWaitThatEndsWhileItIsBeingSentIsStillResolved(t *testing.T) {
	r := newRig(t, pager)
	r.start("v2")
	r.run().Status.Reason = config.ReasonAwaitingApproval
	Fill(r.channel, r.Snapshot)
	underWay, _ := Next(r.channel, r.Now, r.repeatAt)
	r.run().Spec.Approvals = []config.Approval{{Step: 1}}
	Fill(r.channel, r.Snapshot)
	r.try(*underWay)
	r.advance(time.Hour)
	r.expect("send AwaitingApproval checkout-1", "resolve AwaitingApproval checkout-1")
}

func TestAfterAnOutageRollbacksArriveAndPastWaitsDoNot(t *testing.T) {
	r := newRig(t, chat)
	r.answer = down
	r.start("v2")
	r.run().Status.Reason = config.ReasonHeldWithoutData
	r.advance(time.Minute)
	r.end(config.PhaseRolledBack)
	clear(r.Policies)
	r.advance(time.Hour)
	r.answer = nil
	r.advance(maxBackoff)
	r.expect("send RolledBack checkout-1")
	if s := r.channel.Status; s.LastFailure == nil || s.LastFailure.Message != "down" || s.Pending != 0 || s.Conditions[0].Status != metav1.ConditionTrue {
		t.Errorf("status %+v", s)
	}
}

func TestRetriesBackOffAndHonourRetryAfter(t *testing.T) {
	for retryAfter, want := range map[time.Duration]string{0: "[0s 1s 3s 7s 15s 31s 1m1s 1m31s]", 45 * time.Second: "[0s 45s 1m30s]"} {
		r := newRig(t, chat)
		var times []time.Duration
		r.answer = func(Attempt) Result {
			times = append(times, r.Now.Sub(epoch))
			return Result{Error: "busy", RetryAfter: retryAfter}
		}
		r.start("v2")
		r.end(config.PhaseRolledBack)
		r.advance(100 * time.Second)
		if fmt.Sprint(times) != want {
			t.Errorf("attempts at %v, want %s", times, want)
		}
		r.answer = nil
		r.start("v3")
		r.end(config.PhaseRolledBack)
		r.expect() // The wait is the receiver's, so it binds a new alert too.
		r.channel.Generation++
		r.advance(0)
		r.expect("send RolledBack checkout-2", "send RolledBack checkout-1")
	}
}

func TestARefusedAlertHoldsUpNoOtherAndIsGivenUpAfterADay(t *testing.T) {
	r := newRig(t, chat)
	r.answer = func(a Attempt) Result {
		if a.Entries[0].Alert.Run == "checkout-1" {
			return Result{Error: "400", Rejected: true}
		}
		return Result{Delivered: true}
	}
	for _, version := range []string{"v2", "v3"} {
		r.start(version)
		r.end(config.PhaseRolledBack)
	}
	r.expect("send RolledBack checkout-2")
	r.advance(maxFailing + time.Minute)
	if s := r.channel.Status; s.Dropped != 1 || len(s.Outbox) > 0 {
		t.Errorf("status %+v", s)
	}
}

func TestRepeatsKeepAnAlertFiringWithoutChangingTheStatus(t *testing.T) {
	r := newRig(t, alertmanager)
	r.start("v2")
	r.end(config.PhaseRolledBack)
	r.advance(0)
	r.expect("send RolledBack checkout-1")
	for _, answer := range []func(Attempt) Result{nil, down} {
		r.answer = answer
		r.advance(RepeatEvery)
		before := r.channel.Status.DeepCopy()
		r.advance(2 * RepeatEvery)
		if !reflect.DeepEqual(*before, r.channel.Status) {
			t.Errorf("the status went from %+v to %+v", before, r.channel.Status)
		}
	}
	r.expect(slices.Repeat([]string{"repeat RolledBack checkout-1"}, 3)...)
	if r.channel.Status.LastFailure == nil {
		t.Error("the failed repeats do not show")
	}
}

func TestAFullOutboxGivesUpNewsBeforeRollbacks(t *testing.T) {
	const rollbacks = 600
	r := newRig(t, chat)
	r.channel.Spec.Events = []config.AlertEvent{config.EventStarted, config.EventRolledBack}
	for range rollbacks {
		r.start("v2")
		r.conclude(config.PhaseRolledBack)
		r.run().Status.TrafficRestoredAt = r.now()
	}
	Fill(r.channel, r.Snapshot)
	status := r.channel.Status
	data, _ := json.Marshal(status.Outbox)
	kept := strings.Count(string(data), `"event":"RolledBack"`)
	if kept != rollbacks || status.Dropped == 0 || int(status.Dropped)+len(status.Outbox) != 2*rollbacks || len(data) > maxBytes+2*rollbacks {
		t.Errorf("%d rollbacks among %d alerts in %d bytes; %d dropped", kept, len(status.Outbox), len(data), status.Dropped)
	}
}

func TestATestIsTriedOnceEvenWhileTheChannelBacksOff(t *testing.T) {
	r := newRig(t, pager)
	r.channel.Status.RetryAt = new(metav1.NewMicroTime(epoch.Add(time.Hour)))
	r.answer, r.channel.Annotations = down, map[string]string{keys.AlertTest: "a"}
	r.advance(0)
	if s := r.channel.Status; *s.LastTest != (config.AlertTestResult{Request: "a", Error: "down"}) || len(s.Outbox) > 0 {
		t.Fatalf("status %+v", s)
	}
	r.answer, r.channel.Annotations[keys.AlertTest] = nil, "b"
	r.advance(2 * minFiring)
	r.expect("send Test ", "resolve Test ")
	if got := *r.channel.Status.LastTest; got != (config.AlertTestResult{Request: "b"}) {
		t.Errorf("result %+v", got)
	}
}

func TestEveryRollbackIsSentOnceAndResolvedOnce(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, pager)
		r.answer = func(Attempt) Result {
			return []Result{{Delivered: true}, {Error: "down"}, {Error: "400", Rejected: true}, {Error: "429", RetryAfter: time.Minute}}[random.IntN(4)]
		}
		var want []string
		for i := range 8 {
			r.start(fmt.Sprint("v", i+2))
			r.run().Status.Reason = []string{"Judging", config.ReasonAwaitingApproval, config.ReasonStableDown}[random.IntN(3)]
			r.advance(time.Duration(random.IntN(90)) * time.Second)
			outcome := []config.Phase{config.PhaseRolledBack, config.PhasePromoted, config.PhaseSuperseded}[random.IntN(3)]
			if outcome == config.PhaseRolledBack {
				want = append(want, "send RolledBack "+r.run().Name)
			}
			r.end(outcome)
		}
		clear(r.Policies)
		r.advance(12 * time.Hour)
		open := map[string]bool{}
		for _, line := range r.got {
			action, alert, _ := strings.Cut(line, " ")
			if action == "send" && open[alert] || action == "resolve" && !open[alert] && strings.HasPrefix(alert, "RolledBack") {
				t.Fatalf("seed %d: %q is out of turn in %q", seed, line, r.got)
			}
			if open[alert] = true; action == "resolve" {
				delete(open, alert)
			}
		}
		sent := slices.DeleteFunc(r.got, func(line string) bool { return !strings.HasPrefix(line, "send RolledBack") })
		if slices.Sort(sent); !slices.Equal(sent, want) || len(open)+len(r.channel.Status.Outbox) > 0 {
			t.Fatalf("seed %d: sent %q, want %q; still open: %v", seed, sent, want, open)
		}
	}
}

func TestAFaultAfterPromotionIsSentAloneAndResolved(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"by a recovery":    func(r *rig) { r.policy.Status.Watch.RecoveredAt = r.now() },
		"by a replacement": func(r *rig) { r.policy.Status.Watch = &config.WatchStatus{Run: "checkout-2"} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, pager)
			r.start("v2")
			run := r.run()
			r.end(config.PhasePromoted)
			r.advance(time.Minute)
			run.Annotations = map[string]string{keys.Fault: fmt.Sprintf(`{"message": "it fails", "at": %q}`, r.Now.Format(metav1.RFC3339Micro))}
			r.Runs, r.policy.Status.Watch = []config.RolloutRun{*run}, &config.WatchStatus{Run: run.Name}
			r.advance(time.Hour)
			r.expect("send FailedAfterPromotion checkout-1")
			end(r)
			r.advance(time.Minute)
			r.expect("resolve FailedAfterPromotion checkout-1")
		})
	}
}
