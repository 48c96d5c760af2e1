// Package forward reaches a pod's port from outside the cluster, as kubectl port-forward does, but opens no local port.
// Unlike the API server's proxy, that passes NetworkPolicies and the firewall of a private control plane.
package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// Transport sends every request to one port of a pod, whatever host its URL names. Close its idle connections when done.
func Transport(cluster *rest.Config, pod types.NamespacedName, port int32) *http.Transport {
	return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		tunnel, err := openTunnel(cluster, pod)
		if err != nil {
			return nil, err
		}
		conn, err := connect(tunnel, port)
		if err != nil {
			tunnel.Close()
		}
		return conn, err
	}}
}

// openTunnel tries WebSockets, which more proxies pass, and then SPDY, which older API servers need.
func openTunnel(cluster *rest.Config, pod types.NamespacedName) (httpstream.Connection, error) {
	core, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	address := core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	modern, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, cluster)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(cluster)
	if err != nil {
		return nil, err
	}
	older := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}

// connect makes the tunnel's only connection. Closing that closes the tunnel.
func connect(tunnel httpstream.Connection, port int32) (net.Conn, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return tunnel.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	failures.Close() // This ends only our half.
	failure := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(failures, 4096)) // A broken tunnel also ends the data.
		failure <- text
	}()
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	// A pipe has the deadlines that a stream lacks.
	near, far := net.Pipe()
	c := &conn{Conn: near}
	go func() {
		_, _ = io.Copy(data, far)
		_ = data.Reset()
		tunnel.Close()
	}()
	go func() {
		_, _ = io.Copy(far, data)
		if text := <-failure; len(text) > 0 {
			c.failure = errors.New(string(text))
		}
		far.Close()
	}()
	return c, nil
}

// conn ends with the kubelet's message, if there is one, in place of a bare EOF.
type conn struct {
	net.Conn
	// failure is set before the pipe's other end is closed.
	failure error
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) && c.failure != nil {
		err = c.failure
	}
	return n, err
}
