package placement

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// A Service selects processes by labels, as it does pods, so a run pins it and copies it in the same way. Kubernetes finds
// no pod for it, and leaves alone the EndpointSlices that have another manager.

// writeEndpoints gives each Service the processes that it selects. Slices that gain endpoints are written first,
// so a Service that switches from one port to the other is never left with none.
func (d *decision) writeEndpoints() {
	var wanted []*discoveryv1.EndpointSlice
	for i := range d.Services {
		if service := &d.Services[i]; service.Spec.Selector[keys.Program] == d.Program.Name && service.Spec.Type != corev1.ServiceTypeExternalName {
			wanted = append(wanted, d.slicesOf(service)...)
		}
	}
	var later []change.Write
	for _, want := range wanted {
		stored := workload.Named(d.Slices, want.Name)
		if stored == nil {
			d.Endpoints = append(d.Endpoints, change.Write{Verb: change.Create, Object: want, Why: "its Service selects processes"})
			continue
		}
		edit := change.Edit(stored, "its processes have changed", func(s *discoveryv1.EndpointSlice) {
			s.Labels, s.OwnerReferences, s.Endpoints, s.Ports = want.Labels, want.OwnerReferences, want.Endpoints, want.Ports
		})
		if len(want.Endpoints) >= len(stored.Endpoints) {
			d.Endpoints = append(d.Endpoints, edit.Writes...)
		} else {
			later = append(later, edit.Writes...)
		}
	}
	for i := range d.Slices {
		if stored := &d.Slices[i]; !slices.ContainsFunc(wanted, func(s *discoveryv1.EndpointSlice) bool { return s.Name == stored.Name }) {
			later = append(later, change.Write{Verb: change.Delete, Object: stored, Why: "it has no process left"})
		}
	}
	d.Endpoints = append(d.Endpoints, later...)
}

// slicesOf returns one slice for each set of ports and kind of address.
func (d *decision) slicesOf(service *corev1.Service) (all []*discoveryv1.EndpointSlice) {
	for _, h := range d.hosts {
		for _, p := range h.processes {
			address, err := netip.ParseAddr(p.address)
			if err != nil || !d.leadsTo(service, p) || d.givesWay(service, p) {
				continue
			}
			slice := d.emptySlice(service, addressType(address), portsOf(service, p.Spec))
			if i := slices.IndexFunc(all, func(s *discoveryv1.EndpointSlice) bool { return s.Name == slice.Name }); i >= 0 {
				slice = all[i]
			} else {
				all = append(all, slice)
			}
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{address.String()},
				Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
				TargetRef:  &corev1.ObjectReference{APIVersion: config.GroupVersion.String(), Kind: "HostProcess", Namespace: p.Namespace, Name: p.Name},
			})
		}
	}
	return all
}

func (d *decision) leadsTo(service *corev1.Service, p *process) bool {
	return p.serving() && p.Spec.Port != 0 && workload.Selects(service.Spec.Selector, program.Labels(d.Program.Name, p.hash()))
}

// givesWay reports whether a promoted candidate takes a process's place in a Service. Beside it, the candidate would have a smaller share than in its last step.
func (d *decision) givesWay(service *corev1.Service, p *process) bool {
	c := d.Status.Candidate
	if c == nil || !c.Promoted || p.hash() == c.Hash {
		return false
	}
	candidate := p.host.of(c.Hash)
	return candidate != nil && d.leadsTo(service, candidate) && len(portsOf(service, candidate.Spec)) >= len(portsOf(service, p.Spec))
}

func addressType(address netip.Addr) discoveryv1.AddressType {
	switch {
	case address.IsLoopback():
		return discoveryv1.AddressTypeFQDN // The API server takes a loopback address, as of a gateway on the same machine, only as a name.
	case address.Is6():
		return discoveryv1.AddressTypeIPv6
	}
	return discoveryv1.AddressTypeIPv4
}

// portsOf sends a Service's port to the process's own, if its targetPort is a name or the template's port.
// No other is given an endpoint, since it would be some other server's on the host.
func portsOf(service *corev1.Service, p config.HostProcessSpec) (ports []discoveryv1.EndpointPort) {
	for _, port := range service.Spec.Ports {
		if LeadsTo(port, p.Version.Template) {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: new(cmp.Or(port.Protocol, corev1.ProtocolTCP)), AppProtocol: port.AppProtocol, Port: &p.Port})
		}
	}
	return ports
}

// LeadsTo reports whether a Service's port is meant for a version's processes.
func LeadsTo(port corev1.ServicePort, template config.ProgramTemplate) bool {
	return template.Port != 0 && (port.TargetPort.Type == intstr.String || cmp.Or(port.TargetPort.IntVal, port.Port) == template.Port)
}

func (d *decision) emptySlice(service *corev1.Service, kind discoveryv1.AddressType, ports []discoveryv1.EndpointPort) *discoveryv1.EndpointSlice {
	key, _ := json.Marshal(ports) // Plain data always encodes.
	labels := map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: config.GroupVersion.Group, keys.Program: d.Program.Name}
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		labels[corev1.IsHeadlessService] = ""
	}
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: service.Name + "-perch-" + workload.Digest(d.Program.Name, string(kind), string(key)), Labels: labels,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}},
		},
		AddressType: kind, Ports: ports,
	}
}
