package e2e

import (
	"fmt"
	"testing"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// Traefik 3.8 names its series in another way than 3.7.1, and can mirror HTTP.
func TestTraefik38(t *testing.T) {
	cluster := ownCluster(t, lab.Options{Traefik38: true})
	if err := cluster.StartController(t.Context()); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]func(*scenario){
		"Weights": judgesWeights, "GRPC": judgesGRPC, "Mirror": judgesMirroredRequests, "GRPCMirror": refusesAGRPCMirror,
		"Precedence": matchesAQueryAmongManyRules, "Sticky": keepsClientsOnOneVersion,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newScenarioIn(t, cluster, uniqueNamespace(t)))
		})
	}
}

var mirrorAll = config.Step{Mirror: &config.Mirror{Percent: 100}, For: config.NewDuration(4 * time.Second)}

// promoteThenRollBack needs the gateway's metrics for both verdicts, since a step waits for its requests.
func (s *scenario) promoteThenRollBack() {
	s.Helper()
	s.setImage("v2")
	s.waitPhase(1, config.PhasePromoted)
	s.waitStable("v2")
	s.setImage("v3-errors50")
	s.contains(s.waitPhase(2, config.PhaseRolledBack).Status.Message, "failed")
	s.waitRolledBackTo("v2")
}

func judgesWeights(s *scenario) {
	s.start()
	s.promoteThenRollBack()
}

func judgesGRPC(s *scenario) {
	s.AddGRPC()
	s.applyApp()
	s.load = s.send(lab.Load{Protocol: lab.GRPC, Host: s.GRPCHost})
	s.attach()
	s.promoteThenRollBack()
}

func judgesMirroredRequests(s *scenario) {
	s.steps(mirrorAll, timed(50, 2*time.Second))
	s.start()
	s.promoteThenRollBack()
	s.noRequestFailed()
}

// Its class declares mirrors, and yet it would fail every call of the rule.
func refusesAGRPCMirror(s *scenario) {
	s.AddGRPC()
	s.steps(mirrorAll, timed(50, time.Second))
	s.applyApp()
	s.apply(s.policy)
	s.contains(s.waitPolicy(config.ConditionStalled, "MirrorNotSupported").Message, "HTTPRoutes only")
}

func keepsClientsOnOneVersion(s *scenario) {
	s.startSticky(gated(30))
	s.setImage("v2")
	if clients := s.clientsOn("v2", 1, 1, func() {}); len(clients) == 0 || len(clients) > stickyClients/2 {
		s.Errorf("the candidate had %d of %d clients at 30%%", len(clients), stickyClients)
	}
	s.command(1, `{"abort":true}`)
	s.allBackOnStable()
}

// A query parameter counts for no more than ten places in the list of rules.
func matchesAQueryAmongManyRules(s *scenario) {
	for i := range 11 {
		s.HTTPRoute.Spec.Rules = append(s.HTTPRoute.Spec.Rules, gatewayv1.HTTPRouteRule{
			Matches: []gatewayv1.HTTPRouteMatch{{Path: &gatewayv1.HTTPPathMatch{Value: new(fmt.Sprint("/gone", i))}}},
		})
	}
	s.steps(config.Step{Match: &config.Match{QueryParams: []config.NameValue{{Name: "preview", Value: "1"}}}, For: config.NewDuration(time.Second), Approval: true})
	s.start()
	previews := s.send(lab.Load{Path: "/?preview=1"})
	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.waitServed(previews, "v2")
	equal(s, "requests that strayed to the candidate", s.load.Requests().Versions()["v2"], 0)
}
