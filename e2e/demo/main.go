// Command demo releases a good version, a failing one and a slow one in a lab. With -stay it leaves the lab up instead.
// Arguments after -- go to the controller.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/e2e/sourcetest"
)

const (
	namespace = "default"
	rate      = 100
	// longestStay bounds `make lab`, and its load.
	longestStay = 8 * time.Hour
)

const policy = `apiVersion: perch.delivery/v1alpha1
kind: RolloutPolicy
metadata: {name: checkout}
spec:
  service: checkout
  # The rest is optional. It makes the demo quicker than the defaults.
  canary:
    steps: [{weight: 10, for: 12s}, {weight: 25, for: 12s}, {weight: 50, for: 12s}]
  timing: {settle: 2s, drain: 2s}
  analysis: {compare: {latency: {warmup: 3s}}}
`

func main() {
	stay := flag.Bool("stay", false, "leave the lab up to be played with, until Ctrl-C")
	deliver := flag.Bool("delivery", true, "with -stay, also run the delivery controller, a Git server and a Delivery")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *stay, *deliver, flag.Args())
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, stay, deliver bool, controllerFlags []string) error {
	heading("Starting etcd, Kubernetes, Traefik, Prometheus and Perch on loopback. The first time also installs them.")
	cluster, err := rig.StartWithController(ctx, lab.Options{}, controllerFlags...)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	load, err := cluster.Serve(ctx, namespace, rate, longestStay)
	if err != nil {
		return err
	}
	heading("Service checkout runs 4 pods of demo:v1 at %d requests a second. Attaching this policy:", rate)
	fmt.Print(policy)
	if err := cluster.Attach(ctx, namespace, policy); err != nil {
		return err
	}
	address, err := cluster.FreeAddress()
	if err != nil {
		return err
	}
	if _, err := cluster.RunPerch("dashboard", cluster.Kubeconfig, "dashboard", "--listen", address); err != nil {
		return err
	}
	heading("The dashboard is at http://%s", address)
	if stay {
		return invite(ctx, cluster, deliver)
	}
	if err := show(ctx, cluster, load, 1, "demo:v2", "A good release", promotedAfterLatency); err != nil {
		return err
	}
	if err := show(ctx, cluster, load, 2, "demo:v3-errors50", "A bad release, which fails half its requests", rolledBackBy("compare.errors")); err != nil {
		return err
	}
	if err := show(ctx, cluster, load, 3, "demo:v4-slow200ms", "A slow release, which takes 200 ms longer", rolledBackBy("compare.latency")); err != nil {
		return err
	}
	heading("$ perch status checkout")
	return perch(ctx, cluster, "status", "checkout").Run()
}

// show releases an image while `perch status --watch` runs, and fails if the outcome is not the one announced.
func show(ctx context.Context, cluster *rig.Cluster, load *lab.Traffic, number int, image, title string, check func(*config.RolloutRun) error) error {
	heading("%s\n$ kubectl set image deployment/checkout app=%s\n$ perch status checkout --watch", title, image)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	watch := perch(watching, cluster, "status", "checkout", "--watch")
	if err := watch.Start(); err != nil {
		return err
	}
	began := time.Now()
	run, err := cluster.Release(ctx, namespace, image, number)
	stopWatching()
	_ = watch.Wait() // It has just been told to end.
	if err != nil {
		return err
	}
	requests := load.Requests().Since(began)
	heading("%s after %s. Of %d requests, %d failed.", run.Status.Phase, time.Since(began).Round(time.Second), len(requests), len(requests.Failures()))
	if err := check(run); err != nil {
		return fmt.Errorf("%s %w: %s", image, err, run.Status.Message)
	}
	return nil
}

func promotedAfterLatency(run *config.RolloutRun) error {
	if run.Status.Phase != config.PhasePromoted {
		return errors.New("should have been promoted")
	}
	if m := run.Status.Measurements; m != nil {
		for _, check := range m.Checks {
			if check.Name == "compare.latency" && check.State == config.CheckPassing {
				heading("Latency was compared first: %s.", check.Message)
				return nil
			}
		}
	}
	return errors.New("was promoted before its latency had been compared")
}

func rolledBackBy(check string) func(*config.RolloutRun) error {
	return func(run *config.RolloutRun) error {
		if run.Status.Phase != config.PhaseRolledBack || run.Status.Verdict.Check != check {
			return fmt.Errorf("should have been rolled back by %s", check)
		}
		return nil
	}
}

func invite(ctx context.Context, cluster *rig.Cluster, deliver bool) error {
	kubectl, err := lab.Program(ctx, "kubectl")
	if err != nil {
		return err
	}
	var commitToTry string
	if deliver {
		git, err := sourcetest.StartGit(cluster.Dir())
		if err != nil {
			return err
		}
		defer git.Close()
		if commitToTry, err = startDelivery(ctx, cluster, git); err != nil {
			return err
		}
	}
	heading("The lab is up until Ctrl-C. In another terminal:")
	fmt.Printf(`export KUBECONFIG=%q PATH=%q:%q:"$PATH"

kubectl set image deployment/checkout app=demo:v2             # promoted
perch status checkout --watch
kubectl set image deployment/checkout app=demo:v3-errors5     # rolled back
kubectl set image deployment/checkout app=demo:v4-slow200ms   # rolled back
kubectl set image deployment/checkout app=demo:v5-crash       # rolled back
perch undo checkout
kubectl get rolloutruns
%s
Prometheus is at %s, and the programs' logs are in %s
`, cluster.Kubeconfig, filepath.Dir(cluster.Binary), filepath.Dir(kubectl), commitToTry, cluster.PrometheusURL, cluster.LogDir)
	select {
	case <-ctx.Done():
	case <-time.After(longestStay):
	}
	return nil
}

func perch(ctx context.Context, cluster *rig.Cluster, args ...string) *exec.Cmd {
	cmd := cluster.Perch(ctx, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

func heading(format string, args ...any) { fmt.Printf("\n"+format+"\n\n", args...) }
