package machine

import (
	"slices"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/reason"
)

// withdraw is the action of the states TakingBack and Withdrawing. It undoes a run that was rolled back or superseded.
func (r *release) withdraw() *report {
	status := r.status
	status.ServingStep, status.Weight = 0, 0
	if r.state() == TakingBack {
		if wait := r.takeBack(); wait != nil {
			return wait
		}
	}
	hadTraffic := slices.ContainsFunc(status.Steps, func(s config.StepStatus) bool { return s.StartedAt != nil }) ||
		r.Run.Spec.Promote || r.Run.Spec.Fault != nil || r.timers.running(timerRestarted) || r.trafficIs.HasPermanent
	pin := r.Run.Spec.Stable.Hash
	if w := r.workloadIs; !w.Paused && (!r.rehearsing() || !w.Guarded || !w.Accepted) {
		pin = Unpinned // Nothing keeps the workload on stable, so a pin could leave a Service with no endpoints.
	}
	if wait := r.removeCandidate(pin, hadTraffic); wait != nil && !r.givesWay() {
		return wait
	}
	return r.end()
}

// removeCandidate removes the candidate's traffic, waits for its open requests, and only then stops its instances.
// The user's Services stay pinned to stable until those instances are gone.
func (m *machine) removeCandidate(stableHash string, hadTraffic bool) *report {
	routes := m.restoreRoutes()
	permanent := m.do(m.traffic.PointPermanent(false))
	unexpose := m.traffic.Unexpose()
	if !m.workloadIs.Leftover.Exists && !unexpose.Pending {
		if m.do(m.traffic.Pin(Unpinned)).Pending || routes.Pending {
			return waiting(reason.RestoringTraffic, "restoring routes and Services")
		}
		m.noteTrafficRestored()
		return nil
	}
	pin := m.do(m.traffic.Pin(stableHash))
	if pin.Pending || permanent.Pending {
		m.start(timerRepinning)
		m.timers.stop(timerRepinned)
	}
	if pin.Pending || routes.Pending {
		return waiting(reason.RestoringTraffic, "taking traffic back to stable")
	}
	// Where traffic cannot be steered, only stopping the candidate takes its traffic away.
	if !m.trafficIs.Unsteered {
		m.noteTrafficRestored()
		if hadTraffic {
			if wait := m.drain(stableHash != Unpinned); wait != nil {
				return wait
			}
		}
	}
	if wait := m.stopCandidate(); wait != nil {
		return wait
	}
	m.do(unexpose)
	m.do(m.workload.RemoveCandidate())
	return m.removing()
}

func (m *machine) removing() *report {
	if m.trafficIs.Unsteered {
		return waiting(reason.RemovingCandidate, "removing the candidate")
	}
	return waiting(reason.RemovingCandidate, "traffic is back on stable; removing the candidate")
}

func (m *machine) noteTrafficRestored() {
	if run := m.Run; run != nil && run.Status.TrafficRestoredAt == nil && run.Status.CommittedAt == nil {
		run.Status.TrafficRestoredAt = m.now()
	}
}

// drain waits until nothing sends to the candidate any more, and its last requests have had time to finish.
func (m *machine) drain(pinned bool) *report {
	settle, pending := m.Spec.Timing.Settle.Get(), m.trafficIs.Unconfirmed
	// Endpoints do not say which selector they follow. Just after a new pin, they may not even show the pin before it yet.
	justPinned := m.timers.running(timerRepinning) && !m.passed(m.startClusterWait(timerRepinned, settle))
	for _, address := range m.trafficIs.Lasting {
		if pinned && (justPinned || m.workloadIs.Leftover.behind(address) > 0) {
			pending = address.Title()
		}
	}
	switch m.awaitUptake(pending == "", timerWithdrawing, timerWithdrawn, settle+m.Spec.Timing.Drain.Get()) {
	case unconfirmed:
		return waiting(reason.RestoringTraffic, "taking traffic back to stable: waiting for the change of %s to be taken up", pending)
	case settling:
		return waiting(reason.Draining, "traffic is back on stable; letting the candidate's last requests finish")
	default:
		return nil
	}
}

// stopCandidate waits until no Service could lead to the candidate's instances if it were unpinned.
func (m *machine) stopCandidate() *report {
	rolledBack := m.Run != nil && m.Run.Status.Verdict.Outcome == config.PhaseRolledBack
	if stop := m.do(m.workload.StopCandidate(rolledBack)); stop.Pending {
		m.wakeAfter(time.Second)
		return waitingOn(stop, m.removing())
	}
	gone := len(m.workloadIs.Leftover.Live) == 0 && !m.trafficIs.CandidateReachable
	if gone || m.passed(m.startClusterWait(timerStopping, m.workloadIs.ProgressDeadline)) {
		return nil
	}
	m.poll(timerStopping)
	return m.removing()
}
