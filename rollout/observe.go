package rollout

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/metrics/source"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
	"github.com/perch-delivery/perch/traffic"
)

// observation reads one policy's snapshot. It changes nothing, in the cluster or in the controller.
type observation struct {
	*reconciler
	*decide.Snapshot
	from client.Reader
	key  types.NamespacedName
	// earlier is the snapshot of a moment ago, if this is the second read of a reconcile.
	earlier *decide.Snapshot
}

func (r *reconciler) observe(ctx context.Context, from client.Reader, key types.NamespacedName, earlier *decide.Snapshot) (*decide.Snapshot, error) {
	o := &observation{reconciler: r, from: from, key: key, earlier: earlier, Snapshot: &decide.Snapshot{}}
	// Workloads are read before the policy. The webhook writes them in the other order, so a
	// workload whose failure it has cleared is never seen together with the policy from before.
	err := o.read(ctx, o.readWorkloads, o.readPolicy, o.readShared, o.readServices, o.readReplicaSets, o.readRoutes, o.readNeighbours, o.readSource, o.readRival, o.readGroup, o.readPods, o.readPlaces, o.readConfig, o.readFreezes)
	o.WatchesBack = r.watchesBack()
	return o.Snapshot, err
}

// read reads the parts in order, since each depends on those before it.
func (o *observation) read(ctx context.Context, parts ...func(context.Context) error) error {
	for _, read := range parts {
		if err := read(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (o *observation) list(ctx context.Context, from client.Reader, into client.ObjectList, options ...client.ListOption) error {
	return from.List(ctx, into, append(options, client.InNamespace(o.key.Namespace), client.UnsafeDisableDeepCopy)...)
}

func (o *observation) own() client.ListOption { return client.MatchingLabels{keys.Policy: o.key.Name} }

// exists reads one object, and reports whether there is one.
func exists(ctx context.Context, from client.Reader, key types.NamespacedName, into client.Object) (bool, error) {
	err := from.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (o *observation) readWorkloads(ctx context.Context) error {
	var deployments appsv1.DeploymentList
	var statefulSets appsv1.StatefulSetList
	var daemonSets appsv1.DaemonSetList
	var programs config.ProgramList
	// The other kinds matter only for which Services select them, and the cache is fresh enough for that.
	from := func(kind string) client.Reader {
		if o.earlier != nil && o.earlier.Workload().Target().Kind != kind {
			return o.client
		}
		return o.from
	}
	err := cmp.Or(o.list(ctx, from(config.KindDeployment), &deployments),
		o.list(ctx, from(config.KindStatefulSet), &statefulSets), o.list(ctx, from(config.KindDaemonSet), &daemonSets), o.list(ctx, from(config.KindProgram), &programs))
	o.Workloads.Programs = programs.Items
	o.Workloads.Deployments, o.Workloads.StatefulSets, o.Workloads.DaemonSets = deployments.Items, statefulSets.Items, daemonSets.Items
	return err
}

func (o *observation) readPolicy(ctx context.Context) error {
	o.Policy = &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: o.key.Namespace, Name: o.key.Name}}
	found, err := exists(ctx, o.from, o.key, o.Policy)
	if err != nil {
		return err
	}
	o.Gone = !found
	var runs config.RolloutRunList
	err = o.list(ctx, o.from, &runs, o.own())
	o.SetRuns(runs.Items)
	return err
}

func (o *observation) readServices(ctx context.Context) error {
	var list corev1.ServiceList
	err := o.list(ctx, o.from, &list)
	o.Network.Services = list.Items
	slices.SortFunc(o.Network.Services, func(a, b corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	return err
}

func (o *observation) readReplicaSets(ctx context.Context) error {
	// The policy's own come first: a hand-over between the two reads moves one from that list to the other.
	selectors := []labels.Selector{labels.SelectorFromValidatedSet(labels.Set{keys.Policy: o.key.Name})}
	if d, ok := o.Workload().Target().Object.(*appsv1.Deployment); ok {
		selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
		if err != nil {
			return err
		}
		selectors = append(selectors, selector)
	}
	for _, selector := range selectors {
		var list appsv1.ReplicaSetList
		if err := o.list(ctx, o.from, &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return err
		}
		o.Workloads.ReplicaSets = merge(o.Workloads.ReplicaSets, list.Items)
	}
	return nil
}

// readSource always reads the cache, since nothing that Perch writes depends on the MetricSource being fresh.
func (o *observation) readSource(ctx context.Context) error {
	analysis, prometheus := o.Record().Spec.Analysis, &config.MetricSource{}
	found, err := exists(ctx, o.client, types.NamespacedName{Name: analysis.Source}, prometheus)
	refusal := source.Refusal(prometheus.Spec, o.key.Namespace, analysis)
	// In a run the judge checks the rest, so that one refused query does not stop the other checks.
	if found && o.Run() == nil {
		refusal, err = o.useOf(prometheus).Examine(ctx, o.client)
	}
	o.SourceProblem = o.ProblemWithSource(found, refusal)
	return err
}

func (o *observation) readRival(ctx context.Context) error {
	w := o.Workload().Target().Object
	if w == nil || w.GetLabels()[keys.Policy] == "" || w.GetLabels()[keys.Policy] == o.key.Name {
		return nil
	}
	rival := &config.RolloutPolicy{}
	_, err := exists(ctx, o.from, types.NamespacedName{Namespace: o.key.Namespace, Name: w.GetLabels()[keys.Policy]}, rival)
	o.Workloads.Rival = rival.Name
	return err
}

func (o *observation) useOf(prometheus *config.MetricSource) source.Use {
	spec := o.Record().Spec
	return source.Use{Source: prometheus.Spec, Service: types.NamespacedName{Namespace: o.key.Namespace, Name: spec.Service}, Analysis: spec.Analysis}
}

// readPods reads live. Caching every pod and endpoint of a cluster would cost far more than asking during a release.
func (o *observation) readPods(ctx context.Context) error {
	if !o.Busy() {
		return nil
	}
	if o.earlier != nil && o.MayReusePods(o.earlier) {
		o.Workloads.Pods, o.Network.Slices = o.earlier.Workloads.Pods, o.earlier.Network.Slices
		return nil
	}
	for _, selector := range o.podSelectors() {
		var list corev1.PodList
		if err := o.list(ctx, o.live, &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return err
		}
		o.Workloads.Pods = merge(o.Workloads.Pods, list.Items)
	}
	names := o.Traffic().Watched()
	if len(names) == 0 {
		return nil
	}
	ofServices, err := labels.NewRequirement(discoveryv1.LabelServiceName, selection.In, names)
	if err != nil {
		return err
	}
	var list discoveryv1.EndpointSliceList
	err = o.list(ctx, o.live, &list, client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*ofServices)})
	o.Network.Slices = list.Items
	return err
}

// readPlaces reads what a StatefulSet's or DaemonSet's driver needs besides pods. Nodes are cached, from the first time that one needs them.
func (o *observation) readPlaces(ctx context.Context) error {
	driver, ok := o.Workload().(*inplace.Driver)
	if !ok || !driver.ReadsRevisions() {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(driver.RevisionSelector())
	if err != nil {
		return err
	}
	var revisions appsv1.ControllerRevisionList
	var budgets policyv1.PodDisruptionBudgetList
	var nodes corev1.NodeList
	err = o.list(ctx, o.live, &revisions, client.MatchingLabelsSelector{Selector: selector})
	if err == nil && driver.ReadsBudgets() {
		err = o.list(ctx, o.live, &budgets)
	}
	if err == nil && driver.ReadsNodes() {
		err = o.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	}
	o.Workloads.Revisions, o.Workloads.Budgets, o.Workloads.Nodes = revisions.Items, budgets.Items, nodes.Items
	return err
}

// podSelectors cover the workload's pods, those of a candidate that has outlived it, and all that its Services select.
func (o *observation) podSelectors() []labels.Selector {
	var wanted []*metav1.LabelSelector
	if w := o.Workload().Target(); w.Object != nil {
		wanted = append(wanted, w.Selector)
		for _, service := range o.Network.Selecting(w.Template) {
			wanted = append(wanted, &metav1.LabelSelector{MatchLabels: traffic.Selector(service)})
		}
	} else {
		for _, rs := range o.Workloads.ReplicaSets {
			wanted = append(wanted, rs.Spec.Selector)
		}
	}
	var selectors []labels.Selector
	for _, want := range wanted {
		selector, err := metav1.LabelSelectorAsSelector(want)
		if err == nil && !slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.String() == selector.String() }) {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

// readConfig reads live, so that no Secret's contents stay in memory.
func (o *observation) readConfig(ctx context.Context) error {
	if o.Workload().Target().Object == nil {
		return nil
	}
	var configMaps corev1.ConfigMapList
	var secrets corev1.SecretList
	err := cmp.Or(readKind(ctx, o, workload.ConfigMap, &configMaps, &configMaps.Items), readKind(ctx, o, workload.Secret, &secrets, &secrets.Items))
	o.Workloads.ConfigMaps, o.Workloads.Secrets = configMaps.Items, secrets.Items
	return err
}

// readKind records a missing right in the snapshot. As an error, it would stop the policy's rollbacks too.
func readKind[T any, P object[T]](ctx context.Context, o *observation, kind string, list client.ObjectList, items *[]T) error {
	if !o.Workload().ReadsConfig(kind) {
		return nil
	}
	err := o.list(ctx, o.live, list, o.own())
	for _, ref := range o.Workload().TrackedConfig(kind) {
		if err == nil {
			*items, err = include[T, P](ctx, o.live, types.NamespacedName{Namespace: o.key.Namespace, Name: ref.Name}, *items)
		}
	}
	if apierrors.IsForbidden(err) {
		o.Workloads.ForbiddenKinds = append(o.Workloads.ForbiddenKinds, kind)
		return nil
	}
	return err
}

type object[T any] interface {
	*T
	client.Object
}

// include adds one object to all, if it exists.
func include[T any, P object[T]](ctx context.Context, from client.Reader, key types.NamespacedName, all []T) ([]T, error) {
	var obj T
	found, err := exists(ctx, from, key, P(&obj))
	if found {
		all = merge[T, P](all, []T{obj})
	}
	return all, err
}

// merge returns both lists in order of name, with the later read of an object that is in both.
func merge[T any, P object[T]](earlier, later []T) []T {
	all := slices.Concat(later, earlier)
	slices.SortStableFunc(all, func(a, b T) int { return cmp.Compare(P(&a).GetName(), P(&b).GetName()) })
	return slices.CompactFunc(all, func(a, b T) bool { return P(&a).GetName() == P(&b).GetName() })
}
