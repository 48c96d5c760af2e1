package config

import (
	"cmp"
	"time"

	"k8s.io/utils/ptr"
)

// WithDefaults returns a copy of the spec with every default filled in.
func (s RolloutPolicySpec) WithDefaults() RolloutPolicySpec {
	s = *s.DeepCopy()
	if s.BlueGreen != nil {
		s.BlueGreen.Preview = cmp.Or(s.BlueGreen.Preview, NewDuration(30*time.Second))
		s.BlueGreen.KeepPrevious = cmp.Or(s.BlueGreen.KeepPrevious, NewDuration(2*time.Minute))
	} else {
		s.Canary = cmp.Or(s.Canary, &Canary{})
		s.Canary.setDefaults()
	}
	for i := range s.Hooks {
		s.Hooks[i].setDefaults()
	}
	s.Analysis = s.Analysis.WithDefaults()
	s.Timing.Settle = cmp.Or(s.Timing.Settle, NewDuration(5*time.Second))
	s.Timing.Drain = cmp.Or(s.Timing.Drain, NewDuration(5*time.Second))
	s.Watch = Watch{For: cmp.Or(s.Watch.For, NewDuration(10*time.Minute)), OnFault: cmp.Or(s.Watch.OnFault, FaultAlert)}
	s.HistoryLimit = cmp.Or(s.HistoryLimit, 10)
	return s
}

// HasDefaultSteps reports whether the spec is of a canary that lists no steps. Ask before the defaults are filled in.
func (s RolloutPolicySpec) HasDefaultSteps() bool {
	return s.BlueGreen == nil && (s.Canary == nil || len(s.Canary.Steps) == 0)
}

// Tracks reports whether the pods' configuration of one kind, ConfigMap or Secret, is part of a release.
func (s RolloutPolicySpec) Tracks(kind string) bool {
	return ptr.Deref(s.TrackConfig, kind == "ConfigMap")
}

func (c *Canary) setDefaults() {
	if len(c.Steps) == 0 {
		c.Steps = []Step{{Weight: new(5.0)}, {Weight: new(25.0)}, {Weight: new(50.0)}}
	}
	for i := range c.Steps {
		step := &c.Steps[i]
		step.For = cmp.Or(step.For, NewDuration(time.Minute))
		if step.Mirror != nil {
			step.Mirror.Percent = cmp.Or(step.Mirror.Percent, 100)
		}
	}
}

func (h *Hook) setDefaults() {
	timeout := 30 * time.Second
	if h.Job != nil {
		timeout = 10 * time.Minute
	}
	h.Timeout = cmp.Or(h.Timeout, NewDuration(timeout))
	h.Interval = cmp.Or(h.Interval, NewDuration(10*time.Second))
	h.OnFailure = cmp.Or(h.OnFailure, HookRollback)
}
