package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Restart replaces a Deployment's pods. While the Deployment is held it evicts the stable ones,
// because a change of template would release the version that is held back.
func (s *Session) Restart(ctx context.Context, name string, force bool) error {
	var r release
	var held bool
	err := untilNoConflict(func() (err error) {
		if r, err = s.guarded(ctx, name); err != nil {
			return err
		}
		if r.pausedByUser() {
			return r.userPauseError()
		}
		if held = r.held(); held {
			return nil
		}
		return s.setTemplate(ctx, r.deployment, restarted(r.deployment.Spec.Template, s.clock.Now()))
	})
	switch {
	case err != nil:
		return err
	case held:
		return s.replaceStablePods(ctx, r, force)
	}
	s.announceRun(ctx, r.policy, "restarting "+versionOf(*r.policy.Status.Accepted)+" through the policy's steps")
	return nil
}

// stablePods is the accepted ReplicaSet and those of its pods that are not on their way out.
type stablePods struct {
	replicas int
	minReady time.Duration
	pods     []corev1.Pod
}

func (s *Session) stablePods(ctx context.Context, replicaSet string) (stablePods, error) {
	var set appsv1.ReplicaSet
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: replicaSet}, &set); err != nil {
		return stablePods{}, err
	}
	var pods corev1.PodList
	err := s.client.List(ctx, &pods, client.InNamespace(s.Namespace), client.MatchingLabels(set.Spec.Selector.MatchLabels))
	live := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return !metav1.IsControlledBy(&pod, &set) || pod.DeletionTimestamp != nil ||
			pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	return stablePods{int(*set.Spec.Replicas), time.Duration(set.Spec.MinReadySeconds) * time.Second, live}, err
}

func (p stablePods) available(pod *corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && (p.minReady == 0 || now.Sub(c.LastTransitionTime.Time) >= p.minReady)
	})
}

// next returns the old pod to evict now, if any, and whether all are replaced. A pod that serves
// nothing goes first, and none goes while the replacement of another is missing.
func (p stablePods) next(old sets.Set[types.UID], now time.Time) (victim *corev1.Pod, done bool) {
	accounted := 0
	for i := range p.pods {
		pod := &p.pods[i]
		if old.Has(pod.UID) && (victim == nil || !p.available(pod, now)) {
			victim = pod
		}
		if old.Has(pod.UID) || p.available(pod, now) {
			accounted++
		}
	}
	if accounted < p.replicas {
		return nil, false
	}
	return victim, victim == nil
}

func (s *Session) replaceStablePods(ctx context.Context, r release, force bool) error {
	accepted := *r.policy.Status.Accepted
	stable, err := s.stablePods(ctx, accepted.ReplicaSet)
	if err != nil {
		return err
	}
	old := sets.New[types.UID]()
	for _, pod := range stable.pods {
		old.Insert(pod.UID)
	}
	evicted, progress := 0, onChange{session: s}
	err = poll(ctx, func(ctx context.Context) (bool, error) {
		if stable, err = s.stablePodsStill(ctx, r); err != nil {
			return false, err
		}
		victim, done := stable.next(old, s.clock.Now())
		if victim == nil {
			return done, nil
		}
		if stable.replicas == 1 && !force {
			return false, fmt.Errorf("%s is held with one stable pod, so a restart is an outage: scale Deployment %s up first, or accept that with --force",
				r.policy.Name, r.deployment.Name)
		}
		switch err := s.evict(ctx, victim); {
		case err == nil:
			evicted++
			progress.say(fmt.Sprintf("evicted %s (%d of %d); waiting for its replacement", victim.Name, evicted, old.Len()))
		case apierrors.IsTooManyRequests(err):
			progress.say(fmt.Sprintf("waiting to evict %s: %v", victim.Name, err))
		case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
			return false, err
		}
		return false, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return &ExitError{ExitTimeout, fmt.Sprintf("timed out after evicting %d of %d pods: kubectl describe replicaset %s -n %s shows how they are",
			evicted, old.Len(), accepted.ReplicaSet, s.Namespace)}
	}
	if err == nil {
		s.say("%s: every pod of %s is replaced; the Deployment's newer template is still held", r.policy.Name, versionOf(accepted))
	}
	return err
}

// stablePodsStill fails if a promotion has begun since r was read: from then on Kubernetes removes these pods itself.
func (s *Session) stablePodsStill(ctx context.Context, r release) (stablePods, error) {
	now, err := s.guarded(ctx, r.policy.Name)
	if err != nil {
		return stablePods{}, err
	}
	if now.policy.Status.Accepted.Hash != r.policy.Status.Accepted.Hash || now.active() && now.run.Status.CommittedAt != nil {
		return stablePods{}, fmt.Errorf("stopped, because a promotion is replacing the stable pods: see %s", s.command("status", r.policy))
	}
	return s.stablePods(ctx, r.policy.Status.Accepted.ReplicaSet)
}

func (s *Session) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}}
	return s.client.SubResource("eviction").Create(ctx, pod, eviction)
}

// onChange prints a line unless it is the one before.
type onChange struct {
	session *Session
	last    string
}

func (o *onChange) say(line string) {
	if line != o.last {
		o.last = line
		o.session.say("%s", line)
	}
}
