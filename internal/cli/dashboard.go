package cli

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
)

// The dashboard speaks of releases in the command line's words.
var (
	VersionOf = versionOf
	PercentOf = percentOf
	LatencyOf = latencyOf
	Span      = span
	Brief     = brief
	HookName  = hookName

	ShortID   = shortID
	SourceOf  = sourceOf
	HoldOf    = holdOf
	ModeOf    = modeOf
	HasWork   = hasWork
	EffectsOf = effectsOf
)

// DeliveryStandingOf is StandingOf for a Delivery.
func DeliveryStandingOf(d *config.Delivery) (condition, reason, message string) {
	s := deliveryStanding(d)
	return s.condition, s.reason, s.message
}

// StandingOf returns the condition of a policy that is true, or none, with its reason and message.
func StandingOf(policy *config.RolloutPolicy) (condition, reason, message string) {
	s := standingOf(policy)
	return s.condition, s.reason, s.message
}

// OnlyRun keeps the session from changing anything but one run. A command given on a page
// about that run then never reaches a run that has taken its place.
func (s *Session) OnlyRun(name string) { s.client = oneRun{s.client, name} }

type oneRun struct {
	client.WithWatch
	name string
}

func (c oneRun) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	if _, isRun := obj.(*config.RolloutRun); !isRun || obj.GetName() != c.name {
		return fmt.Errorf("%s is no longer the latest run, so nothing was changed: look at %s first", c.name, obj.GetName())
	}
	return c.WithWatch.Patch(ctx, obj, patch, options...)
}
