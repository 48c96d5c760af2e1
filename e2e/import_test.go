package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// Neither Flagger nor Argo Rollouts runs in the lab. Each scenario builds what that tool leaves
// behind once its resource is deleted with --cascade=orphan, and goes on as docs/migrate.md says.

const flaggerInput = `
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: checkout}
spec:
  provider: gatewayapi:v1
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  service:
    port: 80
    targetPort: http
    hosts: [%s]
    gatewayRefs: [{name: %s, namespace: %s, sectionName: http}]
  analysis:
    interval: 2s
    threshold: 3
    stepWeights: [60]
    metrics:
      - {name: request-success-rate, thresholdRange: {min: 99}}
      - {name: request-duration, thresholdRange: {max: 2000}}
      - {name: lag, templateRef: {name: lag}, thresholdRange: {max: 100}}
---
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata: {name: lag}
spec:
  provider: {type: prometheus, address: %q}
  query: max(consumer_lag{namespace="{{ namespace }}", pod=~"{{ target }}-[0-9a-z]+-[0-9a-z]+"})
---
`

func TestImportedFlaggerCanary(t *testing.T) {
	slow(t)
	s := newScenario(t)
	s.rate, s.Deployment.Spec.Replicas = 50, new(int32(2))
	imported := s.imported(fmt.Sprintf(flaggerInput, s.Host, lab.GatewayName, lab.GatewayNamespace, s.cluster.PrometheusURL) + s.yaml(s.Deployment))

	primaryPods := map[string]string{"app": "checkout-primary"}
	primary, target := s.Deployment.DeepCopy(), s.Deployment.DeepCopy()
	primary.Name, primary.Spec.Selector.MatchLabels, primary.Spec.Template.Labels = "checkout-primary", primaryPods, primaryPods
	target.Spec.Replicas = new(int32(0))
	s.apply(primary, target, s.serviceFor("checkout", primaryPods), s.serviceFor("checkout-primary", primaryPods),
		s.serviceFor("checkout-canary", s.Service.Spec.Selector), s.routeAtRest("checkout-primary", "checkout-canary"))
	s.load = s.send(lab.Load{})

	s.kubectl("scale", "deployment/checkout", "--replicas=2")
	s.waitPods("v1")
	s.pipe(imported, "apply", "-f", "-")
	s.waitPolicy(config.ConditionReady, "Guarding")
	s.eventually("the primary to get no more requests", func() bool {
		requests, own := s.load.Requests(), podNames(s.livePods())
		return len(requests) > 50 && len(requests[len(requests)-50:].Where(func(r lab.Request) bool { return r.Pod == own[0] || r.Pod == own[1] })) == 50
	})
	s.kubectl("delete", "deployment/checkout-primary", "service/checkout-primary", "service/checkout-canary")

	// Only the imported query sees this fault, and only if it reads the candidate's pods.
	s.promotesAndRollsBack("v3-lag500", "lag")
}

const argoInput = `
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template: %s
  strategy:
    canary:
      stableService: checkout
      canaryService: checkout-canary
      maxSurge: 100%%
      trafficRouting:
        plugins: {argoproj-labs/gatewayAPI: {httpRoute: checkout}}
      analysis:
        templates: [{templateName: success}]
        args:
          - {name: service, value: checkout-canary}
          - {name: namespace, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      steps: [{setWeight: 60}, {pause: {duration: 2}}]
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: success}
spec:
  args: [{name: service}, {name: namespace}]
  metrics:
    - name: success-rate
      interval: 10s
      successCondition: result[0] >= 0.95
      provider:
        prometheus:
          query: |
            sum(rate(traefik_service_requests_total{service=~"{{args.namespace}}-{{args.service}}-(http-)?80@.*", code="200"}[5s]))
            / sum(rate(traefik_service_requests_total{service=~"{{args.namespace}}-{{args.service}}-(http-)?80@.*"}[5s]))
---
`

func TestImportedArgoRollout(t *testing.T) {
	slow(t)
	s := newScenario(t)
	s.rate = 50
	route := s.routeAtRest("checkout", "checkout-canary")
	imported := s.imported(fmt.Sprintf(argoInput, s.asJSON(s.Deployment.Spec.Template)) + s.yaml(route))

	pods := map[string]string{"app": "checkout", "rollouts-pod-template-hash": "7bf84f9696"}
	orphan := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "checkout-7bf84f9696", Labels: pods},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: pods}, Template: *s.Deployment.Spec.Template.DeepCopy()},
	}
	orphan.Spec.Template.Labels = pods
	s.apply(orphan, s.serviceFor("checkout", pods), s.serviceFor("checkout-canary", pods), route)
	s.load = s.send(lab.Load{})

	s.kubectl("patch", "service", "checkout", "-p", `{"spec":{"selector":{"rollouts-pod-template-hash":null}}}`)
	s.pipe(imported, "apply", "-f", "-")
	s.waitPolicy(config.ConditionReady, "Guarding")
	s.kubectl("delete", "service/checkout-canary")
	equal(s, "pods left in Argo's ReplicaSet", *get(s, orphan.Name, &appsv1.ReplicaSet{}).Spec.Replicas, 0)

	s.promotesAndRollsBack("v3-errors50", "success-rate")
}

const unroutedInput = `
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  replicas: 4
  selector: {matchLabels: {app: checkout}}
  template: %s
  strategy:
    canary:
      steps:
        - setWeight: 20
        - analysis: {templates: [{templateName: health}], args: [{name: hash, valueFrom: {podTemplateHashValue: Latest}}]}
        - pause: {}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: health}
spec:
  args: [{name: hash}]
  metrics:
    - name: health
      interval: 1s
      count: 2
      successCondition: result.state == 'fine'
      provider: {web: {url: "%s/{{args.hash}}"}}
`

// The Rollout is a worker: it has no routing and no Service.
func TestImportedRolloutWithNoRouting(t *testing.T) {
	slow(t)
	s := newScenario(t)
	noService.arrange(s)
	var sick atomic.Value
	health := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"state": %q}`, map[bool]string{true: "sick", false: "fine"}[r.URL.Path == sick.Load()])
	}))
	s.Cleanup(health.Close)
	s.pipe(s.imported(fmt.Sprintf(unroutedInput, s.asJSON(s.Deployment.Spec.Template), health.URL)), "apply", "-f", "-")
	s.waitPolicy(config.ConditionReady, "Guarding")

	s.setImage("v2")
	run := s.waitReason(1, config.ReasonAwaitingApproval)
	equal(s, "method", run.Spec.Method, config.MethodPodCount)
	s.started("v2", 1)
	sick.Store("/" + run.Spec.Candidate.Hash)
	equal(s, "the check that failed", s.waitPhase(1, config.PhaseRolledBack).Status.Verdict.Check, "health")
}

const repeatingInput = `
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  replicas: 4
  selector: {matchLabels: {app: checkout}}
  template: %s
  strategy:
    canary:
      steps:
        - setWeight: 20
        - analysis: {templates: [{templateName: probe}]}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: probe}
spec:
  metrics:
    - name: probe
      interval: 1s
      count: 3
      provider: {job: {spec: {template: {spec: {containers: [{name: test, image: "demo:probe"}]}}}}}
`

func TestImportedJobRunsAsOftenAsItDid(t *testing.T) {
	slow(t)
	s := newScenario(t)
	noService.arrange(s)
	s.pipe(s.imported(fmt.Sprintf(repeatingInput, s.asJSON(s.Deployment.Spec.Template))), "apply", "-f", "-")
	s.waitPolicy(config.ConditionReady, "Guarding")

	s.setImage("v2")
	s.waitPhase(1, config.PhasePromoted)
	equal(s, "hooks", s.waitHooks(1), []string{"probe:Passed", "probe:Passed", "probe:Passed"})
	s.started("probe", 3)
}

const daemonSetInput = `
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: checkout}
spec:
  provider: kubernetes
  targetRef: {apiVersion: apps/v1, kind: DaemonSet, name: checkout}
  service: {port: 80, targetPort: http}
  analysis:
    interval: 1s
    iterations: 2
    webhooks: [{name: sign-off, type: confirm-promotion, url: "http://loadtester/gate/check"}]
---
`

func TestImportedFlaggerDaemonSet(t *testing.T) {
	slow(t)
	s := newScenario(t).asSet(config.KindDaemonSet)
	s.Deployment.Spec.Template.Spec.NodeSelector = map[string]string{"flagger.app/scale-to-zero": "true"}
	imported := s.imported(daemonSetInput + s.yaml(s.Workload()))
	s.apply(s.Workload())

	s.kubectl("patch", s.workloadName(), "-p", `{"spec":{"template":{"spec":{"nodeSelector":{"flagger.app/scale-to-zero":null}}}}}`)
	s.kubectl("rollout", "status", s.workloadName(), "--timeout=60s")
	s.pipe(imported, "apply", "-f", "-")
	s.waitPolicy(config.ConditionReady, "Guarding")

	s.setImage("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.started("v2", 1)
	s.approve(1, 1)
	s.waitStable("v2")
}

// imported runs perch import, which must lose no check.
func (s *scenario) imported(manifests string) string {
	s.Helper()
	return s.startPerch(input{stdin: manifests}, "import", "-").exits(0).stdout
}

func (s *scenario) serviceFor(name string, selector map[string]string) *corev1.Service {
	service := s.Service.DeepCopy()
	service.Name, service.Spec.Selector = name, selector
	return service
}

// routeAtRest is the route as both tools keep it between releases.
func (s *scenario) routeAtRest(stable, canary gatewayv1.ObjectName) *gatewayv1.HTTPRoute {
	route := s.HTTPRoute.DeepCopy()
	refs := append(route.Spec.Rules[0].BackendRefs, route.Spec.Rules[0].BackendRefs[0])
	refs[0].Name, refs[0].Weight, refs[1].Name, refs[1].Weight = stable, new(int32(100)), canary, new(int32(0))
	route.Spec.Rules[0].BackendRefs = refs
	return route
}

func (s *scenario) promotesAndRollsBack(bad, criterion string) {
	s.Helper()
	// The waits are cut for the test's sake. Without the comparison, only an imported check can roll back.
	s.kubectl("patch", "rolloutpolicy", "checkout", "--type=merge", "-p", `{"spec":{"timing":{"settle":"1s","drain":"1s"},"analysis":{"compare":{"disabled":true}}}}`)
	s.waitPolicy(config.ConditionReady, "Guarding")
	s.recordOriginals()

	s.setImage("v2")
	s.waitPhase(1, config.PhasePromoted)
	s.waitStable("v2")
	if failures := s.load.Requests().Failures(); len(failures) > 0 {
		s.Errorf("requests failed in the move or the good release: %s", failures)
	}

	s.setImage(bad)
	run := s.waitPhase(2, config.PhaseRolledBack)
	equal(s, "the check that failed", run.Status.Verdict.Check, criterion)
	s.waitRolledBackTo("v2")
	s.Log(run.Status.Message, "\n", s.load.Stop().Versions())
}
