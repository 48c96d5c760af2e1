package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

// programs are the paths of the peers' controllers, and of Argo's Gateway API plugin.
type programs struct{ flagger, argo, plugin string }

func findPrograms() (p programs, err error) {
	find := func(name string) string {
		path, missing := exec.LookPath(name)
		err = errors.Join(err, missing)
		return path
	}
	p = programs{find("flagger"), find("rollouts-controller"), find("gatewayapi-plugin")}
	return p, err
}

// peerKinds get CRDs with no schema, so that the programs are all that the benchmark needs.
var peerKinds = []struct {
	group, version, kind, plural string
	cluster, status              bool
}{
	{"flagger.app", "v1beta1", "Canary", "canaries", false, true},
	{"flagger.app", "v1beta1", "MetricTemplate", "metrictemplates", false, true},
	{"flagger.app", "v1beta1", "AlertProvider", "alertproviders", false, true},
	{"argoproj.io", "v1alpha1", "Rollout", "rollouts", false, true},
	{"argoproj.io", "v1alpha1", "AnalysisRun", "analysisruns", false, false},
	{"argoproj.io", "v1alpha1", "AnalysisTemplate", "analysistemplates", false, false},
	{"argoproj.io", "v1alpha1", "ClusterAnalysisTemplate", "clusteranalysistemplates", true, false},
	{"argoproj.io", "v1alpha1", "Experiment", "experiments", false, false},
}

const crd = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[1]s}
spec:
  group: %[1]s
  scope: %[5]s
  names: {kind: %[3]s, plural: %[4]s}
  versions:
    - {name: %[2]s, served: true, storage: true, subresources: {%[6]s}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---`

const argoSettings = `
{apiVersion: v1, kind: Namespace, metadata: {name: argo-rollouts}}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: argo-rollouts, name: argo-rollouts-config}
data: {trafficRouterPlugins: "[{name: argoproj-labs/gatewayAPI, location: 'file://%s'}]"}
`

func (p programs) start(ctx context.Context, cluster *rig.Cluster) error {
	var manifests strings.Builder
	manifests.WriteString("---")
	for _, k := range peerKinds {
		scope, subresources := "Namespaced", ""
		if k.cluster {
			scope = "Cluster"
		}
		if k.status {
			subresources = "status: {}"
		}
		fmt.Fprintf(&manifests, crd, k.group, k.version, k.kind, k.plural, scope, subresources)
	}
	fmt.Fprintf(&manifests, argoSettings, p.plugin)
	if _, err := cluster.Kubectl(ctx, manifests.String(), "apply", "-f", "-"); err != nil {
		return err
	}
	if _, err := cluster.Kubectl(ctx, "", "wait", "crd", "--all", "--for=condition=Established"); err != nil {
		return err
	}
	indirect := rig.Source("indirect", cluster.PrometheusURL)
	indirect.Spec.PrometheusOnly = true
	// Argo copies its plugin into the working folder.
	if err := errors.Join(cluster.Create(ctx, indirect), os.Chdir(cluster.Dir())); err != nil {
		return err
	}
	_, flaggerErr := cluster.Run(lab.Command{Name: "flagger", Path: p.flagger, Args: []string{
		"-kubeconfig", cluster.Kubeconfig, "-mesh-provider", "gatewayapi:v1", "-metrics-server", cluster.PrometheusURL, "-log-level", "info",
	}})
	_, argoErr := cluster.Run(lab.Command{Name: "argo", Path: p.argo, Args: []string{"--leader-elect=false", "--healthzPort=8081"}, Env: []string{"POD_NAMESPACE=argo-rollouts"}})
	return errors.Join(flaggerErr, argoErr)
}
