package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
)

// The exit codes that pipelines rely on. 1 is any other failure.
const (
	ExitRolledBack = 2
	ExitTimeout    = 3
	ExitSuperseded = 4
	ExitStalled    = 5
)

// Wait returns once the Deployment's current template has its verdict. It gives an ExitError unless that is a promotion.
func (s *Session) Wait(ctx context.Context, name string) error {
	policy, err := s.policy(ctx, name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The watch only shortens the time to the next look, so the wait does not depend on it.
	changes := make(chan watch.Event)
	go s.follow(ctx, changes, &config.RolloutPolicyList{}, client.MatchingFields{"metadata.name": policy.Name}) //nolint:errcheck // See above.

	w := waiter{session: s, policy: policy.Name, story: newStory(s), latest: standingOf(policy).message}
	for {
		if done, err := w.look(ctx); done {
			return err
		}
		select {
		case <-changes:
		case <-s.clock.After(2 * time.Second):
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return &ExitError{ExitTimeout, fmt.Sprintf("timed out waiting for %s, whose release goes on: %s", policy.Name, w.latest)}
			}
			return ctx.Err()
		}
	}
}

type waiter struct {
	session *Session
	policy  string
	story   *story
	awaited awaited
	// latest is why the last look did not end the wait.
	latest string
	// unreachable is whether the last look failed to reach the API server.
	unreachable bool
}

func (w *waiter) look(ctx context.Context) (done bool, err error) {
	r, runs, err := w.observe(ctx)
	if err == nil && w.awaited.template == nil && r.deployment != nil {
		// The policy is read between two reads of the template, so that its conditions are about that template.
		w.awaited = awaitedIn(r)
		r, runs, err = w.observe(ctx)
	}
	switch {
	case err == nil:
		w.latest, w.unreachable = standingOf(r.policy).message, false
	case ctx.Err() != nil:
		return false, nil
	// An API server that is starting again refuses everyone for a moment.
	case transient(err), w.unreachable && apierrors.IsForbidden(err):
		w.latest, w.unreachable = "cannot ask the API server: "+err.Error(), true
		return false, nil
	default:
		return true, err
	}

	run := w.awaited.runAmong(runs)
	if run != nil && !run.Status.Phase.Ended() {
		for _, line := range w.story.ofRun(run) {
			w.session.say("%s", line)
		}
	}
	end := w.awaited.end(r, run)
	switch {
	case end == nil:
		return false, nil
	case end.Code != 0:
		return true, end
	}
	w.session.say("%s", end.Message)
	return true, nil
}

func (w *waiter) observe(ctx context.Context) (r release, runs []config.RolloutRun, err error) {
	if r, err = w.session.withRun(ctx, w.policy); err != nil {
		return r, nil, err
	}
	if r.deployment, err = optional[appsv1.Deployment](ctx, w.session, workloadOf(r.policy)); err != nil {
		return r, nil, err
	}
	runs, err = w.session.runs(ctx, w.policy)
	return r, runs, err
}

// awaited is the release that a wait is about.
type awaited struct {
	// template is the Deployment's when the wait first saw it.
	template *corev1.PodTemplateSpec
	// since is the number of the first run that can be about this release.
	since int64
}

func awaitedIn(r release) awaited {
	a := awaited{&r.deployment.Spec.Template, r.policy.Status.Runs + 1}
	if r.run == nil || !sameTemplate(r.run.Spec.Candidate.Template, *a.template) {
		return a
	}
	gaveWay := r.run.Status.Verdict != nil && r.run.Status.Verdict.Outcome == config.PhaseSuperseded
	if r.active() && !gaveWay || r.policy.Status.Rejected != nil {
		a.since = r.run.Spec.Number
	}
	return a
}

// runAmong returns the release's first run that nobody has asked to retry.
func (a awaited) runAmong(runs []config.RolloutRun) *config.RolloutRun {
	for i, run := range runs {
		if a.template != nil && run.Spec.Number >= a.since && !run.Spec.Retry && sameAsWritten(run.Spec.Candidate.Template, *a.template) {
			return &runs[i]
		}
	}
	return nil
}

// end returns how the wait ends, or nil if it goes on. run is that of the awaited release, if there is one.
func (a awaited) end(r release, run *config.RolloutRun) *ExitError {
	standing := standingOf(r.policy)
	current := a.template == nil || r.deployment == nil || sameAsWritten(r.deployment.Spec.Template, *a.template)
	switch {
	case run != nil && run.Status.Verdict != nil:
		return endOfRun(run, standing, current && r.policy.Status.Runs <= run.Spec.Number)
	case !current:
		return &ExitError{ExitSuperseded, fmt.Sprintf("superseded: the template of Deployment %s changed again before it was judged", r.deployment.Name)}
	case standing.condition == config.ConditionReady && standing.reason == "PausedByUser":
		return &ExitError{ExitStalled, fmt.Sprintf("%s has not released its template: %s", r.policy.Name, standing.message)}
	case standing.condition == config.ConditionReady && run == nil:
		return &ExitError{0, fmt.Sprintf("%s is ready: %s", r.policy.Name, standing.message)}
	case standing.condition != config.ConditionStalled:
		return nil
	case r.policy.Status.Rejected == nil:
		return &ExitError{ExitStalled, fmt.Sprintf("%s needs attention (%s): %s", r.policy.Name, standing.reason, standing.message)}
	case run != nil || r.run != nil && r.run.Spec.Retry:
		return nil // The rejection is that of the try before.
	}
	return &ExitError{ExitRolledBack, fmt.Sprintf("%s was rolled back: %s", r.policy.Status.Rejected.Run, r.policy.Status.Rejected.Message)}
}

// endOfRun holds a verdict back until it is carried out and, while the run is the current release,
// until the policy shows it. Whatever a pipeline does next then finds the cluster at rest.
func endOfRun(run *config.RolloutRun, standing standing, current bool) *ExitError {
	verdict, version := run.Status.Verdict, versionOf(run.Spec.Candidate)
	ended := run.Status.Phase.Ended() && (!current || standing.condition == config.ConditionReady || standing.condition == config.ConditionStalled)
	switch {
	case verdict.Outcome == config.PhaseSuperseded:
		return &ExitError{ExitSuperseded, fmt.Sprintf("%s (%s) was superseded: %s", run.Name, version, verdict.Message)}
	case ended && verdict.Outcome == config.PhaseRolledBack:
		return &ExitError{ExitRolledBack, fmt.Sprintf("%s (%s) was rolled back: %s", run.Name, version, verdict.Message)}
	case ended:
		return &ExitError{0, fmt.Sprintf("%s (%s) was promoted: %s", run.Name, version, verdict.Message)}
	case standing.condition == config.ConditionStalled && verdict.Outcome == config.PhasePromoted:
		return &ExitError{ExitStalled, fmt.Sprintf("%s needs attention (%s): %s", run.Name, standing.reason, standing.message)}
	}
	return nil
}
