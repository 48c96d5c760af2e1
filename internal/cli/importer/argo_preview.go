package importer

import (
	"cmp"
	"slices"

	"github.com/perch-delivery/perch/config"
)

type canaryScale struct {
	Replicas           int32 `json:"replicas"`
	Weight             int32 `json:"weight"`
	MatchTrafficWeight bool  `json:"matchTrafficWeight"`
}

// onlyPreviews reports whether the steps start new pods with no traffic, wait for a person, and then promote. That is blue/green.
func (c *argoCanary) onlyPreviews() bool {
	if c == nil || slices.ContainsFunc(c.Steps, c.givesTraffic) {
		return false
	}
	pods, gate := slices.IndexFunc(c.Steps, c.startsPods), slices.IndexFunc(c.Steps, argoStep.waitsForPerson)
	return pods >= 0 && gate >= pods
}

func (c *argoCanary) givesTraffic(s argoStep) bool {
	return *cmp.Or(s.SetWeight, new(int32)) != 0 ||
		s.SetHeaderRoute != nil && len(s.SetHeaderRoute.Match) > 0 ||
		s.SetMirrorRoute != nil && len(s.SetMirrorRoute.Match) > 0 ||
		s.Experiment != nil && (s.Experiment.weight() > 0 || s.Experiment.joinsService(c))
}

func (c *argoCanary) startsPods(s argoStep) bool {
	// Argo scales a canary apart from its weight only if it routes the traffic.
	if scale := s.SetCanaryScale; scale != nil && c.TrafficRouting != nil {
		return !scale.MatchTrafficWeight && (scale.Replicas > 0 || scale.Weight > 0)
	}
	return s.Experiment != nil && slices.ContainsFunc(s.Experiment.Templates, experimentTemplate.isCanary)
}

func (a *rollout) startPreview(at place) {
	a.policy.Spec.BlueGreen = &config.BlueGreen{Approval: true}
	a.note(Changed, at, "they give the new pods no traffic until a person promotes them, so the policy is blueGreen: the candidate starts at full size behind Service %s, "+
		"and gets all traffic at once after one `perch approve`. A preview without data does not stop the switch", a.naming.twin)
}
