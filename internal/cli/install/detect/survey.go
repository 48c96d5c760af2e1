package detect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/forward"
	"github.com/perch-delivery/perch/metrics"
)

// askTimeout is the time that a store has for all questions.
const askTimeout = 30 * time.Second

// A Cluster is surveyed with the user's own rights.
type Cluster struct {
	Config *rest.Config
	Reader client.Reader
}

// Survey finds the gateways, and asks the stores what series they have: the given source's own, or if it names no place, all in the cluster.
func (c Cluster) Survey(ctx context.Context, given config.MetricSourceSpec, now time.Time) (facts Facts, err error) {
	if facts.Gateways, err = c.gateways(ctx); err != nil {
		return facts, fmt.Errorf("looking for the gateway: %w", err)
	}
	switch {
	case given.Address != "":
		facts.Stores = make([]Store, 1)
		facts.Stores[0], err = c.storeAt(ctx, given.Address)
	case len(given.Targets) == 0:
		facts.Stores, err = c.stores(ctx)
	}
	if err != nil {
		return facts, fmt.Errorf("looking for Prometheus: %w", err)
	}
	var asking sync.WaitGroup
	for i := range facts.Stores {
		if store := &facts.Stores[i]; store.problem == nil {
			asking.Go(func() { store.presets, store.problem = c.ask(ctx, *store, now) })
		}
	}
	asking.Wait()
	return facts, ctx.Err()
}

func (c Cluster) gateways(ctx context.Context) ([]Gateway, error) {
	var classes gatewayv1.GatewayClassList
	var gateways gatewayv1.GatewayList
	if err := cmp.Or(c.Reader.List(ctx, &classes), c.Reader.List(ctx, &gateways)); meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	all := gatewaysOf(classes.Items, gateways.Items)
	for i, gateway := range all {
		if gateway.preset == "" {
			continue
		}
		pods, err := c.pods(ctx, metav1.NamespaceAll, gateway.pods)
		if err != nil {
			return nil, err
		}
		all[i].targets = gateway.targetsAmong(pods)
	}
	return all, nil
}

func (c Cluster) pods(ctx context.Context, namespace string, labels metav1.LabelSelector) ([]corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(&labels)
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	err = c.Reader.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
	return pods.Items, err
}

func (c Cluster) withPods(ctx context.Context, service corev1.Service) (backed, error) {
	pods, err := c.pods(ctx, service.Namespace, metav1.LabelSelector{MatchLabels: service.Spec.Selector})
	return backed{service, pods}, err
}

func (c Cluster) stores(ctx context.Context) ([]Store, error) {
	var services corev1.ServiceList
	if err := c.Reader.List(ctx, &services); err != nil {
		return nil, err
	}
	var likely []backed
	for _, service := range filter(services.Items, mayBeStore) {
		b, err := c.withPods(ctx, service)
		if err != nil {
			return nil, err
		}
		likely = append(likely, b)
	}
	return storesOf(likely), nil
}

// storeAt finds the way to an address that the user gave. One that names no Service is asked from this machine.
func (c Cluster) storeAt(ctx context.Context, address string) (Store, error) {
	store := Store{server: server{kind: prometheus}, address: address}
	key, number, internal := serviceIn(address)
	if key.Name == "" {
		return store, nil
	}
	var service corev1.Service
	if err := c.Reader.Get(ctx, key, &service); client.IgnoreNotFound(err) != nil {
		return store, err
	} else if err != nil && !internal {
		return store, nil
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return strconv.Itoa(int(p.Port)) == number })
	switch {
	case service.Name != "" && len(service.Spec.Selector) == 0:
		store.problem = errors.New("its Service selects no pods")
		return store, nil
	case i < 0:
		store.problem = fmt.Errorf("there is no Service %s with port %s", key, number)
		return store, nil
	}
	b, err := c.withPods(ctx, service)
	store = b.through(service.Spec.Ports[i])
	store.address = address
	return store, err
}

// serviceIn returns the Service that an address may name, and the port. internal means that it can be nothing else.
func serviceIn(address string) (key client.ObjectKey, port string, internal bool) {
	u, err := url.Parse(address)
	if err != nil {
		return key, "", false
	}
	labels := strings.Split(u.Hostname(), ".")
	if internal = len(labels) > 2 && labels[2] == "svc"; len(labels) != 2 && !internal {
		return key, "", false
	}
	if port = u.Port(); port == "" && u.Scheme == "https" {
		port = "443"
	}
	return client.ObjectKey{Name: labels[0], Namespace: labels[1]}, cmp.Or(port, "80"), internal
}

func (c Cluster) ask(ctx context.Context, store Store, now time.Time) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var transport http.RoundTripper
	if store.pod.Name != "" {
		tunnel := forward.Transport(c.Config, store.pod, store.port)
		defer tunnel.CloseIdleConnections()
		transport = tunnel
	}
	api, err := metrics.NewClient(store.address, transport)
	if err != nil {
		return nil, err
	}
	return api.Presets(ctx, now)
}
