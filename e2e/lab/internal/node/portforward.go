package node

import (
	"io"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// portForward connects to a port on the pod's address. For each connection, a client opens a stream for errors and then one for data.
func (n *Node) portForward(rw http.ResponseWriter, r *http.Request) {
	w := n.findWorker(r.PathValue("namespace"), r.PathValue("pod"))
	if w == nil {
		http.NotFound(rw, r)
		return
	}
	if _, err := httpstream.Handshake(r, rw, []string{"portforward.k8s.io"}); err != nil {
		return // It has answered.
	}
	errorStreams := map[string]httpstream.Stream{} // Streams are announced one at a time.
	conn := spdy.NewResponseUpgrader().UpgradeResponse(rw, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		headers := stream.Headers()
		id := headers.Get(corev1.PortForwardRequestIDHeader)
		if headers.Get(corev1.StreamType) == corev1.StreamTypeError {
			errorStreams[id] = stream
		} else if failures := errorStreams[id]; failures != nil {
			go func() {
				<-accepted
				relay(stream, failures, net.JoinHostPort(w.ip.String(), headers.Get(corev1.PortHeader)))
			}()
		}
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	select {
	case <-conn.CloseChan():
	case <-w.exists.Done():
	}
}

func relay(data, failures httpstream.Stream, address string) {
	defer failures.Close()
	defer data.Close()
	pod, err := net.Dial("tcp", address)
	if err != nil {
		_, _ = io.WriteString(failures, err.Error())
		return
	}
	go func() {
		defer pod.Close()
		_, _ = io.Copy(pod, data)
	}()
	_, _ = io.Copy(data, pod)
}
