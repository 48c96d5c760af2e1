package install

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/deploy/crds"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

const applyCRDs = "perch install, or else: helm show crds CHART | kubectl apply --server-side --force-conflicts -f -"

func (c *checker) kubernetes(context.Context) error {
	server, err := discovery.NewDiscoveryClientForConfig(c.cluster)
	if err != nil {
		return err
	}
	info, err := server.ServerVersion()
	if err != nil {
		return err
	}
	v, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return err
	}
	if v.LessThan(version.MajorMinor(1, 30)) {
		return fmt.Errorf("the cluster runs %s, and Perch needs 1.30 or later", info.GitVersion)
	}
	c.add(OK, "%s", info.GitVersion)
	return nil
}

// crds looks for fields that the API server would silently drop, because Helm does not upgrade CRDs.
func (c *checker) crds(ctx context.Context) error {
	all, err := crds.All()
	if err != nil {
		return err
	}
	found := 0
	for _, want := range all {
		have := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: want.Name}}
		switch err := c.get(ctx, have); {
		case apierrors.IsNotFound(err) && want.Name == deliveryCRD:
			continue // Only the delivery controller needs it, and that has a check of its own.
		case apierrors.IsNotFound(err):
			return fmt.Errorf("the cluster lacks %s. Run: %s", want.Name, applyCRDs)
		case err != nil:
			return err
		}
		found++
		if lacking := crds.Lacking(want, *have); lacking != "" {
			c.add(Failed, "%s is older than this program, and lacks %s. Run: %s", want.Name, lacking, applyCRDs)
		}
	}
	c.passIfNoFindings("%d kinds have every field of this version", found)
	return nil
}

func (c *checker) gatewayAPI(context.Context) error {
	mapping, err := c.client.RESTMapper().RESTMapping(schema.GroupKind{Group: gatewayv1.GroupName, Kind: "HTTPRoute"})
	if meta.IsNoMatchError(err) {
		c.add(Warning, "not installed, so only blueGreen policies work. After installing it, restart the controller")
		return nil
	}
	if err == nil {
		c.add(OK, "HTTPRoute %s", mapping.GroupVersionKind.Version)
	}
	return err
}

func (c *checker) controller(ctx context.Context) error {
	leader, err := c.leader(ctx)
	if err != nil {
		return err
	}
	if leader == "" {
		return fmt.Errorf("none is running in namespace %s, so guarded workloads cannot be changed. See: kubectl -n %[1]s logs deployment/%s. To deploy now: perch detach NAME",
			c.namespace, keys.Installation)
	}
	c.add(OK, "%s is the leader, in namespace %s", leader, c.namespace)
	return nil
}

// replicas and certificate report nothing if the chart did not install the controller.
func (c *checker) replicas(ctx context.Context) error {
	d := &appsv1.Deployment{ObjectMeta: c.controllerMeta()}
	if err := c.get(ctx, d); err != nil {
		return client.IgnoreNotFound(err)
	}
	switch ready, wanted := d.Status.ReadyReplicas, *d.Spec.Replicas; {
	case wanted == 0:
		c.add(Failed, "scaled to zero. Run: kubectl -n %s scale deployment/%s --replicas=2", d.Namespace, d.Name)
	case ready < wanted:
		c.add(Warning, "%d of %d are ready. See: kubectl -n %s describe pods", ready, wanted, d.Namespace)
	case wanted == 1:
		c.add(Warning, "there is one, so guarded workloads cannot be changed while it restarts: set replicas to 2")
	default:
		c.add(OK, "%d are ready", ready)
	}
	return nil
}

func (c *checker) certificate(ctx context.Context) error {
	if err := c.get(ctx, &appsv1.Deployment{ObjectMeta: c.controllerMeta()}); err != nil {
		return client.IgnoreNotFound(err)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: keys.Installation + "-webhook"}}
	if err := c.get(ctx, secret); apierrors.IsNotFound(err) {
		return fmt.Errorf("the Secret %s is gone, so no new replica can start. Run: kubectl -n %s create secret generic %[1]s", secret.Name, secret.Namespace)
	} else if err != nil {
		return err
	}
	chain, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
	if err != nil {
		return fmt.Errorf("the controller has not put a certificate in Secret %s: its log says why", secret.Name)
	}
	until := chain[0].NotAfter
	if until.Sub(c.clock.Now()) < 60*24*time.Hour {
		return fmt.Errorf("it expires on %s, and should have been renewed: the controller's log says why it was not", until.Format(time.DateOnly))
	}
	c.add(OK, "valid until %s", until.Format(time.DateOnly))
	return nil
}

// webhooks makes a dry run, because only a real call shows that the API server can reach them.
func (c *checker) webhooks(ctx context.Context) error {
	own, registered := c.registeredAs()
	if !registered {
		return fmt.Errorf("the controller in namespace %s has registered none: its log says why", c.namespace)
	}
	for _, obj := range append(registration(own), holds(own)...) {
		if err := c.get(ctx, obj); apierrors.IsNotFound(err) {
			return fmt.Errorf("%w, so deploys may go out unguarded. Restart the controller, which registers it", err)
		} else if err != nil {
			return err
		}
	}
	probe := &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, GenerateName: "doctor-"}, Spec: config.RolloutPolicySpec{Service: "doctor"}}
	if err := c.client.Create(ctx, probe, client.DryRunAll); apierrors.IsInternalError(err) {
		return fmt.Errorf("the API server cannot call them. If the controller is running, look for a firewall or NetworkPolicy between the two: %w", err)
	} else if err != nil {
		return err
	}
	c.add(OK, "registered, and the API server reaches them")
	return nil
}
