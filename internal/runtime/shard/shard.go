// Package shard lets several controllers split a cluster's namespaces between them. See docs/scale.md.
package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

const (
	// Home annotates a shard's webhook configurations with its controller's namespace.
	Home = "perch.delivery/controller-namespace"

	prefix = keys.Installation + "-shard-"
)

// Shard is one installation of the controller. The zero value serves the whole cluster.
type Shard struct {
	// Name is empty for the main shard, which also manages the cluster-scoped objects.
	Name string
	// Namespace is the controller's. It may be unknown for one that serves the whole cluster.
	Namespace string
	// Selector picks the namespaces that it serves. Nil is all of them.
	Selector *metav1.LabelSelector
}

// Parse reads the controller's flags.
func Parse(name, namespace, selector string) (Shard, error) {
	s := Shard{Name: name, Namespace: namespace}
	if faults := validation.IsDNS1123Label(name); name != "" && len(faults) > 0 {
		return s, fmt.Errorf("the shard's name %q: %s", name, faults[0])
	}
	requirements, err := labels.ParseToRequirements(selector)
	if err != nil {
		return s, fmt.Errorf("the namespace selector %q: %w; write it as for kubectl --selector", selector, err)
	}
	if len(requirements) == 0 {
		if name != "" {
			return s, errors.New("a shard needs a namespace selector, such as --namespace-selector=team=payments")
		}
		return s, nil
	}
	s.Selector = &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, known := operators[r.Operator()]
		if !known {
			return s, fmt.Errorf("the namespace selector %q: webhooks cannot compare numbers; use !, =, !=, in or notin", selector)
		}
		s.Selector.MatchExpressions = append(s.Selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: r.ValuesUnsorted()})
	}
	return s, nil
}

var operators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
	selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
	selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// Registration returns the name of the shard's webhook configurations and admission policy.
func (s Shard) Registration() string {
	if s.Name == "" {
		return keys.Installation
	}
	return prefix + s.Name
}

// HoldOf returns the name of the admission policy with which the shard holds StatefulSets or DaemonSets, or keeps the latter's Pods from surging.
func (s Shard) HoldOf(kind string) string {
	return s.Registration() + "." + strings.ToLower(kind) + "s"
}

func (s Shard) String() string {
	name := "shard " + s.Name
	if s.Name == "" {
		name = "the main shard"
	}
	if s.Selector == nil {
		return name + " (every namespace)"
	}
	return fmt.Sprintf("%s (%s)", name, s.selector())
}

func (s Shard) selector() labels.Selector {
	if s.Selector == nil {
		return labels.Everything()
	}
	selector, err := metav1.LabelSelectorAsSelector(s.Selector)
	if err != nil {
		return labels.Everything() // Parse or the API server has validated it.
	}
	return selector
}

// Serves reports whether a namespace is the shard's.
func (s Shard) Serves(namespace metav1.Object) bool {
	return s.selector().Matches(labels.Set(namespace.GetLabels()))
}

// Overlaps reports whether some set of labels would put a namespace in both shards.
func (s Shard) Overlaps(other Shard) bool {
	mine, _ := s.selector().Requirements()
	theirs, _ := other.selector().Requirements()
	byKey := map[string][]labels.Requirement{}
	for _, r := range slices.Concat(mine, theirs) {
		byKey[r.Key()] = append(byKey[r.Key()], r)
	}
	for key, requirements := range byKey {
		// Try each case: the label is absent, has one of the named values, or has any other value.
		cases := []labels.Set{{}, {key: "?"}}
		for _, r := range requirements {
			for _, value := range r.ValuesUnsorted() {
				cases = append(cases, labels.Set{key: value})
			}
		}
		both := labels.NewSelector().Add(requirements...)
		if !slices.ContainsFunc(cases, func(set labels.Set) bool { return both.Matches(set) }) {
			return false
		}
	}
	return true
}

// Registered lists the shards whose webhooks the API server knows.
func Registered(ctx context.Context, live client.Reader) ([]Shard, error) {
	var list admissionv1.MutatingWebhookConfigurationList
	if err := live.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("looking for shards: %w", err)
	}
	var shards []Shard
	for _, registration := range list.Items {
		name, named := strings.CutPrefix(registration.Name, prefix)
		hold := slices.IndexFunc(registration.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == "hold."+config.GroupVersion.Group })
		if hold < 0 || !named && name != keys.Installation {
			continue
		}
		s, hook := Shard{Namespace: registration.Annotations[Home]}, registration.Webhooks[hold]
		if named {
			s.Name = name
		}
		if hook.ClientConfig.Service != nil {
			s.Namespace = hook.ClientConfig.Service.Namespace
		}
		if hook.NamespaceSelector.Size() > 0 {
			s.Selector = hook.NamespaceSelector
		}
		shards = append(shards, s)
	}
	return shards, nil
}

// Check refuses a shard that could share a namespace with another. A shard must also serve its own namespace, so that
// no other shard manages its lease, its certificate or its shared channels.
func (s Shard) Check(ctx context.Context, live client.Reader) error {
	if s.Selector == nil {
		return nil
	}
	home := newNamespace()
	if err := live.Get(ctx, client.ObjectKey{Name: s.Namespace}, home); err != nil {
		return fmt.Errorf("reading the controller's namespace: %w", err)
	}
	if !s.Serves(home) {
		return fmt.Errorf("%s must serve its own namespace, %s: label that to match, or widen the selector", s, s.Namespace)
	}
	others, err := Registered(ctx, live)
	for _, other := range others {
		switch {
		case other.Name == s.Name && other.Namespace != "" && other.Namespace != s.Namespace:
			return fmt.Errorf("%s runs in namespace %s already: give this one another name with --shard", other, other.Namespace)
		case other.Name != s.Name && s.Overlaps(other):
			return fmt.Errorf("a namespace could belong to both %s and %s: narrow one's namespace selector first", s, other)
		}
	}
	return err
}
