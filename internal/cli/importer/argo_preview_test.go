package importer

import (
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
)

const (
	byMesh = "stableService: shop, canaryService: shop-canary, trafficRouting: {istio: {}}, "
	onePod = "{setCanaryScale: {replicas: 1}}"
	apart  = "{experiment: {templates: [{name: a, specRef: canary, metadata: {labels: {app: try}}}]}}"
)

func TestACanaryThatOnlyPreviewsIsBlueGreen(t *testing.T) {
	for canary, preview := range map[string]time.Duration{
		byMesh + "steps: [" + onePod + ", {pause: {}}]": 0,
		byMesh + "steps: [{setWeight: 0}, {setCanaryScale: {weight: 20}}, {pause: {duration: 1m}}, {pause: {}}, {pause: {duration: 30}}]": 90 * time.Second,
		"steps: [" + apart + "]": 0,
	} {
		r := mustConvert(t, rolloutWith("canary: {"+canary+"}", service("shop", "app: shop")))
		if bg := r.policy.Spec.BlueGreen; r.lost > 0 || r.policy.Spec.Canary != nil || bg == nil || !bg.Approval || bg.Preview.Get() != preview || !strings.Contains(r.notes, "behind Service shop-preview") {
			t.Errorf("%s: got\n%s%s", canary, r.notes, r.yaml)
		}
	}
}

func TestAPreviewsTestsReachThePreviewService(t *testing.T) {
	r := mustConvert(t, rolloutWith("canary: {"+byMesh+"steps: ["+onePod+", "+inStep+", {pause: {}}]}",
		`{apiVersion: argoproj.io/v1alpha1, kind: AnalysisTemplate, metadata: {name: a}, spec: {metrics: [
  {name: m, successCondition: "result[0] < 1", provider: {prometheus: {query: 'x{service="shop-canary"}'}}},
  {name: j, provider: {job: {spec: {template: {spec: {containers: [{name: t, image: t, args: ["http://shop-canary/"]}]}}}}}}]}}`))
	spec := r.policy.Spec
	if r.lost > 0 || spec.Analysis.Queries["m"] != `x{service="$service"}` || spec.Hooks[0].When != config.BeforeTraffic || spec.Hooks[0].Job.Template.Spec.Containers[0].Args[0] != "http://shop-preview/" {
		t.Errorf("got\n%s%s", r.notes, r.yaml)
	}
}

func TestOtherGatesBeforeTrafficAreLost(t *testing.T) {
	for name, canary := range map[string]string{
		"weights follow":          byMesh + "steps: [" + onePod + ", {pause: {}}, {setWeight: 5}]",
		"no pod ran":              byMesh + "steps: [{setCanaryScale: {replicas: 0}}, {pause: {}}]",
		"it came before the pods": byMesh + "steps: [{pause: {}}, " + onePod + "]",
		"Argo ignored the scale":  "stableService: shop, steps: [" + onePod + ", {pause: {}}]",
		"it has no Service":       "steps: [" + apart + "]",
	} {
		if r := mustConvert(t, rolloutWith("canary: {"+canary+"}")); r.lost != 1 || r.policy.Spec.BlueGreen != nil || !strings.Contains(r.notes, "traffic unasked") {
			t.Errorf("%s: got\n%s%s", name, r.notes, r.yaml)
		}
	}
}
