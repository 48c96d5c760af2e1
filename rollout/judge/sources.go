package judge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/metrics"
	"github.com/perch-delivery/perch/metrics/source"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// secretRefresh is how soon a failing source's Secrets are read again. Those of a working source are not read again, so
// that an idle controller makes no API requests.
const secretRefresh = 10 * time.Second

// connections shares one connection to each MetricSource.
type connections struct {
	reader, secrets client.Reader
	namespace       string
	clock           clock.Clock
	guard           egress.Guard
	share           bool

	// locks contains a mutex for each source's name.
	locks sync.Map

	mu   sync.Mutex
	open map[string]*connection
}

type connection struct {
	*source.Connection
	cluster    client.Reader
	uid        types.UID
	generation int64
	opened     time.Time
}

// get returns the connection to the named source. After a failure it reconnects, in case a Secret was rotated.
func (c *connections) get(ctx context.Context, name string, failed bool) (*connection, error) {
	var s config.MetricSource
	if err := c.reader.Get(ctx, client.ObjectKey{Name: name}, &s); apierrors.IsNotFound(err) {
		c.set(name, nil)
		return nil, &source.Problem{Reason: "SourceMissing", Message: fmt.Sprintf("there is no MetricSource named %s; create it, or name another in analysis.source", name)}
	} else if err != nil {
		return nil, &source.Problem{Reason: "SourceUnreadable", Message: fmt.Sprintf("cannot read MetricSource %s: %v", name, err)}
	}
	// Runs that start together must end up with one connection.
	lock, _ := c.locks.LoadOrStore(name, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	c.mu.Lock()
	old := c.open[name]
	c.mu.Unlock()
	if old != nil && old.uid == s.UID && old.generation == s.Generation && (!failed || c.clock.Since(old.opened) < secretRefresh) {
		return old, nil
	}
	opened, err := source.ConnectWithin(ctx, c.guard, c.clock, &s, c.secrets, c.namespace)
	if err != nil {
		return nil, err
	}
	if c.share && opened.Client != nil {
		opened.Client = opened.Sharing()
	}
	made := &connection{opened, c.reader, s.UID, s.Generation, c.clock.Now()}
	c.set(name, made)
	return made, nil
}

func (c *connections) set(name string, made *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.open[name]; old != nil {
		old.Close()
	}
	if c.open == nil {
		c.open = map[string]*connection{}
	}
	if c.open[name] = made; made == nil {
		delete(c.open, name)
	}
}

// Guard sets where the pool may read metrics, and where it may send synthetic requests. Call it before the first Follow.
func (p *Pool) Guard(metrics, pods egress.Guard) { p.connections.guard, p.podGuard = metrics, pods }

// checkAccess returns an error if the run cannot use the source. It is checked each time, because access can be revoked
// during a run. A query that cannot be confined is not an error here: it gets no value, and the other checks go on.
func (c *connection) checkAccess(ctx context.Context, r evidence.Request) error {
	if problem := source.Refusal(c.Spec, r.Namespace, r.Analysis); problem != nil {
		return problem
	}
	use := source.Use{Source: c.Spec, Service: types.NamespacedName{Namespace: r.Namespace, Name: serviceOf(r)}, Analysis: r.Analysis}
	problem, err := use.Namesake(ctx, c.cluster)
	if problem != nil {
		return problem
	}
	return err
}

// serviceOf returns the name of the policy's Service.
func serviceOf(r evidence.Request) string {
	if services := slices.Concat(r.Baseline, r.Stable.Services, r.Candidate.Services); len(services) > 0 {
		return services[0].Name
	}
	return ""
}

const reasonTargets = "TargetsUnavailable"

// explain turns an error from a source into a reason and a message.
func explain(name string, err error) (reason, message string) {
	var problem *source.Problem
	switch {
	case errors.As(err, &problem):
		return problem.Reason, problem.Message
	case errors.Is(err, metrics.ErrTargets):
		return reasonTargets, fmt.Sprintf("MetricSource %s: %v", name, err)
	case errors.Is(err, metrics.ErrPartial):
		return "PartialResponse", fmt.Sprintf("MetricSource %s: %v", name, err)
	case errors.Is(err, metrics.ErrBadQuery), errors.Is(err, metrics.ErrSameSeries):
		return "SourceInvalid", fmt.Sprintf("MetricSource %s: %v", name, err)
	}
	return "PrometheusUnavailable", fmt.Sprintf("cannot query MetricSource %s: %v", name, err)
}
