// Package reason lists the reasons that a policy, a run and their events give.
// Users' scripts and alert rules match these words, so they never change.
package reason

import "github.com/perch-delivery/perch/config"

// Reason is one word for why a policy or a run is as it is.
type Reason string

// What a policy is doing between runs.
const (
	Attaching            Reason = "Attaching"
	WaitingForRollout    Reason = "WaitingForRollout"
	Guarding             Reason = "Guarding"
	Checking             Reason = "Checking"
	ConfigChanged        Reason = "ConfigChanged"
	Starting             Reason = "Starting"
	FailedAfterPromotion Reason = config.ReasonFailedAfterPromotion
	RolledBack           Reason = "RolledBack"
	Detaching            Reason = "Detaching"
	Working              Reason = "Working"
	// TemplateChanged is set by the hold, before the controller has seen the change.
	TemplateChanged Reason = "TemplateChanged"
)

// What a person must fix before a run can start.
const (
	AlreadyGuarded          Reason = "AlreadyGuarded"
	ConfigNotFound          Reason = "ConfigNotFound"
	ConfigUnreadable        Reason = "ConfigUnreadable"
	DeploymentNotFound      Reason = "DeploymentNotFound"
	GatewayPolicyUnreadable Reason = "GatewayPolicyUnreadable"
	HostsOutOfContact       Reason = "HostsOutOfContact"
	MatchTakesOtherRequests Reason = "MatchTakesOtherRequests"
	MetricSourceNotFound    Reason = "MetricSourceNotFound"
	MirrorNotSupported      Reason = "MirrorNotSupported"
	NameTaken               Reason = "NameTaken"
	PortMismatch            Reason = "PortMismatch"
	StrategyDoesNotFit      Reason = "StrategyDoesNotFit"
	ReferenceGrantNeeded    Reason = "ReferenceGrantNeeded"
	RouteNotFound           Reason = "RouteNotFound"
	RouteTooLarge           Reason = "RouteTooLarge"
	RulePolicyNotCovered    Reason = "RulePolicyNotCovered"
	SelectorMismatch        Reason = "SelectorMismatch"
	ServiceHasNoSelector    Reason = "ServiceHasNoSelector"
	ServiceNotFound         Reason = "ServiceNotFound"
	ServicePolicyNotCovered Reason = "ServicePolicyNotCovered"
	ServiceShared           Reason = "ServiceShared"
	SharedPolicyConflict    Reason = "SharedPolicyConflict"
	StepHasNoRule           Reason = "StepHasNoRule"
	StickyNotSupported      Reason = "StickyNotSupported"
	WriteRefused            Reason = "WriteRefused"
)

// What a run is waiting for during its steps.
const (
	NoReplicas       Reason = "NoReplicas"
	WaitingForStable Reason = "WaitingForStable"
	WaitingForPods   Reason = "WaitingForPods"
	WaitingForHook   Reason = "WaitingForHook"
	Settling         Reason = "Settling"
	Shifting         Reason = "Shifting"
	Judging          Reason = "Judging"
	EvidenceMounting Reason = "EvidenceMounting"
	FinishingChecks  Reason = "FinishingChecks"
	WeightLimited    Reason = "WeightLimited"
	CheckingStable   Reason = "CheckingStable"
	StepPassed       Reason = "StepPassed"
	OutsideWindow    Reason = "OutsideWindow"
	Frozen           Reason = config.ReasonFrozen
	Paused           Reason = "Paused"
	PausedByUser     Reason = "PausedByUser"
	AwaitingApproval Reason = config.ReasonAwaitingApproval
	HeldWithoutData  Reason = config.ReasonHeldWithoutData
	StableDown       Reason = config.ReasonStableDown
)

// What a run in a group is waiting for, and why it may end.
const (
	WaitingForMember Reason = "WaitingForMember"
	WaitingForGroup  Reason = "WaitingForGroup"
	MemberRejected   Reason = "MemberRejected"
	GroupInvalid     Reason = "GroupInvalid"
	GroupRolledBack  Reason = config.ReasonGroupRolledBack
)

// What a run is waiting for after its verdict.
const (
	OpeningService    Reason = "OpeningService"
	RestoringRoutes   Reason = "RestoringRoutes"
	HandingOver       Reason = "HandingOver"
	ReplacingPods     Reason = "ReplacingPods"
	RestoringStable   Reason = "RestoringStable"
	RestoringTraffic  Reason = "RestoringTraffic"
	Draining          Reason = "Draining"
	RemovingCandidate Reason = "RemovingCandidate"
	Ending            Reason = "Ending"
)

// Why a run ended. The analysis has reasons of its own.
const (
	Passed               Reason = "Passed"
	PromotedByCommand    Reason = "PromotedByCommand"
	Aborted              Reason = "Aborted"
	RunDeleted           Reason = "RunDeleted"
	HookFailed           Reason = "HookFailed"
	RouteRefused         Reason = "RouteRefused"
	TrafficNotShifted    Reason = "TrafficNotShifted"
	CandidateNotReady    Reason = "CandidateNotReady"
	CandidateCrashing    Reason = "CandidateCrashing"
	CandidateUnavailable Reason = "CandidateUnavailable"
	PromotionFailed      Reason = "PromotionFailed"
	NewerTemplate        Reason = "NewerTemplate"
	Reverted             Reason = "Reverted"
	Bypassed             Reason = "Bypassed"
	DeploymentGone       Reason = "DeploymentGone"
	Detached             Reason = "Detached"
)

// Why a rehearsal ended early, besides those.
const (
	Interrupted        Reason = "Interrupted"
	NoRequests         Reason = "NoRequests"
	ErrorsNotVisible   Reason = "ErrorsNotVisible"
	MetricsUnavailable Reason = "MetricsUnavailable"
)

// Reasons that only events give.
const (
	Attached           Reason = "Attached"
	LeftPaused         Reason = "LeftPaused"
	TemplateRestored   Reason = "TemplateRestored"
	SecretRotated      Reason = "SecretRotated"
	StableReplaced     Reason = "StableReplaced"
	Started            Reason = "Started"
	StepStarted        Reason = "StepStarted"
	CandidateTakesOver Reason = "CandidateTakesOver"
	TrafficWithdrawn   Reason = "TrafficWithdrawn"
	TargetsOutOfReach  Reason = "TargetsOutOfReach"
	Recovered          Reason = "Recovered"
	TryingAgain        Reason = "TryingAgain"
	RollingBack        Reason = "RollingBack"
)
