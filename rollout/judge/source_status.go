package judge

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/runtime/egress"
)

// SetupSources adds the controller that keeps each MetricSource's Ready condition.
func SetupSources(mgr manager.Manager, controllerNamespace string, guard egress.Guard) error {
	r := &sourceReconciler{client: mgr.GetClient(), connections: &connections{
		reader: mgr.GetClient(), secrets: mgr.GetAPIReader(), namespace: controllerNamespace, clock: clock.RealClock{}, guard: guard,
	}}
	return ctrl.NewControllerManagedBy(mgr).
		For(&config.MetricSource{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		// A source that hangs must not keep the others waiting.
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(r)
}

type sourceReconciler struct {
	client      client.Client
	connections *connections
}

func (r *sourceReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var s config.MetricSource
	if err := r.client.Get(ctx, request.NamespacedName, &s); err != nil {
		r.connections.set(request.Name, nil)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := s.DeepCopy()
	old := meta.FindStatusCondition(before.Status.Conditions, config.ConditionReady)
	ready := r.probe(ctx, &s, old != nil && old.Status == metav1.ConditionFalse)
	ready.Type, ready.ObservedGeneration = config.ConditionReady, s.Generation
	result := ctrl.Result{RequeueAfter: time.Minute}
	if s.Spec.Address == "" && ready.Status == metav1.ConditionTrue {
		result.RequeueAfter = 0 // Targets are read only for a run.
	} else if ready.Reason != "SeriesFound" {
		result.RequeueAfter = secretRefresh
	}
	// The text of a network error has a new local port each time. Do not write the status only for that.
	if old != nil && old.Reason == ready.Reason && old.ObservedGeneration == s.Generation && (old.Message == ready.Message || ready.Reason == "PrometheusUnavailable" || ready.Reason == reasonTargets) {
		return result, nil
	}
	meta.SetStatusCondition(&s.Status.Conditions, ready)
	s.Status.ObservedGeneration = s.Generation
	if err := r.client.Status().Patch(ctx, &s, client.MergeFrom(before)); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	return result, nil
}

func (r *sourceReconciler) probe(ctx context.Context, s *config.MetricSource, failed bool) metav1.Condition {
	found, fitting := false, []string(nil)
	c, err := r.connections.get(ctx, s.Name, failed)
	if err == nil && c.Client == nil {
		if err = c.Pages.Probe(ctx, c.Listed("")); err == nil {
			return metav1.Condition{Status: metav1.ConditionTrue, Reason: "TargetsAnswer", Message: "the targets are read during each run"}
		}
	} else if err == nil {
		if found, err = c.Probe(ctx, c.Spec, r.connections.clock.Now()); err == nil && !found {
			fitting, _ = c.Presets(ctx, r.connections.clock.Now()) // It is only a hint.
		}
	}
	what := "the selectors match"
	if s.Spec.Preset != "" {
		what = "the preset " + s.Spec.Preset + " matches"
	}
	switch {
	case err != nil:
		reason, message := explain(s.Name, err)
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: message}
	case !found && len(s.Spec.Targets) > 0:
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: "NoSeries", Message: "Prometheus has no series that " + what + ". Runs read the listed targets, but stable's past is unknown until it scrapes them too"}
	case !found && len(fitting) > 0:
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: "NoSeries", Message: "Prometheus answers, but has no series that " + what + ". It has those of " +
			strings.Join(fitting, " and ") + ": set spec.preset to " + fitting[0] + ", unless its own are yet to be scraped or to have a request"}
	case !found:
		// A gateway has no series before its first request, and `helm install --wait` waits on Ready.
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: "NoSeries", Message: "Prometheus answers, but has no series that " + what + "; check that it scrapes them, and that there has been a request"}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: "SeriesFound", Message: "Prometheus has series that " + what}
}
