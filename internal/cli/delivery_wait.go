package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/perch-delivery/perch/config"
)

var commitPrefix = regexp.MustCompile(`^(sha256:)?[0-9a-f]{7,64}$`)

// WaitForDelivery returns once a commit has its verdict, or with none the source's newest. It gives an ExitError unless that is healthy.
func (s *Session) WaitForDelivery(ctx context.Context, name, commit string) error {
	if commit = strings.ToLower(commit); commit != "" && !commitPrefix.MatchString(commit) {
		return fmt.Errorf("--commit takes a commit's id or a digest, at least 7 digits of it, and not %q: git rev-parse HEAD prints one", commit)
	}
	d, fresh, err := s.refresh(ctx, name)
	if errors.As(err, &silence{}) {
		return &ExitError{ExitTimeout, err.Error()}
	} else if err != nil {
		return err
	}
	awaited := &awaitedCommit{id: commit}
	if !fresh && commit == "" {
		s.say("You may not patch %s, so this is about the commit of its last poll. Name a newer one with --commit.", nameOf(d))
	} else if !fresh {
		awaited.oldNews = deliveryStanding(d)
	}
	return s.awaitVerdict(ctx, d, awaited)
}

func (s *Session) awaitVerdict(ctx context.Context, d *config.Delivery, awaited *awaitedCommit) error {
	var end *ExitError
	story, latest := newStory(s), d
	_, err := s.until(ctx, d, func(d *config.Delivery) bool {
		if latest, end = d, awaited.end(d); end == nil {
			for _, line := range story.news(d, awaited.progress(d)) {
				s.say("%s", line)
			}
		}
		return end != nil
	})
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return &ExitError{ExitTimeout, fmt.Sprintf("timed out waiting for %s: %s", nameOf(d), awaited.progress(latest).text)}
	case err != nil:
		return err
	case end.Code != 0:
		return end
	}
	s.say("%s", end.Message)
	s.sayHold(latest)
	return nil
}

// awaitedCommit is what a wait for a Delivery is about.
type awaitedCommit struct {
	// id is the start of a commit's id or a digest. If empty, it becomes that of the first plan.
	id string
	// seen is whether the controller has planned it.
	seen bool
	// oldNews is how the Delivery stood before it could know of the commit.
	oldNews standing
}

func (a *awaitedCommit) is(revision config.SourceRevision, commit config.Commit) bool {
	return a.id != "" && slices.ContainsFunc([]string{commit.ID, revision.Source, revision.Values}, func(id string) bool {
		return strings.HasPrefix(id, a.id) || strings.HasPrefix(id, "sha256:"+a.id)
	})
}

func (a *awaitedCommit) progress(d *config.Delivery) fact {
	if plan := d.Status.Plan; plan != nil && a.id != "" && !a.seen {
		return fact{"state", "Waiting", fmt.Sprintf("the source is at %s, and not at %s", shortID(plan.Commit.ID), shortID(a.id))}
	}
	standing := deliveryStanding(d)
	return fact{"state", standing.reason, standing.message}
}

// end returns how the wait ends, or nil if it goes on.
func (a *awaitedCommit) end(d *config.Delivery) *ExitError {
	standing, plan := deliveryStanding(d), d.Status.Plan
	if standing.condition == "" {
		return nil
	}
	if a.id == "" && plan != nil {
		a.id = plan.Commit.ID
	}
	entry := slices.IndexFunc(d.Status.History, func(r config.DeliveredRevision) bool { return a.is(r.Revision, r.Commit) })
	newest := plan != nil && a.is(plan.Revision, plan.Commit)
	a.seen = a.seen || newest || entry >= 0
	switch {
	case newest:
		// A commit that changes nothing has no entry, and shares the verdict on the one before.
		return endOfNewest(d, standing, d.Status.Sync != config.SyncOutOfSync)
	case entry >= 0:
		return endOfRevision(d, standing, entry)
	}
	return a.endUnapplied(d, standing)
}

// endOfNewest is for the commit that the Delivery's conditions are about, unless they give the verdict on an earlier one.
func endOfNewest(d *config.Delivery, standing standing, applied bool) *ExitError {
	subject := fmt.Sprintf("%s at %s", nameOf(d), commitOf(d.Status.Plan.Commit))
	verdict := standing.condition == config.ConditionReady || standing.reason == config.ReasonRolledBack || standing.reason == config.ReasonUnhealthy
	switch {
	case d.Spec.Paused && !applied:
		return &ExitError{ExitStalled, fmt.Sprintf("%s is not applied, since the Delivery is paused", subject)}
	case verdict && !applied:
		return nil
	case standing.condition == config.ConditionReady:
		return &ExitError{0, fmt.Sprintf("%s is ready: %s", subject, standing.message)}
	case standing.reason == config.ReasonRolledBack:
		return &ExitError{ExitRolledBack, fmt.Sprintf("%s was rolled back: %s", subject, standing.message)}
	case standing.condition == config.ConditionStalled:
		return needsAttention(d, standing)
	case standing.reason == config.ReasonPaused && len(d.Status.History) > 0:
		return endOfRevision(d, standing, 0)
	}
	return nil
}

// endOfRevision is for a commit that was applied, and from which the source has moved on.
func endOfRevision(d *config.Delivery, standing standing, entry int) *ExitError {
	r := d.Status.History[entry]
	subject := fmt.Sprintf("revision %d of %s (%s)", r.Number, nameOf(d), commitOf(r.Commit))
	switch {
	case r.Health == config.HealthHealthy:
		return &ExitError{0, subject + " became healthy"}
	case entry == 0 && (standing.reason == config.ReasonUnhealthy || standing.reason == config.ReasonApplyFailed):
		return needsAttention(d, standing)
	case r.Health == config.HealthFailed:
		return &ExitError{ExitRolledBack, fmt.Sprintf("%s failed: %s", subject, r.Message)}
	case entry > 0:
		return &ExitError{ExitSuperseded, subject + " was superseded before it had a verdict"}
	case r.Health == config.HealthApplying && standing.condition == config.ConditionStalled:
		return needsAttention(d, standing)
	}
	return nil
}

// endUnapplied is for a commit that neither the plan nor the history has.
func (a *awaitedCommit) endUnapplied(d *config.Delivery, standing standing) *ExitError {
	switch plan := d.Status.Plan; {
	case d.Spec.Pinned != nil && plan != nil:
		return &ExitError{ExitStalled, fmt.Sprintf("%s is %s", nameOf(d), holdOf(d.Spec))}
	case plan != nil && a.seen:
		return &ExitError{ExitSuperseded, fmt.Sprintf("%s was superseded by %s", shortID(a.id), commitOf(plan.Commit))}
	case plan == nil && standing.condition == config.ConditionStalled && standing != a.oldNews:
		return needsAttention(d, standing)
	}
	return nil
}

func needsAttention(d *config.Delivery, standing standing) *ExitError {
	return &ExitError{ExitStalled, fmt.Sprintf("%s needs attention (%s): %s", nameOf(d), standing.reason, standing.message)}
}
