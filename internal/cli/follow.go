package cli

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// transient reports whether asking again may help.
func transient(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		code := status.Status().Code
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests
	}
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsHTTP2ConnectionLost(err)
}

// follow sends each object that matches, and then each change, until ctx ends.
// After a dropped watch it starts again, so the same state may arrive twice.
func (s *Session) follow(ctx context.Context, events chan<- watch.Event, kind client.ObjectList, match ...client.ListOption) error {
	for connected := false; ; {
		watcher, err := s.client.Watch(ctx, kind, append([]client.ListOption{client.InNamespace(s.Namespace)}, match...)...)
		switch {
		case err == nil:
			connected = true
			forward(ctx, watcher, events)
		// An API server that is starting refuses everyone for a moment.
		case ctx.Err() == nil && !transient(err) && (!connected || !apierrors.IsForbidden(err)):
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.clock.After(time.Second):
		}
	}
}

func forward(ctx context.Context, watcher watch.Interface, events chan<- watch.Event) {
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return
		}
		select {
		case events <- event:
		case <-ctx.Done():
			return
		}
	}
}
