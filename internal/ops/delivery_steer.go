package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// edit changes a Delivery's spec, and returns the Delivery before and after the change.
func (c *Client) edit(ctx context.Context, name string, change func(*config.Delivery) error) (before, after *config.Delivery, err error) {
	err = retryOnConflict(func() (err error) {
		if before, err = c.Delivery(ctx, name); err != nil {
			return err
		}
		after = before.DeepCopy()
		if err := change(after); err != nil {
			return err
		}
		return c.API.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	return before, after, err
}

// PauseDelivery stops a Delivery's writes.
func (c *Client) PauseDelivery(ctx context.Context, name string) (*config.Delivery, error) {
	_, d, err := c.edit(ctx, name, func(d *config.Delivery) error { d.Spec.Paused = true; return nil })
	return d, err
}

// ResumeDelivery ends both a pause and a pin, so that the Delivery follows its source again.
func (c *Client) ResumeDelivery(ctx context.Context, name string) (before, after *config.Delivery, err error) {
	return c.edit(ctx, name, func(d *config.Delivery) error { d.Spec.Paused, d.Spec.Pinned = false, nil; return nil })
}

// PinDelivery pins an earlier healthy revision. It also ends a pause.
func (c *Client) PinDelivery(ctx context.Context, name string, back Back) (before, after *config.Delivery, target config.DeliveredRevision, err error) {
	before, after, err = c.edit(ctx, name, func(d *config.Delivery) (err error) {
		target, err = c.revisionToRestore(d, back)
		// The pause ends in the same write, because a later resume would remove the pin.
		d.Spec.Pinned, d.Spec.Paused = &target.Revision, false
		return err
	})
	return before, after, target, err
}

// ErrPlanChanged means that a Delivery no longer has the plan that was to be approved.
var ErrPlanChanged = errors.New("the plan has changed")

// ApprovePlan approves a plan, and returns the Delivery once the controller has seen that.
// The controller has begun to apply the plan if status.appliedPlan is its ID.
func (c *Client) ApprovePlan(ctx context.Context, name, id string) (*config.Delivery, error) {
	_, approved, err := c.edit(ctx, name, func(d *config.Delivery) error {
		if d.Status.AppliedPlan != id && (d.Status.Plan == nil || d.Status.Plan.ID != id) {
			return ErrPlanChanged
		}
		d.Spec.ApprovedPlan = id
		return nil
	})
	if err != nil {
		return nil, err
	}
	d, err := c.AwaitObserved(ctx, approved)
	if err != nil {
		return nil, fmt.Errorf("plan %s is approved, and may yet be applied: %w", id, err)
	}
	return d, nil
}

// RevokePlan removes the approval of a plan that was not applied. Otherwise it would be applied if it ever came back.
func (c *Client) RevokePlan(ctx context.Context, name, id string) error {
	_, _, err := c.edit(ctx, name, func(d *config.Delivery) error {
		if d.Spec.ApprovedPlan == id {
			d.Spec.ApprovedPlan = ""
		}
		return nil
	})
	return err
}

func (c *Client) revisionToRestore(d *config.Delivery, back Back) (config.DeliveredRevision, error) {
	history, see, number := d.Status.History, c.DeliveryCommand("history", d), back.To
	if back.From != nil && len(history) > 0 && history[0].Number != *back.From {
		return config.DeliveredRevision{}, fmt.Errorf("%s is at revision %d and not %d, so nothing was undone: see %s", describe.DeliveryName(d), history[0].Number, *back.From, see)
	}
	if number == nil {
		if i := EarlierHealthy(history); i >= 0 {
			return history[i], nil
		}
		return config.DeliveredRevision{}, fmt.Errorf("%s has no earlier revision on record that was healthy: see %s, and revert the change in the source", describe.DeliveryName(d), see)
	}
	i := slices.IndexFunc(history, func(r config.DeliveredRevision) bool { return r.Number == *number })
	switch {
	case i < 0:
		return config.DeliveredRevision{}, fmt.Errorf("%s has no revision %d on record: see %s", describe.DeliveryName(d), *number, see)
	case history[i].Health == config.HealthHealthy && wasUndone(history[i], history):
		return config.DeliveredRevision{}, fmt.Errorf("revision %d of %s was undone, so it is known to be bad: choose another from %s, or follow the source again with %s",
			*number, describe.DeliveryName(d), see, c.DeliveryCommand("resume", d))
	case history[i].Health != config.HealthHealthy:
		return config.DeliveredRevision{}, fmt.Errorf("revision %d of %s is %s: choose a Healthy one from %s", *number, describe.DeliveryName(d), history[i].Health, see)
	}
	return history[i], nil
}

// EarlierHealthy returns the index of the newest healthy revision that differs from the applied one and was not undone, or -1.
func EarlierHealthy(history []config.DeliveredRevision) int {
	return slices.IndexFunc(history, func(r config.DeliveredRevision) bool {
		// The same source can render differently under another spec, and pinning it would change nothing.
		differs := r.Content != history[0].Content && !equality.Semantic.DeepEqual(r.Revision, history[0].Revision)
		return differs && r.Health == config.HealthHealthy && !wasUndone(r, history)
	})
}

// wasUndone reports whether a revision was undone the last time that it was applied.
func wasUndone(revision config.DeliveredRevision, history []config.DeliveredRevision) bool {
	return history[slices.IndexFunc(history, func(r config.DeliveredRevision) bool { return r.Content == revision.Content })].Undone
}
