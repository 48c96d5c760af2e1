package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	chartcommon "helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage/driver"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/deploy"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

const (
	// helmManager is the field manager of the helm command, which must be able to go on from here without a conflict.
	helmManager       = "helm"
	releaseAnnotation = "meta.helm.sh/release-name"
	fluxLabel         = "helm.toolkit.fluxcd.io/name"
	// maxHistory is the default of helm upgrade.
	maxHistory = 10
	// abandonedAfter is twice the default timeout of the helm command.
	abandonedAfter = 10 * time.Minute
)

// A release is the Helm release of an installation. It may not exist yet.
type release struct {
	name, namespace string
	helm            *action.Configuration
	// last is the latest revision, or nil.
	last *helmrelease.Release
}

func loadChart() (*chart.Chart, error) {
	var files []*archive.BufferedFile
	err := fs.WalkDir(deploy.Chart, "chart", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := deploy.Chart.ReadFile(name)
		files = append(files, &archive.BufferedFile{Name: strings.TrimPrefix(name, "chart/"), Data: text})
		return err
	})
	if err != nil {
		return nil, err
	}
	return loader.LoadFiles(files)
}

// newHelm drops Helm's logs, which may quote values.
func newHelm() *action.Configuration {
	return action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
}

// findRelease takes the release's name from the controller's Deployment. It refuses one that another tool looks after.
func (i *Installation) findRelease(ctx context.Context) (*release, error) {
	r := &release{name: keys.Installation, namespace: i.namespace, helm: newHelm()}
	controller := &appsv1.Deployment{ObjectMeta: i.controllerMeta()}
	if err := i.get(ctx, controller); client.IgnoreNotFound(err) != nil {
		return nil, err
	} else if err == nil {
		if r.name = controller.Annotations[releaseAnnotation]; r.name == "" {
			return nil, fmt.Errorf("the Deployment %s/%s is not part of a Helm release: use the tool that applied it, such as Argo CD", i.namespace, controller.Name)
		} else if flux := controller.Labels[fluxLabel]; flux != "" {
			return nil, fmt.Errorf("the release belongs to Flux, which would put it back: change the HelmRelease %s in Git", flux)
		}
	}
	kube.ManagedFieldsManager = helmManager
	if err := r.helm.Init(restGetter{i}, i.namespace, "secret"); err != nil {
		return nil, err
	}
	history, err := r.helm.Releases.History(r.name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, err
	}
	for _, stored := range history {
		if revision, ok := stored.(*helmrelease.Release); ok && (r.last == nil || revision.Version > r.last.Version) {
			r.last = revision
		}
	}
	if r.last != nil && r.last.Chart.Name() != keys.Installation {
		return nil, fmt.Errorf("the Helm release %s in namespace %s is of the chart %s: choose another namespace", r.name, r.namespace, r.last.Chart.Name())
	}
	return r, nil
}

// exists is false for a release of which Helm has kept only the history.
func (r *release) exists() bool {
	return r.last != nil && r.last.Info.Status != common.StatusUninstalled
}

func (r *release) checkIdle(now time.Time) error {
	if r.last == nil || !r.last.Info.Status.IsPending() || now.Sub(r.last.Info.LastDeployed) > abandonedAfter {
		return nil
	}
	return fmt.Errorf("revision %d of the Helm release is %s, so someone may be changing it. If that was interrupted, run this again after %s",
		r.last.Version, r.last.Info.Status, r.last.Info.LastDeployed.Add(abandonedAfter).Local().Format(time.TimeOnly))
}

// render checks the values and the version of Kubernetes, and lists the objects. It needs no cluster, and so no CRDs.
func (r *release) render(ctx context.Context, perch *chart.Chart, values Values, kubernetes string) (objects []metav1.PartialObjectMetadata, err error) {
	install := action.NewInstall(newHelm())
	install.ReleaseName, install.Namespace, install.DryRunStrategy = r.name, r.namespace, action.DryRunClient
	if install.KubeVersion, err = chartcommon.ParseKubeVersion(kubernetes); err != nil {
		return nil, err
	}
	done, err := install.RunWithContext(ctx, perch, values)
	if err != nil {
		return nil, err
	}
	for _, text := range releaseutil.SplitManifests(done.(*helmrelease.Release).Manifest) {
		var object metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			return nil, err
		} else if object.Kind != "" {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// deploy installs or upgrades, and does not wait. It takes back fields that others have set, such as the replicas after perch uninstall.
func (r *release) deploy(ctx context.Context, perch *chart.Chart, values Values) error {
	if !r.exists() {
		install := action.NewInstall(r.helm)
		install.ReleaseName, install.Namespace, install.Replace, install.SkipCRDs = r.name, r.namespace, true, true
		install.WaitStrategy, install.ForceConflicts, install.DisableOpenAPIValidation = kube.HookOnlyStrategy, true, true
		_, err := install.RunWithContext(ctx, perch, values)
		return err
	}
	// Helm would not go on from an operation that was abandoned, or from an uninstall that the hook refused.
	if !slices.Contains([]common.Status{common.StatusDeployed, common.StatusFailed}, r.last.Info.Status) {
		r.last.SetStatus(common.StatusFailed, "Left as "+r.last.Info.Status.String())
		if err := r.helm.Releases.Update(r.last); err != nil {
			return err
		}
	}
	upgrade := action.NewUpgrade(r.helm)
	upgrade.Namespace, upgrade.ResetValues, upgrade.MaxHistory, upgrade.ServerSideApply = r.namespace, true, maxHistory, "true"
	upgrade.WaitStrategy, upgrade.ForceConflicts, upgrade.DisableOpenAPIValidation = kube.HookOnlyStrategy, true, true
	_, err := upgrade.RunWithContext(ctx, r.name, perch, values)
	return err
}

// delete runs no hook: the caller has done its work, also where the image cannot be pulled. It deletes what a refused hook has left.
func (r *release) delete() error {
	for _, hook := range r.last.Hooks {
		objects, err := r.helm.KubeClient.Build(strings.NewReader(hook.Manifest), false)
		if err != nil {
			return err
		}
		if _, errs := r.helm.KubeClient.Delete(objects, metav1.DeletePropagationBackground); len(errs) > 0 {
			return errors.Join(errs...)
		}
	}
	uninstall := action.NewUninstall(r.helm)
	uninstall.DisableHooks, uninstall.WaitStrategy, uninstall.DeletionPropagation = true, kube.HookOnlyStrategy, "background"
	_, err := uninstall.Run(r.name)
	return err
}

// restGetter gives Helm the installation's connection and namespace.
type restGetter struct{ *Installation }

func (g restGetter) ToRESTConfig() (*rest.Config, error)    { return rest.CopyConfig(g.cluster), nil }
func (g restGetter) ToRESTMapper() (meta.RESTMapper, error) { return g.client.RESTMapper(), nil }

func (g restGetter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	server, err := discovery.NewDiscoveryClientForConfig(g.cluster)
	return memory.NewMemCacheClient(server), err
}

func (g restGetter) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: g.namespace}})
}
