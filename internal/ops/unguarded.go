package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// Unguarded is a workload whose next template would go out unjudged.
type Unguarded struct {
	Namespace string `json:"namespace"`
	config.Workload
	// Owner is the controller that writes it, as KIND NAME, if there is one.
	Owner string `json:"owner,omitempty"`
	// Paused says why it does not roll out, and how to end that. It is empty if it does.
	Paused string `json:"paused,omitempty"`
}

// Unguarded lists the workloads that none of the policies has attached to. It leaves out the kinds that the user may not list.
func (c *Client) Unguarded(ctx context.Context, policies []config.RolloutPolicy) (found []Unguarded, err error) {
	guards := map[Unguarded]string{}
	for _, policy := range policies {
		if status := policy.Status; status.Workload != nil && status.Accepted != nil {
			guards[Unguarded{Namespace: policy.Namespace, Workload: config.Workload{Kind: workloads.KindOf(*status.Workload).Kind, Name: status.Workload.Name}}] = policy.Name
		}
	}
	// Whole objects are read, since only a Deployment's spec shows that it is paused.
	all, err := workloads.List(ctx, func(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
		if err := c.API.List(ctx, list, options...); !IsUnlistable(err) {
			return err
		}
		return nil
	}, client.InNamespace(c.Namespace))
	if err != nil {
		return nil, err
	}
	for _, w := range all {
		u := Unguarded{Namespace: w.Object.GetNamespace(), Workload: w.Workload}
		if guard := guards[u]; w.Object.GetDeletionTimestamp() != nil || guard != "" && guard == w.Object.GetLabels()[keys.Policy] {
			continue
		}
		if owner := metav1.GetControllerOf(w.Object); owner != nil {
			u.Owner = owner.Kind + " " + owner.Name
		}
		u.Paused = describe.Paused(w, c.scopeIn(u.Namespace))
		found = append(found, u)
	}
	slices.SortStableFunc(found, func(a, b Unguarded) int { return cmp.Compare(a.Namespace, b.Namespace) })
	return found, nil
}

// unguardedError is the error for a name that no policy has, if a workload has it. Otherwise it is nil.
func (c *Client) unguardedError(ctx context.Context, name string) error {
	ref, hasKind := workloads.Parse(name)
	for _, kind := range workloads.Kinds {
		if !hasKind {
			ref = config.Workload{Kind: kind.Kind, Name: name}
		}
		if ref.Kind != kind.Kind {
			continue
		}
		// This only improves a message, so a workload that cannot be read counts as absent.
		if w, _ := workloads.Get(ctx, c.API, c.Namespace, ref); w != nil {
			return noPolicyError{fmt.Errorf("no RolloutPolicy guards %s in namespace %s: write one with perch init %s%s", w.Title(), c.Namespace, workloads.Argument(ref), c.Scope)}
		}
	}
	return nil
}
