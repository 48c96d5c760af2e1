package cluster

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
)

// SeesDeliveries reports whether the person may list a Delivery that exists.
func (v *Viewer) SeesDeliveries(ctx context.Context) (bool, error) {
	return remember(v, "any delivery", namespacesTTL, func() (bool, error) {
		some, _, err := listIn(ctx, v, deliveryKind, Scope{}, func(namespace string) ([]metav1.PartialObjectMetadata, error) {
			return v.names(ctx, deliveryKind, client.InNamespace(namespace), client.Limit(1))
		})
		return len(some) > 0, unlessUnlistable(err)
	})
}

// Deliveries lists the Deliveries of a scope. partial says that the person's rights may hide some.
func (v *Viewer) Deliveries(ctx context.Context, scope Scope) (all []config.Delivery, partial bool, err error) {
	all, partial, err = listIn(ctx, v, deliveryKind, scope, func(namespace string) ([]config.Delivery, error) {
		var list config.DeliveryList
		err := v.objects.List(ctx, &list, client.InNamespace(namespace))
		return list.Items, err
	})
	if scope.Namespace == "" {
		err = unlessUnlistable(err) // A cluster that lacks the kind has none.
	}
	return all, partial, err
}

// Awaited reads the policies and runs that Deliveries may be waiting for, as far as the person may.
func (v *Viewer) Awaited(ctx context.Context, deliveries []config.Delivery) (all Listing, err error) {
	namespaces := sets.New[string]()
	for _, d := range deliveries {
		for _, r := range d.Status.Resources {
			if r.Health == config.HealthProgressing && isWorkload(r.ObjectRef) {
				namespaces.Insert(r.Namespace)
			}
		}
	}
	for namespace := range namespaces {
		l, err := v.List(ctx, Scope{Namespace: namespace})
		if unlessUnlistable(err) != nil {
			return all, err
		}
		all.Policies, all.Runs = append(all.Policies, l.Policies...), append(all.Runs, l.Runs...)
	}
	return all, nil
}

func isWorkload(ref config.ObjectRef) bool {
	return workloads.Is(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
}

// Delivered is a Delivery, with the policies and all the runs of its workloads, as far as the person may read them.
type Delivered struct {
	Delivery *config.Delivery
	Listing
}

// Delivery reads one Delivery.
func (v *Viewer) Delivery(ctx context.Context, namespace, name string) (Delivered, error) {
	d := Delivered{Delivery: &config.Delivery{}}
	if err := v.objects.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, d.Delivery); err != nil {
		return d, err
	}
	delivered := map[string][]config.Workload{}
	for _, r := range d.Delivery.Status.Resources {
		if isWorkload(r.ObjectRef) {
			delivered[r.Namespace] = append(delivered[r.Namespace], config.Workload{Kind: r.Kind, Name: r.Name})
		}
	}
	for namespace, refs := range delivered {
		if err := v.addPoliciesAndRuns(ctx, &d, namespace, refs); unlessUnlistable(err) != nil {
			return d, err
		}
	}
	return d, nil
}

func (v *Viewer) addPoliciesAndRuns(ctx context.Context, d *Delivered, namespace string, delivered []config.Workload) error {
	var policies config.RolloutPolicyList
	if err := v.objects.List(ctx, &policies, client.InNamespace(namespace)); err != nil {
		return err
	}
	var names []string
	for _, policy := range policies.Items {
		if guarded := policy.Status.Workload; guarded != nil && slices.ContainsFunc(delivered, func(w config.Workload) bool { return workloads.Same(w, *guarded) }) {
			d.Policies, names = append(d.Policies, policy), append(names, policy.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	theirs, err := labels.NewRequirement(keys.Policy, selection.In, names)
	if err != nil {
		return err
	}
	var runs config.RolloutRunList
	err = v.objects.List(ctx, &runs, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*theirs)})
	d.Runs = append(d.Runs, runs.Items...)
	return err
}
