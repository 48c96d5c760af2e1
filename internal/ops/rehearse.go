package ops

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// rehearsalStart is how long the controller has to attach a temporary policy, and to start a rehearsal.
const rehearsalStart = 30 * time.Second

func isTemporary(policy *config.RolloutPolicy) bool {
	return policy.Annotations[keys.Temporary] == "true" && policy.Status.Runs == 0
}

// TemporaryPolicy turns a draft into a policy that exists only for a rehearsal. Its name leaves the usual one free.
func TemporaryPolicy(draft *config.RolloutPolicy) *config.RolloutPolicy {
	room := validation.LabelValueMaxLength - len(config.RehearsalName(""))
	policy := &config.RolloutPolicy{Spec: draft.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: draft.Namespace, Name: config.RehearsalName(strings.TrimRight(draft.Name[:min(len(draft.Name), room)], ".-")),
		Annotations: map[string]string{keys.Temporary: "true"},
	}}
	policy.Spec.Canary, policy.Spec.TrackConfig = nil, new(false)
	return policy
}

// PolicyToRehearse is Policy, but first clears away an earlier rehearsal. It returns nil if there is no policy.
func (c *Client) PolicyToRehearse(ctx context.Context, name string) (*config.RolloutPolicy, error) {
	policy, err := c.Policy(ctx, name)
	if errors.As(err, &noPolicyError{}) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	run, err := optional[config.RolloutRun](ctx, c, config.RehearsalName(policy.Name))
	switch {
	case err != nil:
		return nil, err
	case run == nil && !isTemporary(policy):
		return policy, whyNotRehearsable(policy)
	case run != nil && run.Status.Verdict == nil && policy.Annotations[keys.Rehearse] != "":
		return nil, fmt.Errorf("a rehearsal of %s began %s ago, and ends by itself: try again then", name, describe.Elapsed(run.CreationTimestamp.Time, c.Clock.Now()))
	}
	if err := c.EndRehearsal(ctx, policy); err != nil {
		return nil, err
	}
	return c.PolicyToRehearse(ctx, name)
}

func whyNotRehearsable(policy *config.RolloutPolicy) error {
	switch state, status := describe.PolicyState(policy), policy.Status; {
	case state.Condition != config.ConditionReady && status.Accepted != nil:
		return fmt.Errorf("policy %s can be rehearsed only while it is Ready, and it is not: %s", policy.Name, state.Message)
	case status.Watch != nil:
		return fmt.Errorf("policy %s is still watching its last release, and a rehearsal would disturb that: try again after %s", policy.Name, status.Watch.Until.UTC().Format(time.RFC3339))
	case len(status.Group) > 0:
		return fmt.Errorf("the group of policy %s could still take its last release back: try again once its members' watches have ended", policy.Name)
	}
	return nil
}

// Rehearse asks for a rehearsal, and returns its run once that has ended. A policy that is not stored yet is created.
// progress sees each state of the run. Call EndRehearsal afterwards, whatever the result.
func (c *Client) Rehearse(ctx context.Context, policy *config.RolloutPolicy, limit time.Duration, progress func(*config.RolloutRun)) (run *config.RolloutRun, err error) {
	before := client.MergeFrom(policy.DeepCopy())
	if metav1.SetMetaDataAnnotation(&policy.ObjectMeta, keys.Rehearse, limit.String()); policy.UID == "" {
		err = c.API.Create(ctx, policy)
	} else {
		err = c.API.Patch(ctx, policy, before)
	}
	if err != nil {
		return nil, err
	}
	asked := c.Clock.Now()
	err = poll(ctx, func(ctx context.Context) (bool, error) {
		now, err := optional[config.RolloutRun](ctx, c, config.RehearsalName(policy.Name))
		switch {
		case err != nil:
			return false, err
		case now != nil:
			run = now
			progress(run)
			return run.Status.Phase.Ended(), nil
		case run != nil && run.Status.Verdict != nil:
			return true, nil // A deploy has made a temporary policy go at once.
		case run != nil:
			return false, errors.New("the rehearsal was deleted before its end")
		}
		return false, c.whyNotStarted(ctx, policy, c.Clock.Since(asked) > rehearsalStart)
	})
	return run, err
}

func (c *Client) whyNotStarted(ctx context.Context, policy *config.RolloutPolicy, overdue bool) error {
	now, err := optional[config.RolloutPolicy](ctx, c, policy.Name)
	if err != nil {
		return err
	}
	if now == nil {
		return errors.New("the rehearsal did not start, as its policy has gone: a deploy may have come in between. Try again")
	}
	switch state := describe.PolicyState(now); {
	case state.Condition == config.ConditionStalled, overdue && state.Condition != config.ConditionReady && len(now.Status.Conditions) > 0:
		return fmt.Errorf("the rehearsal cannot start: %s", state.Message)
	case overdue:
		return fmt.Errorf("the controller has not started the rehearsal in %s: see whether it is running, and as new as this command, with perch doctor", rehearsalStart)
	}
	return nil
}

// CancelRehearsal withdraws the request for a rehearsal. The controller then removes all that it has made.
func (c *Client) CancelRehearsal(ctx context.Context, policy *config.RolloutPolicy) error {
	if policy.UID == "" {
		return nil
	}
	if isTemporary(policy) {
		return client.IgnoreNotFound(c.API.Delete(ctx, policy, client.Preconditions{UID: &policy.UID}))
	}
	before := client.MergeFrom(policy.DeepCopy())
	delete(policy.Annotations, keys.Rehearse)
	return client.IgnoreNotFound(c.API.Patch(ctx, policy, before))
}

// EndRehearsal is CancelRehearsal, and waits until nothing is left.
func (c *Client) EndRehearsal(ctx context.Context, policy *config.RolloutPolicy) error {
	if err := c.CancelRehearsal(ctx, policy); err != nil {
		return err
	}
	left := []client.Object{&config.RolloutRun{ObjectMeta: metav1.ObjectMeta{Namespace: policy.Namespace, Name: config.RehearsalName(policy.Name)}}}
	if isTemporary(policy) {
		left = append(left, policy.DeepCopy())
	}
	ctx, cancel := withAnswerTimeout(ctx)
	defer cancel()
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		for _, obj := range left {
			if err := c.API.Get(ctx, client.ObjectKeyFromObject(obj), obj); !apierrors.IsNotFound(err) {
				return false, err
			}
		}
		return true, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the controller has yet to remove run %s: see whether it is running, with perch doctor", left[0].GetName())
	}
	return err
}
