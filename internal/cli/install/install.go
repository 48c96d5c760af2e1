// Package install makes an installation of Perch, checks it and removes it. None of it needs a running controller.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/runtime/shard"
	"github.com/perch-delivery/perch/internal/text/plain"
)

// DefaultNamespace is where Perch is installed unless the user names another.
const DefaultNamespace = "perch-system"

const (
	nameLabel    = "app.kubernetes.io/name"
	pollInterval = 200 * time.Millisecond
	// deliveryController names its Deployment, its lease and its admission policy.
	deliveryController = keys.Installation + "-delivery"
	deliveryCRD        = "deliveries.perch.delivery"
)

// Installation is one cluster's Perch, or one shard of it.
type Installation struct {
	// namespace is the controller's.
	namespace string
	// shards lists every registered shard, including this one. ambiguous means that there are several, and the user named none.
	shards    []shard.Shard
	ambiguous bool
	cluster   *rest.Config
	client    client.Client
	out       *log.Logger
	clock     clock.PassiveClock
}

// Connect finds the installation in the given namespace or, if that is empty, wherever the controller's lease is. Progress goes to out.
func Connect(ctx context.Context, cluster *rest.Config, namespace string, out io.Writer) (*Installation, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), config.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), gatewayv1.Install(scheme)); err != nil {
		return nil, err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS, cluster.WarningHandlerWithContext = -1, rest.NoWarnings{}
	c, err := client.New(cluster, client.Options{Scheme: scheme, FieldOwner: keys.DetachManager})
	if err != nil {
		return nil, err
	}
	i := &Installation{namespace: namespace, cluster: cluster, client: c, out: log.New(out, "", 0), clock: clock.RealClock{}}
	// The chart grants this right only if there are shards.
	if i.shards, err = shard.Registered(ctx, c); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	switch {
	case namespace != "":
	case len(i.shards) > 0 && i.shards[0].Selector != nil:
		i.namespace, i.ambiguous = i.shards[0].Namespace, len(i.shards) > 1 // The main shard's name sorts first.
	default:
		if i.namespace, err = findNamespace(ctx, c); err != nil {
			return nil, err
		}
	}
	return i, nil
}

func findNamespace(ctx context.Context, c client.Client) (string, error) {
	var leases coordinationv1.LeaseList
	if err := c.List(ctx, &leases, client.MatchingFields{"metadata.name": keys.Installation}); err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	switch found := leases.Items; len(found) {
	case 0:
		// A controller that never started, or that perch uninstall has stopped, has no lease.
		deployed, err := findControllers(ctx, c)
		if len(deployed) == 1 {
			return deployed[0].Namespace, nil
		} else if err != nil && !apierrors.IsForbidden(err) {
			return "", err
		}
		return DefaultNamespace, nil
	case 1:
		return found[0].Namespace, nil
	default:
		return "", fmt.Errorf("a controller has run in both namespace %s and namespace %s: choose with --controller-namespace", found[0].Namespace, found[1].Namespace)
	}
}

// findControllers lists the chart's Deployments of the controller: one for each shard.
func findControllers(ctx context.Context, c client.Client) ([]appsv1.Deployment, error) {
	var found appsv1.DeploymentList
	err := c.List(ctx, &found, client.MatchingFields{"metadata.name": keys.Installation}, client.MatchingLabels{nameLabel: keys.Installation})
	return found.Items, err
}

func (i *Installation) say(format string, args ...any) {
	i.out.Print(plain.Line(fmt.Sprintf(format, args...)))
}

// controllerMeta is the metadata of the lease, and of the chart's Deployment.
func (i *Installation) controllerMeta() metav1.ObjectMeta { return i.named(keys.Installation) }

func (i *Installation) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: i.namespace, Name: name}
}

func (i *Installation) get(ctx context.Context, obj client.Object) error {
	return i.client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
}

// registration lists what the controller registers with the API server.
func registration(s shard.Shard) []client.Object {
	name := metav1.ObjectMeta{Name: s.Registration()}
	webhooks := []client.Object{&admissionv1.MutatingWebhookConfiguration{ObjectMeta: name}, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: name}}
	return append(webhooks, admissionPolicy(s.Registration())...)
}

// holds lists the admission policies that hold StatefulSets and DaemonSets, each after its binding.
func holds(s shard.Shard) []client.Object {
	return slices.Concat(admissionPolicy(s.HoldOf(config.KindStatefulSet)), admissionPolicy(s.HoldOf(config.KindDaemonSet)), admissionPolicy(s.HoldOf("Pod")))
}

func admissionPolicy(name string) []client.Object {
	named := metav1.ObjectMeta{Name: name}
	return []client.Object{&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named}, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named}}
}

// leader names the rollout controller that is running, or is empty.
func (i *Installation) leader(ctx context.Context) (holder string, err error) {
	return i.leaderOf(ctx, keys.Installation)
}

// leaderOf names the holder of a lease, or is empty. It waits to see the lease renewed or expire,
// since a controller that was killed a moment ago still holds it.
func (i *Installation) leaderOf(ctx context.Context, name string) (holder string, err error) {
	// A leader renews every second. Watching for longer shows that it is alive, even if its clock is wrong.
	const watchAtLeast = 5 * time.Second
	var first *metav1.MicroTime
	began := i.clock.Now()
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		lease := &coordinationv1.Lease{ObjectMeta: i.named(name)}
		if err := i.get(ctx, lease); client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("cannot tell whether a controller is running: %w", err)
		}
		spec := lease.Spec
		if spec.RenewTime == nil {
			return true, nil
		}
		if ptr.Deref(spec.HolderIdentity, "") == "" {
			// A leader that has just stepped down, as in an upgrade, may have a successor on the way.
			return max(i.clock.Since(began), i.clock.Since(spec.RenewTime.Time)) > watchAtLeast, nil
		}
		if first = cmp.Or(first, spec.RenewTime); !first.Equal(spec.RenewTime) {
			holder = *spec.HolderIdentity
			return true, nil
		}
		watched, term := i.clock.Since(began), time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second
		return watched > watchAtLeast && max(watched, i.clock.Since(first.Time)) > term, nil
	})
	return holder, err
}
