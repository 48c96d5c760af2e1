package steps

import "github.com/perch-delivery/perch/config"

// MaxRehearsed is the largest weight of a rehearsal. At half, a gateway that ignores weights could look right.
const MaxRehearsed = 25

// ForRehearsal cuts a spec down to its first weight, or to one pod. It leaves out all that waits for people or acts outside the cluster.
func ForRehearsal(spec config.RolloutPolicySpec, method config.Method) config.RolloutPolicySpec {
	spec.Hooks, spec.Windows, spec.Group, spec.Analysis.Synthetic = nil, nil, nil, nil
	if spec.BlueGreen != nil {
		return spec
	}
	weight := float64(usualFirst)
	if weights := Weights(spec); method != "" {
		weight = OnePod
	} else if len(weights) > 0 {
		weight = min(weights[0], MaxRehearsed)
	}
	spec.Canary = &config.Canary{Steps: []config.Step{{Weight: &weight}}}
	return spec.WithDefaults()
}

// Weights are those of a spec's steps that have one.
func Weights(spec config.RolloutPolicySpec) (weights []float64) {
	for _, step := range Of(spec) {
		if step.Weight > 0 {
			weights = append(weights, step.Weight)
		}
	}
	return weights
}
