package node

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// Dial connects to a Service as a pod in the given namespace would, through cluster DNS and kube-proxy. The address
// is NAME[.NAMESPACE[.svc[.cluster.local]]]:PORT. Nothing else resolves, so no pod reaches outside the lab.
func (n *Node) Dial(ctx context.Context, namespace, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	name, other, qualified := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(host, ".cluster.local"), ".svc"), ".")
	if qualified {
		namespace = other
	}
	service, err := n.services.Services(namespace).Get(name)
	if err != nil {
		return nil, fmt.Errorf("lookup %s: no such Service", host)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return strconv.Itoa(int(p.Port)) == port })
	if i < 0 {
		return nil, fmt.Errorf("dial %s: the Service has no such port", address)
	}
	published, _ := n.slices.EndpointSlices(namespace).List(labels.SelectorFromSet(labels.Set{discoveryv1.LabelServiceName: name}))
	backends := backendsOf(published, service.Spec.Ports[i].Name)
	if len(backends) == 0 {
		return nil, fmt.Errorf("dial %s: connection refused: the Service has no ready endpoint", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", backends[rand.IntN(len(backends))])
}

// backendsOf returns the ready endpoints or, as kube-proxy does for want of any, the terminating ones that still serve.
func backendsOf(published []*discoveryv1.EndpointSlice, portName string) []string {
	var ready, serving []string
	for _, slice := range published {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		if i < 0 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			address := net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port)))
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				ready = append(ready, address)
			} else if ptr.Deref(endpoint.Conditions.Serving, false) {
				serving = append(serving, address)
			}
		}
	}
	if len(ready) > 0 {
		return ready
	}
	return serving
}
