package importer

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
)

const (
	jobProvider = "provider: {job: {spec: {template: {spec: {containers: [{name: t, image: t}]}}}}}"
	secretArg   = "args: [{name: k, valueFrom: {secretKeyRef: {name: s, key: token}}}]"
)

func onDaemonSet(input string) string {
	return strings.Replace(input, "kind: Deployment", "kind: DaemonSet", 1)
}

// routed gives a Canary or Rollout a Gateway API route.
func routed(input string) string {
	return strings.NewReplacer("targetRef:", "provider: 'gatewayapi:v1', targetRef:", "stableService:", "trafficRouting: {plugins: {argoproj-labs/gatewayAPI: {}}}, stableService:").Replace(input)
}

func withMetadata(metadata string) string {
	return canaryWith(`stepWeight: 50, webhooks: [{name: w, type: pre-rollout, url: "http://tester.shop/", metadata: {` + metadata + "}}]")
}

func service(name, selector string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {%s}}}", name, selector)
}

// onSharedServices has a Rollout whose Services reach both versions.
func onSharedServices(query string) string {
	return rolloutWith("canary: {steps: [{setWeight: 10}], analysis: {templates: [{templateName: a}]}}", service("shop", "app: shop"), service("shop-root", "app: shop"),
		fmt.Sprintf(`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, successCondition: "result[0] < 1", provider: {prometheus: {query: %q}}}]}}`, query))
}

func TestADaemonSetIsTakenAsItIs(t *testing.T) {
	r := mustConvert(t, onDaemonSet(canaryWith("stepWeights: [10], metrics: [{name: request-success-rate, threshold: 99}]",
		"{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: shop}, spec: {selector: {matchLabels: {app: agent}}}}")))
	if r.lost > 0 || *r.policy.Spec.Workload != (config.Workload{Kind: config.KindDaemonSet, Name: "shop"}) || !strings.Contains(r.yaml, "app: agent") || !strings.Contains(r.notes, "scale-to-zero") {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
}

func TestARolloutWithNoRoutingNeedsNoRouteAndNoService(t *testing.T) {
	const strategy = "canary: {steps: [{setWeight: 20}, {pause: {duration: 1m}}]}"
	if r := mustConvert(t, rolloutWith(strategy, service("front", "app: shop"))); r.policy.Spec.Service != "front" || r.lost > 0 || strings.Contains(r.notes, "to do") {
		t.Errorf("with a Service, got\n%s%s", r.notes, r.yaml)
	}
	if r := mustConvert(t, rolloutWith(strategy)); r.policy.Spec.Service != "" || r.policy.Spec.Workload.Name != "shop" || r.lost > 0 {
		t.Errorf("with none, got\n%s%s", r.notes, r.yaml)
	}
}

// With no route, $service is the Service that both versions are behind.
func TestWithNoRouteAQueryNamesTheCandidatesServiceItself(t *testing.T) {
	for _, input := range []string{templated("prometheus", `x{job="shop-canary"}`), analysed("", `successCondition: "result[0] < 1", provider: {prometheus: {query: 'x{job="shop-canary"}'}}`)} {
		if r := mustConvert(t, input); r.policy.Spec.Analysis.Queries["m"] != `x{job="shop-candidate"}` || !strings.Contains(r.notes, "write $service in its place") {
			t.Errorf("got\n%s%s", r.notes, r.yaml)
		}
	}
}

func TestWhatWouldLoseItsPodsIsTheFirstNote(t *testing.T) {
	const live = "canary: {stableService: shop, stableMetadata: {labels: {track: live}}, steps: [{plugin: {name: lost}}]}"
	for want, input := range map[string]string{
		`kubectl patch service shop -p '{"spec":{"selector":{"track":null}}}'`:                      rolloutWith(live, service("shop", "app: shop, track: live")),
		`kubectl patch service admin -p '{"spec":{"selector":{"track":null}}}'`:                     rolloutWith(live, service("shop", "app: shop"), service("admin", "track: live")),
		`kubectl patch service shop -p '{"spec":{"selector":{"rollouts-pod-template-hash":null}}}'`: rolloutWith(live, service("shop", "app: shop, rollouts-pod-template-hash: a")),
		"add your Services to the input":                                                            rolloutWith(live),
		"PodDisruptionBudget b: spec.selector: it selects pods by track=live": rolloutWith(live, service("shop", "app: shop"),
			"{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {selector: {matchExpressions: [{key: track, operator: In, values: [live]}]}}}"),
		`{"selector":{"app":"shop"}}`: rolloutWith("blueGreen: {activeService: shop, activeMetadata: {labels: {app: active}}}", service("shop", "app: active")),
		"it selects pods by role=new": rolloutWith("canary: {canaryMetadata: {labels: {role: new}}}", service("shop", "app: shop"), service("peek", "role: new")),
		"by app=shop-primary":         canaryWith("stepWeight: 50", service("admin", "app: shop-primary"), service("shop", "app: shop-primary")),
	} {
		if first, _, _ := strings.Cut(mustConvert(t, input).notes, "\n"); !strings.Contains(first, ": to do: ") || !strings.Contains(first, want) {
			t.Errorf("got %s\nwant %s", first, want)
		}
	}
	if r := mustConvert(t, rolloutWith(live, service("shop", "app: shop"), service("other", "app: other, track: live"))); strings.Contains(r.notes, "left with none") {
		t.Errorf("a Service that keeps its pods is noted:\n%s", r.notes)
	}
}

func TestAJobThatRunsOnceLosesNothing(t *testing.T) {
	for _, schedule := range []string{"", "count: 1, interval: 30s, "} {
		if r := mustConvert(t, analysed("", schedule+jobProvider)); r.lost > 0 || len(r.policy.Spec.Hooks) != 1 {
			t.Errorf("%s: got\n%s", schedule, r.notes)
		}
	}
}

const route = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: r}, spec: {rules: [{backendRefs: [{name: front}]}]}}"

func TestAJobOnASharedServiceIsNoted(t *testing.T) {
	for _, c := range []struct {
		arg, route string
		lost       int
		noted      bool
	}{
		{"http://front/healthz", route, 1, true},
		{"front:8080", route, 1, true},
		{"front", route, 0, true},
		{"http://front/healthz", "", 0, true},
		{"http://front-door/", route, 0, false},
	} {
		r := mustConvert(t, rolloutWith("canary: {steps: [{setWeight: 10}, "+inStep+"]}", service("front", "app: shop"),
			fmt.Sprintf("{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, provider: {job: {spec: {template: {spec: {containers: [{name: t, image: t, args: [%q]}]}}}}}}]}}", c.arg), c.route))
		if r.lost != c.lost || strings.Contains(r.notes, "have it call front-candidate") != c.noted {
			t.Errorf("%s: got\n%s", c.arg, r.notes)
		}
	}
}

func TestAWebMetricOnASharedServiceOnlyObserves(t *testing.T) {
	for url, lost := range map[string]bool{
		"http://front/stats": true, "http://front.shop:8080": true, "http://front.shop.svc.cluster.local/stats?a=b": true,
		"https://front.example.com/stats": false, "http://judge.shop.svc/front": false,
	} {
		r := mustConvert(t, rolloutWith("canary: {steps: [{setWeight: 10}, "+inStep+"]}", service("front", "app: shop"), route,
			fmt.Sprintf(`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, successCondition: "result < 1", provider: {web: {url: %q}}}]}}`, url)))
		if (r.lost == 1) != lost || r.policy.Spec.Analysis.Criteria[0].ObserveOnly != lost {
			t.Errorf("%s: got\n%s", url, r.notes)
		}
	}
}

func TestAHookKeepsItsMetadata(t *testing.T) {
	r := mustConvert(t, withMetadata(`type: bash, cmd: "curl -H \"Authorization: Bearer $T\" http://shop-canary.shop:80/token | grep token"`))
	want := map[string]string{"type": "bash", "cmd": `curl -H "Authorization: Bearer $T" http://shop-candidate.shop:80/token | grep token`}
	if hooks := r.policy.Spec.Hooks; r.lost > 0 || len(hooks) != 1 || hooks[0].When != config.BeforeTraffic || !maps.Equal(hooks[0].HTTP.Metadata, want) {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
}

func TestAnExperimentKeepsItsAnalyses(t *testing.T) {
	input := func(template string) string {
		return rolloutWith(`canary: {stableService: shop, steps: [{setWeight: 10}, {experiment: {templates: [{name: new, specRef: canary}, {name: old, specRef: stable}],
  analyses: [{name: a, templateName: a, requiredForCompletion: true, args: [{name: h, value: "{{templates.`+template+`}}"}]}]}}]}`,
			`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, count: 3, interval: 1m,
  successCondition: "result[0] < 1", provider: {prometheus: {query: 'x{h="{{args.h}}"}'}}}]}}`)
	}
	r := mustConvert(t, input("new.podTemplateHash"))
	if steps := r.policy.Spec.Canary.Steps; r.lost > 0 || r.policy.Spec.Analysis.Queries["m"] != `x{h="$hash"}` || len(steps) != 1 || steps[0].For.Get().Minutes() != 2 || steps[0].Approval {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
	for _, template := range []string{"old.podTemplateHash", "new.replicaset.name"} {
		if r := mustConvert(t, input(template)); r.lost != 1 {
			t.Errorf("%s: got\n%s", template, r.notes)
		}
	}
}
