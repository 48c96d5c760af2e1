// Package evidence has the question that the release machine asks about a step, and the answer that it gets.
// Package judge finds that answer.
package evidence

import (
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
)

// PastLength is how much of stable's past is read before the first step.
const PastLength = 5 * time.Minute

// Service is a Service that selects the pods of one version.
type Service struct {
	Name  string
	Ports []int32
}

// Version says how to find one version's metrics, and gives the state of its pods.
type Version struct {
	Services []Service
	// PodPrefix is the name of the version's ReplicaSet, if it has one.
	PodPrefix string
	// Hash is the version's pod-template-hash.
	Hash           string
	Desired, Ready int32
	// Restarts counts container restarts since the run began.
	Restarts int32
	// Pods are its live pods. They are listed only in a run that has a Method.
	Pods []analysis.Pod
}

// Request describes a run's current step.
type Request struct {
	Analysis            config.Analysis
	Namespace, Workload string
	Stable, Candidate   Version
	// OnHosts means that the workload is a Program.
	OnHosts bool
	// Method is set if the run has no routes. Both versions then have the user's own Service, or none.
	Method config.Method
	// NeedsSource is for such a run. Without it, the run does without a MetricSource that does not exist.
	NeedsSource bool
	// Baseline lists the Services that selected stable before RunStart. If it is empty, Stable.Services is used.
	Baseline []Service
	RunStart time.Time
	// Rejected is a period in which Baseline may have selected an earlier run's candidate. It is left out of stable's history.
	Rejected Span
	// Routed is when the gateway reported on the step's routes. Before then, a candidate is not blamed for getting no requests.
	Routed time.Time
	// Step is 0 before the candidate has had traffic. Only the Service's traffic is read then.
	Step int32
	// Since is when this step's routes were written. A new Step or Since starts a new step.
	Since time.Time
	// Share is the candidate's intended part of the traffic, from 0 to 1. It is 0 where that is not known.
	Share float64
	// Limit is the part that the candidate has in place of Share, if that is less, and else 0.
	Limit float64
	// Sticky means that Share and Limit are parts of the clients, each of which stays on one version.
	Sticky bool
	// Promoted means that the run is over, and its candidate is being watched. The verdict for a fault is Suspect.
	Promoted bool
	// Last means that a promotion follows this step, so it may pass only once each enabled check has been made.
	Last bool
	// Withdrawn is when the candidate's traffic was withdrawn after a Suspect verdict. It is zero while the candidate has traffic.
	// During a withdrawal, Step, Since and Share still describe the suspected step, and each version has its own Services again.
	Withdrawn time.Time
	// Restored is when stable had all traffic again after Withdrawn. It is zero until then.
	Restored time.Time
	// Survey asks a rehearsal's question of step 0: what each preset finds of stable.
	Survey bool
	// Checkpoint is used only if the pool is not yet judging the run, as after a restart.
	Checkpoint *config.Evidence
}

// Span is a period of time.
type Span struct{ From, To time.Time }

// HostOutage is a time in which requests may have failed because a host was down.
type HostOutage struct {
	Host string
	Span
}

// Verdict is the analysis's current opinion of a step.
type Verdict string

const (
	// Pending means that this step has not been evaluated yet.
	Pending Verdict = "Pending"
	// Prepared answers the question of step 0.
	Prepared Verdict = "Prepared"
	// Pass means that the step has had enough requests, and there is no evidence against the candidate.
	Pass Verdict = "Pass"
	// Mounting means that evidence against the candidate is building, or that the step's figures are beyond the
	// tolerance. It ends within a bounded time.
	Mounting Verdict = "Mounting"
	// Incomplete means that there is no evidence against the candidate, but a check has not been made yet. It ends
	// within a bounded time.
	Incomplete Verdict = "Incomplete"
	// Suspect means that requests are failing, but the candidate may not be the cause. Its traffic must be withdrawn at
	// once, and its pods kept. After a pause, or once stable has been measured with all the traffic, the verdict becomes Fail or Cleared.
	Suspect Verdict = "Suspect"
	// Cleared means that a suspicion was not confirmed. It stays until the step starts again, with a new Since.
	Cleared Verdict = "Cleared"
	// NoData means too few requests, or a query without a usable result.
	NoData Verdict = "NoData"
	// Unavailable means that the metrics are unreadable or out of date. It is also the verdict when the figures are too bad to
	// pass, and there have long been too few requests to roll back. Unlike NoData, it never lets a run be promoted unjudged.
	Unavailable Verdict = "Unavailable"
	// Fail means that the candidate is bad. It stays for the rest of the run.
	Fail Verdict = "Fail"
)

// TooFewClients is the reason of a suspicion that only means that a sticky step's draw brought too few requests.
const TooFewClients = "TooFewClients"

// Result is the outcome of the latest evaluation.
type Result struct {
	Verdict         Verdict
	Reason, Message string
	// Check names the check behind a Fail, Mounting or NoData.
	Check string
	// Stuck is set on a Suspect verdict that is unlikely to resolve by waiting, so that someone should be alerted.
	Stuck bool
	Step  int32
	At    time.Time
	// Interval is the time between scrapes, or 0 if it is not known.
	Interval time.Duration
	// Rate is the Service's requests a second, or 0 if it has had none.
	Rate float64
	// Limit is the largest part of the traffic that the candidate should have now, or 0 for no limit.
	Limit float64
	// Indirect means that the targets could not be read, so Prometheus is.
	Indirect     bool
	Measurements config.Measurements
	Checkpoint   *config.Evidence
	// Survey is set if the question asks for one. It must not be changed.
	Survey *config.Survey
}
