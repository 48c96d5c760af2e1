package machine

import (
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

// A policy's annotation asks for a rehearsal. The command that set it takes it off once it has read the result.
// If that command is gone, the controller does, so a rehearsal never depends on its user's connection.

const (
	// rehearsalKept is how long an ended rehearsal waits to be read, and a temporary policy for its rehearsal to start.
	rehearsalKept = time.Minute
	// maxRehearsalLimit bounds what an annotation can ask for.
	maxRehearsalLimit = time.Hour
)

// Temporary reports whether the policy was created only for a rehearsal. One that has released is never taken for that.
func (r Record) Temporary() bool {
	return r.Policy.Annotations[keys.Temporary] == "true" && r.Policy.Status.Runs == 0
}

// RehearsalWanted reports whether the policy asks for a rehearsal.
func (r Record) RehearsalWanted() bool { return r.rehearsalLimit() > 0 }

func (r Record) rehearsalLimit() time.Duration {
	limit, _ := time.ParseDuration(r.Policy.Annotations[keys.Rehearse]) // Anything else asks for none.
	return min(limit.Round(time.Second), maxRehearsalLimit)
}

// startRehearsal is for an idle policy. It waits while the last release is watched, or its group could still take it back.
func (m *machine) startRehearsal() {
	w, status := m.workloadIs, &m.Policy.Status
	if !m.RehearsalWanted() || m.in.Rehearsal != nil || w.Twin == nil || w.Paused || status.Watch != nil || len(status.Group) > 0 {
		return
	}
	run := m.newRun(*status.Accepted, *w.Twin)
	run.Name, run.Finalizers, run.Annotations = config.RehearsalName(m.Policy.Name), []string{keys.Finalizer}, nil
	run.Labels[keys.Rehearsal] = "true"
	spec := &run.Spec
	spec.Number, spec.Shared, spec.Origin = 0, nil, nil
	spec.Rehearsal = &config.Rehearsal{Limit: *config.NewDuration(m.rehearsalLimit())}
	spec.Policy = steps.ForRehearsal(spec.Policy, spec.Method)
	m.do(change.Do(change.Create, run, "a rehearsal is wanted"))
}

// tidyRehearsal removes what is left once a rehearsal is over: its run, the annotation, and a temporary policy.
func (m *machine) tidyRehearsal() {
	run, policy := m.in.Rehearsal, m.in.Policy
	if m.Gone || policy.DeletionTimestamp != nil || run != nil && run == m.in.Run() {
		return
	}
	expired := func(since time.Time) bool {
		m.wakeAt(since.Add(rehearsalKept))
		return m.passed(since.Add(rehearsalKept))
	}
	unread := run != nil && (run.Status.EndedAt == nil || expired(run.Status.EndedAt.Time))
	switch w := m.workloadIs; {
	case m.Temporary():
		if deployed := w.Guarded && !w.Accepted; deployed || unread || !m.RehearsalWanted() || run == nil && expired(policy.CreationTimestamp.Time) {
			m.do(change.Do(change.Delete, policy, "it was only for a rehearsal"))
		}
	case run != nil && !m.RehearsalWanted() && run.DeletionTimestamp == nil:
		m.do(change.Do(change.Delete, run, "the rehearsal has been read"))
	case unread:
		m.do(change.Edit(policy, "nobody has read the rehearsal", func(p *config.RolloutPolicy) { delete(p.Annotations, keys.Rehearse) }))
	}
}
