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

// endpoints are the ready pods of each Service.
type endpoints map[string][]*pod

// network is what the slices say, and what the gateway does, a little later.
type network struct {
	slices, gateway []endpoints
	routes          [][]string
}

// runNetwork moves each change one second along its way to the gateway.
func (h *history) runNetwork() {
	now := endpoints{}
	for _, service := range h.services {
		selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
		now[service.Name] = slices.DeleteFunc(slices.Clone(h.pods), func(p *pod) bool { return !p.ready() || !selector.Matches(labels.Set(p.Labels)) })
	}
	n := &h.network
	before := h.slices()
	n.slices = delay(n.slices, now, h.sliceLag)
	n.gateway = delay(n.gateway, n.slices[0], h.gatewayEndpointLag)
	n.routes = delay(n.routes, backends(h.route), h.gatewayRouteLag)
	if !maps.EqualFunc(before, h.slices(), slices.Equal) {
		h.version++
	}
}

func delay[T any](queue []T, next T, ticks int) []T {
	queue = append(queue, next)
	return queue[max(0, len(queue)-1-ticks):]
}

func (h *history) slices() endpoints {
	if len(h.network.slices) == 0 {
		return nil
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

func (e endpoints) asSlices() []discoveryv1.EndpointSlice {
	var all []discoveryv1.EndpointSlice
	for service, pods := range e {
		slice := discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: service}}}
		for _, p := range pods {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{Name: p.Name}})
		}
		all = append(all, slice)
	}
	return all
}
