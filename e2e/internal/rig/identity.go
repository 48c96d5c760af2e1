package rig

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/lab"
)

// Root is the path of the source tree.
func Root() string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", "..")
}

// Chart is the path of Perch's Helm chart.
func Chart() string { return filepath.Join(Root(), "deploy", "chart") }

// Identity applies the chart's roles, with the rights of every optional feature, and returns a kubeconfig for the
// controller's ServiceAccount. So a right that the chart forgets fails the scenario that needs it.
func Identity(ctx context.Context, cluster *lab.Cluster) (string, error) {
	if err := cluster.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}); client.IgnoreAlreadyExists(err) != nil {
		return "", err
	}
	roles, err := cluster.Helm(ctx, "template", "perch", Chart(), "--namespace", Namespace,
		"--show-only", "templates/rbac.yaml", "--show-only", "templates/roles.yaml",
		"--set", "image.repository=perch,rights.jobs=true,rights.secrets=true,rights.config=true")
	if err != nil {
		return "", err
	}
	if _, err := cluster.Kubectl(ctx, roles, "apply", "--server-side", "--validate=false", "-f", "-"); err != nil {
		return "", err
	}
	return ServiceAccount(ctx, cluster, Namespace, "perch")
}

// ServiceAccount returns the path of a kubeconfig with a token of that account.
func ServiceAccount(ctx context.Context, cluster *lab.Cluster, namespace, name string) (string, error) {
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64((48 * time.Hour).Seconds()))}}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if err := cluster.Client.SubResource("token").Create(ctx, account, token); err != nil {
		return "", err
	}
	kubeconfig, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	if err != nil {
		return "", err
	}
	kubeconfig.AuthInfos = map[string]*clientcmdapi.AuthInfo{name: {Token: token.Status.Token}}
	kubeconfig.Contexts[kubeconfig.CurrentContext].AuthInfo = name
	// Beside the administrator's, so that it goes with the lab.
	file, err := os.CreateTemp(filepath.Dir(cluster.Kubeconfig), "kubeconfig-")
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.Name(), clientcmd.WriteToFile(*kubeconfig, file.Name())
}
