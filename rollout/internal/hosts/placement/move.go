package placement

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// A process is told its host's address when it starts, and may listen only there. So when that changes, it is drained and started again.

func (p *process) moved() bool { return p.Spec.Address != p.host.address }

// addressOf is where a process gets requests, or empty. One that has moved keeps its old address only while a Service has that
// already, so an edit of an order sends no requests anywhere.
func (d *decision) addressOf(p *process) string {
	if !p.moved() {
		return p.host.address
	}
	old, err := netip.ParseAddr(p.Spec.Address)
	lists := func(e discoveryv1.Endpoint) bool {
		return e.TargetRef != nil && e.TargetRef.Name == p.Name && slices.Contains(e.Addresses, old.String())
	}
	if err == nil && slices.ContainsFunc(d.Slices, func(s discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(s.Endpoints, lists) }) {
		return p.Spec.Address
	}
	return ""
}

// retireMoved takes the processes that have moved out of service. Those that still serve go one at a time, while all else is ready.
// The last of a version stays for as long as it answers, since nothing could take its requests.
func (d *decision) retireMoved() {
	all := d.processes()
	for _, p := range all {
		if p.moved() && (!p.able || p.retired() || p.reached && p.probe.Down()) {
			p.wanted = false
		}
	}
	if slices.ContainsFunc(all, (*process).inTransit) {
		return
	}
	if i := slices.IndexFunc(all, func(p *process) bool { return p.moved() && p.wanted && p.host.connected && !p.isLast(all) }); i >= 0 {
		all[i].wanted = false
	}
}

// inTransit reports whether a process is yet to be ready, or is leaving its old address.
func (p *process) inTransit() bool {
	return p.host.connected && (p.wanted && !p.able || !p.wanted && p.moved())
}

// isLast reports whether a process may have requests that no other could take.
func (p *process) isLast(all []*process) bool {
	return p.endpoint() != "" && !p.probe.Down() &&
		!slices.ContainsFunc(all, func(other *process) bool { return other != p && other.hash() == p.hash() && other.serving() })
}
