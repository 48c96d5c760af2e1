package inplace

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/origin"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// Observe implements machine.Workload.
func (d *Driver) Observe() machine.WorkloadFacts {
	f := machine.WorkloadFacts{Kind: d.Target().Kind, InPlace: true, Leaving: d.Leaving(), IncomingStored: d.IncomingStored(), ProgressDeadline: defaultDeadline}
	if d.Run != nil {
		f.Name = d.Spec.Workload.Name
	}
	if d.set.Object == nil {
		return f
	}
	d.observeSet(&f)
	f.Stable = d.instancesOf(d.acceptedHash())
	f.Stable.Exists, f.Stable.Wanted, f.Stable.ScaledFor = true, f.Replicas, f.Replicas
	f.Leftover = instances(d.leftover())
	if claims := d.set.claims(); d.steers() && claims.hash != "" && claims.hash != d.acceptedHash() {
		f.Leftover.Exists = true
	}
	if d.Run != nil {
		d.observeRun(&f)
	} else {
		d.observeTemplate(&f)
	}
	return f
}

func (d *Driver) observeSet(f *machine.WorkloadFacts) {
	s := d.set
	wanted, updated, available := s.counts()
	f.Object, f.Name, f.Guarded, f.Images = s.Object, s.meta.Name, d.Guarded(), workload.Images(s.Template)
	f.Paused, f.Accepted, f.Complete = d.Paused(), d.TemplateAccepted(), !d.Paused() && s.observed() && min(updated, available) >= wanted
	if f.Replicas = wanted; d.ReadsNodes() {
		f.Replicas = int32(len(d.layout().places))
	}
	f.MaxUnavailable = s.maxUnavailable(f.Replicas)
	f.ProgressDeadline, _ = s.progressDeadline()
	if f.Paused {
		f.Origin = origin.Of(s.Object)
	}
}

func (d *Driver) observeTemplate(f *machine.WorkloadFacts) {
	s := d.set
	if rejected := d.Policy.Status.Rejected; rejected != nil {
		f.LikeRejected = workload.Compare(rejected.Revision.Template, *s.Template)
		f.RecreatedWithRejected = f.LikeRejected != machine.Different && rejected.WorkloadUID != "" && rejected.WorkloadUID != s.meta.UID &&
			(!d.Owns(s.Object) || !f.Paused) && d.Rival == "" && CanRestore(d.Policy, s)
	}
	if f.Paused {
		f.Wanted = new(NewRevision(s.Template))
	}
	if !f.Guarded || !f.Accepted {
		f.Running = d.running()
	}
}

func (d *Driver) observeRun(f *machine.WorkloadFacts) {
	spec, l := &d.Run.Spec, d.layout()
	f.LikeCandidate, f.LikePrevious = workload.Compare(spec.Candidate.Template, *d.set.Template), workload.Compare(spec.Stable.Template, *d.set.Template)
	f.OthersActive = slices.ContainsFunc(l.places, func(p *place) bool { return p.live != nil && p.live.hash != spec.Candidate.Hash })
	f.Candidate, f.Previous = d.instancesOf(spec.Candidate.Hash), f.Stable
	f.Candidate.ScaledFor = f.Replicas
	if f.HandedOver = d.acceptedHash() == spec.Candidate.Hash; f.HandedOver {
		f.Previous = d.instancesOf(spec.Stable.Hash)
		f.Candidate.Exists, f.Candidate.Wanted = true, f.Replicas
		if f.Paused {
			f.Candidate.Wanted = int32(len(f.Candidate.Live)) // A newer template waits. A pod that came too late is left over for its run.
		}
		return
	}
	f.Candidate.Available = 0
	for _, p := range l.places {
		// A place that stable took back while Perch was down is taken anew, so that time does not count against the candidate's deadline.
		if f.Candidate.Exists = f.Candidate.Exists || p.claimed; p.claimed && (p.live == nil || !fallbackName.MatchString(p.live.pod.Labels[hashLabel])) {
			f.Candidate.Wanted++
		}
		if d.standingOf(p) == serving {
			f.Candidate.Available++
		}
	}
	f.Stable.Wanted -= f.Candidate.Wanted
	f.Previous = f.Stable
	if f.Candidate.Ready() == int32(len(f.Candidate.Live)) {
		f.Candidate.WhyNotReady = d.candidateWaitsFor(int(f.Candidate.Wanted))
	}
}

// candidateWaitsFor says what keeps a candidate whose pods are all ready from having more that are available.
func (d *Driver) candidateWaitsFor(claimed int) string {
	for _, p := range d.layout().places {
		switch {
		case !p.claimed || d.standingOf(p) == serving:
		case d.misplaced(p), p.live == nil && len(p.stopping) > 0:
			return "stopping " + d.podIn(p)
		case p.live != nil:
			return fmt.Sprintf("pod %s must stay ready for its minReadySeconds", p.live.Name)
		case d.creatable(p):
			return fmt.Sprintf("Kubernetes has not created %s yet; see: kubectl -n %s describe %s", d.podIn(p), d.set.meta.Namespace, d.set.ref())
		default:
			return d.podIn(p) + " is created only once those before it are available"
		}
	}
	_, wait := d.choose(claimed + 1)
	return cmp.Or(wait, "stopping the next pod")
}

// instancesOf describes a version's pods, in the places that the set has now. Stable also has the nodes that the held template leaves out.
func (d *Driver) instancesOf(hash string) machine.Instances {
	members := d.layout().members()
	if d.set.daemon != nil && hash == d.acceptedHash() && (d.Run == nil || hash != d.candidate().Hash) {
		members = append(members, slices.DeleteFunc(slices.Clone(d.layout().strays), func(m *member) bool { return !m.Ready })...)
	}
	return instances(slices.DeleteFunc(members, func(m *member) bool { return m.hash != hash }))
}

func instances(members []*member) machine.Instances {
	var pods workload.Pods
	var available int32
	for _, m := range members {
		if pods = append(pods, m.pod); m.available {
			available++
		}
	}
	v := pods.Instances("")
	v.Exists, v.Available = len(members) > 0, available
	return v
}

// running is the one version that the set has come to rest on, or nil. Its pods need not be ready, since a broken service must be guarded too.
func (d *Driver) running() *config.Revision {
	l := d.layout()
	if l.current == "" {
		return nil
	}
	current, pods := l.versions[l.current], map[string]int{}
	var other string
	for _, p := range l.places {
		if m := p.live; m != nil && m.hash != current.Hash && m.hash != noVersion {
			if pods[m.hash]++; pods[m.hash] > pods[other] {
				other = m.hash
			}
		}
	}
	switch {
	case len(pods) == 0:
		return new(NewRevision(d.set.Template))
	case d.set.marked():
		return l.version(other) // Its template was never promoted.
	}
	return nil
}

// ReadyPods counts the ready pods of the version that the set has come to rest on.
func (d *Driver) ReadyPods() int32 {
	running := d.running()
	if running == nil {
		return 0
	}
	return d.instancesOf(running.Hash).Ready()
}
