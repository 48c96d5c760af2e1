package deployment

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/reason"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Attach labels the Deployment, since the API server calls Perch's webhook only for labelled ones.
func (d *Driver) Attach() change.Set {
	after := d.dep.DeepCopy()
	metav1.SetMetaDataLabel(&after.ObjectMeta, keys.Policy, d.Policy.Name)
	if !after.Spec.Paused {
		delete(after.Annotations, keys.Held)
	}
	return change.Set{Pending: true, Writes: []change.Write{{Verb: change.Attach, Object: after, Before: d.dep, Why: "guard it"}}}
}

// Detach implements machine.Guard. A temporary policy held a template only until its rehearsal was out of the way.
func (d *Driver) Detach() change.Set {
	if d.Guarded() && (d.TemplateAccepted() || d.Temporary()) {
		if resume := d.Resume(); resume.Pending {
			return resume
		}
		if tidy := d.deleteCopies(nil); tidy.Pending {
			return tidy
		}
	}
	return d.unlabel(nil)
}

// Hold implements machine.Guard. Until the Deployment controller has seen the pause, it would replace a ReplicaSet that it loses.
func (d *Driver) Hold() change.Set {
	hold := change.Edit(d.dep, "its template must not roll out", func(dep *appsv1.Deployment) {
		metav1.SetMetaDataLabel(&dep.ObjectMeta, keys.Policy, d.Policy.Name)
		if !dep.Spec.Paused {
			Hold(dep)
		}
	})
	hold.Pending = hold.Pending || !d.observedByKubernetes()
	return hold
}

// Resume implements machine.Guard.
func (d *Driver) Resume() change.Set {
	if stable := d.stable(); stable != nil && Frozen(stable) {
		return change.Edit(stable, "use the live configuration again", Thaw)
	}
	if Held(d.dep) && MarkedFailed(d.dep) {
		return change.Set{Pending: true} // ShowFailure clears it first. Once unpaused, the condition would stay.
	}
	if _, marked := d.dep.Annotations[keys.Held]; !marked {
		return change.Set{}
	}
	return change.Edit(d.dep, "its template is accepted", func(dep *appsv1.Deployment) {
		dep.Spec.Paused = PausedByUser(dep)
		delete(dep.Annotations, keys.Held)
	})
}

// ShowFailure sets or clears the condition on which `kubectl rollout status` fails.
func (d *Driver) ShowFailure(message string) change.Set {
	if d.dep == nil || !Held(d.dep) || message == "" && !MarkedFailed(d.dep) {
		return change.Set{}
	}
	after, now := d.dep.DeepCopy(), metav1.NewTime(d.now)
	if message == "" {
		ClearFailed(after, now)
	} else if !MarkFailed(after, "Perch: "+message, now) {
		return change.Set{}
	}
	return change.Set{Pending: true, Writes: []change.Write{{Verb: change.UpdateStatus, Object: after, Before: d.dep, Why: "tell kubectl how the release stands"}}}
}

// CleanUp gives the previous version its own template back once it has no pods, and unlabels Deployments that only copied the label.
func (d *Driver) CleanUp() (set change.Set) {
	if slices.ContainsFunc(d.history, parked) {
		return d.restartStable()
	}
	leaving := d.Leaving()
	for _, rs := range d.history {
		if Retiring(rs) && (!Active(rs) || leaving) {
			set.Add(change.Edit(rs, "it has retired", UnmarkRetiring))
			set.Reason, set.Message = reason.ReplacingPods, "putting the previous version into the history of Deployment "+d.dep.Name
		}
	}
	if set.Pending || leaving {
		return set
	}
	return d.unlabel(d.dep)
}

// unlabel releases each Deployment that has the policy's label, except keep.
func (d *Driver) unlabel(keep *appsv1.Deployment) (set change.Set) {
	for _, dep := range workload.Pick(d.Deployments, func(dep *appsv1.Deployment) bool { return dep != keep && d.Owns(dep) }) {
		set.Add(change.Edit(dep, "it is no longer guarded", func(dep *appsv1.Deployment) {
			delete(dep.Labels, keys.Policy)
			delete(dep.Annotations, keys.Held)
		}))
		event := change.Event{About: dep, Reason: reason.Detached, Message: fmt.Sprintf("Policy %s no longer guards this Deployment", d.Policy.Name)}
		if Held(dep) {
			event.Warning, event.Reason = true, reason.LeftPaused
			event.Message += fmt.Sprintf(". Its template (%s) was never promoted, so it stays paused on its old pods. "+
				"Put the template that you want in place, then run: kubectl -n %s rollout resume deployment/%s",
				strings.Join(workload.Images(&dep.Spec.Template), ", "), dep.Namespace, dep.Name)
		}
		set.Events = append(set.Events, event)
	}
	return set
}

// recreatedSince reports whether the Deployment was created again after a rejection, and Perch's webhook missed that.
func (d *Driver) recreatedSince(rejected *config.Rejection) bool {
	return rejected.WorkloadUID != "" && rejected.WorkloadUID != d.dep.UID &&
		(!d.Owns(d.dep) || !d.dep.Spec.Paused) && d.Rival == "" && CanRestore(d.Policy, d.dep)
}

// CanRestore reports whether a Deployment takes the place of the one that a policy guarded, and could run its accepted version.
func CanRestore(policy *config.RolloutPolicy, dep *appsv1.Deployment) bool {
	status := policy.Status
	selector, err := metav1.LabelSelectorAsSelector(dep.Spec.Selector)
	return err == nil && policy.DeletionTimestamp == nil && status.Workload != nil && *status.Workload == config.Workload{Kind: config.KindDeployment, Name: dep.Name} &&
		status.Accepted != nil && selector.Matches(labels.Merge(status.Accepted.Template.Labels, dep.Spec.Selector.MatchLabels))
}

// refitted gives the accepted version the labels that a held Deployment's new selector requires. It is nil if the version has them.
func (d *Driver) refitted() *config.Revision {
	was := d.Policy.Status.Accepted
	if !d.Guarded() || d.dep.Spec.Selector == nil || !d.dep.Spec.Paused || d.Run != nil && d.Run.Status.CommittedAt != nil ||
		labels.ValidatedSetSelector(d.dep.Spec.Selector.MatchLabels).Matches(labels.Set(was.Template.Labels)) {
		return nil
	}
	accepted := was.DeepCopy()
	accepted.Template.Labels = labels.Merge(was.Template.Labels, d.dep.Spec.Selector.MatchLabels)
	// The old ReplicaSet may still exist, as an orphan.
	accepted.ReplicaSet = workload.Suffixed(d.dep.Name, workload.Digest(was.Hash, string(d.dep.UID)), validation.DNS1123SubdomainMaxLength)
	return accepted
}
