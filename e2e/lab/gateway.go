package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/e2e/lab/internal/demo"
)

// The lab's Gateway admits routes from every namespace.
const (
	GatewayClassName = "traefik"
	GatewayNamespace = "gateway"
	GatewayName      = "lab"
)

const (
	domain       = "lab.test"
	tcpListeners = 8
)

// A TCPListener is a listener of the Gateway for one TCPRoute, which has no hostname to share a listener by.
type TCPListener struct {
	Name    string // the route's sectionName
	Address string
}

// TCPListener hands out a listener that no other caller has. There are eight.
func (c *Cluster) TCPListener() (TCPListener, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tcpTaken == tcpListeners {
		return TCPListener{}, fmt.Errorf("all %d TCP listeners of the lab are taken", tcpListeners)
	}
	i := c.tcpTaken
	c.tcpTaken++
	return TCPListener{tcpListenerName(i), c.at.tcp[i].String()}, nil
}

func tcpListenerName(i int) string { return fmt.Sprint("tcp", i) }

func (o Options) gateway() string {
	if o.Traefik38 {
		return "traefik38"
	}
	return "traefik"
}

func (c *Cluster) startGateway(ctx context.Context, throttle time.Duration) error {
	args := []string{
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.nocolor",
		"--providers.kubernetesgateway", "--providers.kubernetesgateway.experimentalchannel",
		"--providers.kubernetesgateway.statusaddress.ip=" + c.block.Host().String(),
		"--providers.providersthrottleduration=" + throttle.String(),
		"--entrypoints.metrics.address=" + c.at.gatewayMetrics.String(),
		"--metrics.prometheus", "--metrics.prometheus.entrypoint=metrics", "--metrics.prometheus.addentrypointslabels=false",
	}
	if !c.options.GatewayDefaultBuckets {
		args = append(args, "--metrics.prometheus.buckets="+strings.ReplaceAll(strings.Trim(fmt.Sprint(demo.Buckets), "[]"), " ", ","))
	}
	gateway := &gatewayv1.Gateway{
		ObjectMeta: metav1.ObjectMeta{Namespace: GatewayNamespace, Name: GatewayName},
		Spec:       gatewayv1.GatewaySpec{GatewayClassName: GatewayClassName},
	}
	listen := func(name string, protocol gatewayv1.ProtocolType, address netip.AddrPort, tls *gatewayv1.ListenerTLSConfig) {
		args = append(args, fmt.Sprintf("--entrypoints.%s.address=%s", name, address))
		gateway.Spec.Listeners = append(gateway.Spec.Listeners, gatewayv1.Listener{
			Name: gatewayv1.SectionName(name), Protocol: protocol, Port: gatewayv1.PortNumber(address.Port()), TLS: tls,
			AllowedRoutes: &gatewayv1.AllowedRoutes{Namespaces: &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromAll)}},
		})
	}
	listen("http", gatewayv1.HTTPProtocolType, c.at.http, nil)
	listen("tls", gatewayv1.TLSProtocolType, c.at.tls, &gatewayv1.ListenerTLSConfig{Mode: new(gatewayv1.TLSModePassthrough)})
	for i, address := range c.at.tcp {
		listen(tcpListenerName(i), gatewayv1.TCPProtocolType, address, nil)
	}

	traefik, err := c.launch(ctx, c.options.gateway(), args...)
	if err != nil {
		return err
	}
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: GatewayNamespace}},
		&gatewayv1.GatewayClass{
			ObjectMeta: metav1.ObjectMeta{Name: GatewayClassName},
			Spec:       gatewayv1.GatewayClassSpec{ControllerName: "traefik.io/gateway-controller"},
		},
		gateway,
	} {
		if err := c.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	return await(ctx, "the Gateway", traefik, func() error {
		err := c.Client.Get(ctx, client.ObjectKeyFromObject(gateway), gateway)
		if err != nil || meta.IsStatusConditionTrue(gateway.Status.Conditions, string(gatewayv1.GatewayConditionProgrammed)) {
			return err
		}
		return errors.New("it is not programmed; Traefik's log ends:\n" + traefik.logTail())
	})
}
