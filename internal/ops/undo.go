package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/internal/kube/podconfig"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// UndoPlan says which version an undo goes back to, and how.
type UndoPlan struct {
	// Release is the state before the undo.
	Release
	Target config.Revision
	// IsStable means that the target is the stable version, so no run is needed.
	IsStable bool
	// AlreadySet means that the workload had the target's template before the undo.
	AlreadySet bool
	// ChangedConfig names the ConfigMaps and Secrets that have changed since the target ran. If any has, it goes through the steps.
	ChangedConfig string
	// Delivered means that a Delivery applies the workload. It leaves the undone template out.
	Delivered bool
}

// Back says how far an undo goes, in numbers of runs or of a Delivery's revisions. The zero value is one step.
type Back struct {
	// To is the run that promoted the target, or 0 for the version before the first run.
	To *int64
	// From is the run whose promotion is undone. If its version is no longer stable, nothing is.
	From *int64
}

// Undo sets the workload's template back to a version that was stable. If that starts a run, PromoteUndo skips its steps.
func (c *Client) Undo(ctx context.Context, name string, back Back) (plan UndoPlan, err error) {
	err = retryOnConflict(func() error {
		r, err := c.guarded(ctx, name)
		if err != nil {
			return err
		}
		runs, err := c.Runs(ctx, r.Policy.Name)
		if err != nil {
			return err
		}
		if plan, err = planUndo(r, runs, back); err != nil {
			return fmt.Errorf("%w; see %s", err, c.Command("history", r.Policy))
		}
		if err := c.checkConfigExists(ctx, plan.Target); err != nil {
			return err
		}
		if !plan.IsStable && plan.ChangedConfig == "" {
			if err := c.checkCanPromote(ctx, r, plan.AlreadySet); err != nil {
				return err
			}
		}
		if plan.AlreadySet {
			return nil
		}
		return c.editTemplate(ctx, r.Workload, func() {
			// After a second undo, the template that the source has is still the first.
			if obj := r.Workload.Object; plan.Delivered && obj.GetAnnotations()[keys.Undone] == "" {
				obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{keys.Undone: origin.TemplateID(*r.Workload.Template)}))
			}
			r.Workload.SetTemplate(plan.Target.Template)
		})
	})
	return plan, err
}

// RefusesUndo reports whether UndoCommand has nothing to go back to, after a rollback or a fault. It needs no rights on workloads,
// and is false if that cannot be found out.
func (c *Client) RefusesUndo(ctx context.Context, r Release) bool {
	status := r.Policy.Status
	if r.Active() || status.Accepted == nil || status.Rejected == nil && (status.Watch == nil || status.Watch.Fault == nil) {
		return false
	}
	if r.Run != nil {
		if key, ok := r.Run.Spec.Origin.DeliveryKey(); ok {
			d := &config.Delivery{}
			if err := c.API.Get(ctx, key, d); err != nil {
				return apierrors.IsNotFound(err)
			}
			_, err := c.revisionToRestore(d, Back{})
			return err != nil
		}
	}
	runs, err := c.Runs(ctx, r.Policy.Name)
	return err == nil && refusesUndo(r, runs)
}

// refusesUndo takes the workload to have the template that the policy last recorded.
func refusesUndo(r Release, runs []config.RolloutRun) bool {
	r.Workload = &workloads.Workload{Template: new(latest(r, *r.Policy.Status.Accepted).Template)}
	_, err := planUndo(r, runs, Back{})
	return err != nil
}

// planUndo picks the target. runs are the policy's, oldest first.
func planUndo(r Release, runs []config.RolloutRun, back Back) (UndoPlan, error) {
	stable, template := *r.Policy.Status.Accepted, *r.Workload.Template
	if r.Active() && r.Run.Status.CommittedAt != nil {
		stable = r.Run.Spec.Candidate
	}
	target, err := stable, error(nil)
	switch {
	case back.To != nil:
		target, err = promotedBy(*back.To, runs, stable)
	case back.From != nil && !wasCandidate(*back.From, runs, stable):
		err = fmt.Errorf("the stable version is %s, which run %d did not release, so nothing was undone", describe.Version(stable), *back.From)
	case back.From != nil, SameTemplate(template, stable.Template):
		target, err = replacedBy(stable, runs)
	}
	if err != nil {
		return UndoPlan{}, err
	}
	if !SameTemplate(target.Template, stable.Template) && Undone(target, runs) {
		return UndoPlan{}, fmt.Errorf("%s was undone, so it is known to be bad: choose another run, or deploy it again to take it through the steps", describe.Version(target))
	}
	if SameAsWritten(template, target.Template) && !SameTemplate(template, target.Template) {
		return UndoPlan{}, errors.New("that version differs only in a ConfigMap or Secret, which undo does not write: put its contents back")
	}
	return UndoPlan{
		Release: r, Target: target, IsStable: SameAsWritten(target.Template, stable.Template), AlreadySet: SameAsWritten(template, target.Template),
		ChangedConfig: target.ConfigChangedFrom(latest(r, stable)),
		Delivered:     slices.ContainsFunc(runs, func(run config.RolloutRun) bool { return run.Spec.Origin != nil }),
	}, nil
}

// latest returns the version that was recorded with the current contents of the ConfigMaps and Secrets.
func latest(r Release, stable config.Revision) config.Revision {
	switch rejected := r.Policy.Status.Rejected; {
	case r.Active():
		return r.Run.Spec.Candidate
	case rejected != nil:
		return rejected.Revision
	}
	return stable
}

func isPromoted(run *config.RolloutRun) bool {
	return run.Status.Phase == config.PhasePromoted || run.Status.CommittedAt != nil
}

// wasCandidate reports whether the run of that number had the version as its candidate.
func wasCandidate(number int64, runs []config.RolloutRun, version config.Revision) bool {
	return slices.ContainsFunc(runs, func(run config.RolloutRun) bool {
		return run.Spec.Number == number && SameTemplate(run.Spec.Candidate.Template, version.Template)
	})
}

// Undone reports whether a version was taken back, by a command or after a fault, and has not been released again since.
func Undone(version config.Revision, runs []config.RolloutRun) bool {
	is := func(other config.Revision) bool { return SameTemplate(other.Template, version.Template) }
	for _, run := range slices.Backward(runs) {
		switch {
		case run.Spec.Fault != nil && is(run.Spec.Candidate), run.Spec.Undo && isPromoted(&run) && is(run.Spec.Stable):
			return true
		case isPromoted(&run) && is(run.Spec.Candidate):
			return false
		}
	}
	return false
}

// replacedBy returns the last version that was stable before this one, and has not been undone.
func replacedBy(stable config.Revision, runs []config.RolloutRun) (config.Revision, error) {
	version := stable
	for _, run := range slices.Backward(runs) {
		if isPromoted(&run) && !run.Spec.Undo && SameTemplate(run.Spec.Candidate.Template, version.Template) {
			if version = run.Spec.Stable; !Undone(version, runs) && !SameTemplate(version.Template, stable.Template) {
				return version, nil
			}
		}
	}
	return config.Revision{}, fmt.Errorf("no run on record promoted %s, so the version before it is not known", describe.Version(version))
}

// promotedBy returns the version that a run released, provided that it was stable at some time.
func promotedBy(number int64, runs []config.RolloutRun, stable config.Revision) (config.Revision, error) {
	i := slices.IndexFunc(runs, func(run config.RolloutRun) bool { return run.Spec.Number == max(number, 1) })
	switch {
	case i < 0 || number < 0:
		return config.Revision{}, fmt.Errorf("run %d is not on record", number)
	case number == 0:
		return runs[i].Spec.Stable, nil
	}
	wanted := runs[i].Spec.Candidate
	is := func(other config.Revision) bool { return SameTemplate(other.Template, wanted.Template) }
	if is(stable) || slices.ContainsFunc(runs, func(run config.RolloutRun) bool {
		return is(run.Spec.Stable) || isPromoted(&run) && is(run.Spec.Candidate)
	}) {
		return wanted, nil
	}
	return config.Revision{}, fmt.Errorf("%s of run %d was never promoted, and undo releases without the steps: choose a Promoted run", describe.Version(wanted), number)
}

// checkConfigExists refuses to go back to a version whose pods could not start, as when its ConfigMap has been pruned.
func (c *Client) checkConfigExists(ctx context.Context, target config.Revision) error {
	for _, ref := range target.Config {
		if ref.Kind != podconfig.ConfigMap || !podconfig.Required(&target.Template.Spec, ref.Kind, ref.Name) {
			continue
		}
		// Other errors are ignored, so that someone who may not read ConfigMaps can still undo.
		if err := c.API.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: ref.Name}, &corev1.ConfigMap{}); apierrors.IsNotFound(err) {
			return fmt.Errorf("%s needs ConfigMap %s, which is gone, so nothing was changed: apply that version's manifests again", describe.Version(target), ref.Name)
		}
	}
	return nil
}

// checkCanPromote finds out before the template changes whether the undo could be finished.
func (c *Client) checkCanPromote(ctx context.Context, r Release, templateIsTarget bool) error {
	if r.pausedByUser() {
		return r.userPauseError()
	}
	if templateIsTarget && !r.Active() {
		return c.idleError(r, "promote")
	}
	for _, verb := range []string{"promote", "patch"} {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: c.Namespace, Group: config.GroupVersion.Group, Resource: "rolloutruns", Verb: verb,
		}
		if err := c.API.Create(ctx, review); err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("going back without the steps needs the verb %s on rolloutruns in namespace %s, so nothing was changed: ask for it, or go through the steps with kubectl rollout undo",
				verb, c.Namespace)
		}
	}
	return nil
}

// PromoteUndo waits for the run that Undo has caused, and marks it as an undo. Unless configuration has changed, it also makes it skip its steps.
func (c *Client) PromoteUndo(ctx context.Context, plan UndoPlan) (started *config.RolloutRun, err error) {
	if started = plan.Run; !plan.AlreadySet {
		started, err = c.awaitRun(ctx, plan.Release, plan.Target.Template)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, TimeoutError(fmt.Sprintf("the template is set, but no run has started, so it will go through the steps: %s says why", c.Command("status", plan.Policy)))
	}
	if err != nil {
		return nil, err
	}
	_, err = c.steer(ctx, plan.Policy.Name, "promote", func(run *config.RolloutRun) error {
		if run.UID != started.UID {
			return fmt.Errorf("%s has replaced it", run.Name)
		}
		run.Spec.Undo, run.Spec.Promote = true, run.Spec.Promote || plan.ChangedConfig == ""
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("the template is set, but %s cannot skip its steps: %w", started.Name, err)
	}
	return started, nil
}
