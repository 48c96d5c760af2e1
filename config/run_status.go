package config

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Phase is the stage that a run is in.
type Phase string

// The phases of a run. It ends as Promoted, RolledBack or Superseded. A rehearsal goes through Finishing to Rehearsed.
const (
	PhasePreparing   Phase = "Preparing"
	PhaseProgressing Phase = "Progressing"
	PhasePromoting   Phase = "Promoting"
	PhaseRollingBack Phase = "RollingBack"
	PhaseSuperseding Phase = "Superseding"
	PhasePromoted    Phase = "Promoted"
	PhaseRolledBack  Phase = "RolledBack"
	PhaseSuperseded  Phase = "Superseded"
	PhaseFinishing   Phase = "Finishing"
	PhaseRehearsed   Phase = "Rehearsed"
)

// Ended reports whether the run is over and has been cleaned up.
func (p Phase) Ended() bool {
	return p == PhasePromoted || p == PhaseRolledBack || p == PhaseSuperseded || p == PhaseRehearsed
}

// The values of a run's status.reason at which it needs a person.
const (
	// ReasonAwaitingApproval means that the current step has passed and needs `perch approve`.
	ReasonAwaitingApproval = "AwaitingApproval"
	// ReasonHeldWithoutData means that the step could not be judged within analysis.noData.after.
	ReasonHeldWithoutData = "HeldWithoutData"
	// ReasonStableDown means that the candidate fails, but is not rolled back because stable has no ready pod.
	ReasonStableDown = "StableDown"
)

// RolloutRunStatus is a run's progress and verdict.
type RolloutRunStatus struct {
	// Phase is Preparing, Progressing, Promoting, RollingBack or Superseding, and
	// ends as Promoted, RolledBack or Superseded. A rehearsal goes through Finishing to Rehearsed.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// Reason is one word for what the run is waiting for, or for why it ended.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message says the same in a sentence.
	// +optional
	Message string `json:"message,omitempty"`

	// Step is the current step's number, from 1.
	// +optional
	Step int32 `json:"step,omitempty"`
	// ServingStep is the step whose traffic the candidate has now, or 0 for none. It is behind step while the candidate
	// is scaled up for the next one.
	// +optional
	ServingStep int32 `json:"servingStep,omitempty"`
	// Weight is the percentage of traffic that the candidate has now. In a canary by pod count, it is its share of the ready pods.
	// +optional
	Weight float64 `json:"weight"`
	// WeightLimit is the most that the analysis lets the candidate have at the moment, in percent.
	// +optional
	WeightLimit float64 `json:"weightLimit,omitempty"`
	// Weights are those of the default steps, once they have been fitted to the traffic. They replace those in the spec.
	// +listType=atomic
	// +optional
	Weights []float64 `json:"weights,omitempty"`
	// Draw says which cookies count, if the steps are sticky.
	// +optional
	Draw Draw `json:"draw,omitzero"`
	// Steps records each step that has begun.
	// +listType=atomic
	// +optional
	Steps []StepStatus `json:"steps,omitempty"`

	// CandidateService is the Service that selects only the candidate's pods.
	// +optional
	CandidateService string `json:"candidateService,omitempty"`
	// Ports are the ports of the candidate Service, which are the same as those of the policy's Service.
	// +listType=atomic
	// +optional
	Ports []int32 `json:"ports,omitempty"`

	// Suspicion is set while the candidate's traffic is withdrawn, so that stable can be measured alone. It stays if
	// the run is then rolled back.
	// +optional
	Suspicion *Suspicion `json:"suspicion,omitempty"`
	// ReadinessLosses counts the times that the candidate had no ready pod for a while, and stable was not affected.
	// +optional
	ReadinessLosses int32 `json:"readinessLosses,omitempty"`

	// Group lists the other policies whose new versions share this run's fate, in order of name.
	// +listType=atomic
	// +optional
	Group []GroupMember `json:"group,omitempty"`

	// Verdict is set once the outcome is decided.
	// +optional
	Verdict *Verdict `json:"verdict,omitempty"`
	// CommittedAt is when the Deployment began to replace the old pods. From then on the run cannot be aborted.
	// It is removed if the Deployment cannot finish, and the run goes back to stable.
	// +optional
	CommittedAt *metav1.MicroTime `json:"committedAt,omitempty"`
	// TrafficRestoredAt is when all traffic went to stable again, after a verdict against the candidate.
	// +optional
	TrafficRestoredAt *metav1.MicroTime `json:"trafficRestoredAt,omitempty"`
	// EndedAt is when the run reached its last phase.
	// +optional
	EndedAt *metav1.MicroTime `json:"endedAt,omitempty"`

	// Measurements are the latest figures for both versions.
	// +optional
	Measurements *Measurements `json:"measurements,omitempty"`
	// MeasuredAt is when they were taken.
	// +optional
	MeasuredAt *metav1.MicroTime `json:"measuredAt,omitempty"`
	// Timeline is what was measured over the whole run, oldest first. It has at most 60 intervals. In a longer run,
	// neighbouring intervals of a step are merged.
	// +listType=atomic
	// +optional
	Timeline []Interval `json:"timeline,omitempty"`
	// Evidence is the checkpoint from which the analysis resumes after a restart.
	// +optional
	Evidence *Evidence `json:"evidence,omitempty"`

	// Rehearsal is what a rehearsal has seen.
	// +optional
	Rehearsal *RehearsalStatus `json:"rehearsal,omitempty"`

	// StableRestartsBefore is how often stable's containers had restarted when the run began.
	// +optional
	StableRestartsBefore int32 `json:"stableRestartsBefore,omitempty"`

	// Hooks are the hooks that the run has reached so far.
	// +listType=atomic
	// +optional
	Hooks []HookStatus `json:"hooks,omitempty"`
	// Evictions are recent requests to evict the run's pods.
	// +listType=map
	// +listMapKey=pod
	// +optional
	Evictions []Eviction `json:"evictions,omitempty"`
	// Marks are the timers of the run's current waits.
	// +listType=map
	// +listMapKey=name
	// +optional
	Marks []Mark `json:"marks,omitempty"`
}

// Suspicion is a failure that the candidate may not have caused.
type Suspicion struct {
	// Step is the number of the step in which it was seen.
	Step int32 `json:"step"`
	// Weight is the percentage of traffic that the candidate had.
	// +optional
	Weight float64 `json:"weight,omitempty"`
	// At is when its traffic was withdrawn.
	At metav1.MicroTime `json:"at"`
	// RestoredAt is when stable had all traffic again.
	// +optional
	RestoredAt *metav1.MicroTime `json:"restoredAt,omitempty"`
}

// StepKind says how a step picks the candidate's traffic.
type StepKind string

// The kinds of step. A blue/green run has a Preview and a Cutover, and a run that recreates only a Cutover.
const (
	StepPods    StepKind = "Pods"
	StepWeight  StepKind = "Weight"
	StepMatch   StepKind = "Match"
	StepMirror  StepKind = "Mirror"
	StepPreview StepKind = "Preview"
	StepCutover StepKind = "Cutover"
)

// StepStatus records one step.
type StepStatus struct {
	// Kind is Weight, Pods, Match, Mirror, Preview or Cutover.
	Kind StepKind `json:"kind"`
	// Weight is the percentage of traffic that the step gives the candidate.
	// +optional
	Weight float64 `json:"weight,omitempty"`
	// StartedAt is when the candidate was given the step's traffic.
	// +optional
	StartedAt *metav1.MicroTime `json:"startedAt,omitempty"`
	// FirstTriedAt is when the step's first try began, if it has had to start again.
	// +optional
	FirstTriedAt *metav1.MicroTime `json:"firstTriedAt,omitempty"`
	// EndedAt is when the step passed, or the run stopped in it.
	// +optional
	EndedAt *metav1.MicroTime `json:"endedAt,omitempty"`
	// Result is what the analysis said at the end.
	// +optional
	Result string `json:"result,omitempty"`
}

// Interval is a part of one step. It begins at the end of the previous interval, or at the step's start.
type Interval struct {
	// End is when it ended.
	End metav1.MicroTime `json:"end"`
	// Step is the step's number, from 1.
	Step int32 `json:"step"`
	// EvidencePercent is the highest that the evidence against the candidate was.
	// +optional
	EvidencePercent int32 `json:"evidencePercent,omitempty"`
	// Candidate is what the new version did.
	// +optional
	Candidate IntervalMeasurements `json:"candidate,omitzero"`
	// Stable is what the running version did. It is left out while the candidate is compared with stable's past.
	// +optional
	Stable IntervalMeasurements `json:"stable,omitzero"`
}

// IntervalMeasurements is what one version did in an interval.
type IntervalMeasurements struct {
	// Requests is the number of requests in the interval.
	// +optional
	Requests int64 `json:"requests,omitempty"`
	// Errors is how many of them failed.
	// +optional
	Errors int64 `json:"errors,omitempty"`
	// P50 is the median latency in seconds, from the start of the step to the end of the interval.
	// +optional
	P50 string `json:"p50,omitempty"`
	// P99 is the 99th percentile of latency over the same time.
	// +optional
	P99 string `json:"p99,omitempty"`
}

// Verdict is a run's outcome and its cause.
type Verdict struct {
	// Outcome is the phase in which the run ends.
	Outcome Phase `json:"outcome"`
	// Reason is one word for the cause.
	Reason string `json:"reason"`
	// Check names the criterion, comparison or hook that failed.
	// +optional
	Check string `json:"check,omitempty"`
	// Message gives the cause with its figures.
	Message string `json:"message"`
	// At is when it was decided.
	At metav1.MicroTime `json:"at"`
}

// Eviction is a request to evict one pod of a run.
type Eviction struct {
	// Pod is the pod's name.
	Pod string `json:"pod"`
	// Allowed is false while the pod is needed to serve its version's traffic.
	// +optional
	Allowed bool `json:"allowed,omitempty"`
	// At is when the eviction was last requested.
	At metav1.Time `json:"at"`
}
