package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli/trace"
	"github.com/perch-delivery/perch/metrics"
)

// Export has the flags of perch export.
type Export struct {
	// Run is the number of the run, or 0 for the latest.
	Run int64
	// Address, if set, replaces the MetricSource's. HTTPConfig is a file with credentials for it.
	Address, HTTPConfig string
}

// Write writes the traffic of a policy's run as a trace.
func (o *Export) Write(ctx context.Context, reader client.Reader, policy client.ObjectKey, out io.Writer) error {
	run, err := o.findRun(ctx, reader, policy)
	if err != nil {
		return err
	}
	periods := trace.PeriodsOf(run, time.Now())
	if len(periods) == 0 {
		return fmt.Errorf("run %s has given its candidate no traffic, so there is nothing to export", run.Name)
	}
	var source config.MetricSource
	if err := reader.Get(ctx, client.ObjectKey{Name: run.Spec.Policy.Analysis.WithDefaults().Source}, &source); err != nil {
		return err
	}
	if err := checkToldApart(run, source); err != nil {
		return err
	}
	if o.Address == "" && source.Spec.Address == "" {
		return fmt.Errorf("MetricSource %s has no Prometheus, and Perch keeps no samples of its targets: give --prometheus, if one scrapes them", source.Name)
	}
	prometheus, err := Connect(cmp.Or(o.Address, source.Spec.Address), o.HTTPConfig)
	if err != nil {
		return err
	}
	t, err := trace.Record(ctx, prometheus, source.Spec, periods...)
	if errors.Is(err, trace.ErrQuery) {
		return fmt.Errorf("%w; from outside the cluster, forward its port and give --prometheus, with --http-config for credentials", err)
	}
	if err != nil {
		return err
	}
	return t.Write(out)
}

// checkToldApart refuses a run whose versions' requests cannot be found afterwards. A trace that mixed them would pass any policy.
func checkToldApart(run *config.RolloutRun, source config.MetricSource) error {
	switch {
	case run.Spec.Method == "", run.Spec.Method == config.MethodRecreate && run.Spec.Policy.Service != "":
	case run.Spec.Candidate.ReplicaSet == "":
		return fmt.Errorf("run %s replaced pods in place, and does not record when each had which version: perch status %s -o json has its measurements", run.Name, run.Spec.PolicyName)
	case !metrics.ByPod(source.Spec):
		return fmt.Errorf("the versions of run %s had no Services of their own, and MetricSource %s does not count by pod: perch status %s -o json has its measurements",
			run.Name, source.Name, run.Spec.PolicyName)
	}
	return nil
}

func (o *Export) findRun(ctx context.Context, reader client.Reader, policy client.ObjectKey) (*config.RolloutRun, error) {
	var list config.RolloutRunList
	if err := reader.List(ctx, &list, client.InNamespace(policy.Namespace)); err != nil {
		return nil, err
	}
	runs := slices.DeleteFunc(list.Items, func(r config.RolloutRun) bool {
		return r.Spec.PolicyName != policy.Name || r.Spec.Rehearsal != nil || (o.Run != 0 && r.Spec.Number != o.Run)
	})
	if len(runs) == 0 {
		return nil, fmt.Errorf("found no such run of policy %s in namespace %s: perch history lists them", policy.Name, policy.Namespace)
	}
	return new(slices.MaxFunc(runs, func(a, b config.RolloutRun) int { return cmp.Compare(a.Spec.Number, b.Spec.Number) })), nil
}
