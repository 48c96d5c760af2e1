package alerting_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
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
	s := newScenario(t)
	s.guard()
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
	must(t, old.Start())
	leader(t)
	alertmanager.awaitAttempts(2) // The new leader keeps the alert firing.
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
}
