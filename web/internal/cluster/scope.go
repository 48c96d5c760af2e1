package cluster

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops"
)

// The kinds that the pages list.
const (
	policyKind   = "RolloutPolicy"
	runKind      = "RolloutRun"
	deliveryKind = "Delivery"
	pipelineKind = "Pipeline"
)

const (
	// parallelReads limits the requests that one page has open.
	parallelReads = 8
	// knownTTL is how long a namespace is still tried after the person last read it.
	knownTTL = 12 * time.Hour
)

// Scope says where a list looks.
type Scope struct {
	// Namespace is the only one to read. If it is empty, the list has all that the person may read.
	Namespace string
	// Guess is tried as a namespace too, since a person's rights may not let the dashboard find theirs.
	Guess string
}

// place is a kind in a namespace.
type place struct{ kind, namespace string }

// Opened notes a namespace in which the person has read something, so that their lists include it.
func (v *Viewer) Opened(namespace string) {
	for _, kind := range []string{policyKind, runKind, deliveryKind, pipelineKind} {
		v.known.Add(place{kind, namespace}, nil, knownTTL)
	}
}

// listIn lists a kind in a scope. read gets each namespace, or "" for all of them at once. partial says that the person
// may not read the whole scope, which is an error only if that is a single namespace.
//
// All namespaces are asked for first, and those read before are always tried, so a right that comes back shows at once.
func listIn[T any](ctx context.Context, v *Viewer, kind string, scope Scope, read func(namespace string) ([]T, error)) (all []T, partial bool, err error) {
	all, err = read(scope.Namespace)
	if partial = apierrors.IsForbidden(err); !partial || scope.Namespace != "" {
		return all, partial, err
	}
	namespaces, err := v.worthTrying(ctx, kind, scope.Guess)
	if err != nil {
		return nil, true, err
	}
	for _, namespace := range namespaces {
		items, err := read(namespace)
		switch {
		case apierrors.IsForbidden(err):
			continue
		case err != nil:
			return nil, true, err
		case namespace == scope.Guess:
			v.Opened(namespace)
		default:
			v.known.Add(place{kind, namespace}, nil, knownTTL)
		}
		all = append(all, items...)
	}
	return all, true, nil
}

// worthTrying returns, in order, the namespaces in which the person may be able to list a kind.
func (v *Viewer) worthTrying(ctx context.Context, kind, guess string) ([]string, error) {
	readable, err := remember(v, place{kind: kind}, namespacesTTL, func() ([]string, error) { return v.readable(ctx, kind) })
	namespaces := sets.New(readable...).Insert(guess)
	for _, key := range v.known.Keys() {
		if known := key.(place); known.kind == kind {
			namespaces.Insert(known.namespace)
		}
	}
	return sets.List(namespaces.Delete("")), err
}

// readable finds the namespaces in which the person may list a kind.
func (v *Viewer) readable(ctx context.Context, kind string) ([]string, error) {
	candidates, err := v.own.namespaces(ctx, kind)
	if err != nil {
		return nil, err
	}
	var probes errgroup.Group
	probes.SetLimit(parallelReads)
	for i, namespace := range candidates {
		probes.Go(func() error {
			_, err := v.names(ctx, kind, client.InNamespace(namespace), client.Limit(1))
			if apierrors.IsForbidden(err) {
				candidates[i], err = "", nil
			}
			return err
		})
	}
	err = probes.Wait()
	return slices.DeleteFunc(candidates, func(namespace string) bool { return namespace == "" }), err
}

// namespaces returns the namespaces that may have objects of a kind, as far as the viewer's rights can tell.
func (v *Viewer) namespaces(ctx context.Context, kind string) ([]string, error) {
	if kind == runKind {
		kind = policyKind // Runs are where their policies are, and those are far fewer.
	}
	found := sets.New[string]()
	objects, err := v.names(ctx, kind)
	for _, obj := range objects {
		found.Insert(obj.Namespace)
	}
	if !apierrors.IsForbidden(err) {
		return sets.List(found), err
	}
	all, err := v.clientset.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return []string{v.namespace}, nil
	} else if err != nil {
		return nil, err
	}
	for _, namespace := range all.Items {
		found.Insert(namespace.Name)
	}
	return sets.List(found), nil
}

func (v *Viewer) names(ctx context.Context, kind string, options ...client.ListOption) ([]metav1.PartialObjectMetadata, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(config.GroupVersion.WithKind(kind + "List"))
	err := v.objects.List(ctx, &list, options...)
	return list.Items, err
}

// unlessUnlistable drops the error of a list that a page can do without.
func unlessUnlistable(err error) error {
	if ops.IsUnlistable(err) {
		return nil
	}
	return err
}
