package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/workloads"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/internal/text/suggest"
)

// PolicyNames lists the names of the policies.
func (c *Client) PolicyNames(ctx context.Context) ([]string, error) {
	policies, err := c.Policies(ctx)
	return namesOf(policies), err
}

// Policies lists the policies.
func (c *Client) Policies(ctx context.Context) ([]config.RolloutPolicy, error) {
	var list config.RolloutPolicyList
	err := c.API.List(ctx, &list, client.InNamespace(c.Namespace))
	return list.Items, err
}

func namesOf(policies []config.RolloutPolicy) []string {
	names := make([]string, len(policies))
	for i, policy := range policies {
		names[i] = policy.Name
	}
	return names
}

// Policy finds a policy by its own name, by that of its Service or workload, or as KIND/NAME.
func (c *Client) Policy(ctx context.Context, name string) (*config.RolloutPolicy, error) {
	if _, isDelivery := ParseDeliveryName(name); isDelivery {
		return nil, fmt.Errorf("this command takes a policy, and %s is a Delivery: perch status%s lists both", name, c.Scope)
	}
	if _, isPipeline := ParsePipelineName(name); isPipeline {
		return nil, fmt.Errorf("this command takes a policy, and %s is a pipeline: perch status%s lists both", name, c.Scope)
	}
	if _, isWorkload := workloads.Parse(name); !isWorkload {
		policy := &config.RolloutPolicy{}
		if err := c.API.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, policy); !apierrors.IsNotFound(err) {
			return policy, err
		}
	}
	policies, err := c.Policies(ctx)
	if err != nil {
		return nil, fmt.Errorf("no RolloutPolicy is named %q, and the others cannot be searched: %w", name, err)
	}
	policy, err := policyOf(name, c.Namespace, policies)
	if errors.As(err, &noPolicyError{}) {
		return nil, cmp.Or(c.unguardedError(ctx, name), err)
	}
	return policy, err
}

// noPolicyError means that a name belongs to no policy.
type noPolicyError struct{ error }

func policyOf(name, namespace string, policies []config.RolloutPolicy) (*config.RolloutPolicy, error) {
	ref, isWorkload := workloads.Parse(name)
	matches := slices.DeleteFunc(slices.Clone(policies), func(p config.RolloutPolicy) bool {
		if isWorkload {
			return !workloads.Same(workloads.OfPolicy(&p), ref)
		}
		return p.Spec.Service != name && workloads.OfPolicy(&p).Name != name
	})
	switch {
	case len(matches) == 1:
		return &matches[0], nil
	case len(matches) > 1:
		return nil, fmt.Errorf("%q belongs to several policies: name one of %s", name, strings.Join(namesOf(matches), ", "))
	case len(policies) == 0:
		return nil, noPolicyError{fmt.Errorf("namespace %s has no RolloutPolicy: find %q with perch status -A, and give its namespace with -n", namespace, name)}
	}
	return nil, noPolicyError{fmt.Errorf("namespace %s has no RolloutPolicy for %q: %s", namespace, name, suggest.Fix(name, namesOf(policies)))}
}

// Release is a policy with its latest run and its workload. Either of those may be nil.
type Release struct {
	Policy   *config.RolloutPolicy
	Run      *config.RolloutRun
	Workload *workloads.Workload
	// NoUndo is set by those who have found that UndoCommand would be refused.
	NoUndo bool
}

// WithRun reads a policy and its latest run. It needs no rights on workloads.
func (c *Client) WithRun(ctx context.Context, name string) (r Release, err error) {
	if r.Policy, err = c.Policy(ctx, name); err != nil {
		return r, err
	}
	r.Run, err = optional[config.RolloutRun](ctx, c, r.Policy.Status.Run)
	return r, err
}

// withSettledRun is WithRun for a command that may come right after a deploy or a verdict. It gives the
// controller up to five seconds to start the run, or to record how the last one ended.
func (c *Client) withSettledRun(ctx context.Context, name string) (Release, error) {
	for began := c.Clock.Now(); ; c.Clock.Sleep(100 * time.Millisecond) {
		r, err := c.WithRun(ctx, name)
		if err != nil || r.Active() || describe.PolicyState(r.Policy).Condition != config.ConditionReconciling || c.Clock.Since(began) > 5*time.Second {
			return r, err
		}
	}
}

// WithWorkload reads a policy, its latest run and its workload.
func (c *Client) WithWorkload(ctx context.Context, name string) (Release, error) {
	r, err := c.WithRun(ctx, name)
	if err == nil {
		r.Workload, err = workloads.Get(ctx, c.API, c.Namespace, workloads.OfPolicy(r.Policy))
	}
	return r, err
}

// guarded is WithWorkload for a policy that must be attached.
func (c *Client) guarded(ctx context.Context, name string) (Release, error) {
	r, err := c.WithWorkload(ctx, name)
	if err != nil {
		return r, err
	}
	if r.Workload == nil || r.Policy.Status.Accepted == nil {
		return r, fmt.Errorf("%s guards no workload: %s", r.Policy.Name, describe.PolicyState(r.Policy).Message)
	}
	return r, nil
}

// optional returns nil if the name is empty or there is no such object.
func optional[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c *Client, name string) (P, error) {
	if name == "" {
		return nil, nil
	}
	obj := P(new(T))
	if err := c.API.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, obj); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}

// Runs lists the runs of a policy, oldest first. With an empty name it lists those of all policies.
func (c *Client) Runs(ctx context.Context, policy string) ([]config.RolloutRun, error) {
	var list config.RolloutRunList
	err := c.API.List(ctx, &list, client.InNamespace(c.Namespace), RunsOf(policy))
	slices.SortFunc(list.Items, func(a, b config.RolloutRun) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Spec.Number, b.Spec.Number))
	})
	return list.Items, err
}

// RunsOf selects the runs that Runs lists. A rehearsal is not among them.
func RunsOf(policy string) client.ListOption {
	selector := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: keys.Policy, Operator: metav1.LabelSelectorOpExists}, {Key: keys.Rehearsal, Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
	if policy != "" {
		selector.MatchLabels = map[string]string{keys.Policy: policy}
	}
	parsed, _ := metav1.LabelSelectorAsSelector(selector) // A policy's name is a valid label value.
	return client.MatchingLabelsSelector{Selector: parsed}
}

// Active reports whether the latest run is still in progress.
func (r Release) Active() bool { return r.Run != nil && !r.Run.Status.Phase.Ended() }

func (r Release) pausedByUser() bool { return r.Workload != nil && r.Workload.PausedByUser() }

func (r Release) userPauseError() error {
	return fmt.Errorf("someone other than Perch paused %s, and Perch never clears such a pause: run kubectl rollout resume %s -n %s",
		r.Workload.Title(), workloads.Argument(r.Workload.Workload), r.Policy.Namespace)
}

// SameTemplate compares two pod templates.
func SameTemplate(a, b corev1.PodTemplateSpec) bool { return equality.Semantic.DeepEqual(a, b) }

// SameAsWritten compares what users wrote, without the annotation by which Perch tracks configuration.
func SameAsWritten(a, b corev1.PodTemplateSpec) bool {
	for _, template := range []*corev1.PodTemplateSpec{&a, &b} {
		template.Annotations = maps.Clone(template.Annotations)
		delete(template.Annotations, keys.Config)
	}
	return SameTemplate(a, b)
}
