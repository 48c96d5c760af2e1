package cluster

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// Listing is what a person may see of some policies and their runs.
type Listing struct {
	Policies []config.RolloutPolicy
	// Records are newest first.
	Records []Record
	// Runs are whole runs, among them all that are under way.
	Runs []config.RolloutRun
	// PartialPolicies and PartialRecords say that the person's rights may hide some.
	PartialPolicies, PartialRecords bool
}

// Policy returns the policy of that name, or nil.
func (l Listing) Policy(namespace, name string) *config.RolloutPolicy {
	for i := range l.Policies {
		if policy := &l.Policies[i]; policy.Name == name && policy.Namespace == namespace {
			return policy
		}
	}
	return nil
}

// Active returns a policy's run that is under way, or nil.
func (l Listing) Active(namespace, policy string) *config.RolloutRun {
	for i := range l.Runs {
		if run := &l.Runs[i]; run.Spec.PolicyName == policy && run.Namespace == namespace && !run.Status.Phase.Ended() {
			return run
		}
	}
	return nil
}

// List reads the policies and runs of a scope. The right to list either kind is enough.
func (v *Viewer) List(ctx context.Context, scope Scope) (l Listing, err error) {
	var policiesErr error
	l.Policies, l.PartialPolicies, policiesErr = listIn(ctx, v, policyKind, scope, func(namespace string) ([]config.RolloutPolicy, error) {
		var list config.RolloutPolicyList
		err := v.objects.List(ctx, &list, client.InNamespace(namespace))
		return list.Items, err
	})
	if policiesErr != nil && !apierrors.IsForbidden(policiesErr) {
		return Listing{}, policiesErr
	}
	if err := v.addRuns(ctx, &l, scope, ""); err != nil {
		return Listing{}, err
	}
	if policiesErr != nil && l.PartialRecords {
		return Listing{}, policiesErr
	}
	return l, nil
}

// Service reads one policy with its runs.
func (v *Viewer) Service(ctx context.Context, namespace, name string) (Listing, error) {
	policy, err := v.Policy(ctx, namespace, name)
	if err != nil {
		return Listing{}, err
	}
	l := Listing{Policies: []config.RolloutPolicy{*policy}}
	err = v.addRuns(ctx, &l, Scope{Namespace: namespace}, name)
	return l, err
}

// Group reads the namespace of a run that waits for other members of its group. For any other run, or nil, it reads nothing.
func (v *Viewer) Group(ctx context.Context, run *config.RolloutRun) (Listing, error) {
	if run == nil || !describe.WaitsForGroup(run) {
		return Listing{}, nil
	}
	l, err := v.List(ctx, Scope{Namespace: run.Namespace})
	return l, unlessUnlistable(err)
}

// addRuns adds the runs of one policy, or without a name of all, as far as the person may read them.
func (v *Viewer) addRuns(ctx context.Context, l *Listing, scope Scope, policy string) (err error) {
	l.Records, l.PartialRecords, err = listIn(ctx, v, runKind, scope, func(namespace string) ([]Record, error) { return v.records(ctx, namespace, policy) })
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	slices.SortStableFunc(l.Records, func(a, b Record) int { return b.Started.Compare(a.Started) })
	l.Runs, err = v.wholeRuns(ctx, slices.DeleteFunc(slices.Clone(l.Records), func(r Record) bool { return r.Phase.Ended() }))
	return err
}

// wholeRuns leaves out the runs that are gone by now, or that the person may only list.
func (v *Viewer) wholeRuns(ctx context.Context, records []Record) ([]config.RolloutRun, error) {
	runs := make([]config.RolloutRun, len(records))
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i, record := range records {
		reads.Go(func() error {
			run, err := Optional(v.Run(ctx, record.Namespace, record.Name))
			if run != nil {
				runs[i] = *run
			}
			return err
		})
	}
	err := reads.Wait()
	return slices.DeleteFunc(runs, func(run config.RolloutRun) bool { return run.Name == "" }), err
}

// Optional gives nil for an object that does not exist, or that the person may not read.
func Optional[T any](obj *T, err error) (*T, error) {
	if err != nil {
		return nil, unlessUnlistable(err)
	}
	return obj, nil
}
