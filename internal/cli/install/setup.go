package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
)

// Setup is one run of perch install.
type Setup struct {
	// Namespace is empty to upgrade Perch wherever it is.
	Namespace string
	Values    Values
	// ResetValues drops those of the last release.
	ResetValues bool
	DryRun      bool
	// Timeout limits the wait for the pods, unless it is 0.
	Timeout time.Duration
	// Scope has the flags with which a suggested command reaches the same cluster.
	Scope string
}

// A plan is what will be deployed. Making it changes nothing.
type plan struct {
	*release
	chart *chart.Chart
	// values includes found, which detection has added.
	values, found Values
	objects       []metav1.PartialObjectMetadata
}

// Run installs or upgrades the chart, waits for it, and ends with doctor's verdict. It is safe to repeat.
func (s Setup) Run(ctx context.Context, cluster *rest.Config, out io.Writer) error {
	if s.Namespace != "" && len(validation.IsDNS1123Label(s.Namespace)) > 0 {
		return fmt.Errorf("--namespace: %q is not the name of a namespace, such as %s", s.Namespace, DefaultNamespace)
	}
	if s.Timeout < 0 {
		return errors.New("--timeout must not be negative: give a time such as 5m, or 0 for no limit")
	}
	i, err := Connect(ctx, cluster, cmp.Or(s.Namespace, DefaultNamespace), out)
	if err != nil {
		return err
	}
	p, err := s.plan(ctx, i)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", explainRights(err))
	}
	if s.DryRun {
		return p.print(i)
	}
	i.say("Applying %d CRDs, and %s.", len(p.chart.CRDObjects()), p)
	if err := p.apply(ctx, i); err != nil {
		return explainRights(err)
	}
	i.say("Waiting for the pods.")
	if err := i.awaitPods(ctx, p.release, s.Timeout); err != nil {
		return err
	}
	report, err := i.verdict(ctx)
	if err != nil {
		return err
	}
	i.say("")
	if err := report.Write(out); err != nil {
		return err
	}
	if !report.Healthy() {
		return fmt.Errorf("the release is deployed, but a check has failed. Fix that, and run: perch doctor%s", s.Scope)
	}
	i.say("")
	i.say("Perch is ready. Next, try it on a Service, which promotes nothing:")
	i.say("  perch rehearse SERVICE -n NAMESPACE%s", s.Scope)
	return nil
}

func explainRights(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("installing needs a cluster administrator's rights: %w", err)
	}
	return err
}

func (s Setup) plan(ctx context.Context, i *Installation) (p plan, err error) {
	controllers, err := findControllers(ctx, i.client)
	if err != nil {
		return p, err
	}
	if i.namespace, err = s.home(controllers); err != nil {
		return p, err
	}
	if p.chart, err = loadChart(); err != nil {
		return p, err
	}
	if p.release, err = i.findRelease(ctx); err != nil {
		return p, err
	}
	last, lastVersion := Values{}, ""
	if p.exists() && !s.ResetValues {
		last, lastVersion = p.last.Config, p.last.Chart.AppVersion()
	}
	p.values = overlay(last, s.Values)
	if err := cmp.Or(checkKeys(p.chart.Schema, p.values), p.checkIdle(i.clock.Now()), checkImage(p.values, s.Values, lastVersion, p.chart.AppVersion()), i.checkNotOlder(ctx)); err != nil {
		return p, err
	}
	if p.found, err = i.findSource(ctx, p.release, p.values); err != nil {
		return p, err
	}
	p.values = loader.MergeMaps(p.values, p.found)
	server, err := discovery.NewDiscoveryClientForConfig(i.cluster)
	if err != nil {
		return p, err
	}
	kubernetes, err := server.ServerVersion()
	if err != nil {
		return p, err
	}
	if p.objects, err = p.render(ctx, p.chart, p.values, kubernetes.GitVersion); err != nil {
		return p, err
	}
	return p, i.checkKinds(p.objects)
}

// checkKinds finds a value that asks for a kind which the cluster lacks, such as PodMonitor.
func (i *Installation) checkKinds(objects []metav1.PartialObjectMetadata) error {
	for _, object := range objects {
		kind := object.GroupVersionKind()
		if kind.Group == config.GroupVersion.Group {
			continue
		}
		if _, err := i.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version); meta.IsNoMatchError(err) {
			return fmt.Errorf("the values ask for a %s, and the cluster has no such kind: install the CRD of %s, or turn that value off", kind.Kind, kind.Group)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// home returns the namespace to install in. A second installation is only ever a shard.
func (s Setup) home(controllers []appsv1.Deployment) (string, error) {
	var taken []string
	for _, d := range controllers {
		taken = append(taken, d.Namespace)
	}
	isShard := textAt(s.Values, "shard", "name") != ""
	switch {
	case s.Namespace == "" && isShard:
		return "", errors.New("a shard needs a namespace of its own: give it with -n")
	case len(taken) == 0:
		return cmp.Or(s.Namespace, DefaultNamespace), nil
	case s.Namespace == "" && len(taken) == 1:
		return taken[0], nil
	case s.Namespace == "":
		return "", fmt.Errorf("the cluster has several shards: choose with -n %s", strings.Join(taken, " or -n "))
	case !slices.Contains(taken, s.Namespace) && !isShard:
		return "", fmt.Errorf("there is a Perch in namespace %s, and a cluster has only one: leave out -n to upgrade it, or set shard.name to add a shard", strings.Join(taken, " and "))
	}
	return s.Namespace, nil
}

func (p plan) String() string {
	revision := 1
	if p.last != nil {
		revision += p.last.Version
	}
	return fmt.Sprintf("revision %d of the Helm release %s in namespace %s", revision, p.name, p.namespace)
}

// print shows neither the user's values nor the objects' contents, which may have credentials.
func (p plan) print(i *Installation) error {
	i.say("This would apply %d CRDs, and %s:", len(p.chart.CRDObjects()), p)
	var names []string
	for _, object := range p.objects {
		names = append(names, object.Kind+" "+object.Name)
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		i.say("  %s", name)
	}
	if p.found != nil {
		text, err := yaml.Marshal(p.found)
		if err != nil {
			return err
		}
		i.say("It would add these values:")
		for line := range strings.Lines(string(text)) {
			i.say("  %s", strings.TrimSuffix(line, "\n"))
		}
	}
	i.say("Nothing was changed.")
	return nil
}

// apply begins with the CRDs, without which a new controller does not start.
func (p plan) apply(ctx context.Context, i *Installation) error {
	if err := i.applyCRDFiles(ctx, p.chart); err != nil {
		return fmt.Errorf("applying the CRDs: %w", err)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: i.namespace}}
	if err := i.client.Create(ctx, namespace, client.FieldOwner(helmManager)); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return p.deploy(ctx, p.chart, p.values)
}
