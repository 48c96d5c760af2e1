package decide

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/traffic"
)

func (d *decision) twinName(service string) string {
	suffix := "candidate"
	if d.spec.BlueGreen != nil {
		suffix = "preview"
	}
	return workload.Suffixed(service, suffix, validation.DNS1035LabelMaxLength)
}

// fronts are the Services that would lead to the candidate's pods if they were not pinned.
// One that has come to select another workload too since the run began is left alone.
func (d *decision) fronts() []*corev1.Service {
	if d.run == nil || d.dep == nil {
		return d.pinned()
	}
	return slices.DeleteFunc(d.Fronts(d.run.Spec.Candidate.Template), func(s *corev1.Service) bool {
		return s.Name != d.spec.Service && d.otherWorkload(s) != ""
	})
}

// pin narrows the fronts to the pods with the hash, or with an empty hash gives them back their own selectors.
func (d *decision) pin(hash string) bool {
	fronts, done := d.fronts(), true
	for i := range d.Services {
		service, want, why := &d.Services[i], "", "restore the user's selector"
		if hash != "" && slices.Contains(fronts, service) {
			want, why = hash, "pin to the pods with hash "+hash
		} else if service.Annotations[stamp.Traffic] == "" && !slices.Contains(fronts, service) {
			continue
		}
		done = changeIf(d, service, why, func(s *corev1.Service) bool { return traffic.Pin(s, d.policy.Name, want) || traffic.HandBack(s) }) && done
	}
	return done
}

// makeTwins gives each front a Service that leads to the candidate alone.
func (d *decision) makeTwins() bool {
	done := true
	for _, front := range d.fronts() {
		want := traffic.Twin(front, d.twinName(front.Name), d.run.Spec.Candidate.Hash)
		d.claim(want)
		switch twin := d.service(want.Name); {
		case twin == nil:
			d.do(Create, want, "lead to the candidate alone")
			done = false
		case d.labelled(twin):
			done = change(d, twin, "follow Service "+front.Name, func(s *corev1.Service) {
				s.Spec.Selector, s.Spec.Ports = want.Spec.Selector, want.Spec.Ports
				d.claim(s)
			}) && done
		}
		if front.Name == d.spec.Service {
			d.run.Status.CandidateService, d.run.Status.Ports = want.Name, nil
			for _, port := range front.Spec.Ports {
				d.run.Status.Ports = append(d.run.Status.Ports, port.Port)
			}
		}
	}
	return done
}

func (d *decision) removeTwins() bool {
	for _, twin := range d.twins() {
		d.remove(twin, "it has no traffic left")
	}
	return len(d.twins()) == 0
}

// claim makes an object the run's, and guards it: the garbage collector must not take it while it has traffic.
func (d *decision) claim(obj client.Object) {
	labels := obj.GetLabels()
	if labels == nil {
		labels = map[string]string{}
	}
	labels[stamp.Policy], labels[stamp.Guard] = d.policy.Name, "true"
	obj.SetLabels(labels)
	obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(d.run, config.GroupVersion.WithKind("RolloutRun"))})
}

// remove lifts an object's guard, and deletes it.
func (d *decision) remove(obj client.Object, why string) {
	if change(d, obj, why, func(o client.Object) { delete(o.GetLabels(), stamp.Guard) }) && obj.GetDeletionTimestamp() == nil {
		d.do(Delete, obj, why)
	}
}
