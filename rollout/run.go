// Package rollout is the Perch controller. It observes a policy's part of the cluster
// into a plain value, decides in a pure function, and acts.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayv1beta1 "sigs.k8s.io/gateway-api/apis/v1beta1"

	"github.com/perch-delivery/perch/alert"
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/kube/podlogs"
	"github.com/perch-delivery/perch/internal/runtime/egress"
	"github.com/perch-delivery/perch/internal/runtime/lease"
	"github.com/perch-delivery/perch/internal/runtime/shard"
	"github.com/perch-delivery/perch/internal/runtime/telemetry"
	"github.com/perch-delivery/perch/rollout/internal/admit"
	"github.com/perch-delivery/perch/rollout/internal/hooks"
	"github.com/perch-delivery/perch/rollout/internal/hosts"
	"github.com/perch-delivery/perch/rollout/judge"
)

// Options configure the controller.
type Options struct {
	// Namespace contains the controller's lease, and the Secrets of MetricSources. It is created if need be.
	Namespace string
	// NamespaceSelector, if set, is a label selector for the namespaces that the controller serves. Namespace must be among them.
	NamespaceSelector string
	// Shard names a controller that runs beside the main one. It needs a NamespaceSelector.
	Shard string
	// WebhookAddress is the host and port on which the webhooks listen. Without WebhookService, the API server reaches them there.
	WebhookAddress string
	// WebhookService names a Service in Namespace that leads to every replica on the port of WebhookAddress,
	// and the Secret in which they keep their certificate. Both must exist.
	WebhookService string
	// HealthAddress is the host and port on which /healthz and /readyz are served. If it is empty, they are not.
	HealthAddress string
	// MetricsAddress is the host and port on which Perch's own metrics are served. If it is empty, they are not.
	MetricsAddress string
	// ProfileAddress is the host and port on which Go's profiles are served. If it is empty, they are not.
	ProfileAddress string
	// SeparateQueries has each run ask Prometheus by itself.
	SeparateQueries bool
	// ClusterName and LinkURL go into alerts, as alert.Options describes.
	ClusterName, LinkURL string
	// HookDestinations, AlertDestinations and MetricDestinations, if set, are the only places to which HTTP hooks, alerts and
	// MetricSources' requests go: host names, patterns such as *.example.com, addresses and CIDRs, with commas between them.
	// The entry * keeps the default, under which tenants reach public hosts and their own namespace.
	HookDestinations, AlertDestinations, MetricDestinations string
	// QueryDestinations is such a list for JSON queries. By default a tenant's reach only its own namespace.
	QueryDestinations string
}

// Run runs the controller until ctx ends or it loses its lease.
func Run(ctx context.Context, cluster *rest.Config, options Options) error {
	destinations, err := options.destinations()
	if err != nil {
		return err
	}
	own, err := shard.Parse(options.Shard, options.Namespace, options.NamespaceSelector)
	if err != nil {
		return err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1 // The API server's own fairness sets the pace; a rollback must not queue here.
	clientset, err := kubernetes.NewForConfig(cluster)
	if err != nil {
		return err
	}
	self, err := introduce(ctx, clientset, options.Namespace)
	if err != nil {
		return err
	}
	server, err := newWebhookServer(options, own)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), config.AddToScheme(scheme),
		gatewayv1.Install(scheme), gatewayv1beta1.Install(scheme)); err != nil {
		return err
	}
	settings := manager.Options{
		Scheme:        scheme,
		Client:        client.Options{FieldOwner: keys.FieldManager, Cache: &client.CacheOptions{Unstructured: true}},
		Cache:         cacheOptions(),
		WebhookServer: server,
		Metrics:       metricsserver.Options{BindAddress: cmp.Or(options.MetricsAddress, "0")},

		HealthProbeBindAddress: options.HealthAddress,
		PprofBindAddress:       options.ProfileAddress,

		LeaderElectionID: keys.Installation, LeaderElectionNamespace: options.Namespace,
	}
	ctx, outages, err := lease.Elect(ctx, cluster, &settings)
	if err != nil {
		return err
	}
	// Like the manager's clients, this one refuses to write once the lease is lost.
	if clientset, err = kubernetes.NewForConfig(cluster); err != nil {
		return err
	}
	mgr, err := manager.New(cluster, settings)
	if err != nil {
		return err
	}
	if err := checkCRDs(ctx, mgr.GetAPIReader()); err != nil {
		return err
	}
	if err := own.Check(ctx, mgr.GetAPIReader()); err != nil {
		return err
	}

	// A standby answers admission too, and must not start to fill its cache within a request.
	if _, err := mgr.GetCache().GetInformer(ctx, &config.RolloutPolicy{}); err != nil {
		return err
	}

	now, scope := clock.RealClock{}, own.Scope(mgr)
	webhooks := &admit.Webhooks{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Clock: now, Self: self, Namespace: options.Namespace, Sharded: own.Selector != nil}
	tenants := egress.NewCluster(mgr.GetClient(), mgr.GetAPIReader(), options.Namespace, cluster.Host)
	destinations.Hooks.Cluster, destinations.Alerts.Cluster, destinations.Queries.Cluster = tenants, tenants, tenants
	webhooks.Destinations, webhooks.Logs = destinations, podlogs.Store{Clientset: clientset, Home: options.Namespace}
	webhooks.Serve(mgr.GetWebhookServer())
	webhooks.ServeRights(mgr.GetWebhookServer())
	prober := hosts.NewProber(ctx, now)
	if err := errors.Join(
		server.setup(mgr, clientset),
		setupReconciler(ctx, mgr, clientset, options, scope, now, outages.WatchesBack, destinations, prober),
		hosts.Setup(ctx, mgr, scope, own.Name == "", now, outages.WatchesBack, prober),
		hooks.Setup(mgr, scope, now, destinations.Hooks),
		alert.Setup(ctx, mgr, alert.Options{
			Namespace: options.Namespace, NamespaceSelector: options.NamespaceSelector,
			ClusterName: options.ClusterName, LinkURL: options.LinkURL, Destinations: options.AlertDestinations,
		}),
		telemetry.Setup(mgr, scope),
		mgr.Add(sealOldLogs(webhooks.Logs, scope)),
	); err != nil {
		return err
	}
	if own.Name == "" { // A MetricSource has no namespace, so its status is the main shard's to write.
		if err := judge.SetupSources(mgr, options.Namespace, destinations.Metrics); err != nil {
			return err
		}
	}
	return lease.Outcome(ctx, mgr.Start(ctx))
}

// introduce returns the controller's user name, and makes sure that its namespace exists.
func introduce(ctx context.Context, clientset kubernetes.Interface, namespace string) (string, error) {
	review, err := clientset.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("reaching the API server: %w", err)
	}
	namespaces := clientset.CoreV1().Namespaces()
	if _, err := namespaces.Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		_, err := namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
		if client.IgnoreAlreadyExists(err) != nil {
			return "", fmt.Errorf("creating namespace %s: %w", namespace, err)
		}
	}
	return review.Status.UserInfo.Username, nil
}
