// Package loop is one reconcile of one policy: observe, decide, write. It is the only writer of that policy's traffic and pods.
// The controller runs it against the API server, and the simulation against a model of a cluster.
package loop

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/machine"
)

// Cluster is what the loop reads and writes.
type Cluster interface {
	Writer
	// ReadCached takes a snapshot from the cache, which may be out of date.
	ReadCached(ctx context.Context, policy types.NamespacedName) (*decide.Snapshot, error)
	// ReadLive takes one from the API server. It may reuse what the cached snapshot has just read live.
	ReadLive(ctx context.Context, policy types.NamespacedName, cached *decide.Snapshot) (*decide.Snapshot, error)
	// Watch makes sure that a change to any object of the snapshot causes another reconcile.
	Watch(*decide.Snapshot) error
	// Serves asks the API server whether the namespace still belongs to this controller.
	Serves(ctx context.Context, namespace string) (bool, error)
}

// Analysis judges runs in the background.
type Analysis interface {
	// Follow has a run's step judged from now on, and returns the latest result. It never waits.
	Follow(policy types.NamespacedName, run types.UID, question evidence.Request) evidence.Result
	// Forget stops judging the policy's run.
	Forget(policy types.NamespacedName)
}

// Loop reconciles policies. It may be called for different policies at once.
type Loop struct {
	Cluster  Cluster
	Analysis Analysis
	Clock    clock.PassiveClock

	mu       sync.Mutex
	refusals map[types.NamespacedName]refusal
}

// refusal is a write that keeps failing.
type refusal struct {
	since   time.Time
	message string
}

const (
	// RefusalGrace keeps a short-lived write error out of a policy's status, where it would fail a pipeline.
	RefusalGrace = 10 * time.Second
	// Soon is when to reconcile again after a write, in case no watch reports it.
	Soon = 250 * time.Millisecond
)

// Reconcile takes a policy one move further, and says how soon to call it again. Zero means only when something changes.
func (l *Loop) Reconcile(ctx context.Context, policy types.NamespacedName) (time.Duration, error) {
	plan, err := l.plan(ctx, policy)
	if err != nil {
		return 0, err
	}
	if plan.Writes() {
		if serves, err := l.Cluster.Serves(ctx, policy.Namespace); !serves {
			return 0, err // The namespace has just moved to another shard, and the cache is about to say so.
		}
	}
	err = Write(ctx, l.Cluster, plan)
	if stale(err) {
		return Soon / 5, nil
	}
	recovered := l.noteRefusal(policy, err)
	switch {
	case err != nil:
		return 0, err
	case recovered || plan.Writes() && !plan.OnlyMeasurements:
		return Soon, nil
	}
	return plan.Recheck, nil
}

// Forget drops what the loop remembers of a policy that it no longer serves.
func (l *Loop) Forget(policy types.NamespacedName) {
	l.Analysis.Forget(policy)
	l.noteRefusal(policy, nil)
}

// plan decides from the cache whether there is work. If there is, it decides again from a live read:
// a resourceVersion protects the object that is written, but not the others that the decision depends on.
func (l *Loop) plan(ctx context.Context, policy types.NamespacedName) (machine.Plan, error) {
	snapshot, err := l.Cluster.ReadCached(ctx, policy)
	if err != nil {
		return machine.Plan{}, err
	}
	if snapshot.CacheSuffices() {
		if plan, err := l.decide(policy, snapshot); err != nil || !plan.Writes() || plan.OnlyMeasurements {
			return plan, err
		}
	}
	if snapshot, err = l.Cluster.ReadLive(ctx, policy, snapshot); err != nil {
		return machine.Plan{}, err
	}
	return l.decide(policy, snapshot)
}

// decide also keeps the analysis and the watches in step with the snapshot, whatever becomes of the plan.
func (l *Loop) decide(policy types.NamespacedName, snapshot *decide.Snapshot) (machine.Plan, error) {
	snapshot.Now, snapshot.WriteError = l.Clock.Now(), l.lastingRefusal(policy)
	if question, asked := decide.Question(snapshot); asked {
		subject := snapshot.Policy.UID // After a promotion there is no run.
		if run := snapshot.Run(); run != nil {
			subject = run.UID
		}
		snapshot.Judgement = l.Analysis.Follow(policy, subject, question)
	} else {
		l.Analysis.Forget(policy)
	}
	return decide.Decide(snapshot), l.Cluster.Watch(snapshot)
}

// noteRefusal records how the last plan went, and reports whether a series of failures has ended.
func (l *Loop) noteRefusal(policy types.NamespacedName, err error) (recovered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, failing := l.refusals[policy]
	if err == nil {
		delete(l.refusals, policy)
		return failing
	}
	if !failing {
		last.since = l.Clock.Now()
	}
	if l.refusals == nil {
		l.refusals = map[types.NamespacedName]refusal{}
	}
	l.refusals[policy] = refusal{last.since, err.Error()}
	return false
}

func (l *Loop) lastingRefusal(policy types.NamespacedName) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last, failing := l.refusals[policy]; failing && l.Clock.Since(last.since) > RefusalGrace {
		return last.message
	}
	return ""
}

// stale reports whether a write failed only because the object has changed since it was read.
func stale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
