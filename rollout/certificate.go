package rollout

import (
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"time"

	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/perch-delivery/perch/rollout/internal/admit"
)

// newWebhookServer serves with a certificate that exists only in this process's memory.
func newWebhookServer(address string) (webhook.Server, admit.Endpoint, error) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, admit.Endpoint{}, fmt.Errorf("webhook address %q: give a host and port at which the API server can reach this process, such as 127.0.0.1:9443", address)
	}
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: 10 * 365 * 24 * time.Hour})
	if err != nil {
		return nil, admit.Endpoint{}, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, admit.Endpoint{}, err
	}
	server := webhook.NewServer(webhook.Options{Host: host, Port: int(port), TLSOpts: []func(*tls.Config){func(c *tls.Config) {
		c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil }
	}}})
	return server, admit.Endpoint{Address: address, CA: chain}, nil
}
