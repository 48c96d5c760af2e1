// Package judge reads a run's metrics, and gives them to the analysis. The rollout controller reaches the analysis only through it.
package judge

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/internal/runtime/telemetry"
	"github.com/perch-delivery/perch/metrics/jsonquery"
	"github.com/perch-delivery/perch/rollout/evidence"
)

// Pool judges every active run, each in a goroutine of its own, so that a slow Prometheus delays nothing else.
type Pool struct {
	connections *connections
	podGuard    egress.Guard
	stores      *jsonquery.Client
	hosts       Hosts
	clock       clock.Clock
	notify      func(types.NamespacedName)
	ctx         context.Context
	cancel      context.CancelFunc
	running     sync.WaitGroup

	mu   sync.Mutex
	runs map[types.NamespacedName]*entry
}

// entry is what the controller and a run's goroutine share. The pool's lock guards request and result.
type entry struct {
	uid    types.UID
	cancel context.CancelFunc
	// wake tells the goroutine that a new step has begun, or that the traffic has moved.
	wake chan struct{}

	request evidence.Request
	result  evidence.Result
}

// NewPool returns a pool, to be added to a manager. It reads MetricSources through reader, and their Secrets through
// secrets, in the controller's namespace. It calls notify when a run's verdict, reason or limit changes. It does not for new
// figures alone, so that a scrape does not trigger a reconcile of every run at once.
func NewPool(reader, secrets client.Reader, controllerNamespace string, clock clock.Clock, notify func(run types.NamespacedName)) *Pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{
		connections: &connections{reader: reader, secrets: secrets, namespace: controllerNamespace, clock: clock},
		stores:      &jsonquery.Client{Secrets: secrets, Clock: clock},
		clock:       clock, notify: notify, ctx: ctx, cancel: cancel, runs: map[types.NamespacedName]*entry{},
	}
}

// ShareQueries sets whether runs that read a source at the same moment share one query. Call it before the first Follow.
func (p *Pool) ShareQueries(share bool) { p.connections.share = share }

// Start waits for ctx to end, and then stops judging.
func (p *Pool) Start(ctx context.Context) error {
	<-ctx.Done()
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
	return nil
}

// Follow records the run's current step and returns the latest result. It never waits for Prometheus.
func (p *Pool) Follow(run types.NamespacedName, uid types.UID, r evidence.Request) evidence.Result {
	r.Analysis, r.Checkpoint = r.Analysis.WithDefaults(), r.Checkpoint.DeepCopy()
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.runs[run]
	if e == nil || e.uid != uid {
		e = p.add(run, uid, r)
	}
	if r.Since.Before(e.request.Since) {
		return pending(r, evidence.Result{}) // A stale copy of the run must not restart an earlier step.
	}
	// A step must not end on a pass that is older than a restart.
	outdated := e.result.Verdict == evidence.Pass && podsGotWorse(e.request, r)
	if outdated || keyOf(r) != keyOf(e.request) && e.result.Verdict != evidence.Fail {
		e.result = pending(r, e.result)
	}
	if outdated || moved(e.request, r) {
		select {
		case e.wake <- struct{}{}:
		default:
		}
	}
	e.request = r
	result := e.result
	result.Step, result.Measurements, result.Checkpoint = r.Step, *result.Measurements.DeepCopy(), result.Checkpoint.DeepCopy()
	return result
}

func pending(r evidence.Request, last evidence.Result) evidence.Result {
	return evidence.Result{Verdict: evidence.Pending, Reason: "AwaitingMetrics", Message: "waiting for the first evaluation of this step's metrics", Step: r.Step, Checkpoint: last.Checkpoint}
}

func (p *Pool) add(run types.NamespacedName, uid types.UID, r evidence.Request) *entry {
	if old := p.runs[run]; old != nil {
		old.cancel()
	}
	ctx, cancel := context.WithCancel(p.ctx)
	e := &entry{uid: uid, cancel: cancel, wake: make(chan struct{}, 1), request: r, result: pending(r, evidence.Result{Checkpoint: r.Checkpoint})}
	p.runs[run] = e
	if ctx.Err() == nil {
		p.running.Go(func() { p.watch(ctx, run, e) })
	}
	return e
}

// Failed reports whether a run's verdict is Fail.
func (p *Pool) Failed(run types.NamespacedName) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.runs[run]
	return e != nil && e.result.Verdict == evidence.Fail
}

// Forget stops judging a run.
func (p *Pool) Forget(run types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.runs[run]; e != nil {
		e.cancel()
		delete(p.runs, run)
	}
}

// watch evaluates a run once per scrape, until it fails or is forgotten.
func (p *Pool) watch(ctx context.Context, run types.NamespacedName, e *entry) {
	w := &worker{connections: p.connections, clock: p.clock, stores: stores{client: p.stores}, hosts: p.hosts}
	judges := &podJudge{panel: &panel{traffic: w, synthetic: &synthetic{cached: p.connections.reader, live: p.connections.secrets, guard: p.podGuard, clock: p.clock}}}
	defer judges.synthetic.stopSending()
	survey := &surveyor{worker: w}
	for ctx.Err() == nil {
		p.mu.Lock()
		request, failed := e.request, e.result.Verdict == evidence.Fail
		p.mu.Unlock()
		if failed {
			return
		}
		result, wait := judges.evaluate(ctx, request)
		w.stores.hold(result)
		if survey.add(ctx, request, result) {
			wait = 0
		}
		if result != nil && ctx.Err() == nil && !w.noSource {
			telemetry.CountRead(request.Analysis.Source, !w.failed)
		}
		if result != nil && ctx.Err() == nil && p.publish(e, request, *result) {
			if result.Verdict == evidence.Fail {
				log.Log.Info("The candidate has failed", "namespace", run.Namespace, "name", run.Name, "reason", result.Reason, "at", result.At)
			}
			p.notify(run)
		}
		timer := p.clock.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-e.wake:
		case <-timer.C():
		}
		timer.Stop()
	}
}

// publish stores a result, and reports whether the controller must be told. It drops a result for a step that has
// ended, unless it is a failure.
func (p *Pool) publish(e *entry, about evidence.Request, result evidence.Result) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.result.Verdict == evidence.Fail || (result.Verdict != evidence.Fail && keyOf(about) != keyOf(e.request)) {
		return false
	}
	changed := result.Verdict != e.result.Verdict || result.Reason != e.result.Reason || result.Stuck != e.result.Stuck ||
		(result.Step > 0 && steps.Limited(100*about.Share, 100*result.Limit) != steps.Limited(100*about.Share, 100*e.result.Limit))
	e.result = result
	return changed
}
