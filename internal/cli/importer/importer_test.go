package importer

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/text/manifest"
)

var update = flag.Bool("update", false, "write the golden files")

// result is an import as its user sees it.
type result struct {
	yaml, notes string
	lost        int
	policy      *config.RolloutPolicy
}

func convert(text string) (result, error) {
	objects, err := manifest.Read("input", strings.NewReader(text))
	if err != nil {
		return result{}, err
	}
	imports, err := Convert(objects, "")
	if err != nil {
		return result{}, err
	}
	out, err := YAML(imports)
	r := result{yaml: string(out), lost: len(imports[0].Lost())}
	for _, note := range imports[0].Notes {
		r.notes += note.String() + "\n"
	}
	for _, object := range imports[0].Objects {
		if policy, ok := object.(*config.RolloutPolicy); ok {
			r.policy = policy
		}
	}
	return r, err
}

func mustConvert(t *testing.T, text string) result {
	t.Helper()
	r, err := convert(text)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func canaryWith(analysis string, more ...string) string {
	return strings.Join(append([]string{`{apiVersion: flagger.app/v1beta1, kind: Canary, metadata: {name: shop, namespace: shop},
  spec: {targetRef: {kind: Deployment, name: shop}, service: {port: 80}, analysis: {` + analysis + "}}}"}, more...), "\n---\n")
}

func rolloutWith(strategy string, more ...string) string {
	return strings.Join(append([]string{`{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: shop},
  spec: {selector: {matchLabels: {app: shop}}, template: {metadata: {labels: {app: shop}}}, strategy: {` + strategy + "}}}"}, more...), "\n---\n")
}

func analysed(args, metric string) string {
	return rolloutWith("canary: {stableService: shop, canaryService: shop-canary, canaryMetadata: {labels: {role: canary}}, steps: [{setWeight: 10}], "+
		"analysis: {templates: [{templateName: a}], "+args+"}}",
		"{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, "+metric+"}]}}")
}

func templated(provider, query string) string {
	return canaryWith("stepWeights: [10], metrics: [{name: m, templateRef: {name: t}, thresholdRange: {max: 1}}]",
		fmt.Sprintf("{apiVersion: flagger.app/v1beta1, kind: MetricTemplate, metadata: {name: t}, spec: {provider: {type: %s}, query: %q}}", provider, query))
}

func TestWholeFiles(t *testing.T) {
	for _, name := range []string{"flagger", "argo"} {
		input, err := os.ReadFile("testdata/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		r := mustConvert(t, string(input))
		got, golden := r.yaml+"\n"+r.notes, "testdata/"+name+".golden"
		if *update {
			if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(golden); err != nil || got != string(want) {
			t.Errorf("%s differs (%v); got:\n%s", golden, err, got)
		}
	}
}

func TestStrategies(t *testing.T) {
	for name, c := range map[string]struct{ input, want string }{
		"overshoot":   {canaryWith("interval: 10s, stepWeight: 30, maxWeight: 50"), "canary: {steps: [{weight: 30, for: 10s}, {weight: 60, for: 10s}]}"},
		"up to 100":   {canaryWith("stepWeight: 60"), "canary: {steps: [{weight: 60, for: 1m}, {weight: 100, for: 1m}]}"},
		"own weights": {canaryWith("stepWeights: [1, 80], maxWeight: 50"), "canary: {steps: [{weight: 1, for: 1m}, {weight: 80, for: 1m}]}"},
		"iterations":  {canaryWith("iterations: 3"), "blueGreen: {preview: 3m}"},
		"mirror":      {canaryWith("iterations: 2, mirror: true, mirrorWeight: 20"), "canary: {steps: [{mirror: {percent: 20}, for: 2m}]}"},
		"a/b": {canaryWith(`iterations: 2, match: [{headers: {x-a: {exact: b}}}, {headers: {cookie: {regex: "^(.*?;)?(type=insider)(;.*)?$"}}}]`),
			"canary: {steps: [{match: {headers: [{name: x-a, value: b}]}, for: 2m}, {match: {cookie: {name: type, value: insider}}, for: 2m}]}"},
		"a/b that cannot be matched gets no traffic unasked": {canaryWith("iterations: 2, match: [{headers: {x-a: {prefix: b}}}]"), "blueGreen: {preview: 2m, approval: true}"},
		"gate on each step": {canaryWith(`stepWeights: [5, 9], webhooks: [{name: g, type: confirm-traffic-increase, url: "http://t/gate/check"}]`),
			"canary: {steps: [{weight: 5, for: 1m, approval: true}, {weight: 9, for: 1m, approval: true}]}"},
		"pauses add up": {rolloutWith(`canary: {steps: [{setWeight: 0}, {setWeight: 20}, {pause: {duration: 30}}, {pause: {duration: "1m"}}, {setWeight: 40}, {pause: {}}]}`),
			"canary: {steps: [{weight: 20, for: 90s}, {weight: 40, for: 0s, approval: true}]}"},
		"a falling weight keeps its gate": {rolloutWith("canary: {steps: [{setWeight: 20}, {setWeight: 5}, {pause: {}}]}"), "canary: {steps: [{weight: 20, for: 0s, approval: true}]}"},
		"finer weights":                   {rolloutWith("canary: {trafficRouting: {maxTrafficWeight: 1000}, steps: [{setWeight: 5}]}"), "canary: {steps: [{weight: 0.5, for: 0s}]}"},
		"an analysis takes its time": {rolloutWith("canary: {steps: [{setWeight: 5}, {analysis: {templates: [{templateName: a}], args: [{name: count, value: '4'}]}}]}",
			`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, count: "{{args.count}}", interval: 20s, initialDelay: 5s,
  successCondition: "result[0] > 0", provider: {prometheus: {query: up}}}]}}`), "canary: {steps: [{weight: 5, for: 65s}]}"},
		"nodes":    {onDaemonSet(canaryWith("stepWeights: [10, 50], sessionAffinity: {cookieName: a}")), "canary: {steps: [{weight: 10, for: 1m}, {weight: 50, for: 1m}]}"},
		"one node": {onDaemonSet(canaryWith("iterations: 3")), "canary: {steps: [{weight: 0.01, for: 3m}]}"},
		"sticky": {canaryWith("stepWeights: [10], sessionAffinity: {cookieName: a, domain: .Example.com, sameSite: None, secure: true}"),
			"canary: {steps: [{weight: 10, for: 1m}], sticky: {domain: example.com, secure: true, crossSite: true}}"},
		"an experiment adds its weight": {rolloutWith("canary: {trafficRouting: {}, steps: [{setWeight: 10}, {experiment: {duration: 5m, templates: [{name: a, specRef: canary, weight: 20}, {name: b, specRef: stable, weight: 20}]}}]}"),
			"canary: {steps: [{weight: 10, for: 0s}, {weight: 30, for: 5m}]}"},
		"an experiment before any traffic keeps its time": {rolloutWith("canary: {stableService: shop, steps: [{experiment: {duration: 10m, templates: [{name: a, specRef: canary}], analyses: [{name: a, templateName: a}]}}, {setWeight: 20}, {pause: {duration: 1m}}]}",
			`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [{name: m, successCondition: "result[0] > 0", provider: {prometheus: {query: up}}}]}}`),
			"canary: {steps: [{weight: 20, for: 11m}]}"},
		"an endless experiment waits for a person": {rolloutWith("canary: {steps: [{experiment: {templates: [{name: a, specRef: canary}]}}, {setWeight: 50}]}"),
			"canary: {steps: [{weight: 0.01, for: 0s, approval: true}, {weight: 50, for: 0s}]}"},
		"blue/green": {rolloutWith("blueGreen: {activeService: shop, autoPromotionEnabled: false, scaleDownDelaySeconds: 600}"), "blueGreen: {approval: true, keepPrevious: 10m}"},
		"timed":      {rolloutWith("blueGreen: {activeService: shop, autoPromotionSeconds: 45}"), "blueGreen: {preview: 45s, keepPrevious: 30s}"},
	} {
		t.Run(name, func(t *testing.T) {
			var want config.RolloutPolicySpec
			if err := yaml.UnmarshalStrict([]byte(c.want), &want); err != nil {
				t.Fatal(err)
			}
			if r := mustConvert(t, c.input); !reflect.DeepEqual(r.policy.Spec.Canary, want.Canary) || !reflect.DeepEqual(r.policy.Spec.BlueGreen, want.BlueGreen) {
				t.Errorf("want %s, got\n%s", c.want, r.yaml)
			}
		})
	}
}

func TestEveryStepWeightFitsAndKeepsItsTime(t *testing.T) {
	for weight := 1; weight <= 100; weight++ {
		var total time.Duration
		steps := mustConvert(t, canaryWith(fmt.Sprintf("stepWeight: %d", weight))).policy.Spec.Canary.Steps
		for _, step := range steps {
			total += step.For.Get()
		}
		if want := time.Duration((99+weight)/weight) * time.Minute; total != want || *steps[0].Weight != float64(weight) || *steps[len(steps)-1].Weight != 100 {
			t.Errorf("stepWeight %d gives %d steps in %s, want %s", weight, len(steps), total, want)
		}
	}
}

func TestCriteria(t *testing.T) {
	condition := func(fields string) string { return analysed("", fields+", provider: {prometheus: {query: up}}") }
	for input, want := range map[string]string{
		canaryWith("stepWeight: 50, metrics: [{name: request-success-rate, threshold: 99}]"):                   "candidate.errorRate <= 0.01",
		canaryWith("stepWeight: 50, metrics: [{name: request-duration, threshold: 250}]"):                      "candidate.p99 <= 0.25",
		canaryWith("stepWeight: 50, metrics: [{name: m, query: up}]"):                                          "candidate.queries.m <= 0",
		canaryWith("stepWeight: 50, metrics: [{name: 404s, query: up, thresholdRange: {min: -1, max: 1e+9}}]"): "candidate.queries.q404s >= -1 && candidate.queries.q404s <= 1000000000",
		condition(`successCondition: "result[0] >= 0.95"`):                                                     "candidate.queries.m >= 0.95",
		condition(`successCondition: "asFloat(result) < 2"`):                                                   "candidate.queries.m < 2",
		condition(`successCondition: "len(result) > 0 && result[0] < 2"`):                                      "candidate.queries.m < 2",
		condition(`successCondition: "isNaN(result[0]) || result[0] < 2"`):                                     "candidate.queries.m < 2",
		condition(`successCondition: "len(result) == 0 ? true : result[0] < 2"`):                               "candidate.queries.m < 2",
		condition(`successCondition: "default(result, 0) < 2"`):                                                "candidate.queries.m < 2",
		condition(`successCondition: "all(result, {# < 2})"`):                                                  "candidate.queries.m < 2",
		condition(`failureCondition: "result[0] > 2 || result[0] < 1"`):                                        "!(candidate.queries.m > 2 || candidate.queries.m < 1)",
		condition(`successCondition: "result[0] < 1 || result[0] > 8", failureCondition: "result[0] > 9"`):     "(candidate.queries.m < 1 || candidate.queries.m > 8) && !(candidate.queries.m > 9)",
	} {
		r := mustConvert(t, input)
		if got := r.policy.Spec.Analysis.Criteria; r.lost > 0 || len(got) != 1 || got[0].Expr != want || got[0].ObserveOnly {
			t.Errorf("got %+v, want %s\n%s", got, want, r.notes)
		}
	}
}

func TestQueries(t *testing.T) {
	argo := func(query string) string {
		return analysed(`args: [{name: svc, value: shop-canary}, {name: hash, valueFrom: {podTemplateHashValue: Latest}}, {name: ns, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]`,
			fmt.Sprintf(`successCondition: "result[0] < 1", provider: {prometheus: {query: %q}}`, query))
	}
	for input, want := range map[string]string{
		templated("prometheus", `x{kubernetes_pod_name=~"{{ target }}-[0-9a-z]+", container="{{target}}"}[{{ interval }}]`): `x{kubernetes_pod_name=~"$pods", container="shop"}[1m]`,
		templated("prometheus", `x{service=~"{{ namespace }}-{{ service }}-canary-[0-9]+@.*"}`):                             `x{service=~"$namespace-$service-[0-9]+@.*"}`,
		templated("prometheus", `x{cluster='{{ namespace }}_shop-canary_80', namespace="shop"}`):                            `x{cluster='${namespace}_${service}_80', namespace="shop"}`,
		templated("prometheus", `label_replace(x{app="shopping"}, "a", "$name $1", "b", "(.*)$")`):                          `label_replace(x{app="shopping"}, "a", "$$name $1", "b", "(.*)$")`,
		argo(`x{destination_service=~"{{args.svc}}.{{ args.ns }}.svc"}`):                                                    `x{destination_service=~"$service.$namespace.svc"}`,
		templated("prometheus", `x{destination_workload=~"{{ target }}", reporter="source"}`):                               `x{destination_workload=~"shop", destination_service_name=~"$service", reporter="source"}`,
		templated("prometheus", `x{destination_workload="shop", reporter="destination"}`):                                   `x{destination_workload="shop", pod=~"$pods", reporter="destination"}`,
		templated("prometheus", `x{app="shop", a="}"} / z{kubernetes_namespace="a", deployment='shop'}`):                    `x{app="shop", pod=~"$pods", a="}"} / z{kubernetes_namespace="a", deployment='shop', kubernetes_pod_name=~"$pods"}`,
		onSharedServices(`x{service=~"shop-shop-80@.*", app="shop"} or vector(0)`):                                          `x{service=~"(shop|shop-candidate)-(shop|shop-candidate)-80@.*", app="shop"} or vector(0)`,
		onSharedServices(`x{destination_service!="shop-root.a.svc"}`):                                                       `x{destination_service!~"(shop-root|shop-root-candidate).a.svc"}`,
		argo(`x{rollouts_pod_template_hash="{{args.hash}}"}`):                                                               `x{pod_template_hash="$hash"}`,
	} {
		if r := mustConvert(t, routed(input)); r.lost > 0 || r.policy.Spec.Analysis.Queries["m"] != want {
			t.Errorf("got %s, want %s\n%s", r.policy.Spec.Analysis.Queries["m"], want, r.notes)
		}
	}
}

func TestALostCheckIsNamedAndAnApprovalStandsIn(t *testing.T) {
	const passes = `successCondition: "result[0] < 1", `
	many := strings.Repeat(`{name: h, url: "http://h"}, `, maxHooks+1)
	for want, input := range map[string]string{
		"MetricTemplate t is not in the input":     canaryWith("stepWeight: 50, metrics: [{name: m, templateRef: {name: t}}]"),
		"not one of Flagger's built-in":            canaryWith("stepWeight: 50, metrics: [{name: success}]"),
		"spec.analysis.metrcs":                     canaryWith("stepWeight: 50, metrcs: []"),
		"thresholdRange.mx":                        canaryWith("stepWeight: 50, metrics: [{name: request-duration, thresholdRange: {mx: 5}}]"),
		"perch abort":                              canaryWith(`stepWeight: 50, webhooks: [{name: w, type: rollback, url: "http://h"}]`),
		"metadata seems to have a credential":      withMetadata(`type: bash, cmd: "curl -H 'Authorization: Bearer hunter2' http://shop-canary"`),
		"write the hook with a Secret":             withMetadata("token: hunter2"),
		"metadata names shop-primary":              withMetadata(`type: bash, cmd: "diff <(curl shop-primary) <(curl shop-canary)"`),
		"runs kubectl on shop":                     withMetadata(`type: kubectl, cmd: "exec deploy/shop -- true"`),
		"each of 3 iterations":                     canaryWith(`iterations: 3, webhooks: [{name: w, url: "http://h"}]`),
		"a DaemonSet's candidate has none":         onDaemonSet(withMetadata(`type: bash, cmd: "curl shop-canary"`)),
		"this workload's candidate has none":       onDaemonSet(templated("prometheus", `x{service="shop-canary"}`)),
		"all kinds of requests":                    onDaemonSet(canaryWith("iterations: 2, match: [{headers: {x-a: {exact: b}}}]")),
		"would pass if that found nothing":         templated("prometheus", `sum(x{app="{{ target }}"}) or vector(0)`),
		"would pass if it found none":              templated("prometheus", `sum(x{service="shop-canary"}) or vector(0)`),
		`deployment="shop" found the canary alone`: templated("prometheus", `x{pod=~"shop-.*"} / kube_deployment_spec_replicas{deployment="shop"}`),
		"Service shop reached only stable":         analysed("", passes+`provider: {prometheus: {query: 'x{service="shop"}'}}`),
		"the repeats are dropped":                  withJob("steps: [{setWeight: 10}, {pause: {}}], "+inBackground, "interval: 30s"),
		"ran its Job again":                        analysed("args: [{name: times, value: '3'}]", "count: '{{args.times}}', "+jobProvider),
		"the name shop found the canary alone":     withStore("type: datadog, secretRef: {name: s}", "avg:x{service:{{ target }}}"),
		"credential written in it":                 analysed("", passes+`provider: {web: {url: "http://h", headers: [{key: X-Api-Key, value: hunter2}]}}`),
		"host comes from a Secret":                 analysed(secretArg, passes+`provider: {web: {url: "{{args.k}}"}}`),
		`field "authentication"`:                   analysed("", passes+`provider: {web: {url: "http://h", authentication: {oauth2: {clientSecret: hunter2}}}}`),
		"more than keys and indexes":               analysed("", passes+`provider: {web: {url: "http://h", jsonPath: "{$..a}"}}`),
		"only that there is an answer":             analysed("", `provider: {web: {url: "http://h"}}`),
		"a number for each group":                  analysed("", passes+`provider: {datadog: {apiVersion: v2, query: "avg:x{*} by {host}"}}`),
		"reads a whole list":                       analysed("", `successCondition: "mean(result) < 1", provider: {graphite: {address: "http://h", query: target=x}}`),
		"address is in Secret influxdb":            analysed("", passes+"provider: {influxdb: {query: x}}"),
		"move the credentials":                     canaryWith(`stepWeight: 50, webhooks: [{name: w, url: "http://me:hunter2@h"}]`),
		"at most 16 hooks":                         canaryWith("stepWeight: 50, webhooks: [" + many + "]"),
		`reads from "dynatrace"`:                   templated("dynatrace", "x"),
		"would now find both versions":             templated("prometheus", `x{job="{{ target }}"}`),
		"shop-primary, which will not exist":       templated("prometheus", `x{pod=~"{{ target }}-primary-.*"}`),
		"cannot be filled in":                      templated("prometheus", `x{ingress="{{ ingress }}"}`),
		"AnalysisTemplate a is not in":             rolloutWith("blueGreen: {activeService: shop, postPromotionAnalysis: {templates: [{templateName: a}]}}"),
		"first step now gets its traffic":          rolloutWith("canary: {stableService: shop, steps: [{experiment: {templates: [{name: a, specRef: canary}]}}, {setWeight: 5}]}"),
		"move it before the first weight":          rolloutWith("canary: {steps: [{setWeight: 5}, {setHeaderRoute: {name: h, match: [{headerName: a, headerValue: {exact: b}}]}}]}"),
		"this route is left out":                   rolloutWith("canary: {steps: [{setWeight: 5}, {setMirrorRoute: {name: m, match: [{path: {prefix: /}}]}}]}"),
		"too few steps":                            withJob("steps: [{setWeight: 10}, "+inStep+"]", "count: 33, interval: 1s"),
		"no canary step to split":                  withJob("steps: ["+inStep+", {setWeight: 10}]", "count: 2, interval: 1s"),
		"as long as a step waited":                 withJob("steps: [{setWeight: 10}, "+inStep+"]", "count: 2000000000, interval: 99999h"),
		"count or interval is not known":           withJob("steps: [{setWeight: 10}, "+inStep+"]", "count: '{{args.unset}}', interval: 1s"),
		"fills in no variable":                     analysed(hashArgs, `provider: {job: {spec: {template: {metadata: {labels: {of: "{{args.new}}"}}, spec: {containers: [{name: t, image: t}]}}}}}`),
		"the new pods now start unasked":           canaryWith(`iterations: 4, webhooks: [{name: g, type: confirm-rollout, url: "http://t/gate/check"}]`),
		"no step plugins":                          rolloutWith("canary: {steps: [{plugin: {name: p}}]}"),
		"gets its traffic unasked":                 rolloutWith("canary: {steps: [{pause: {}}, {setWeight: 5}]}"),
		"writes included":                          rolloutWith("canary: {steps: [{setMirrorRoute: {name: m, match: [{method: {exact: GET}}]}}]}"),
		`reads from "kayenta"`:                     analysed("", passes+"provider: {kayenta: {address: x}}"),
		"range query":                              analysed("", passes+"provider: {prometheus: {query: x, rangeQuery: {step: 1m}}}"),
		"cannot be a criterion":                    analysed("", `successCondition: "result[1] < 1", provider: {prometheus: {query: x}}`),
		"condition cannot be read":                 analysed("", `successCondition: "result <", provider: {prometheus: {query: x}}`),
		`"key" has no value`:                       analysed("", passes+`provider: {prometheus: {query: "x{{args.key}}"}}`),
		"comes from a Secret":                      analysed("args: [{name: k, valueFrom: {secretKeyRef: {name: s, key: k}}}]", passes+`provider: {prometheus: {query: "x{{args.k}}"}}`),
		"stable version's hash":                    analysed("args: [{name: h, valueFrom: {podTemplateHashValue: Stable}}]", passes+`provider: {prometheus: {query: 'x{h="{{args.h}}"}'}}`),
		"does not put on pods":                     analysed("", passes+`provider: {prometheus: {query: 'x{role="canary"}'}}`),
		"reads one Prometheus": analysed("", passes+`provider: {prometheus: {query: x, address: "http://me:hunter2@a"}}}, {name: n2, `+
			passes+`provider: {prometheus: {query: z, address: "http://b?key=hunter2"}}`),
	} {
		t.Run(want, func(t *testing.T) {
			r := mustConvert(t, input)
			lost := slices.DeleteFunc(strings.Split(r.notes, "\n"), func(line string) bool { return !strings.Contains(line, ": check lost: ") })
			if len(lost) != 1 || !strings.Contains(lost[0], want) || !strings.Contains(r.yaml, want) {
				t.Errorf("got\n%s%s", r.notes, r.yaml)
			}
			if spec := r.policy.Spec; spec.BlueGreen != nil && !spec.BlueGreen.Approval || spec.Canary != nil && !spec.Canary.Steps[len(spec.Canary.Steps)-1].Approval {
				t.Errorf("no approval in\n%s", r.yaml)
			}
			if strings.Contains(r.notes+r.yaml, "hunter2") {
				t.Errorf("a secret is in\n%s%s", r.notes, r.yaml)
			}
		})
	}
}

func TestAGateBeforeABlueGreenPromotionHoldsTheSwitch(t *testing.T) {
	r := mustConvert(t, canaryWith(`iterations: 3, webhooks: [{name: g, type: confirm-promotion, url: "http://h"}]`))
	if hook := r.policy.Spec.Hooks[0]; hook.When != config.BeforeTraffic || hook.OnFailure != config.HookRetry {
		t.Errorf("got %+v", hook)
	}
}

func TestDryRunsOnlyObserve(t *testing.T) {
	r := mustConvert(t, analysed("dryRun: [{metricName: .*}]", `successCondition: "result[0] < 1", provider: {prometheus: {query: x}}`))
	if !r.policy.Spec.Analysis.Criteria[0].ObserveOnly || r.lost > 0 {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
}

func TestAWebhookAddressIsNeverCopied(t *testing.T) {
	r := mustConvert(t, canaryWith("stepWeight: 50, alerts: [{name: a, providerRef: {name: chat}}]",
		`{apiVersion: flagger.app/v1beta1, kind: AlertProvider, metadata: {name: chat}, spec: {type: discord, address: "https://chat.example.com/hunter2"}}`))
	if strings.Contains(r.notes+r.yaml, "hunter2") || !strings.Contains(r.notes, "create secret generic shop-chat") || !strings.Contains(r.yaml, "discord:") {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
}

func TestTheServiceOfAPlainRolloutIsFound(t *testing.T) {
	r := mustConvert(t, rolloutWith("canary: {}",
		"{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}}}",
		"{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {selector: {app: shop, rollouts-pod-template-hash: abc}}}"))
	if r.policy.Spec.Service != "front" {
		t.Errorf("got\n%s", r.yaml)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	for want, input := range map[string]string{
		"no Flagger Canary or Argo Rollout":                  "kind: Service",
		`spec.analysis.interval: "1 min" is not a duration`:  canaryWith("interval: 1 min, stepWeight: 5"),
		"spec.analysis.stepWeight: found string; write a wh": canaryWith("stepWeight: 5%"),
		"input:2:10: Rollout shop: spec.replicas: found str": strings.Replace(rolloutWith("canary: {}"), "spec: {", "spec: {replicas: '2', ", 1),
		`kind "canary" is not known`:                         canaryWith("stepWeight: 50", "{apiVersion: flagger.app/v1beta1, kind: canary}"),
		`kind "rollout" is not known`:                        canaryWith("stepWeight: 50", "{apiVersion: argoproj.io/v1alpha1, kind: rollout}"),
		"give iterations, stepWeight":                        canaryWith(""),
		`"metrics" is already set`:                           canaryWith("stepWeight: 5, metrics: [{name: request-duration}], metrics: []"),
		"give one of canary and blueGreen":                   rolloutWith(""),
		"would be refused for its metadata.name":             strings.Replace(canaryWith("stepWeight: 50"), "name: shop,", "name: Shop,", 1),
	} {
		if _, err := convert(input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheLoadTesterBecomesSyntheticRequests(t *testing.T) {
	for command, want := range map[string]string{
		"hey -z 1m -q 10 -c 2 http://shop-canary.shop/":                                `{"requests":[{"path":"/"}],"perSecond":20}`,
		"hey -q 0.4 -c 1 'https://shop:8443/a?b=1&c=2'":                                `{"requests":[{"path":"/a?b=1\u0026c=2","port":8443,"scheme":"https"}],"perSecond":1}`,
		"hey -m get -d '{n: $2}' http://shop.shop.svc:80/echo":                         `{"requests":[{"path":"/echo","method":"GET","headers":[{"name":"Content-Type","value":"text/html"}],"body":"{n: $2}"}],"perSecond":4}`,
		"hey -n 5 -c 1 http://shop-canary/":                                            `"perSecond":1}`,
		"hey -n 5 -z 1m http://shop-canary/":                                           `"perSecond":100}`,
		"hey -n 5 -c 1 -m DELETE http://shop-canary/items":                             "may change data",
		"hey -z 1m -m post http://shop-canary/charge":                                  "may change data",
		"hey -z 9s -q 5 -c 2 -H 'Cookie: a=b' -host shop.example.com http://gateway.x": `{"requests":[{"path":"/","headers":[{"name":"Cookie","value":"a=b"},{"name":"Host","value":"shop.example.com"}]}],"perSecond":10}`,
		"hey http://shop.other/":                                                       "neither the Service",
		"hey http://gateway.x/shop":                                                    "neither the Service",
		"hey -H 'Authorization: Bearer hunter2' http://shop/":                          "a credential",
		"hey http://me:hunter2@shop/":                                                  "a credential",
		"hey -a me:hunter2 http://shop/":                                               "an option",
		"hey http://shop/$PATH":                                                        "not one plain hey",
		"hey http://shop/ && hey http://shop/b":                                        "not one plain hey",
		"ghz --insecure shop:80":                                                       "not one plain hey",
		"hey -H 'a b: c' http://shop/":                                                 "not one that Perch can send",
	} {
		r := mustConvert(t, canaryWith(fmt.Sprintf("stepWeights: [10], webhooks: [{name: load, url: 'http://tester/', metadata: {cmd: %q}}]", command)))
		got := r.notes
		if synthetic := r.policy.Spec.Analysis.Synthetic; synthetic != nil {
			written, _ := json.Marshal(synthetic)
			got = string(written)
		}
		if !strings.Contains(got, want) || strings.Contains(r.yaml+r.notes, "hunter2") {
			t.Errorf("%s gives\n%s\nwant %s", command, got, want)
		}
	}
}
