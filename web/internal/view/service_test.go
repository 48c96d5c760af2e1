package view

import (
	"fmt"
	"testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

func TestServicesThatNeedAPersonComeFirst(t *testing.T) {
	unattached := policyThatIs(config.ConditionReconciling, "ServiceNotFound")
	unattached.Status.Accepted = nil
	services := Services(cluster.Listing{Policies: []config.RolloutPolicy{
		*policyThatIs(config.ConditionReady, "Guarding"), *policyThatIs(config.ConditionReconciling, "Starting"),
		*policyThatIs(config.ConditionStalled, "RolledBack"), *unattached,
	}}, nil)
	var labels []string
	for _, service := range services {
		labels = append(labels, service.State.Label)
	}
	if got, want := fmt.Sprint(labels, FiguresOf(services, start).NeedAttention), "[Service not found Rolled back Starting Guarding] 2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAServiceAfterARollback(t *testing.T) {
	for _, c := range []struct {
		reason   string
		onRecord bool
		want     string
	}{
		{"RolledBack", true, "too many errors | shop:v1 → shop:v2 | &{shop-1 See why}"},
		{"RolledBack", false, "too many errors | shop:v1 → shop:v2 | <nil>"},
		{"DeploymentNotFound", true, "today's message | proxy:1,shop:v1 | &{shop-1 Last rollback}"},
		{"ServiceNotFound", false, "today's message | proxy:1,shop:v1 | <nil>"},
	} {
		run, policy := inSecondStep(), policyThatIs(config.ConditionStalled, c.reason)
		end(run, config.PhaseRolledBack)
		policy.Status.Rejected = &config.Rejection{Run: run.Name, Revision: run.Spec.Candidate, Message: "too many errors"}
		if !c.onRecord {
			run = nil
		}
		s := Services(listingOf(policy, run), nil)[0]
		if got := fmt.Sprintf("%s | %s | %v", s.Message, s.Version, s.Link); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestARehearsalCountsInNoFigure(t *testing.T) {
	for phase, want := range map[config.Phase]string{
		config.PhaseProgressing: "busy Rehearsing", config.PhaseFinishing: "busy Rehearsing", config.PhaseRollingBack: "busy Rehearsing",
		config.PhaseRehearsed: "quiet Rehearsed", config.PhaseRolledBack: "quiet Rehearsal stopped",
	} {
		run := inSecondStep()
		run.Spec.Rehearsal, run.Status.Phase = &config.Rehearsal{}, phase
		listing := listingOf(policyThatIs(config.ConditionReady, "Guarding"), run)
		listing.Records[0].Started = start
		services := Services(listing, nil)
		if got, figures := label(services[0].Recent()[0].Standing), FiguresOf(services, start); got != want || figures != (Figures{}) {
			t.Errorf("%s: got %q and %+v, want %q", phase, got, figures, want)
		}
	}
}
