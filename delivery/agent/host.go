package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
)

// Worker does one kind of work on a host. Its orders are objects in the host's namespace, and it answers in their status.
type Worker interface {
	// Kind is an empty object of the kind that it follows. Package enrolment must list that kind too.
	Kind() client.Object
	// Exchange takes orders and writes answers, and leaves slow work to Run. It is called when the agent connects, before each
	// heartbeat, after a change of any order, and after Host.Wake. orders is a cache of the host's namespace, and may lag.
	// An error ends the connection, and the next one starts from a new list.
	Exchange(ctx context.Context, orders client.Reader) error
	// Run works until ctx ends, whether or not the agent is connected.
	Run(ctx context.Context)
}

// NewWorker makes a worker. It returns nil if the host's configuration allows no work of its kind.
type NewWorker func(*Host) (Worker, error)

// Host is what a worker gets from the agent.
type Host struct {
	// Name is the Host's, and Namespace the one with its records.
	Name, Namespace string
	Config          HostConfig
	Clock           clock.Clock

	wake   chan struct{}
	latest atomic.Pointer[connection]
}

type connection struct {
	client      client.Client
	credentials enrolment.Credentials
}

// Client asks the API server directly. Call it for each request: it changes with each connection.
func (h *Host) Client() client.Client { return h.latest.Load().client }

// Credentials are those of the latest connection.
func (h *Host) Credentials() enrolment.Credentials { return h.latest.Load().credentials }

// Wake has Exchange called soon, as when there is a new answer.
func (h *Host) Wake() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// Folder makes a worker's own folder, which outlasts the agent. Other users can pass through it, but not list it.
func (h *Host) Folder(name string) (string, error) {
	path := h.Config.Folder(name)
	return path, makeFolder(path)
}

func makeFolder(path string) error {
	if err := os.MkdirAll(path, 0o711); err != nil {
		return err
	}
	return os.Chmod(path, 0o711) // Whatever the umask is.
}

// RunHost runs a host's agent until ctx ends. Its workers start before it connects, so they work while it is cut off.
func RunHost(ctx context.Context, configFile string, clock clock.Clock, kinds ...NewWorker) error {
	settings, err := ReadHostConfig(configFile)
	if err != nil {
		return err
	}
	credentials, err := settings.credentials()
	if err != nil {
		return err
	}
	unlock, err := settings.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	api, _, err := connect(ctx, credentials.Config())
	if err != nil {
		return err
	}
	h := &Host{Name: credentials.Cluster, Namespace: config.HostNamespace(credentials.Cluster), Config: settings, Clock: clock, wake: make(chan struct{}, 1)}
	h.latest.Store(&connection{api, credentials})
	var workers []Worker
	for _, kind := range kinds {
		if worker, err := kind(h); err != nil {
			return err
		} else if worker != nil {
			workers = append(workers, worker)
		}
	}
	var running sync.WaitGroup
	for _, worker := range workers {
		running.Go(func() { worker.Run(ctx) })
	}
	reconnect(ctx, clock, "host", "what runs here goes on", func(connected func(enrolment.Credentials)) error { return h.follow(ctx, workers, connected) })
	running.Wait()
	return nil
}

// follow is one connection. It reads the credentials again, so a host that has joined again needs no restart.
func (h *Host) follow(ctx context.Context, workers []Worker, connected func(enrolment.Credentials)) error {
	credentials, err := h.Config.credentials()
	if err != nil {
		return err
	} else if credentials.Cluster != h.Name {
		return fmt.Errorf("the host has joined as %s, and was %s: restart the agent", credentials.Cluster, h.Name)
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	kinds := make([]client.Object, len(workers))
	for i, worker := range workers {
		kinds[i] = worker.Kind()
	}
	hub, err := dial(ctx, credentials, enrolment.Host(h.Name).Lease(), end, kinds...)
	if err != nil {
		return err
	}
	h.latest.Store(&connection{hub.client, credentials})
	return hub.keepInStep(ctx, h.Clock, side{
		exchange:  func() error { return exchangeAll(ctx, workers, hub.cache) },
		changed:   h.wake,
		connected: func() { connected(credentials) },
	})
}

func exchangeAll(ctx context.Context, workers []Worker, orders client.Reader) error {
	var errs []error
	for _, worker := range workers {
		ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
		errs = append(errs, worker.Exchange(ctx, orders))
		cancel()
	}
	return errors.Join(errs...)
}
