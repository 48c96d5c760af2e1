package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/lab"
)

// contender is one tool with one set of settings.
type contender struct {
	name string
	// manifests are the app's, and what the tool needs to guard it.
	manifests       func(*lab.App) (string, error)
	ready, rejected state
}

// state is an object with a value in a field of its status.
type state struct{ apiVersion, kind, name, field, value string }

func (a *app) is(ctx context.Context, s state) (bool, error) {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(s.apiVersion)
	object.SetKind(s.kind)
	err := a.cluster.Client.Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: s.name}, object)
	value, found, _ := unstructured.NestedFieldNoCopy(object.Object, "status", s.field)
	return found && (s.value == "" || fmt.Sprint(value) == s.value), client.IgnoreNotFound(err)
}

// contenders puts the slowest first. Each peer allows 1% errors.
func contenders(prometheus string) []contender {
	return []contender{
		flagger("flagger-tutorial", prometheus, usualQuery, "interval: 1m, threshold: 5, stepWeight: 10"),
		argo("argo-tutorial", prometheus, usualQuery, "interval: 1m, failureLimit: 3", 20),
		// A weight of 1% is the least of either, and one bad check rolls back. Flagger raises the weight at each check, so two intervals are tried.
		flagger("flagger-tuned", prometheus, quickestQuery, "interval: 30s, threshold: 1, stepWeight: 1"),
		flagger("flagger-best", prometheus, quickestQuery, "interval: 10s, threshold: 1, stepWeight: 1"),
		argo("argo-best", prometheus, quickestQuery, "interval: 5s, failureLimit: 0", 1),
		perch("perch", "default"),
		perch("perch-indirect", "indirect"),
	}
}

// The queries give the candidate's errors in percent. rate() needs two scrapes of a new series, and the quickest query only one.
const (
	usualQuery    = `100 * sum(rate(%[1]s,code=~"5.."}[1m])) / sum(rate(%[1]s}[1m])) or vector(0)`
	quickestQuery = `100 * sum(%[1]s,code=~"5.."}) / sum(%[1]s}) or vector(0)`
)

func candidateErrors(query string, app *lab.App) string {
	return fmt.Sprintf(query, fmt.Sprintf(`traefik_service_requests_total{service=~"%s-checkout-canary-.*"`, app.Service.Namespace))
}

func withApp(app *lab.App, format string, args ...any) (string, error) {
	own, err := lab.YAML(app.Objects()...)
	return own + "\n---\n" + fmt.Sprintf(format, args...), err
}

func perch(name, source string) contender {
	const version = "perch.delivery/v1alpha1"
	return contender{
		name: name, ready: state{version, "RolloutPolicy", "checkout", "accepted", ""}, rejected: state{version, "RolloutRun", "checkout-1", "phase", "RolledBack"},
		manifests: func(app *lab.App) (string, error) {
			return withApp(app, "{apiVersion: %s, kind: RolloutPolicy, metadata: {name: checkout}, spec: {service: checkout, analysis: {source: %s}}}", version, source)
		},
	}
}

const flaggerManifests = `
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata: {name: errors}
spec: {provider: {type: prometheus, address: %q}, query: %q}
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata: {name: checkout}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  service: {port: 80, targetPort: http, hosts: [%s], gatewayRefs: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: gateway, name: lab, sectionName: http}]}
  analysis: {%s, maxWeight: 50, metrics: [{name: errors, templateRef: {name: errors}, thresholdRange: {max: 1}, interval: 1m}]}
`

func flagger(name, prometheus, query, analysis string) contender {
	phase := func(value string) state { return state{"flagger.app/v1beta1", "Canary", "checkout", "phase", value} }
	return contender{name: name, ready: phase("Initialized"), rejected: phase("Failed"), manifests: func(app *lab.App) (string, error) {
		app.HTTPRoute = nil // Flagger writes its own.
		return withApp(app, flaggerManifests, prometheus, candidateErrors(query, app), app.Host, analysis)
	}}
}

const argoManifests = `
apiVersion: v1
kind: Service
metadata: {name: checkout-canary}
spec: {selector: {app: checkout}, ports: [{name: http, port: 80, targetPort: http}]}
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: errors}
spec:
  metrics: [{name: errors, %s, failureCondition: "result[0] > 1", provider: {prometheus: {address: %q, query: %q}}}]
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: checkout}
spec:
  replicas: 4
  selector: {matchLabels: {app: checkout}}
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  strategy:
    canary:
      stableService: checkout
      canaryService: checkout-canary
      trafficRouting: {plugins: {argoproj-labs/gatewayAPI: {httpRoute: checkout, namespace: %s}}}
      analysis: {templates: [{templateName: errors}], startingStep: 1}
      steps: [{setWeight: %d}, {pause: {duration: 10m}}]
`

func argo(name, prometheus, query, metric string, weight int) contender {
	rollout := func(field, value string) state {
		return state{"argoproj.io/v1alpha1", "Rollout", "checkout", field, value}
	}
	return contender{name: name, ready: rollout("phase", "Healthy"), rejected: rollout("abort", "true"), manifests: func(app *lab.App) (string, error) {
		// The Rollout runs the pods, from the Deployment's template.
		app.Deployment.Spec.Replicas = new(int32(0))
		rule := &app.HTTPRoute.Spec.Rules[0]
		canary := *rule.BackendRefs[0].DeepCopy()
		canary.Name, canary.Weight = "checkout-canary", new(int32(0))
		rule.BackendRefs = append(rule.BackendRefs, canary)
		return withApp(app, argoManifests, metric, prometheus, candidateErrors(query, app), app.Service.Namespace, weight)
	}}
}
