package machine

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

// timer names a moment from which a wait counts. Timers are stored in status.marks under these
// names, so that a restart or an upgrade neither shortens a wait nor starts it again.
type timer string

const (
	// During a step.
	timerSizing    timer = "Sizing"         // The candidate was asked for more instances.
	timerEndpoints timer = "EndpointsReady" // They were ready behind the candidate Service.
	timerShifting  timer = "Shifting"       // The step's traffic was asked for.
	timerShifted   timer = "Shifted"        // The gateway confirmed it.
	timerRefused   timer = "RouteRefused"   // The gateway said that it does not know the candidate Service.
	timerNoData    timer = "NoData"         // The analysis stopped having enough data.
	timerQuiet     timer = "Quiet"          // The same, counted only while the metrics can be read.
	timerPrepared  timer = "Prepared"       // The analysis had seen the Service's traffic.
	timerAdmitted  timer = "Admitted"       // A candidate that has work as soon as it runs was allowed to start.
	timerRestarted timer = "Restarted"      // A step had to start again, after the candidate may have had traffic.

	// About readiness.
	timerUnready       timer = "Unready"           // The candidate lost its last ready instance.
	timerShared        timer = "UnreadyWithStable" // Stable was seen to be affected too.
	timerStableUnready timer = "StableUnready"     // Stable lost its last ready instance.
	timerStableBack    timer = "StableBack"        // It got one back.
	timerStableDown    timer = "StableDown"        // It first counted as down.

	// During a promotion.
	timerSwitching       timer = "Switching"       // It was found that no Service can reach both versions.
	timerSized           timer = "Sized"           // The candidate had enough instances for the hand-over.
	timerOpening         timer = "Opening"         // The user's Services were opened to it.
	timerOpened          timer = "Opened"          // Their endpoints showed that.
	timerRoutesRestoring timer = "RoutesRestoring" // The user's routes were restored.
	timerRoutesRestored  timer = "RoutesRestored"  // The gateway confirmed that.
	timerReplacing       timer = "Replacing"       // The workload began to replace the old instances.
	timerTakingBack      timer = "TakingBack"      // It failed to.
	timerTakenBack       timer = "TakenBack"       // The run had the candidate back.

	// During a withdrawal.
	timerRepinning   timer = "Repinning"   // A Service had to be pointed back at stable.
	timerRepinned    timer = "Repinned"    // That was written.
	timerWithdrawing timer = "Withdrawing" // The candidate's traffic was taken away.
	timerWithdrawn   timer = "Withdrawn"   // The gateway and the endpoints confirmed that.
	timerStopping    timer = "Stopping"    // Instances were told to stop.

	// In a rehearsal.
	timerSurveying      timer = "Surveying"      // The metrics were first searched for the Service's requests.
	timerFoundElsewhere timer = "FoundElsewhere" // Only another preset had found some.

	// These two are not waits. Between them, the user's Service led to an earlier candidate that did not stay.
	timerRejectedFrom  timer = "RejectedFrom"
	timerRejectedUntil timer = "RejectedUntil"

	// Between runs.
	timerConfigChanged timer = "ConfigChanged" // A tracked ConfigMap or Secret changed.
	timerPromotedDown  timer = "PromotedDown"  // A version that is being watched counted as down.
	timerEvicted       timer = "Evicted"       // An instance that read rejected configuration was evicted.
)

// timers are those of one status.
type timers struct{ marks *[]config.Mark }

// startedAt is zero if the timer is not running.
func (t timers) startedAt(name timer) time.Time {
	for _, mark := range *t.marks {
		if mark.Name == string(name) {
			return mark.At.Time
		}
	}
	return time.Time{}
}

func (t timers) running(name timer) bool { return !t.startedAt(name).IsZero() }

// startAt starts a timer, unless it is running already.
func (t timers) startAt(name timer, at time.Time) {
	if !t.running(name) {
		*t.marks = append(*t.marks, config.Mark{Name: string(name), At: metav1.NewMicroTime(at)})
	}
}

func (t timers) stop(names ...timer) {
	*t.marks = slices.DeleteFunc(*t.marks, func(mark config.Mark) bool { return slices.Contains(names, timer(mark.Name)) })
}

func (t timers) stopAllBut(names ...timer) {
	*t.marks = slices.DeleteFunc(*t.marks, func(mark config.Mark) bool { return !slices.Contains(names, timer(mark.Name)) })
}

// start starts a timer now, unless it is running already, and returns when it began.
func (m *machine) start(name timer) time.Time {
	m.timers.startAt(name, m.now().Time)
	return m.timers.startedAt(name)
}

// startWait starts a timer like start, asks for a reconcile when it has run for that long, and returns that deadline.
func (m *machine) startWait(name timer, length time.Duration) time.Time {
	if m.Gone && m.Run == nil {
		return m.in.Now // There is no status in which to keep the timer.
	}
	deadline := m.start(name).Add(length)
	m.wakeAt(deadline)
	return deadline
}

// startClusterWait is startWait for something that the gateway or Kubernetes must do. They see nothing while the
// API server is down, so after an outage the wait is repeated. A long wait repeats only its last minute.
func (m *machine) startClusterWait(name timer, length time.Duration) time.Time {
	deadline := m.startWait(name, length)
	if again := m.in.WatchesBack.Add(min(length, time.Minute)); m.passed(deadline) && !m.passed(again) {
		deadline, m.prolonged = again, true
		m.wakeAt(again)
	}
	return deadline
}

func (m *machine) passed(deadline time.Time) bool { return !m.in.Now.Before(deadline) }

// wakeAt asks for a reconcile at a time, if that is still to come.
func (m *machine) wakeAt(at time.Time) {
	if at.After(m.in.Now) {
		m.wakeAfter(at.Sub(m.in.Now))
	}
}

func (m *machine) wakeAfter(wait time.Duration) {
	if wait > 0 && (m.plan.Recheck == 0 || wait < m.plan.Recheck) {
		m.plan.Recheck = wait
	}
}

// Instances and endpoints are not watched, so a run that waits for them reads them again at these intervals.
const minPoll, maxPoll = 250 * time.Millisecond, 5 * time.Second

// poll asks for another reconcile. The longer the timer has run, the later that is.
func (m *machine) poll(name timer) {
	m.wakeAfter(min(max(minPoll, m.in.Now.Sub(m.start(name))/10), maxPoll))
}

// uptake is how far the gateway or Kubernetes has got with one of Perch's writes.
type uptake int

const (
	unconfirmed uptake = iota
	// settling means that the write is confirmed, but traffic may not have moved yet.
	settling
	settled
)

// awaitUptake runs the two timers that follow a write: asked until it is confirmed, and then answered for the time to settle.
// So that nothing waits for ever, a write counts as confirmed once the workload's progress deadline has passed.
// Call it only once the write is stored, or that deadline would run while Perch is down.
func (m *machine) awaitUptake(confirmed bool, asked, answered timer, settle time.Duration) uptake {
	state := settling
	if !confirmed && !m.passed(m.startClusterWait(asked, m.workloadIs.ProgressDeadline)) {
		m.timers.stop(answered) // What looked like a confirmation may have been the state before an earlier write.
		state = unconfirmed
	} else if m.passed(m.startClusterWait(answered, settle)) {
		return settled
	}
	m.poll(asked)
	return state
}
