// Package inplace is the release machine's driver for StatefulSets and DaemonSets, whose pods each have a place: an ordinal or a node.
//
// While a set is held, the API server refuses its controller's deletions, and a webhook gives each new pod the version of
// its place. So the driver moves a version into a place by claiming the place and stopping the pod there. It never edits
// the set's update strategy. While Perch is down, a lost pod comes from the fallback. Until the commit the candidate's pods have a revision hash of Perch's own, so that tools wait.
package inplace

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/reason"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Driver implements machine.Workload.
type Driver struct {
	*workload.Binding
	now time.Time
	// set is what the policy guards, or would guard. Its Object is nil if there is none.
	set     Set
	laidOut *layout
}

var _ machine.Workload = (*Driver)(nil)

// poll is how soon pods and budgets are read again while they are waited for, since they are not watched.
const poll = 2 * time.Second

// New returns the driver for one policy.
func New(binding *workload.Binding, now time.Time) *Driver {
	return &Driver{Binding: binding, now: now, set: Of(binding.Target().Object)}
}

// Drives reports whether a policy needs this driver: its workload is a set, or it has none and a set still has its label.
func Drives(binding *workload.Binding) bool {
	target := binding.Target()
	return Empty(target.Kind) != nil || target.Object == nil && len(labelled(binding)) > 0
}

func labelled(b *workload.Binding) (sets []Set) {
	for i := range b.StatefulSets {
		if obj := &b.StatefulSets[i]; b.Owns(obj) {
			sets = append(sets, Of(obj))
		}
	}
	for i := range b.DaemonSets {
		if obj := &b.DaemonSets[i]; b.Owns(obj) {
			sets = append(sets, Of(obj))
		}
	}
	return sets
}

// Method implements decide.Workload.
func (d *Driver) Method() config.Method { return config.MethodPodCount }

// Paused reports whether the set is held.
func (d *Driver) Paused() bool { return d.set.Held() }

// steers reports whether a pod that is stopped comes back with the version of its place.
func (d *Driver) steers() bool { return d.Guarded() && d.Paused() && !d.NoWebhooks }

// TemplateAccepted reports whether the set's template is the accepted one.
func (d *Driver) TemplateAccepted() bool {
	accepted := d.Policy.Status.Accepted
	return accepted != nil && d.set.Object != nil && workload.SameTemplate(accepted.Template, *d.set.Template)
}

// Busy reports whether the driver needs pods.
func (d *Driver) Busy() bool {
	return d.ReadsRevisions() || d.ReadsConfig(workload.ConfigMap) || d.ReadsConfig(workload.Secret)
}

// ReadsRevisions reports whether the driver must tell the pods' versions apart. An idle set's all have the accepted one.
func (d *Driver) ReadsRevisions() bool {
	return d.set.Object != nil && (d.Run != nil || d.Paused() || !d.Guarded() || !d.TemplateAccepted() || d.set.fallsBack()) || d.holdsAnother()
}

// RevisionSelector matches the revisions that the driver reads.
func (d *Driver) RevisionSelector() *metav1.LabelSelector {
	if d.holdsAnother() {
		return &metav1.LabelSelector{}
	}
	return d.set.Selector
}

// holdsAnother reports whether a set is held in the policy's name, of which the policy has no record.
func (d *Driver) holdsAnother() bool {
	return slices.ContainsFunc(labelled(d.Binding), func(s Set) bool { return s.Held() && s.Object != d.set.Object })
}

// ReadsBudgets reports whether the driver may stop pods.
func (d *Driver) ReadsBudgets() bool { return d.steers() }

// ReadsNodes reports whether the driver needs the cluster's nodes.
func (d *Driver) ReadsNodes() bool {
	return d.set.daemon != nil && d.Guarded() && !d.NoWebhooks && (d.Paused() || d.Run != nil)
}

// CacheSuffices reports whether the cache has all that the driver reads. It lacks the template of a set that is not attached.
func (d *Driver) CacheSuffices() bool { return d.set.Object == nil || d.Guarded() }

// Problem implements machine.Workload.
func (d *Driver) Problem() *machine.Problem {
	if p := d.Binding.Problem(); p != nil {
		return p
	}
	s := d.set
	_, validDeadline := s.progressDeadline()
	switch {
	case s.marked() && !d.Guarded():
		return nil // Perch has left it paused. It must be held again before its user can safely lift that.
	case d.Spec.Recreate:
		return machine.Unfit(reason.StrategyDoesNotFit, "%s replaces its pods a few at a time, so two versions run at once: remove spec.recreate", s.Title())
	case s.onDelete():
		return machine.Unfit(reason.StrategyDoesNotFit, "%s has the update strategy OnDelete, but a release replaces its pods: "+
			"set spec.updateStrategy.type to RollingUpdate, and use a step with approval to choose the moment", s.Title())
	case s.partitioned():
		return machine.Unfit(reason.StrategyDoesNotFit, "%s has a partition, but a release goes on to every pod: "+
			"remove spec.updateStrategy.rollingUpdate.partition, and use a step with approval to stop at some of them", s.Title())
	case !validDeadline:
		return machine.Unfit(reason.StrategyDoesNotFit, "the annotation %s of %s is %q: give a duration such as 20m, longer than its minReadySeconds",
			keys.ProgressDeadline, s.Title(), s.meta.Annotations[keys.ProgressDeadline])
	case d.Run == nil && d.fitsNoNode():
		return machine.Unfit(reason.NoReplicas, "the template of %s fits no node, so all its pods would stop: correct its nodeSelector, affinity or tolerations. "+
			"To stop the pods on purpose, delete the DaemonSet", s.Title())
	}
	return nil
}

func (d *Driver) fitsNoNode() bool {
	return d.ReadsNodes() && len(d.layout().places) == 0 &&
		slices.ContainsFunc(d.layout().strays, func(m *member) bool { return m.Ready })
}

// acceptedHash is empty until the policy has attached.
func (d *Driver) acceptedHash() string {
	if !d.Guarded() {
		return ""
	}
	return d.Policy.Status.Accepted.Hash
}

// candidate is the run's, or nil.
func (d *Driver) candidate() *config.Revision {
	if d.Run == nil {
		return nil
	}
	return &d.Run.Spec.Candidate
}

// trying reports whether there is a run whose candidate may still be promoted.
func trying(run *config.RolloutRun) bool {
	return run != nil && run.Spec.Fault == nil && (run.Status.Verdict == nil || run.Status.Verdict.Outcome == config.PhasePromoted)
}
