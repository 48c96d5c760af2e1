package alerting_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

func TestAnAlertOutlivesADeadReceiverAKilledLeaderAndItsOwnRun(t *testing.T) {
	s := newScenario(t)
	s.guard()
	down, stuck, healthy := s.channel("down", "webhook"), s.channel("stuck", "webhook"), s.channel("healthy", "webhook")
	down.answers(hangUp)
	stuck.answers(hang)
	first := leader(t)

	s.abortRelease(1)
	outage := down.awaitAttempts(1)[0].at
	stuck.awaitAttempts(1)
	healthy.awaitStatus("done", func(status config.AlertChannelStatus) bool { return status.LastDelivery != nil })
	first.Kill() // In mid-request to one channel.
	stuck.answers(http.StatusOK)
	s.kubectl("delete", "rolloutpolicy,rolloutrun", "--all", "--wait=false")
	must(t, first.Start())
	leader(t)
	t.Parallel()

	s.awaitGone(&config.RolloutRun{ObjectMeta: s.meta("checkout-1")})
	s.awaitGone(&config.RolloutPolicy{ObjectMeta: s.meta("checkout")})
	failing := down.awaitStatus("failing", func(status config.AlertChannelStatus) bool { return status.LastFailure != nil && status.Pending == 1 })
	contains(t, failing.Status.LastFailure.Message, "closed the connection")
	contains(t, s.kubectl("get", "alertchannel", "down"), "False", "closed the connection")
	time.Sleep(time.Until(outage.Add(time.Minute))) // The length of the outage is the scenario.
	down.answers(http.StatusOK)

	contains(t, down.awaitTaken().body, "delivery.perch.alert.rolledback", "demo:v1", "demo:v2", "aborted", "the policy was deleted")
	id := healthy.awaitTaken().header.Get("Webhook-Id")
	for _, c := range []channel{down, stuck, healthy} {
		c.expectTaken(1)
		for _, attempt := range c.all() {
			contains(t, attempt.body, `"id":"`+id+`"`)
		}
	}
	s.expectNoSecrets()
}

func TestARestartSendsNothingNewAndWritesNothing(t *testing.T) {
	s, atRest := newScenario(t), newScenario(t)
	s.guard()
	atRest.guard()
	chat, pager, alertmanager := s.channel("chat", "slack"), s.channel("pager", "pagerDuty"), s.channel("alertmanager", "alertmanager")
	s.abortRelease(1)
	s.awaitRun(1, config.PhaseRolledBack)
	channels := []channel{chat, pager, alertmanager}
	var versions []string
	for _, c := range channels {
		c.expectTaken(1)
		versions = append(versions, c.settled().ResourceVersion)
	}

	old := leader(t)
	old.Stop()
	stopped := time.Now()
	must(t, old.Start())
	leader(t)
	alertmanager.awaitAttempts(2) // The new leader keeps the alert firing.
	// Outside a cluster a new leader registers the webhooks, since they are at its own address.
	expectNoWrites(t, stopped, func(w lab.Write) bool {
		return !strings.HasPrefix(w.Object.Namespace, "shop-") && !strings.HasPrefix(w.Object.Resource, "validating") && !strings.HasPrefix(w.Object.Resource, "mutating")
	})
	t.Parallel()

	// Its next repeat needs nothing from the API server, or it would miss the Secret.
	must(t, cluster.Client.Delete(t.Context(), alertmanager.secret))
	repeat := alertmanager.awaitAttempts(3)[2]
	contains(t, repeat.header.Get("Authorization"), token)
	for i, c := range channels {
		if got := c.settled(); got.ResourceVersion != versions[i] {
			t.Errorf("channel %s was written: %+v", got.Name, got.Status)
		}
	}
	chat.expectTaken(1)
	pager.expectTaken(1)
	expectNoWrites(t, stopped, func(w lab.Write) bool {
		return w.Object.Namespace == s.namespace || w.Object.Namespace == atRest.namespace
	})
}

func expectNoWrites(t *testing.T, since time.Time, counts func(lab.Write) bool) {
	t.Helper()
	for _, r := range replicas {
		for _, w := range r.writes(t, since) {
			if counts(w) {
				t.Errorf("a write: %s", w)
			}
		}
	}
}

func TestALeaderThatLosesItsLeaseInMidRollbackWritesNoMore(t *testing.T) {
	s := newScenario(t)
	// The drain outlasts the lease, and ends before a leader that cannot renew would give up by itself.
	s.guard(func(spec *config.RolloutPolicySpec) { spec.Timing.Drain = config.NewDuration(18 * time.Second) })
	hook, load := s.channel("hook", "webhook"), s.load("")
	old, next := replicas[0], replicas[1]
	if leader(t) != old {
		old, next = next, old
	}
	s.abortRelease(1)
	hook.awaitTaken("rolledback")
	hook.awaitStatus("done", func(status config.AlertChannelStatus) bool { return status.LastDelivery != nil })
	eventually(t, func() error {
		reason := s.awaitRun(1, config.PhaseRollingBack).Status.Reason
		return unless(reason == "Draining", "the run is %s", reason)
	})

	must(t, old.Signal(syscall.SIGSTOP))
	eventually(t, func() error { return unless(next.leads(), "the standby does not lead") })
	woken := time.Now()
	must(t, old.Signal(syscall.SIGCONT))
	select {
	case <-old.Done():
	case <-time.After(time.Minute):
		t.Fatal("the old leader goes on")
	}
	if writes := old.writes(t, woken); len(writes) > 0 {
		t.Errorf("the old leader wrote after it woke: %v", writes)
	}
	log, err := os.ReadFile(old.LogPath)
	must(t, err)
	contains(t, string(log[max(0, len(log)-4000):]), "another replica has taken the lease")
	must(t, old.Start())
	leader(t)
	t.Parallel()

	s.awaitRun(1, config.PhaseRolledBack)
	if !slices.ContainsFunc(next.writes(t, woken), func(w lab.Write) bool { return w.Verb == "delete" && w.Object.Namespace == s.namespace }) {
		t.Error("the new leader did not remove the candidate")
	}
	hook.expectTaken(1)
	if requests := load.Stop(); len(requests.Failures()) > 0 {
		t.Error(requests)
	}
}
