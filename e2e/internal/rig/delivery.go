package rig

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/lab"
)

// Deliverer is one replica of `perch delivery-controller`.
type Deliverer struct {
	*lab.Process
	// Kubeconfig is its identity, which has the rights that the chart gives and no others.
	Kubeconfig string
	// Webhook and Metrics are the addresses that it serves.
	Webhook, Metrics string
}

// StartDeliverer starts the delivery controller with further arguments, and waits until it takes requests.
func StartDeliverer(ctx context.Context, cluster *lab.Cluster, binary string, args ...string) (d *Deliverer, err error) {
	roles, err := cluster.Helm(ctx, "template", "perch", Chart(), "--namespace", Namespace, "--show-only", "templates/delivery.yaml",
		"--set", "image.repository=perch,delivery.enabled=true,delivery.replicas=0")
	if err != nil {
		return nil, err
	}
	if _, err := cluster.Kubectl(ctx, roles, "apply", "--server-side", "--validate=false", "-f", "-"); err != nil {
		return nil, err
	}
	d = &Deliverer{}
	if d.Kubeconfig, err = ServiceAccount(ctx, cluster, Namespace, "perch-delivery"); err != nil {
		return nil, err
	}
	for _, address := range []*string{&d.Webhook, &d.Metrics} {
		if *address, err = cluster.FreeAddress(); err != nil {
			return nil, err
		}
	}
	d.Process, err = cluster.Run(lab.Command{
		Name: "perch-delivery", Path: binary, Env: []string{"KUBECONFIG=" + d.Kubeconfig},
		Args: append([]string{"delivery-controller", "--webhook-address", d.Webhook, "--metrics-address", d.Metrics}, args...),
	})
	if err != nil {
		return nil, err
	}
	return d, until(ctx, "the delivery controller", func() (bool, error) {
		code, _ := d.Notify(ctx, "none", "none", "none")
		return code == http.StatusUnauthorized, nil
	})
}

// Notify sends a webhook as GitHub would, and returns the answer's status.
func (d *Deliverer) Notify(ctx context.Context, namespace, name, token string) (int, error) {
	body := []byte(`{"ref": "refs/heads/main"}`)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://%s/hooks/%s/%s", d.Webhook, namespace, name), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	signature := hmac.New(sha256.New, []byte(token))
	signature.Write(body)
	request.Header.Set("X-Hub-Signature-256", "sha256="+hex.EncodeToString(signature.Sum(nil)))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// Deployer returns a ServiceAccount of that name, with every right in its namespace.
func Deployer(namespace string) []client.Object {
	named := metav1.ObjectMeta{Namespace: namespace, Name: "deployer"}
	all := []string{"*"}
	return []client.Object{
		&corev1.ServiceAccount{ObjectMeta: named},
		&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}}},
		&rbacv1.RoleBinding{
			ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: named.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: named.Name}},
		},
	}
}
