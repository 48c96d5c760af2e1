package traffic

import (
	"maps"
	"reflect"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// pin records the edit of a Service. A pin adds a pod-template-hash to the selector. If a release changes the selector
// or the target ports, the pin also sets aside the new values that the pinned pods do not match.
type pin struct {
	Policy string `json:"policy"`
	Hash   string `json:"hash"`
	// Labels are the entries of the user's selector that are set aside.
	Labels map[string]string `json:"labels,omitempty"`
	// Ports are the user's target ports that are set aside.
	Ports map[string]portSwap `json:"ports,omitempty"`
	// Fitted means that the controller has checked everything that is set aside. It is false when the user has changed
	// the Service since.
	Fitted bool `json:"fitted,omitempty"`
}

type portSwap struct {
	Written intstr.IntOrString `json:"written"`
	InForce intstr.IntOrString `json:"inForce"`
	// Fitted means the same as in pin, for this port only.
	Fitted bool `json:"fitted,omitempty"`
}

// Target says which pods a Service selects, and which of their ports it sends to.
type Target struct {
	// Selector never includes the hash that a pin adds.
	Selector map[string]string
	// Ports has the target of each of the Service's ports, under a name such as 80/TCP.
	Ports map[string]intstr.IntOrString
}

// Equal reports whether two targets are the same.
func (t Target) Equal(u Target) bool {
	return maps.Equal(t.Selector, u.Selector) && maps.Equal(t.Ports, u.Ports)
}

func (t Target) applyTo(spec *corev1.ServiceSpec) {
	spec.Selector = maps.Clone(t.Selector)
	for i, port := range spec.Ports {
		spec.Ports[i].TargetPort = t.Ports[portKey(port)]
	}
}

func portKey(port corev1.ServicePort) string {
	return strconv.Itoa(int(port.Port)) + "/" + string(port.Protocol)
}

// InForce returns a Service's target as it is stored.
func InForce(service *corev1.Service) Target {
	target := Target{Selector: maps.Clone(service.Spec.Selector), Ports: targetPorts(service)}
	if readRecord(service).Pin != nil {
		delete(target.Selector, hashLabel)
	}
	return target
}

func targetPorts(service *corev1.Service) map[string]intstr.IntOrString {
	ports := map[string]intstr.IntOrString{}
	for _, port := range service.Spec.Ports {
		ports[portKey(port)] = port.TargetPort
	}
	return ports
}

// Written returns a Service's target as its user wrote it.
func Written(service *corev1.Service) Target {
	target := Target{Selector: Selector(service), Ports: targetPorts(service)}
	if p := readRecord(service).Pin; p != nil {
		for key, swap := range p.Ports {
			if to, found := target.Ports[key]; found && to == swap.InForce {
				target.Ports[key] = swap.Written
			}
		}
	}
	return target
}

// Selector returns a Service's selector as its user wrote it.
func Selector(service *corev1.Service) map[string]string {
	p := readRecord(service).Pin
	if p == nil {
		return maps.Clone(service.Spec.Selector)
	}
	selector := maps.Clone(service.Spec.Selector)
	// If the hash is missing, the user replaced the selector while Perch's webhook was down.
	if selector[hashLabel] != "" && len(p.Labels) > 0 {
		selector = labels.Merge(p.Labels, selector)
	}
	delete(selector, hashLabel)
	return selector
}

// Fitted reports whether the controller has set aside parts of a Service's target, and its user has not changed that since.
func Fitted(service *corev1.Service) bool {
	p := readRecord(service).Pin
	return p != nil && p.Fitted && service.Spec.Selector[hashLabel] != ""
}

// FittedPorts returns the target ports that the controller has put in place of the user's, and that the user has not written
// since. A tool that sends patches cannot revert such a port: it sees the old value already stored, and sends nothing.
func FittedPorts(service *corev1.Service) map[string]intstr.IntOrString {
	ports := map[string]intstr.IntOrString{}
	if p := readRecord(service).Pin; p != nil {
		inForce := targetPorts(service)
		for key, swap := range p.Ports {
			if swap.Fitted && inForce[key] == swap.InForce {
				ports[key] = swap.InForce
			}
		}
	}
	return ports
}

// Pin narrows a Service's selector to the pods with one pod-template-hash, on behalf of a policy, and applies target.
// An empty hash removes that policy's pin, and still applies target. Pin reports whether it changed the Service.
func Pin(service *corev1.Service, policy, hash string, target Target) bool {
	r, written := readRecord(service), Written(service)
	switch {
	case r.Pin != nil && r.Pin.Policy != policy, r.Pin == nil && hash == "":
		return false
	case hash == "":
		r.Pin = nil
		target.applyTo(&service.Spec)
	default:
		p := newPin(policy, hash, written, target, func(string) bool { return true })
		p.Fitted = !written.Equal(target)
		if reflect.DeepEqual(p, r.Pin) && service.Spec.Selector[hashLabel] == hash && InForce(service).Equal(target) {
			return false
		}
		r.Pin = p
		p.applyTo(&service.Spec, target)
	}
	r.noteOwners(service)
	r.write(service)
	return true
}

func newPin(policy, hash string, written, inForce Target, fitted func(port string) bool) *pin {
	p := &pin{Policy: policy, Hash: hash, Labels: maps.Clone(written.Selector), Ports: map[string]portSwap{}}
	maps.DeleteFunc(p.Labels, func(key, _ string) bool { _, kept := inForce.Selector[key]; return kept })
	for key, to := range written.Ports {
		if to != inForce.Ports[key] {
			p.Ports[key] = portSwap{Written: to, InForce: inForce.Ports[key], Fitted: fitted(key)}
		}
	}
	// Empty maps are nil after a JSON round trip. Do the same here, so that pins can be compared.
	if len(p.Labels) == 0 {
		p.Labels = nil
	}
	if len(p.Ports) == 0 {
		p.Ports = nil
	}
	return p
}

func (p *pin) applyTo(spec *corev1.ServiceSpec, target Target) {
	if target.applyTo(spec); spec.Selector == nil {
		spec.Selector = map[string]string{}
	}
	spec.Selector[hashLabel] = p.Hash
}

// KeepPin puts the pin of a stored Service back into an update of it. If the update changes the selector or a target
// port, the change is set aside until the controller decides, since the pinned pods may not match it.
func KeepPin(stored, update *corev1.Service) {
	r := readRecord(stored)
	r.write(update)
	if r.Pin == nil {
		return
	}
	// An update that still has the hash was copied from the stored Service, so it lacks the values that are set aside.
	written := InForce(update)
	if update.Spec.Selector[hashLabel] != "" {
		written = Written(update)
	}
	// The user has removed the selector. The hash alone would select pods that the user never meant, so drop the pin.
	if len(written.Selector) == 0 {
		r.Pin = nil
		written.applyTo(&update.Spec)
		r.write(update)
		return
	}
	was, target := InForce(stored), InForce(update)
	maps.DeleteFunc(target.Selector, func(key, value string) bool { has, found := was.Selector[key]; return !found || has != value })
	for key := range target.Ports {
		if to, found := was.Ports[key]; found {
			target.Ports[key] = to
		}
	}
	sent, unchanged := InForce(update).Ports, written.Equal(Written(stored))
	p := newPin(r.Pin.Policy, r.Pin.Hash, written, target, func(port string) bool {
		return r.Pin.Ports[port].Fitted && (unchanged || sent[port] == was.Ports[port])
	})
	p.Fitted = r.Pin.Fitted && unchanged
	r.Pin = p
	p.applyTo(&update.Spec, target)
	r.write(update)
}
