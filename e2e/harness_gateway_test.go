package e2e

import (
	"fmt"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
)

// A faultyGateway serves the app's route with a fault that Traefik does not have. It makes its own load, and has its own metrics.
type faultyGateway struct {
	// pick chooses the backend of the nth request.
	pick func(backends []gatewayv1.HTTPBackendRef, n int) gatewayv1.HTTPBackendRef
	// lag is how long it takes to act on a route that it has confirmed. A silent one confirms none.
	lag    time.Duration
	silent bool
	// refuses is a backend for which it answers 500 itself.
	refuses string
	// statusLabel is where its metrics have a request's status. The source expects "code".
	statusLabel string
}

func byWeight(backends []gatewayv1.HTTPBackendRef, n int) gatewayv1.HTTPBackendRef {
	var turns []gatewayv1.HTTPBackendRef
	for _, b := range backends {
		for range *b.Weight {
			turns = append(turns, b)
		}
	}
	return turns[n%len(turns)]
}

// serveThrough deploys the app behind the gateway, and points the policy at its metrics.
func (s *scenario) serveThrough(g faultyGateway) {
	s.Helper()
	s.HTTPRoute.Spec.ParentRefs = []gatewayv1.ParentReference{{Name: "faulty"}}
	s.applyApp()
	registry := prometheus.NewRegistry()
	took := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "gateway_seconds"}, []string{"namespace", "backend", g.statusLabel})
	registry.MustRegister(took)
	page := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s.Cleanup(page.Close)
	s.policy.Spec.Analysis.Source = s.namespace
	s.apply(&config.MetricSource{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}, Spec: config.MetricSourceSpec{
		Targets: []config.MetricTarget{{URL: page.URL}},
		Selectors: []config.MetricSelector{{
			Latency: "gateway_seconds", Labels: config.LabelPatterns{"namespace": "$namespace", "backend": "$service"}, Errors: []config.LabelPatterns{{"code": "5.."}},
		}},
	}})

	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	route := s.getRoute("checkout")
	running.Go(func() {
		ticker := time.NewTicker(time.Second / 40)
		defer ticker.Stop()
		// seen has the backends of each tick so far.
		seen := [][]gatewayv1.HTTPBackendRef{route.Spec.Rules[0].BackendRefs}
		for n := 0; s.ctx.Err() == nil; n++ {
			if <-ticker.C; n%8 == 0 {
				route = s.confirmRoute(route, g.silent)
			}
			seen = append(seen, route.Spec.Rules[0].BackendRefs)
			backend := string(g.pick(seen[max(0, len(seen)-1-int(g.lag.Seconds()*40))], n).Name)
			if backend == g.refuses {
				took.WithLabelValues(s.namespace, backend, "500").Observe(0)
				continue
			}
			running.Go(func() {
				r := s.cluster.Send(s.ctx, s.inCluster(backend))
				if r.Failed() && s.ctx.Err() == nil {
					s.Errorf("a request to %s failed: %s", backend, r)
				}
				took.WithLabelValues(s.namespace, backend, fmt.Sprint(r.Status)).Observe(r.Duration.Seconds())
			})
		}
	})
}

// confirmRoute returns the route as it is now, and reports it as accepted. What fails is tried again at the next call.
func (s *scenario) confirmRoute(last *gatewayv1.HTTPRoute, silent bool) *gatewayv1.HTTPRoute {
	route := &gatewayv1.HTTPRoute{}
	if s.cluster.Client.Get(s.ctx, client.ObjectKeyFromObject(last), route) != nil {
		return last
	}
	if parents := route.Status.Parents; len(parents) == 0 || !silent && parents[0].Conditions[0].ObservedGeneration != route.Generation {
		parent := gatewayv1.RouteParentStatus{ParentRef: route.Spec.ParentRefs[0], ControllerName: "example.com/faulty"}
		for _, kind := range []string{"Accepted", "ResolvedRefs"} {
			parent.Conditions = append(parent.Conditions, metav1.Condition{
				Type: kind, Reason: kind, Status: metav1.ConditionTrue, ObservedGeneration: route.Generation, LastTransitionTime: metav1.Now(),
			})
		}
		route.Status.Parents = []gatewayv1.RouteParentStatus{parent}
		_ = s.cluster.Client.Status().Update(s.ctx, route.DeepCopy())
	}
	return route
}
