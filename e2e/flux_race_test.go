package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// A routeRace is a helm-controller whose dry run of a route can be held back, after it has read that route.
type routeRace struct {
	*fluxScenario
	// holds gives the next dry run a channel to wait for.
	holds chan chan struct{}
}

// startRouteRace gives the scenario a helm-controller of its own, which reaches the API server through a proxy.
func (s *fluxScenario) startRouteRace() *routeRace {
	race := &routeRace{s, make(chan chan struct{})}
	server, err := url.Parse(s.cluster.Config.Host)
	s.must(err)
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport, err = rest.TransportFor(s.cluster.Config)
	s.must(err)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("dryRun") && strings.Contains(r.URL.Path, "/httproutes/") {
			select {
			case release := <-race.holds:
				select {
				case <-release:
				case <-s.ctx.Done():
				}
			default:
			}
		}
		forward.ServeHTTP(w, r)
	}))
	s.Cleanup(proxy.Close)
	kubeconfig := filepath.Join(s.folder(files{
		"config": `{current-context: lab, contexts: [{name: lab, context: {cluster: lab}}], clusters: [{name: lab, cluster: {server: "` + proxy.URL + `"}}]}`,
	}), "config")
	path, err := lab.Program(s.ctx, "helm-controller")
	s.must(err)
	process, err := s.cluster.Run(lab.Command{
		Name: s.namespace, Path: path, Env: []string{"KUBECONFIG=" + kubeconfig},
		Args: []string{"--metrics-addr=0", "--health-addr=0", "--watch-label-selector=" + controllers + "=" + s.namespace},
	})
	s.must(err)
	s.Cleanup(process.Kill)
	s.labels = "{" + controllers + ": " + s.namespace + "}"
	return race
}

// hold returns once helm-controller has read the route again, and so has finished any earlier correction.
func (r *routeRace) hold() (release func()) {
	r.Helper()
	released := make(chan struct{})
	select {
	case r.holds <- released:
	case <-time.After(patience):
		r.Fatal("helm-controller did not look for drift")
	}
	return func() { close(released) }
}

// edit has Perch edit the route between helm-controller's read and its dry run.
func (r *routeRace) edit(cause func()) {
	r.Helper()
	release := r.hold()
	before, reports := r.getRoute("checkout"), r.driftReports()
	cause()
	r.eventually("Perch to edit the route", func() bool { return r.getRoute("checkout").Generation > before.Generation })
	edited := r.getRoute("checkout")
	release()
	r.eventually("helm-controller to take the edit for drift", func() bool { return r.driftReports() > reports })
	r.hold()()
	equal(r, "changes of the route by helm-controller", r.getRoute("checkout").Generation-edited.Generation, 0)
}

// racesEveryEdit forces what is otherwise rare: helm-controller sends each of Perch's edits a second time.
func (s *fluxScenario) racesEveryEdit(first config.Step) {
	race := s.startRouteRace()
	s.steps(first, gated(50))
	s.policy.Spec.Analysis.MinRequests = new(int32(0))
	s.startWith(s.kind.doesNotWait)
	s.override("v2", "neverready")
	s.commit("v2")
	s.waitReady(metav1.ConditionTrue)
	race.edit(func() { s.override("v2", "") })
	for step := 1; step <= 2; step++ {
		s.waitReason(1, config.ReasonAwaitingApproval)
		race.edit(func() { s.approve(1, step) })
	}
	s.waitPhase(1, config.PhasePromoted)
	s.noRequestFailed()
	equal(s, "the route", s.manifest(s.getRoute("checkout")).Object["spec"], s.originals[slices.IndexFunc(s.originals, isRoute)].Object["spec"])

	// Flux's corrections have changed who owns the rules, which must not keep a commit from changing them.
	s.originals = slices.DeleteFunc(s.originals, isRoute)
	s.waitStable("v2")
	s.HTTPRoute.Spec.Rules[0].Name = new(gatewayv1.SectionName("all"))
	s.commit("v2")
	s.waitReady(metav1.ConditionTrue)
	equal(s, "the rule's name", s.getRoute("checkout").Spec.Rules[0].Name, s.HTTPRoute.Spec.Rules[0].Name)
}

func isRoute(u *unstructured.Unstructured) bool { return u.GetKind() == "HTTPRoute" }
