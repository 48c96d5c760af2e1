// Package install tests Perch's chart, from installing it to removing it. That needs a lab of its own.
package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

// namespace is not the usual one, so that nothing can rely on that.
const namespace = "delivery"

var (
	cluster *lab.Cluster
	binary  string
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "perch-install-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary, err = rig.Build(context.Background(), dir); err != nil {
		return err
	}
	if cluster, err = lab.Start(context.Background(), lab.Options{LogDir: os.Getenv("PERCH_LAB_LOGS")}); err != nil {
		return err
	}
	defer cluster.Stop()
	m.Run()
	return nil
}

// A result is what a command printed, and how it ended.
type result struct {
	t   *testing.T
	out string
	err error
}

func (r result) succeeds(saying ...string) string {
	r.t.Helper()
	if r.err != nil {
		r.t.Fatalf("%v\n%s", r.err, r.out)
	}
	says(r.t, r.out, saying...)
	return r.out
}

func (r result) fails(saying ...string) {
	r.t.Helper()
	if r.err == nil {
		r.t.Fatalf("it succeeded:\n%s", r.out)
	}
	says(r.t, r.out, saying...)
}

func says(t *testing.T, out string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(out, want) {
			t.Fatalf("want %q in:\n%s", want, out)
		}
	}
}

func perch(t *testing.T, args ...string) result {
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+cluster.Kubeconfig)
	out, err := cmd.CombinedOutput()
	return result{t, string(out), err}
}

func kubectl(t *testing.T, args ...string) result {
	out, err := cluster.Kubectl(t.Context(), "", args...)
	return result{t, out, err}
}

func helm(t *testing.T, args ...string) result {
	out, err := cluster.Helm(t.Context(), append(args, "--namespace", namespace)...)
	return result{t, out, err}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// get reads an object afresh.
func get[T any, P interface {
	*T
	client.Object
}](t *testing.T, namespace, name string) P {
	t.Helper()
	obj := P(new(T))
	must(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, obj))
	return obj
}

func eventually(t *testing.T, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s:\n%s", what, kubectl(t, "get", "perch,deployments,pods", "-A").out)
		}
	}
}
