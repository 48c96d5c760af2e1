package simulation

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// endpoints are the ready pods of each Service at one moment.
type endpoints struct {
	pods   map[string][]*pod
	listed []discoveryv1.EndpointSlice
}

// network is what the slices say, and what the gateway does, a little later.
type network struct {
	slices, gateway []*endpoints
	routes          [][]string
	// ready and backends are the truth, unless stale is set.
	ready    *endpoints
	backends []string
	stale    bool
}

// runNetwork moves each change one second along its way to the gateway.
func (h *history) runNetwork() {
	n := &h.network
	if n.stale {
		ready := map[string][]*pod{}
		for _, service := range h.services {
			selector := labels.ValidatedSetSelector(service.Spec.Selector)
			ready[service.Name] = slices.DeleteFunc(slices.Clone(h.pods), func(p *pod) bool { return !p.ready() || !selector.Matches(labels.Set(p.Labels)) })
		}
		if n.ready == nil || !maps.EqualFunc(ready, n.ready.pods, slices.Equal) {
			n.ready = &endpoints{pods: ready}
		}
		n.backends, n.stale = backends(h.route), false
	}
	before := h.slices()
	n.slices = delay(n.slices, n.ready, h.sliceLag)
	n.gateway = delay(n.gateway, n.slices[0], h.gatewayEndpointLag)
	n.routes = delay(n.routes, n.backends, h.gatewayRouteLag)
	if before != h.slices() {
		h.version++
	}
}

func delay[T any](queue []T, next T, ticks int) []T {
	if len(queue) > ticks {
		queue = slices.Delete(queue, 0, 1)
	}
	return append(queue, next)
}

func (h *history) slices() *endpoints {
	if len(h.network.slices) == 0 {
		return &endpoints{}
	}
	return h.network.slices[0]
}

// backends are the Services that a route gives any request to.
func backends(route *unstructured.Unstructured) []string {
	var names []string
	for _, rule := range route.Object["spec"].(map[string]any)["rules"].([]any) {
		for _, ref := range rule.(map[string]any)["backendRefs"].([]any) {
			if ref := ref.(map[string]any); ref["weight"].(int64) > 0 {
				names = append(names, ref["name"].(string))
			}
		}
	}
	return names
}

func (e *endpoints) asSlices() []discoveryv1.EndpointSlice {
	if e.listed != nil {
		return e.listed
	}
	for service, pods := range e.pods {
		slice := discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: service}}}
		for _, p := range pods {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{Name: p.Name}})
		}
		e.listed = append(e.listed, slice)
	}
	return e.listed
}
