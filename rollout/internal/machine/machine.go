// Package machine is the release machine. It decides what one policy does next, and is a pure function:
// it has no client and no clock, and it knows no Kubernetes kind but Perch's own.
//
// Each reconcile finds the state that the policy or its run is in (see states.go), and runs that state's action.
// An action is a list of goals in order. For each, it asks a driver which writes are missing and adds them to the plan.
// It stops at the first goal that is not reached, and returns a report that says what it is waiting for.
// The list is checked from the top every time, so any reconcile can be repeated.
package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/effective"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// Input is what the machine knows without its drivers. Its objects may be shared with a cache, and are never changed.
type Input struct {
	Now    time.Time
	Policy *config.RolloutPolicy
	// Gone means that the policy no longer exists, and Policy has only its name.
	Gone bool
	// Runs are the policy's, oldest first.
	Runs []config.RolloutRun
	// Rehearsal is the run of a rehearsal, or nil. It is no part of the policy's history.
	Rehearsal  *config.RolloutRun
	Neighbours Neighbours
	// Effective is the policy with what shared policies give it. Nil means that there are none.
	Effective *effective.Policy
	// Freezes are those that may cover the policy. They matter only to a run that has no verdict.
	Freezes config.Freezes
	// SourceProblem is why the policy cannot use its MetricSource, or nil.
	SourceProblem *Problem
	// Judgement is the latest answer to Question.
	Judgement evidence.Result
	// WatchesBack is when the gateway and Kubernetes' controllers will have recovered from the API server's last outage.
	WatchesBack time.Time
	// WriteError is why the last plan could not be carried out, if the API server keeps refusing it.
	WriteError string
}

// SetRuns takes the runs that are labelled with the policy, in any order.
func (in *Input) SetRuns(runs []config.RolloutRun) {
	for i := range runs {
		switch run := &runs[i]; {
		case run.Spec.PolicyName != in.Policy.Name: // The label can be edited, and the spec cannot.
		case run.Spec.Rehearsal != nil:
			in.Rehearsal = run
		default:
			in.Runs = append(in.Runs, *run)
		}
	}
	slices.SortFunc(in.Runs, func(a, b config.RolloutRun) int { return cmp.Compare(a.Spec.Number, b.Spec.Number) })
}

// Run is the active run, or nil. A run is active until it has nothing left to put back.
func (in *Input) Run() *config.RolloutRun {
	if in.Rehearsal != nil && slices.Contains(in.Rehearsal.Finalizers, keys.Finalizer) {
		return in.Rehearsal
	}
	for i := range in.Runs {
		if slices.Contains(in.Runs[i].Finalizers, keys.Finalizer) {
			return &in.Runs[i]
		}
	}
	return nil
}

// Record is the policy and its active run as they are stored.
func (in *Input) Record() Record {
	record := Record{Policy: in.Policy, Gone: in.Gone, Run: in.Run()}
	if n := len(in.Runs); n > 0 {
		record.LastRun = &in.Runs[n-1]
	}
	if record.Run != nil {
		record.Spec = record.Run.Spec.Policy
	} else {
		record.Spec = in.effective().Spec
	}
	return record
}

// Plan is what to do next. The statuses are written first, and the other writes only if that worked.
// So the status always says what Perch meant to do, and a new leader can go on from it after a crash.
type Plan struct {
	// Run and Policy have a new status, or are nil if the status stays.
	Run    *config.RolloutRun
	Policy *config.RolloutPolicy
	// Changes do not depend on each other.
	Changes []change.Write
	Events  []change.Event
	// OnlyMeasurements means that the plan only records new measurements.
	OnlyMeasurements bool
	// Recheck is how soon time alone changes the decision, or 0 for never.
	Recheck time.Duration
}

// Writes reports whether the plan changes anything.
func (p Plan) Writes() bool { return p.Run != nil || p.Policy != nil || len(p.Changes) > 0 }

// Decide returns what to do next for one policy.
func Decide(in *Input, drivers Drivers) Plan {
	m := newMachine(in, drivers)
	if m.workloadIs.Refitted != nil {
		m.accept(*m.workloadIs.Refitted)
	}
	if m.Run == nil {
		m.reportPolicy(m.annotate(m.betweenRuns()))
	} else {
		r := &release{machine: m, status: &m.Run.Status}
		m.reportPolicy(r.reportRun(m.annotate(r.reconcile())))
	}
	m.tidyRehearsal()
	m.publishPending()
	return m.finish()
}

// machine is one reconcile of one policy.
type machine struct {
	in *Input
	// Record has copies of the policy and the run, in which the reconcile edits only the status.
	// The policy's Accepted and Rejected are still shared with the input: replace them, and never edit them.
	Record
	// timers are the run's, or between runs the policy's.
	timers timers

	drivers    Drivers
	workload   Workload
	traffic    Traffic
	workloadIs WorkloadFacts
	trafficIs  TrafficFacts

	// others is made from the input's Neighbours when it is first needed.
	others neighbours

	plan Plan
	// prolonged means that a wait would be over, if the API server had not been down.
	prolonged bool
}

func newMachine(in *Input, drivers Drivers) *machine {
	m := &machine{in: in, Record: in.Record(), drivers: drivers}
	status := in.Policy.Status
	status.Accepted, status.Rejected = nil, nil
	m.Policy = new(*in.Policy)
	status.DeepCopyInto(&m.Policy.Status)
	m.Policy.Status.Accepted, m.Policy.Status.Rejected = in.Policy.Status.Accepted, in.Policy.Status.Rejected
	m.timers = timers{&m.Policy.Status.Marks}
	if stored := m.Run; stored != nil {
		m.Run = new(*stored)
		stored.Status.DeepCopyInto(&m.Run.Status)
		m.timers = timers{&m.Run.Status.Marks}
	}
	m.observe()
	return m
}

// observe asks the drivers for their facts. Those depend on the accepted version, so it is repeated when that changes.
func (m *machine) observe() {
	m.workload, m.traffic = m.drivers(m.Record)
	m.workloadIs, m.trafficIs = m.workload.Observe(), m.traffic.Observe()
	m.wakeAt(m.workloadIs.Stable.DownAt())
}

func (m *machine) finish() Plan {
	m.showShared()
	if !m.Gone && !samePolicyStatus(&m.Policy.Status, &m.in.Policy.Status) {
		m.plan.Policy = m.Policy
	}
	if stored := m.in.Run(); stored != nil && !sameRunStatus(&m.Run.Status, &stored.Status) {
		m.plan.Run = m.Run
		m.plan.OnlyMeasurements = m.plan.Policy == nil && len(m.plan.Changes) == 0 && sameButForMeasurements(&stored.Status, m.Run.Status)
	}
	return m.plan
}

// do adds a driver's answer to the plan, and returns it so that the caller can see whether the goal is pending.
func (m *machine) do(set change.Set) change.Set {
	for _, write := range set.Writes {
		switch {
		case write.Verb == change.Evict && slices.ContainsFunc(m.plan.Changes, func(w change.Write) bool { return w.Verb == write.Verb && w.Object == write.Object }):
			// Two goals may need the same instance to go.
		case write.First:
			m.plan.Changes = slices.Insert(m.plan.Changes, 0, write)
		default:
			m.plan.Changes = append(m.plan.Changes, write)
		}
	}
	m.plan.Events = append(m.plan.Events, set.Events...)
	m.wakeAt(set.RecheckAt)
	if set.Accept != nil {
		m.accept(*set.Accept)
	}
	return set
}

// accept makes a version the stable one.
func (m *machine) accept(version config.Revision) {
	if was := m.Policy.Status.Accepted; was == nil || !sameRevision(was, &version) {
		m.Policy.Status.Accepted = version.DeepCopy()
		m.observe()
	}
}

func (m *machine) event(about change.Object, why reason.Reason, message string) {
	m.plan.Events = append(m.plan.Events, change.Event{About: about, Reason: why, Message: message})
}

func (m *machine) warn(about change.Object, why reason.Reason, message string) {
	m.plan.Events = append(m.plan.Events, change.Event{About: about, Warning: true, Reason: why, Message: message})
}

func (m *machine) now() *metav1.MicroTime { return micro(m.in.Now) }

// micro cuts a time to the precision that the API server stores.
func micro(t time.Time) *metav1.MicroTime {
	return &metav1.MicroTime{Time: t.Truncate(time.Microsecond)}
}

// problem returns the first thing that stands in the way of a run, or nil.
func (m *machine) problem() *Problem {
	if p := m.workload.Problem(); p != nil {
		return p
	}
	if p := m.traffic.Problem(); p != nil {
		return p
	}
	return cmp.Or(m.sharedProblem(), m.in.SourceProblem)
}

// Command is a command line for the policy that a user can paste as it is.
func (r Record) Command(verb string) string {
	return fmt.Sprintf("`perch %s %s -n %s`", verb, r.Policy.Name, r.Policy.Namespace)
}

// Images names a version in a message.
func Images(version config.Revision) string { return strings.Join(version.Images, ", ") }
