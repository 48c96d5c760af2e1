package importer

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
)

type argoStep struct {
	SetWeight *int32 `json:"setWeight"`
	Pause     *struct {
		Duration *intstr.IntOrString `json:"duration"`
	} `json:"pause"`
	Analysis       *analysisRef    `json:"analysis"`
	SetCanaryScale *canaryScale    `json:"setCanaryScale"`
	SetHeaderRoute *headerRoute    `json:"setHeaderRoute"`
	SetMirrorRoute *mirrorRoute    `json:"setMirrorRoute"`
	Experiment     *experiment     `json:"experiment"`
	Plugin         json.RawMessage `json:"plugin"`
}

func (s argoStep) waitsForPerson() bool {
	return s.Pause != nil && s.Pause.Duration == nil || s.Experiment != nil && s.Experiment.endless()
}

type headerRoute struct {
	Name  string `json:"name"`
	Match []struct {
		HeaderName  string    `json:"headerName"`
		HeaderValue textMatch `json:"headerValue"`
	} `json:"match"`
}

type mirrorRoute struct {
	Name       string `json:"name"`
	Percentage int32  `json:"percentage"`
	Match      []struct {
		Method  *textMatch           `json:"method"`
		Path    *textMatch           `json:"path"`
		Headers map[string]textMatch `json:"headers"`
	} `json:"match"`
}

// convertCanary folds Argo's flat list: each change of traffic starts a step, and what follows adds to it.
func (a *rollout) convertCanary(at place, canary *argoCanary) {
	full := int32(100)
	if canary.TrafficRouting != nil {
		full = cmp.Or(canary.TrafficRouting.MaxTrafficWeight, full)
	}
	if a.naming.blueGreen {
		a.startPreview(at.child("steps"))
	}
	var gatesBeforeTraffic []place
	var starts []moment
	for i, step := range canary.Steps {
		at := at.child("steps").index(i)
		a.convertTraffic(at, step, full)
		starts = append(starts, a.now())
		a.convertWaits(at, step, full)
		switch steps := a.steps(); {
		case !step.waitsForPerson() || a.naming.blueGreen:
		case len(steps) == 0:
			gatesBeforeTraffic = append(gatesBeforeTraffic, at)
		default:
			steps[len(steps)-1].Approval = true
		}
		if step.Plugin != nil {
			a.note(Lost, at, "there are no step plugins: write it as a hook")
		}
	}
	if len(a.steps()) == 0 && !a.naming.blueGreen {
		a.policy.Spec.Canary = a.policy.Spec.WithDefaults().Canary
		a.note(Changed, at.child("steps"), "no step gives the candidate traffic, so the policy has Perch's default steps")
	}
	if a.owed > 0 {
		first := &a.steps()[0]
		first.For = config.NewDuration(first.For.Get() + a.owed)
	}
	for _, gate := range gatesBeforeTraffic {
		a.loseFirstGate(gate)
	}
	if canary.Analysis != nil {
		a.convertBackground(at.child("analysis"), canary.Analysis, starts)
	}
}

// convertBackground takes the moment at which each of Argo's steps starts.
func (a *rollout) convertBackground(at place, b *backgroundAnalysis, starts []moment) {
	start := moment{step: min(0, len(a.steps())-1)}
	if b.StartingStep != nil {
		a.note(Changed, at.child("startingStep"), "left out: criteria hold from the first step")
		if i := min(*b.StartingStep, len(starts)-1); i >= 0 && starts[i].step >= 0 {
			start = starts[i]
		}
	}
	inline := len(a.repeats)
	a.convertAnalysis(at, &b.analysisRef, config.DuringSteps)
	for i := inline; i < len(a.repeats); i++ {
		a.repeats[i].start, a.repeats[i].background = start, true
	}
}

// convertWaits adds what a step measures and how long it takes.
func (a *rollout) convertWaits(at place, step argoStep, full int32) {
	if step.Analysis != nil {
		a.lengthen(at.child("analysis"), a.convertAnalysisStep(at.child("analysis"), step.Analysis))
	}
	if step.Experiment != nil {
		a.convertExperiment(at.child("experiment"), step.Experiment, full)
	}
	if step.Pause != nil && step.Pause.Duration != nil {
		a.lengthen(at, a.duration(at.child("pause.duration"), step.Pause.Duration.String(), 0))
	}
}

func percentOf(weight, full int32) float64 {
	return math.Round(float64(weight)/float64(full)*1e4) / 100
}

func (a *rollout) convertTraffic(at place, step argoStep, full int32) {
	if weight := step.SetWeight; weight != nil && (*weight != 0 || len(a.steps()) > 0) {
		a.weight = *weight
		a.addStep(at, config.Step{Weight: new(percentOf(*weight, full)), For: config.NewDuration(0)})
	}
	if step.SetCanaryScale != nil && !a.naming.blueGreen {
		a.note(Changed, at.child("setCanaryScale"), "left out: "+sized)
	}
	// In Argo, a route without a match removes the route of that name. Perch's next step does that by itself.
	if route := step.SetHeaderRoute; route != nil && len(route.Match) > 0 {
		headers := canaryMatch{Headers: map[string]textMatch{}}
		for _, m := range route.Match {
			headers.Headers[m.HeaderName] = m.HeaderValue
		}
		if match, ok := headers.exact(); !ok {
			a.note(Lost, at, "a match step takes exact headers and one cookie, so these requests never try the candidate")
		} else if a.addRouteStep(at, config.Step{Match: match}) {
			a.note(Changed, at, "matching requests go to the candidate for this step alone, not until the route is removed")
		}
	}
	if route := step.SetMirrorRoute; route != nil && len(route.Match) > 0 {
		if route.takesAll() {
			a.addRouteStep(at, config.Step{Mirror: &config.Mirror{Percent: min(100, max(0, route.Percentage))}})
		} else {
			a.note(Lost, at, "a mirror step copies every kind of request, writes included, and this one copied only some: add one if that is safe")
		}
	}
}

// addRouteStep adds a match or mirror step. Without it, whoever tests by that route would reach stable and not know.
func (a *rollout) addRouteStep(at place, step config.Step) bool {
	if slices.ContainsFunc(a.steps(), func(s config.Step) bool { return s.Weight != nil }) {
		a.note(Lost, at, "a step has a weight, a match or a mirror, and never two, so this route is left out: move it before the first weight")
		return false
	}
	step.For = config.NewDuration(0)
	return a.addStep(at, step)
}

func (m *mirrorRoute) takesAll() bool {
	for _, match := range m.Match {
		if match.Method == nil && len(match.Headers) == 0 && (match.Path == nil || *match.Path == textMatch{Prefix: "/"}) {
			return true
		}
	}
	return false
}

// convertAnalysisStep returns how long Argo would have measured.
func (a *rollout) convertAnalysisStep(at place, ref *analysisRef) time.Duration {
	when, criteria := config.DuringSteps, len(a.policy.Spec.Analysis.Criteria)
	if len(a.steps()) == 0 {
		when = config.BeforeTraffic
	}
	length := a.convertAnalysis(at, ref, when)
	if len(a.policy.Spec.Analysis.Criteria) > criteria {
		a.note(Changed, at, "its criteria hold in every step, not only here")
	}
	return length
}

func (a *rollout) lengthen(at place, by time.Duration) {
	if steps := a.steps(); len(steps) > 0 {
		last := &steps[len(steps)-1]
		last.For = config.NewDuration(last.For.Get() + by)
	} else if preview := a.policy.Spec.BlueGreen; preview != nil && by > 0 {
		preview.Preview = config.NewDuration(preview.Preview.Get() + by)
	} else if by > 0 {
		a.note(Changed, at, "this wait of %s before any traffic is left out: minReadySeconds on the Deployment gives pods time", by)
	}
}
