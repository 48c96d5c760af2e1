package telemetry

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/shard"
)

var (
	leader = register.NewGauge(prometheus.GaugeOpts{
		Name: "perch_leader",
		Help: "1 on the replica that guards releases, which alone reports on them.",
	})
	runDuration = register.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "perch_run_duration_seconds",
		Help:    "Time from a run's start to its end.",
		Buckets: []float64{10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400},
	}, []string{"outcome"})
	timeToRollback = register.NewHistogram(prometheus.HistogramOpts{
		Name:    "perch_time_to_rollback_seconds",
		Help:    "Time from a rolled-back candidate's first traffic until traffic was back on stable.",
		Buckets: []float64{1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600},
	})

	runs = prometheus.NewDesc("perch_runs_total",
		"Runs that have ended, by outcome.", []string{"namespace", "policy", "outcome"}, nil)
	traffic = prometheus.NewDesc("perch_candidate_traffic_ratio",
		"The share of traffic that a policy's candidate has now, from 0 to 1.", []string{"namespace", "policy"}, nil)
	policyState = prometheus.NewDesc("perch_policy_state",
		"1 for each policy, labelled with its state (Ready, Reconciling or Stalled) and the reason for that.", []string{"namespace", "policy", "state", "reason"}, nil)
)

var outcomes = []config.Phase{config.PhasePromoted, config.PhaseRolledBack, config.PhaseSuperseded}

// Setup makes the leader export metrics about policies and runs. It uses the manager's cache, and makes no request.
func Setup(mgr manager.Manager, scope shard.Scope) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		leader.Set(1)
		defer leader.Set(0)
		r := &releases{leading: ctx, scope: scope, cache: mgr.GetCache(), policies: map[types.NamespacedName]policySample{}, ended: map[outcomeKey]int{}}
		defer metrics.Registry.Unregister(r)
		if err := r.follow(ctx, mgr.GetCache()); err != nil && ctx.Err() == nil {
			return err
		}
		<-ctx.Done()
		return nil
	}))
}

// releases builds each policy's series at every scrape. Keeping the series would take more memory than the policies do.
type releases struct {
	leading context.Context
	scope   shard.Scope
	cache   client.Reader

	mu       sync.Mutex
	policies map[types.NamespacedName]policySample
	ended    map[outcomeKey]int
}

// policySample is the part of a policy's status that is exported, so that a scrape need not read the cache.
type policySample struct {
	state, reason string
	weight        float64
	shared        []string
}

type outcomeKey struct {
	policy  types.NamespacedName
	outcome config.Phase
}

func (r *releases) follow(ctx context.Context, objects cache.Cache) error {
	for _, outcome := range outcomes {
		runDuration.WithLabelValues(string(outcome))
	}
	for kind, handler := range map[client.Object]toolscache.ResourceEventHandlerFuncs{
		&config.RolloutPolicy{}: {
			AddFunc:    func(is any) { r.note(is.(*config.RolloutPolicy)) },
			UpdateFunc: func(_, is any) { r.note(is.(*config.RolloutPolicy)) },
			DeleteFunc: func(was any) {
				if name, err := toolscache.DeletionHandlingObjectToName(was); err == nil {
					r.forget(name.AsNamespacedName())
				}
			},
		},
		&config.RolloutRun{}: {UpdateFunc: func(was, is any) { r.observe(was.(*config.RolloutRun), is.(*config.RolloutRun)) }},
	} {
		informer, err := objects.GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		added, err := informer.AddEventHandler(handler)
		if err != nil {
			return err
		}
		if !toolscache.WaitForCacheSync(ctx.Done(), added.HasSynced) {
			return ctx.Err()
		}
	}
	return metrics.Registry.Register(r)
}

func (*releases) Describe(out chan<- *prometheus.Desc) {
	out <- runs
	out <- traffic
	out <- policyState
	out <- frozen
	out <- sharing
}

func (r *releases) Collect(out chan<- prometheus.Metric) {
	r.collectFreezes(out)
	r.mu.Lock()
	defer r.mu.Unlock()
	for policy, now := range r.policies {
		if !r.serves(policy.Namespace) {
			continue
		}
		for _, outcome := range outcomes {
			out <- prometheus.MustNewConstMetric(runs, prometheus.CounterValue, float64(r.ended[outcomeKey{policy, outcome}]), policy.Namespace, policy.Name, string(outcome))
		}
		out <- prometheus.MustNewConstMetric(traffic, prometheus.GaugeValue, now.weight/100, policy.Namespace, policy.Name)
		out <- prometheus.MustNewConstMetric(policyState, prometheus.GaugeValue, 1, policy.Namespace, policy.Name, now.state, now.reason)
		for _, name := range now.shared {
			out <- prometheus.MustNewConstMetric(sharing, prometheus.GaugeValue, 1, policy.Namespace, policy.Name, name)
		}
	}
}

func (r *releases) serves(namespace string) bool {
	own, _ := r.scope.Has(r.leading, namespace) // The cache fails only as the controller stops.
	return own
}

func (r *releases) note(policy *config.RolloutPolicy) {
	now := policySample{state: config.ConditionReconciling, weight: policy.Status.Weight}
	if shared := policy.Status.Shared; shared != nil {
		now.shared = shared.Policies
	}
	for _, state := range []string{config.ConditionStalled, config.ConditionReconciling, config.ConditionReady} {
		if meta.IsStatusConditionTrue(policy.Status.Conditions, state) {
			now.state, now.reason = state, meta.FindStatusCondition(policy.Status.Conditions, state).Reason
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.policies[client.ObjectKeyFromObject(policy)] = now
}

func (r *releases) forget(policy types.NamespacedName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.policies, policy)
	for _, outcome := range outcomes {
		delete(r.ended, outcomeKey{policy, outcome})
	}
}

func (r *releases) observe(was, is *config.RolloutRun) {
	status := is.Status
	if was.Status.Phase.Ended() || !status.Phase.Ended() || status.EndedAt == nil || is.Spec.Rehearsal != nil || !r.serves(is.Namespace) {
		return
	}
	runDuration.WithLabelValues(string(status.Phase)).Observe(status.EndedAt.Sub(is.CreationTimestamp.Time).Seconds())
	if status.Phase == config.PhaseRolledBack && status.TrafficRestoredAt != nil && len(status.Steps) > 0 && status.Steps[0].StartedAt != nil {
		timeToRollback.Observe(status.TrafficRestoredAt.Sub(status.Steps[0].StartedAt.Time).Seconds())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended[outcomeKey{types.NamespacedName{Namespace: is.Namespace, Name: is.Spec.PolicyName}, status.Phase}]++
}
