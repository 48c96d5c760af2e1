package admit

import (
	"context"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// command lets only the commands of a run change, each under its own verb, and signs approvals.
func (w *Webhooks) command(ctx context.Context, req admission.Request) admission.Response {
	stored, incoming, err := decode[config.RolloutRun](req)
	if err != nil {
		return malformed(err)
	}
	if w.fromSelf(req) {
		return admission.Allowed("")
	}
	// The finalizer is what makes a run active. Without it a run is a record, as from a backup.
	if slices.Contains(incoming.Finalizers, keys.Finalizer) && !slices.Contains(stored.Finalizers, keys.Finalizer) {
		return admission.Denied("only Perch starts a run: change the Deployment's template, or run `perch retry`")
	}
	if stored.UID == "" {
		return admission.Allowed("")
	}
	signer, err := w.signer(ctx, req)
	if err != nil {
		return failed(err)
	}
	after := incoming.DeepCopy()
	verbs, errs := checkCommands(stored, after, signer, metav1.NewTime(w.Clock.Now()))
	if len(errs) > 0 {
		return invalid(req, errs)
	}
	for _, verb := range verbs {
		allowed, err := w.may(ctx, req, authorizationv1.ResourceAttributes{
			Verb: verb, Group: config.GroupVersion.Group, Resource: "rolloutruns", Namespace: req.Namespace, Name: req.Name})
		if err != nil {
			return failed(err)
		}
		if !allowed {
			return admission.Denied(fmt.Sprintf("%s may not %s run %s: that needs a role with the verb %q on rolloutruns.%s",
				req.UserInfo.Username, verb, req.Name, verb, config.GroupVersion.Group))
		}
	}
	if refusal, err := w.refusePromotion(ctx, req, stored, after); err != nil {
		return failed(err)
	} else if refusal != "" {
		return admission.Denied(refusal)
	}
	return patched(incoming, after)
}

// checkCommands returns the verbs that an update needs, and signs its new approvals.
func checkCommands(stored, update *config.RolloutRun, user string, now metav1.Time) (verbs []string, errs field.ErrorList) {
	spec := field.NewPath("spec")
	frozen := update.Spec
	frozen.Commands = stored.Spec.Commands
	if !equality.Semantic.DeepEqual(frozen, stored.Spec) {
		return nil, field.ErrorList{field.Forbidden(spec, "only abort, promote, undo, paused, retry and approvals may change: edit the policy, for the next run")}
	}
	was, is := stored.Spec.Commands, update.Spec.Commands
	for _, c := range []struct {
		name, verb string
		was, is    bool
	}{
		{"abort", "abort", was.Abort, is.Abort}, {"promote", "promote", was.Promote, is.Promote},
		{"undo", "promote", was.Undo, is.Undo}, {"retry", "retry", was.Retry, is.Retry}, {"paused", "pause", was.Paused, is.Paused},
	} {
		switch late := tooLate(stored, c.verb); {
		case c.was == c.is:
		case c.was && c.verb != "pause":
			errs = append(errs, field.Forbidden(spec.Child(c.name), "this command cannot be taken back"))
		case late != "":
			errs = append(errs, field.Forbidden(spec.Child(c.name), late))
		default:
			verbs = append(verbs, c.verb)
		}
	}
	signCommands(was, &update.Spec.Commands, user)
	added, approvalErrs := signApprovals(stored, update, user, now)
	if added {
		verbs = append(verbs, "approve")
	}
	return verbs, append(errs, approvalErrs...)
}

// signCommands records who gave the commands that end a run, whatever the client sent.
func signCommands(was config.Commands, is *config.Commands, user string) {
	is.AbortedBy, is.PromotedBy = was.AbortedBy, was.PromotedBy
	if is.Abort && !was.Abort {
		is.AbortedBy = user
	}
	if is.Promote && !was.Promote {
		is.PromotedBy = user
	}
}

// tooLate says why a command can have no effect on the run, or is empty.
func tooLate(run *config.RolloutRun, verb string) string {
	status := run.Status
	switch {
	case run.Spec.Rehearsal != nil && (verb != "abort" || status.Verdict != nil):
		return "the run is a rehearsal, which releases nothing: it can only be aborted while it lasts"
	case verb == "retry" && status.Phase != config.PhaseRolledBack && status.Phase != config.PhaseRollingBack:
		return "only a run that was rolled back can be retried"
	case verb == "retry", status.Verdict == nil:
		return ""
	case status.Verdict.Outcome != config.PhasePromoted:
		return fmt.Sprintf("the run is already %s: `perch retry %s` tries a rolled-back version again", status.Phase, run.Spec.PolicyName)
	case verb == "abort" && status.CommittedAt == nil:
		return ""
	}
	return fmt.Sprintf("the run is already %s: `perch undo %s` goes back to the version before", status.Phase, run.Spec.PolicyName)
}

func signApprovals(stored, update *config.RolloutRun, user string, now metav1.Time) (added bool, errs field.ErrorList) {
	path := field.NewPath("spec", "approvals")
	all := steps.OfRun(stored)
	signed := slices.Clone(stored.Spec.Approvals) // An approval is never changed or withdrawn.
	for i, approval := range update.Spec.Approvals {
		switch late := tooLate(stored, "approve"); {
		case slices.ContainsFunc(signed, func(a config.Approval) bool { return a.Step == approval.Step }):
		case approval.Step < 1 || int(approval.Step) > len(all) || !all[approval.Step-1].Approval:
			errs = append(errs, field.Invalid(path.Index(i).Child("step"), approval.Step, "that step does not ask for approval: `perch status` shows which do"))
		case late != "":
			errs = append(errs, field.Forbidden(path.Index(i), late))
		default:
			signed, added = append(signed, config.Approval{Step: approval.Step, By: user, At: &now}), true
		}
	}
	update.Spec.Approvals = signed
	return added, errs
}
