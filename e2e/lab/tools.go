package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Kubectl runs kubectl as the administrator and returns all that it printed. An error includes that output and wraps
// the *exec.ExitError. Pass --kubeconfig to be someone else.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	return c.tool(ctx, "kubectl", stdin, args)
}

// Helm runs Helm 4, as Kubectl runs kubectl.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	return c.tool(ctx, "helm", "", args)
}

// Helm3 runs Helm 3, as Kubectl runs kubectl.
func (c *Cluster) Helm3(ctx context.Context, args ...string) (string, error) {
	return c.tool(ctx, "helm3", "", args)
}

func (c *Cluster) tool(ctx context.Context, name, stdin string, args []string) (string, error) {
	path, err := Program(ctx, name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(c.environment(), "GOGC=400")
	cmd.Stdin, cmd.SysProcAttr, cmd.WaitDelay = strings.NewReader(stdin), childAttributes(), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out), err
}

// environment points a child at the lab, and away from the user's own clusters, settings and caches.
func (c *Cluster) environment() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"KUBE", "HELM_", "ETCD_", "TRAEFIK_"}, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	return append(inherited,
		"KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+c.path("kube-cache"), "KUBERC=off",
		"HELM_CACHE_HOME="+c.path("helm"), "HELM_CONFIG_HOME="+c.path("helm"), "HELM_DATA_HOME="+c.path("helm"))
}
