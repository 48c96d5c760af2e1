package importer

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
)

type experiment struct {
	Duration  string               `json:"duration"`
	Templates []experimentTemplate `json:"templates"`
	Analyses  []struct {
		templateRef           `json:",inline"`
		Name                  string     `json:"name"`
		Args                  []argument `json:"args"`
		RequiredForCompletion bool       `json:"requiredForCompletion"`
	} `json:"analyses"`
	DryRun []dryRun `json:"dryRun"`
}

type experimentTemplate struct {
	Name     string          `json:"name"`
	SpecRef  string          `json:"specRef"`
	Replicas *int32          `json:"replicas"`
	Weight   int32           `json:"weight"`
	Metadata podMetadata     `json:"metadata"`
	Selector json.RawMessage `json:"selector"`
	Service  struct {
		Name string `json:"name"`
	} `json:"service"`
}

func (t experimentTemplate) isCanary() bool { return t.SpecRef == "canary" }

// endless reports whether it went on until a person ended it.
func (e *experiment) endless() bool {
	for _, analysis := range e.Analyses {
		if analysis.RequiredForCompletion {
			return false
		}
	}
	return e.Duration == ""
}

// weight is the traffic that it gave to the new version.
func (e *experiment) weight() (weight int32) {
	for _, t := range e.Templates {
		if t.isCanary() {
			weight += t.Weight
		}
	}
	return weight
}

// joinsService reports whether its new pods got the same work as all others with the template's labels, as they do with no routing.
func (e *experiment) joinsService(c *argoCanary) bool {
	return c.TrafficRouting == nil && c.StableService == "" &&
		slices.ContainsFunc(e.Templates, func(t experimentTemplate) bool { return t.isCanary() && len(t.Metadata.Labels) == 0 })
}

// convertExperiment makes a step of an experiment, since every step runs the candidate beside stable and compares them.
func (a *rollout) convertExperiment(at place, e *experiment, full int32) {
	defer func(outside naming) { a.naming = outside }(a.naming)
	for i, t := range e.Templates {
		a.naming.podLabels = slices.Concat(a.naming.podLabels, slices.Sorted(maps.Keys(t.Metadata.Labels)))
		a.noteAddedLabels(at.child("templates").index(i).child("metadata"), t.Metadata.Labels)
		if t.Service.Name != "" && t.isCanary() {
			a.naming.candidateServices = slices.Concat(a.naming.candidateServices, []string{t.Service.Name})
		} else if t.Service.Name != "" {
			a.naming.gone = slices.Concat(a.naming.gone, []string{t.Service.Name})
		}
	}
	a.convertExperimentTraffic(at, e, full)
	length, criteria := a.duration(at.child("duration"), e.Duration, 0), len(a.policy.Spec.Analysis.Criteria)
	for i, analysis := range e.Analyses {
		ref := &analysisRef{Templates: []templateRef{analysis.templateRef}, Args: e.fillHashes(analysis.Args), DryRun: e.DryRun}
		if took := a.convertAnalysisStep(at.child("analyses").index(i), ref); analysis.RequiredForCompletion {
			length = max(length, took)
		}
	}
	if len(a.steps()) == 0 && !a.naming.blueGreen && len(a.policy.Spec.Analysis.Criteria) > criteria && length > 0 {
		a.owed += length
		a.note(Changed, at, "its criteria are first judged once the candidate has traffic, so its %s are added to the first step", length)
		return
	}
	a.lengthen(at, length)
}

func (a *rollout) convertExperimentTraffic(at place, e *experiment, full int32) {
	const compared = "No extra pods start: the candidate is compared with stable"
	switch weight := e.weight(); {
	case a.naming.blueGreen:
		a.note(Changed, at, "now a part of the preview: call Service %s to try its new pods. No baseline pods start", a.naming.twin)
	case weight > 0:
		if percent := min(100, percentOf(a.weight+weight, full)); a.addStep(at, config.Step{Weight: &percent, For: config.NewDuration(0)}) {
			a.note(Changed, at, "now a step of %g%%, all that the new version had during it, which it keeps until a higher weight. "+compared, percent)
		}
	case len(a.steps()) > 0:
		a.note(Changed, at, "now a part of the step before it. "+compared)
	case e.joinsService(a.Strategy.Canary):
		weight := steps.OnePod
		if a.naming.routed {
			weight = 100 / float64(1+max(1, *cmp.Or(a.Replicas, new(int32(1)))))
		}
		a.addStep(at, config.Step{Weight: new(float64(int(weight*100)) / 100), For: config.NewDuration(0)})
		a.note(Changed, at, "now a step with one pod's share. "+compared)
	case a.naming.twin == "" && len(e.Analyses) > 0:
		a.note(Lost, at, "it tested new pods that had no work. With no Service, none starts before the first step: add the Service to the input, or test in a step")
	default:
		a.note(Changed, at, "its pods had no traffic, so its Jobs run before the first step, and its criteria hold in the steps. "+compared)
	}
}

// fillHashes fills in what an experiment tells its analyses about its pods.
func (e *experiment) fillHashes(args []argument) []argument {
	args = slices.Clone(args)
	for i := range args {
		arg := &args[i]
		if arg.Value == nil {
			continue
		}
		arg.Value = new(placeholder.ReplaceAllStringFunc(*arg.Value, func(match string) string {
			name := placeholder.FindStringSubmatch(match)[1]
			t := slices.IndexFunc(e.Templates, func(t experimentTemplate) bool { return name == "templates."+t.Name+".podTemplateHash" })
			switch {
			case t >= 0 && e.Templates[t].isCanary():
				return markHash
			case t >= 0:
				return markStableHash
			case strings.HasPrefix(name, "templates."), strings.HasPrefix(name, "experiment."):
				arg.missing = "comes from the experiment's " + name + ", which is not known here"
			}
			return match
		}))
	}
	return args
}
