package deployment

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Observe implements machine.Workload.
func (d *Driver) Observe() machine.WorkloadFacts {
	f := machine.WorkloadFacts{
		Kind: d.Target().Kind, InPlace: d.recreates(), Leaving: d.Leaving(), IncomingStored: d.IncomingStored(), ProgressDeadline: ProgressDeadline(d.dep),
		Stable: d.instances(d.stable()), Leftover: d.instances(d.leftover()...),
	}
	if d.dep != nil {
		d.observeDeployment(&f)
	}
	if d.Run != nil {
		d.observeRun(&f)
	}
	return f
}

func (d *Driver) observeDeployment(f *machine.WorkloadFacts) {
	dep := d.dep
	f.Object, f.Name, f.Guarded, f.Images = dep, dep.Name, d.Guarded(), workload.Images(&dep.Spec.Template)
	f.Paused, f.PausedByUser, f.Complete = dep.Spec.Paused, PausedByUser(dep), Complete(dep)
	f.Replicas, f.MaxSurge, f.MaxUnavailable = Replicas(dep), MaxSurge(dep), MaxUnavailable(dep)
	f.Accepted, f.Refitted = d.TemplateAccepted(), d.refitted()
	if f.Paused {
		f.Origin = origin.Of(dep)
	}
	if d.Run != nil {
		return
	}
	if rejected := d.Policy.Status.Rejected; rejected != nil {
		f.LikeRejected = d.likeness(&rejected.Revision)
		f.RecreatedWithRejected = f.LikeRejected != machine.Different && d.recreatedSince(rejected)
	}
	if f.Paused {
		f.Wanted = new(NewRevision(dep))
	}
	if f.Guarded && f.Accepted && d.RehearsalWanted() {
		f.Twin = d.twin()
	}
	if !f.Guarded || !f.Accepted {
		if running := d.running(); running != nil {
			f.Running = new(RevisionOf(running))
		}
	}
}

func (d *Driver) observeRun(f *machine.WorkloadFacts) {
	spec, candidate := &d.Run.Spec, d.candidate()
	f.Name, f.Candidate, f.Previous = d.Spec.Workload.Name, d.instances(candidate), f.Stable
	if previous := workload.Named(d.ReplicaSets, spec.Stable.ReplicaSet); previous != d.stable() {
		f.Previous = d.instances(previous)
	}
	f.HandedOver = slices.Contains(d.history, workload.Named(d.ReplicaSets, spec.Candidate.ReplicaSet))
	f.OthersActive = len(d.activeBut(candidate)) > 0
	if d.recreates() && f.Candidate.Wanted == 0 {
		f.Candidate.WhyNotReady = "stable's pods must stop first"
	}
	if d.dep != nil {
		f.LikeCandidate, f.LikePrevious = d.likeness(&spec.Candidate), d.likeness(&spec.Stable)
	}
}

// instances describes the pods of ReplicaSets as one version. A nil ReplicaSet is one that does not exist.
func (d *Driver) instances(sets ...*appsv1.ReplicaSet) machine.Instances {
	if len(sets) == 0 || sets[0] == nil {
		return machine.Instances{WhyNotReady: workload.Starting}
	}
	var createFailure string
	for _, c := range sets[0].Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			createFailure = "pods cannot be created: " + c.Message
		}
	}
	v := d.pods(sets...).Instances(createFailure)
	v.ScaledFor = SizedFor(sets[0])
	for _, rs := range sets {
		v.Wanted, v.Available = v.Wanted+Size(rs), v.Available+rs.Status.AvailableReplicas
	}
	return v
}

func (d *Driver) pods(sets ...*appsv1.ReplicaSet) (pods workload.Pods) {
	for _, rs := range sets {
		pods = append(pods, workload.PodsOf(rs, d.Pods)...)
	}
	return pods
}

func (d *Driver) likeness(version *config.Revision) machine.Likeness {
	return workload.Compare(version.Template, d.dep.Spec.Template)
}

// TemplateAccepted reports whether the Deployment's template is the accepted one. It also compares with stable's
// ReplicaSet, since an upgraded API server adds its new defaults to both of those, but not to the copy in the status.
func (d *Driver) TemplateAccepted() bool {
	accepted := d.Policy.Status.Accepted
	if accepted == nil || d.dep == nil {
		return false
	}
	stable := d.stable()
	return workload.SameTemplate(accepted.Template, d.dep.Spec.Template) ||
		stable != nil && workload.SameTemplate(stable.Spec.Template, d.dep.Spec.Template)
}

// stable is the accepted version's ReplicaSet, or nil.
func (d *Driver) stable() *appsv1.ReplicaSet {
	if accepted := d.Policy.Status.Accepted; accepted != nil {
		if i := slices.IndexFunc(d.history, func(rs *appsv1.ReplicaSet) bool { return rs.Name == accepted.ReplicaSet }); i >= 0 {
			return d.history[i]
		}
	}
	return nil
}

// candidate is the run's ReplicaSet, or nil. Until the run commits, one of that name which the run does not own is not it.
func (d *Driver) candidate() *appsv1.ReplicaSet {
	rs := workload.Named(d.ReplicaSets, d.Run.Spec.Candidate.ReplicaSet)
	if rs == nil || !d.Owns(rs) && d.Run.Status.CommittedAt == nil {
		return nil
	}
	return rs
}

// leftover is the policy's ReplicaSets that the Deployment does not control.
func (d *Driver) leftover() []*appsv1.ReplicaSet {
	return workload.Pick(d.ReplicaSets, func(rs *appsv1.ReplicaSet) bool { return d.Owns(rs) && !slices.Contains(d.history, rs) })
}

// activeBut is the Deployment's ReplicaSets that have or want pods, except one, which may be nil.
func (d *Driver) activeBut(except *appsv1.ReplicaSet) []*appsv1.ReplicaSet {
	return slices.DeleteFunc(slices.Clone(d.history), func(rs *appsv1.ReplicaSet) bool { return rs == except || !Active(rs) })
}

func (d *Driver) active() []*appsv1.ReplicaSet { return d.activeBut(nil) }

// current is the ReplicaSet that the Deployment controller takes for the new one: the oldest with its template.
func (d *Driver) current() *appsv1.ReplicaSet {
	for _, rs := range d.history {
		if workload.SameTemplate(rs.Spec.Template, d.dep.Spec.Template) {
			return rs
		}
	}
	return nil
}

// running is the one ReplicaSet that the Deployment has come to rest on, or nil.
// Its pods need not be ready, since a broken service must be guarded too.
func (d *Driver) running() *appsv1.ReplicaSet {
	if !d.observedByKubernetes() {
		return nil
	}
	switch active, current := d.active(), d.current(); {
	case len(active) == 1 && (active[0] == current || d.dep.Spec.Paused):
		return active[0]
	case len(active) > 0:
		return nil
	case current == nil && d.dep.Spec.Paused && len(d.history) > 0:
		return d.history[len(d.history)-1]
	default:
		return current
	}
}

// ReadyPods counts the ready pods of the version that the Deployment has come to rest on.
func (d *Driver) ReadyPods() int32 { return d.instances(d.running()).Ready() }
