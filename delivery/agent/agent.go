// Package agent connects a member cluster to its hub. It copies assignments and the fleet's freezes in, and answers out.
// It decides nothing about a release, so the cluster guards and rolls back as well without it.
//
// On a host the same agent connects in the same way, and runs a Worker for each kind of work: see RunHost.
package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/delivery/internal/mirror"
	"github.com/perch-delivery/perch/internal/kube/enrolment"
)

// Cluster is the cluster that an agent runs in.
type Cluster interface {
	// Credentials must be read from the cluster each time. So an agent that cannot reach its own cluster falls silent.
	Credentials(ctx context.Context) (enrolment.Credentials, error)
	// User is the agent's name in the cluster.
	User() string
	// Records may lag. Changed receives a value after each change of them.
	Records(ctx context.Context) (Records, error)
	Changed() <-chan struct{}
	// Put creates an assignment or a freeze, or updates one that has a resourceVersion.
	Put(ctx context.Context, obj client.Object) error
	Remove(ctx context.Context, obj client.Object) error
}

// Records are what one side has.
type Records struct {
	Assignments []config.Assignment
	Freezes     []config.ClusterFreeze
}

const (
	requestTimeout = 10 * time.Second
	// Each failure doubles the wait before the next connection, up to longestRetry.
	firstRetry, longestRetry = time.Second, 10 * time.Second
)

// Run keeps a cluster in step with its hub until ctx ends.
func Run(ctx context.Context, own Cluster, clock clock.Clock) {
	reconnect(ctx, clock, "cluster", "the Deliveries keep what they have", func(connected func(enrolment.Credentials)) error {
		return follow(ctx, own, clock, connected)
	})
}

// reconnect makes one connection after another until ctx ends. noun is what the agent runs in.
func reconnect(ctx context.Context, clock clock.Clock, noun, meanwhile string, follow func(connected func(enrolment.Credentials)) error) {
	logger, said := log.FromContext(ctx), ""
	for retry := firstRetry; ; retry = min(2*retry, longestRetry) {
		err := follow(func(c enrolment.Credentials) {
			logger.Info("connected to the hub", "server", c.Server, noun, c.Cluster)
			retry, said = firstRetry, ""
		})
		if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
			err = fmt.Errorf("%w. If the %s was revoked, run `perch %[2]s enrol` again", err, noun)
		}
		if ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			logger.Info("out of contact with the hub; "+meanwhile, "cause", said)
		}
		select {
		case <-ctx.Done():
			return
		case <-clock.After(wait.Jitter(retry, 0.5)): // So that a fleet does not return all at once.
		}
	}
}

// follow is one connection. Any failure ends it, and the next one starts from what the hub has then.
// So an agent that was cut off never acts on an order that has been withdrawn meanwhile.
func follow(ctx context.Context, own Cluster, clock clock.Clock, connected func(enrolment.Credentials)) error {
	credentials, err := readCredentials(ctx, own)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	hub, err := dial(ctx, credentials, enrolment.Lease(credentials.Cluster), end, memberKinds()...)
	if err != nil {
		return err
	}
	return hub.keepInStep(ctx, clock, side{
		exchange:  func() error { return exchange(ctx, hub, own, clock.Now()) },
		check:     func() error { return checkCredentials(ctx, own, credentials) },
		changed:   own.Changed(),
		connected: func() { connected(credentials) },
	})
}

func readCredentials(ctx context.Context, own Cluster) (enrolment.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return own.Credentials(ctx)
}

func checkCredentials(ctx context.Context, own Cluster, used enrolment.Credentials) error {
	credentials, err := readCredentials(ctx, own)
	if err == nil && credentials != used {
		return errors.New("the cluster was enrolled again")
	}
	return err
}

// exchange writes a freeze before any order, and lifts it after them.
func exchange(ctx context.Context, hub *hub, own Cluster, now time.Time) error {
	theirs, err := hub.Records(ctx)
	if err != nil {
		return err
	}
	ours, err := own.Records(ctx)
	if err != nil {
		return err
	}
	freezes, assignments := mirror.OfFreezes(theirs.Freezes, ours.Freezes, own.User(), now), mirror.OfAssignments(theirs.Assignments, ours.Assignments)
	return errors.Join(
		each(ctx, freezes.Put, own.Put), each(ctx, assignments.Put, own.Put), each(ctx, assignments.Answer, hub.answer),
		each(ctx, assignments.Remove, own.Remove), each(ctx, freezes.Remove, own.Remove),
	)
}

// each ignores the errors of a cache that lags. Its catching up starts the next exchange.
func each[T any, P interface {
	*T
	client.Object
}](ctx context.Context, objects []T, write func(context.Context, client.Object) error) error {
	for i := range objects {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := write(ctx, P(&objects[i]))
		cancel()
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}
