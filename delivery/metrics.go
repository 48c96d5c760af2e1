package delivery

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/perch-delivery/perch/config"
)

// Users' rules depend on these names and labels, so they never change.
var (
	stateMetric = prometheus.NewDesc("perch_delivery_state", "1 for the condition of a Delivery that is true.", []string{"namespace", "delivery", "condition", "reason"}, nil)
	syncMetric  = prometheus.NewDesc("perch_delivery_sync", "1 for the sync state of a Delivery.", []string{"namespace", "delivery", "sync"}, nil)
)

// registerMetrics has the leader alone report, so that no series is there twice.
func registerMetrics(mgr manager.Manager) error {
	return mgr.Add(manager.RunnableFunc(func(context.Context) error { return metrics.Registry.Register(collector{mgr.GetClient()}) }))
}

type collector struct{ cache client.Reader }

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- stateMetric
	descriptions <- syncMetric
}

func (c collector) Collect(samples chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var list config.DeliveryList
	if err := c.cache.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		samples <- prometheus.NewInvalidMetric(stateMetric, err)
	}
	for _, d := range list.Items {
		if d.Status.Sync != "" {
			samples <- prometheus.MustNewConstMetric(syncMetric, prometheus.GaugeValue, 1, d.Namespace, d.Name, string(d.Status.Sync))
		}
		for _, condition := range d.Status.Conditions {
			if condition.Status == metav1.ConditionTrue {
				samples <- prometheus.MustNewConstMetric(stateMetric, prometheus.GaugeValue, 1, d.Namespace, d.Name, condition.Type, condition.Reason)
			}
		}
	}
}
