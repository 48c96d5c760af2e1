package view

import (
	"cmp"
	"slices"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

// Delivery is one Delivery at a glance.
type Delivery struct {
	*config.Delivery
	State, Sync State
	// Message explains the state. PauseOrPin says why it does not follow its source, if it does not.
	Message, PauseOrPin string
	Source, Mode        string
	// DependsOn names the Deliveries that it waits for, and Baseline the revision that its drift is measured by.
	DependsOn, Baseline string
	// Applied is its newest revision, if it has one.
	Applied *config.DeliveredRevision
}

// DeliveryOf describes a Delivery. awaited has the policies and runs that it may wait for.
func DeliveryOf(d *config.Delivery, awaited cluster.Listing) Delivery {
	state := describe.DeliveryState(d)
	reason := state.Reason
	tone := conditionTones[state.Condition]
	if reason == config.ReasonAwaitingApply || reason == config.ReasonPaused || reason == config.ReasonFrozen || reason == config.ReasonDrifted {
		tone = Waiting
	}
	sync := cmp.Or(d.Status.Sync, config.SyncUnknown)
	syncTones := map[config.SyncState]Tone{config.SyncSynced: Good, config.SyncOutOfSync: Waiting, config.SyncDrifted: Waiting, config.SyncRolledBack: Bad}
	v := Delivery{
		Delivery: d, State: State{words(reason), cmp.Or(tone, Quiet)}, Sync: State{words(string(sync)), cmp.Or(syncTones[sync], Quiet)},
		Message: state.Message, PauseOrPin: describe.PauseOrPin(d.Spec), Source: describe.Source(d.Spec.Source), Mode: describe.Mode(d),
		DependsOn: describe.DependsOn(d), Baseline: describe.Baseline(d),
	}
	if len(d.Status.History) > 0 {
		v.Applied = &describe.History(d)[0]
	}
	for _, r := range d.Status.Resources {
		if held, isHeld := heldBy(r, awaited); isHeld && v.State.Tone == Busy {
			v.State = held
		}
	}
	return v
}

// heldBy returns the state of a resource's release, if that needs a person.
func heldBy(r config.Resource, awaited cluster.Listing) (state State, isHeld bool) {
	if r.Health != config.HealthProgressing {
		return state, false
	}
	if policy := policyFor(r.ObjectRef, awaited.Policies); policy != nil {
		state = ownState(policy, awaited)
	}
	// A Delivery puts back what was rolled back by itself.
	return state, state.Tone.NeedsPerson() && state != PhaseState(config.PhaseRollingBack) && state != PhaseState(config.PhaseRolledBack)
}

// NeedsPerson also counts a Delivery that does not follow its source.
func (d Delivery) NeedsPerson() bool { return d.State.Tone.NeedsPerson() || d.PauseOrPin != "" }

// Deliveries describes the Deliveries that a search finds. Those that need a person come first.
func Deliveries(all []config.Delivery, awaited cluster.Listing, search Search) (described []Delivery) {
	for i := range all {
		if d := &all[i]; search.Finds(d.Namespace, d.Name) {
			described = append(described, DeliveryOf(d, awaited))
		}
	}
	urgency := func(d Delivery) int {
		if d.NeedsPerson() && d.State.Tone != Bad {
			d.State.Tone = Waiting
		}
		return slices.Index([]Tone{Bad, Waiting, Busy, Quiet, Good}, d.State.Tone)
	}
	slices.SortStableFunc(described, func(a, b Delivery) int { return urgency(a) - urgency(b) })
	return described
}

// HealthState names the health of a resource or a revision.
func HealthState(health config.Health) State {
	tones := map[config.Health]Tone{
		config.HealthHealthy: Good, config.HealthProgressing: Busy, config.HealthApplying: Busy, config.HealthFailed: Bad, config.HealthMissing: Bad,
		describe.HealthInterrupted: Bad,
	}
	return State{cmp.Or(string(health), "Unknown"), cmp.Or(tones[health], Quiet)}
}

// ActionState names what a plan does to an object.
func ActionState(action config.Action) State {
	tones := map[config.Action]Tone{config.ActionCreate: Good, config.ActionChange: Waiting, config.ActionReplace: Bad, config.ActionDelete: Bad}
	return State{string(action), cmp.Or(tones[action], Quiet)}
}

// DeliveryInFull is all that a Delivery's page shows.
type DeliveryInFull struct {
	Delivery
	// Plan is nil unless it has work or refusals.
	Plan *config.DeliveryPlan
	// Repairs says that the plan's changes are drift, and Applicable that perch apply would take it.
	Repairs, Applicable bool
	Resources           []Resource
	Revisions           []Revision
	Hooks               []SyncHook
}

// SyncHook is one run of a hook of the applied revision.
type SyncHook struct {
	config.SyncHook
	Shown State
}

// Resource is an object that a Delivery has applied.
type Resource struct {
	config.Resource
	// Policy names the policy that this object is, or that guards it.
	Policy string
	Shown  State
}

func resourceOf(r config.Resource, guarded cluster.Listing) Resource {
	v := Resource{Resource: r, Shown: HealthState(r.Health)}
	if policy := policyFor(r.ObjectRef, guarded.Policies); policy != nil {
		v.Policy = policy.Name
	}
	if held, isHeld := heldBy(r, guarded); isHeld {
		v.Shown = held
	}
	return v
}

// StartedRun is a run that a revision started.
type StartedRun struct {
	*config.RolloutRun
	Standing
}

// Revision is an entry of a Delivery's history, with the runs that it started.
type Revision struct {
	config.DeliveredRevision
	Runs []StartedRun
	// Outcome says why it failed or what it waits for, and what was put back.
	Outcome string
}

// InFull describes a Delivery for its own page.
func InFull(delivered cluster.Delivered) DeliveryInFull {
	d := delivered.Delivery
	v := DeliveryInFull{Delivery: DeliveryOf(d, delivered.Listing), Repairs: d.Status.Sync == config.SyncDrifted}
	if plan := d.Status.Plan; describe.HasWork(plan) || plan != nil && len(plan.Refusals) > 0 {
		v.Plan, v.Applicable = plan, len(plan.Refusals) == 0 && !d.Spec.Paused && plan.ID != d.Status.AppliedPlan && !describe.AwaitsPipeline(d)
	}
	for _, r := range d.Status.Resources {
		v.Resources = append(v.Resources, resourceOf(r, delivered.Listing))
	}
	troubled := func(r Resource) int {
		return -slices.Index([]config.Health{config.HealthProgressing, config.HealthMissing, config.HealthFailed}, r.Health)
	}
	slices.SortStableFunc(v.Resources, func(a, b Resource) int { return troubled(a) - troubled(b) })
	for _, h := range d.Status.Hooks {
		tones := map[config.SyncHookState]Tone{config.SyncHookRunning: Busy, config.SyncHookSucceeded: Good, config.SyncHookFailed: Bad}
		v.Hooks = append(v.Hooks, SyncHook{h, State{words(string(h.State)), cmp.Or(tones[h.State], Quiet)}})
	}
	for _, r := range describe.History(d) {
		v.Revisions = append(v.Revisions, Revision{r, runsOf(r, delivered), describe.RevisionOutcome(r, len(v.Revisions) == 0)})
	}
	return v
}

func runsOf(revision config.DeliveredRevision, delivered cluster.Delivered) (runs []StartedRun) {
	d := delivered.Delivery
	for i := range delivered.Runs {
		run := &delivered.Runs[i]
		// Numbers start again if a Delivery is deleted and created again.
		if o := run.Spec.Origin; o != nil && o.Delivery == d.Namespace+"/"+d.Name && o.Number == revision.Number && !run.CreationTimestamp.Before(&d.CreationTimestamp) {
			runs = append(runs, StartedRun{run, runStanding(run, delivered.Policy(run.Namespace, run.Spec.PolicyName), delivered.Listing)})
		}
	}
	slices.SortFunc(runs, func(a, b StartedRun) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Spec.PolicyName, b.Spec.PolicyName), cmp.Compare(a.Spec.Number, b.Spec.Number))
	})
	return runs
}

// policyFor returns the policy that an object is, or that guards it, or nil.
func policyFor(ref config.ObjectRef, policies []config.RolloutPolicy) *config.RolloutPolicy {
	for i := range policies {
		policy := &policies[i]
		if policy.Namespace != ref.Namespace {
			continue
		}
		names := map[string]string{"RolloutPolicy": policy.Name, "Service": policy.Spec.Service, describe.Kind(policy): workloads.OfPolicy(policy).Name}
		if names[ref.Kind] == ref.Name {
			return policy
		}
	}
	return nil
}

// DeliveryPath is the address of the page of the Delivery that a run came from, or empty if its origin names none.
func DeliveryPath(origin *config.Origin) string {
	if key, ok := origin.DeliveryKey(); ok {
		return "/deliveries/" + key.String()
	}
	return ""
}
