package telemetry

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/perch-delivery/perch/config"
)

var (
	leader = register.NewGauge(prometheus.GaugeOpts{
		Name: "perch_leader",
		Help: "1 on the replica that guards releases, which alone reports on them.",
	})
	runs = register.NewCounterVec(prometheus.CounterOpts{
		Name: "perch_runs_total",
		Help: "Runs that have ended, by outcome.",
	}, []string{"namespace", "policy", "outcome"})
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
	traffic = register.NewGaugeVec(prometheus.GaugeOpts{
		Name: "perch_candidate_traffic_ratio",
		Help: "The share of traffic that a policy's candidate has now, from 0 to 1.",
	}, []string{"namespace", "policy"})
	policyState = register.NewGaugeVec(prometheus.GaugeOpts{
		Name: "perch_policy_state",
		Help: "1 for each policy, labelled with its state (Ready, Reconciling or Stalled) and the reason for that.",
	}, []string{"namespace", "policy", "state", "reason"})
)

var outcomes = []config.Phase{config.PhasePromoted, config.PhaseRolledBack, config.PhaseSuperseded}

// Setup has the leader report on policies and runs. It follows the manager's cache, and makes no request.
func Setup(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		leader.Set(1)
		defer leader.Set(0)
		if err := follow(ctx, mgr.GetCache()); err != nil && ctx.Err() == nil {
			return err
		}
		<-ctx.Done()
		return nil
	}))
}

func follow(ctx context.Context, informers cache.Informers) error {
	for _, outcome := range outcomes {
		runDuration.WithLabelValues(string(outcome))
	}
	policies, err := informers.GetInformer(ctx, &config.RolloutPolicy{})
	if err != nil {
		return err
	}
	_, err = policies.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(is any) { observePolicy(nil, is.(*config.RolloutPolicy)) },
		UpdateFunc: func(was, is any) { observePolicy(was.(*config.RolloutPolicy), is.(*config.RolloutPolicy)) },
		DeleteFunc: func(was any) {
			if key, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(was); err == nil {
				namespace, name, _ := strings.Cut(key, "/")
				forgetPolicy(namespace, name)
			}
		},
	})
	if err != nil {
		return err
	}
	runInformer, err := informers.GetInformer(ctx, &config.RolloutRun{})
	if err != nil {
		return err
	}
	_, err = runInformer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		UpdateFunc: func(was, is any) { observeRun(was.(*config.RolloutRun), is.(*config.RolloutRun)) },
	})
	return err
}

func observePolicy(was, is *config.RolloutPolicy) {
	for _, outcome := range outcomes {
		runs.WithLabelValues(is.Namespace, is.Name, string(outcome))
	}
	traffic.WithLabelValues(is.Namespace, is.Name).Set(is.Status.Weight / 100)
	policyState.WithLabelValues(stateOf(is)...).Set(1)
	if was != nil && !slices.Equal(stateOf(was), stateOf(is)) {
		policyState.DeleteLabelValues(stateOf(was)...)
	}
}

// stateOf returns the labels of a policy's series in perch_policy_state.
func stateOf(policy *config.RolloutPolicy) []string {
	for _, state := range []string{config.ConditionStalled, config.ConditionReconciling, config.ConditionReady} {
		if meta.IsStatusConditionTrue(policy.Status.Conditions, state) {
			return []string{policy.Namespace, policy.Name, state, meta.FindStatusCondition(policy.Status.Conditions, state).Reason}
		}
	}
	return []string{policy.Namespace, policy.Name, config.ConditionReconciling, ""}
}

func forgetPolicy(namespace, name string) {
	for _, vec := range []*prometheus.MetricVec{runs.MetricVec, traffic.MetricVec, policyState.MetricVec} {
		vec.DeletePartialMatch(prometheus.Labels{"namespace": namespace, "policy": name})
	}
}

func observeRun(was, is *config.RolloutRun) {
	status := is.Status
	if was.Status.Phase.Ended() || !status.Phase.Ended() || status.EndedAt == nil {
		return
	}
	runs.WithLabelValues(is.Namespace, is.Spec.PolicyName, string(status.Phase)).Inc()
	runDuration.WithLabelValues(string(status.Phase)).Observe(status.EndedAt.Sub(is.CreationTimestamp.Time).Seconds())
	if status.Phase == config.PhaseRolledBack && status.TrafficRestoredAt != nil && len(status.Steps) > 0 && status.Steps[0].StartedAt != nil {
		timeToRollback.Observe(status.TrafficRestoredAt.Sub(status.Steps[0].StartedAt.Time).Seconds())
	}
}
