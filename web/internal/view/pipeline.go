package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// Pipeline is a pipeline with its stages and releases.
type Pipeline struct {
	*config.Pipeline
	State State
	// Message explains the state. Stall is a second cause, which a failure's message hides.
	Message, Stall string
	Stages         []Stage
	Releases       []Release
}

// Stage is one stage in the picture.
type Stage struct {
	config.StageStatus
	State State
	// Rules are what it asks of each release.
	Rules string
	// Has is the release that it has or is getting, and Waits the newest one before it. Either may be nil.
	Has, Waits *config.PipelineRelease
	// AwaitsApproval says that Waits needs one now.
	AwaitsApproval bool
	Troubled       []config.StageDeliveryStatus
	// Unlisted counts the Deliveries that may be in trouble too, and that the status has no room for.
	Unlisted int
}

// Release is one release, with how far it got.
type Release struct {
	*config.PipelineRelease
	Outcome State
	// Passages has an entry for each stage that it has begun or skipped.
	Passages []State
}

// reasonTones are those of a pipeline and of its stages. Any other reason is busy.
var reasonTones = map[string]Tone{
	config.ReasonUpToDate: Good,

	config.ReasonNoRelease: Quiet,

	config.ReasonAwaitingApproval: Waiting, config.ReasonPaused: Waiting, config.ReasonFrozen: Waiting, config.ReasonOutsideWindow: Waiting,
	config.ReasonDeliveryWaiting: Waiting, config.ReasonLeftOver: Waiting,

	config.ReasonNoDeliveries: Bad, config.ReasonClusterSilent: Bad, config.ReasonDeliveryStalled: Bad, config.ReasonReleaseStopped: Bad, config.ReasonGoingBack: Bad,
}

// PipelineOf describes a pipeline.
func PipelineOf(p *config.Pipeline) Pipeline {
	state := describe.PipelineState(p)
	v := Pipeline{Pipeline: p, State: State{words(state.Reason), cmp.Or(reasonTones[state.Reason], conditionTones[state.Condition], Quiet)}, Message: state.Message}
	for _, problem := range p.Status.Problems {
		if problem.Event == config.EventPipelineStalled && problem.Reason != state.Reason {
			v.Stall = problem.Message
		}
	}
	for _, status := range p.Status.Stages {
		v.Stages = append(v.Stages, stageOf(p, status))
	}
	for i := range p.Status.Releases {
		v.Releases = append(v.Releases, releaseOf(&p.Status.Releases[i]))
	}
	return v
}

func stageOf(p *config.Pipeline, status config.StageStatus) Stage {
	s := Stage{
		StageStatus: status, State: State{words(status.Reason), cmp.Or(reasonTones[status.Reason], Busy)},
		Has: p.Status.Release(status.Release), Waits: p.Status.Release(status.Next), Troubled: describe.Troubled(status),
	}
	if i := p.StageIndex(status.Name); i >= 0 {
		s.Rules = strings.Join(describe.Rules(p.Spec.Stages[i]), " · ")
	}
	if len(s.Troubled) == len(status.Deliveries) {
		s.Unlisted = int(status.Total) - len(status.Deliveries)
	}
	// The status does not show an approval until the controller has carried it out.
	s.AwaitsApproval = describe.AwaitedApproval(p, s.Waits) == status.Name && !slices.ContainsFunc(p.Spec.Commands, func(c config.PipelineCommand) bool {
		return c.Action == config.PipelineApprove && c.Release == status.Next && c.Stage == status.Name
	})
	return s
}

func releaseOf(r *config.PipelineRelease) Release {
	tones := map[config.ReleaseState]Tone{
		config.ReleaseReleased: Good, config.ReleaseFailed: Bad, config.ReleaseStopped: Bad, config.ReleaseProgressing: cmp.Or(reasonTones[r.Reason], Busy),
	}
	v := Release{PipelineRelease: r, Outcome: State{describe.Outcome(r), cmp.Or(tones[r.State], Quiet)}}
	passageTones := map[describe.Passage]Tone{describe.Passed: Good, describe.Failed: Bad, describe.UnderWay: Busy}
	for _, at := range r.Stages {
		passage := describe.PassageOf(r, at)
		v.Passages = append(v.Passages, State{at.Name + " " + string(passage), cmp.Or(passageTones[passage], Quiet)})
	}
	return v
}

// NeedsPerson also looks at the stages, since the state is the newest release's, and an older one may be held up.
func (p Pipeline) NeedsPerson() bool {
	return p.State.Tone.NeedsPerson() || p.Spec.Paused || slices.ContainsFunc(p.Stages, Stage.needsPerson)
}

func (s Stage) needsPerson() bool {
	if s.Reason == config.ReasonAwaitingApproval {
		return s.AwaitsApproval
	}
	return s.AwaitsApproval || s.State.Tone.NeedsPerson()
}

// Pipelines describes the pipelines that a search finds. Those that need a person come first.
func Pipelines(all []config.Pipeline, search Search) (described []Pipeline) {
	for i := range all {
		if p := &all[i]; search.Finds(p.Namespace, p.Name) {
			described = append(described, PipelineOf(p))
		}
	}
	urgency := func(p Pipeline) int {
		if p.NeedsPerson() && p.State.Tone != Bad {
			p.State.Tone = Waiting
		}
		return slices.Index([]Tone{Bad, Waiting, Busy, Quiet, Good}, p.State.Tone)
	}
	slices.SortStableFunc(described, func(a, b Pipeline) int { return urgency(a) - urgency(b) })
	return described
}

// AddPipelines counts pipelines beside the services.
func (f *Figures) AddPipelines(pipelines []Pipeline) {
	for _, p := range pipelines {
		if slices.ContainsFunc(p.Releases, func(r Release) bool { return r.State == config.ReleaseProgressing }) {
			f.Releasing++
		}
		if p.NeedsPerson() {
			f.NeedAttention++
		}
	}
}

// AssignmentState names the state of a stage's Delivery that is in trouble.
func AssignmentState(state config.AssignmentState) State {
	if describe.IsStuck(state) {
		return State{string(state), Bad}
	}
	return State{string(state), Waiting}
}
