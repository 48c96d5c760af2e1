// Command peers gives one broken release to Perch, Flagger and Argo Rollouts in one lab, and counts the requests that fail.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

const (
	rate     = 100
	patience = 15 * time.Minute
	// drain is how long failed requests are still counted after a verdict, until the gateway has followed it.
	drain = 5 * time.Second
)

type settings struct {
	runs   int
	scrape time.Duration
}

func main() {
	var s settings
	flag.IntVar(&s.runs, "runs", 5, "broken releases for each contender")
	flag.DurationVar(&s.scrape, "scrape", 30*time.Second, "Prometheus's scrape interval")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := s.measure(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func (s settings) measure(ctx context.Context) error {
	if err := checkIsolated(); err != nil {
		return err
	}
	programs, err := findPrograms()
	if err != nil {
		return err
	}
	cluster, err := rig.StartWithController(ctx, lab.Options{ScrapeInterval: s.scrape})
	if err != nil {
		return err
	}
	defer cluster.Stop()
	if err := programs.start(ctx, cluster); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(2) // More load than that would slow a small machine.
	for _, c := range contenders(cluster.PrometheusURL) {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), c.name) {
			group.Go(func() error { return s.try(ctx, cluster, c) })
		}
	}
	return group.Wait()
}

// checkIsolated refuses to run on a real network, since the peers listen on every address and cannot be told otherwise.
func checkIsolated() error {
	interfaces, err := net.Interfaces()
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		return errors.New("the peers listen on every address, so this needs a network with loopback alone: run make bench-peers")
	}
	return err
}

// try makes the broken releases, and beside them a healthy one. Settings that roll back every release would prove nothing.
func (s settings) try(ctx context.Context, cluster *rig.Cluster, c contender) error {
	healthy, err := deploy(ctx, cluster, c, c.name+"-healthy")
	if err != nil {
		return err
	}
	defer healthy.load.Stop()
	var group errgroup.Group
	group.Go(func() error { return healthy.release(ctx, "demo:v2", 2*s.scrape) })
	failed, seconds := make([]int, s.runs), make([]int, s.runs)
	for i := range s.runs {
		group.Go(func() error {
			a, err := deploy(ctx, cluster, c, fmt.Sprint(c.name, i))
			if err != nil {
				return err
			}
			defer a.load.Stop()
			// The releases begin at evenly spread moments between two scrapes, after two that show the traffic.
			if err := a.release(ctx, "demo:v2-errors50", 2*s.scrape+s.scrape*time.Duration(i)/time.Duration(s.runs)); err != nil {
				return err
			}
			failed[i], seconds[i], err = a.awaitRollback(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	if rolledBack, err := healthy.rolledBack(ctx); err != nil || rolledBack {
		return errors.Join(fmt.Errorf("%s did not keep a healthy release", c.name), err)
	}
	slices.Sort(failed)
	slices.Sort(seconds)
	fmt.Printf("%s, with %s scrapes: median %d of %v failed requests, median %d of %v seconds to the rollback\n",
		c.name, s.scrape, failed[s.runs/2], failed, seconds[s.runs/2], seconds)
	return nil
}

// app is the lab's app under one contender, in a namespace of its own.
type app struct {
	contender
	cluster   *rig.Cluster
	namespace string
	load      *lab.Traffic
	began     time.Time
}

func deploy(ctx context.Context, cluster *rig.Cluster, c contender, namespace string) (*app, error) {
	a, objects := &app{contender: c, cluster: cluster, namespace: namespace}, lab.NewApp(namespace, "demo:v1")
	if err := cluster.CreateNamespace(ctx, namespace); err != nil {
		return nil, err
	}
	manifests, err := c.manifests(objects)
	if err != nil {
		return nil, err
	}
	if _, err := cluster.Kubectl(ctx, manifests, "-n", namespace, "apply", "-f", "-"); err != nil {
		return nil, err
	}
	if err := rig.Until(ctx, c.name+" to be ready", patience, func() (bool, error) { return a.is(ctx, c.ready) }); err != nil {
		return nil, err
	}
	a.load, err = cluster.LoadWhenServed(ctx, lab.Load{Host: objects.Host, Rate: rate, MaxDuration: time.Hour})
	return a, err
}

func (a *app) release(ctx context.Context, image string, after time.Duration) error {
	sleep(ctx, after)
	a.began = time.Now()
	_, err := a.cluster.Kubectl(ctx, "", "-n", a.namespace, "set", "image", "deployment/checkout", "app="+image)
	return err
}

func (a *app) rolledBack(ctx context.Context) (bool, error) { return a.is(ctx, a.rejected) }

func (a *app) awaitRollback(ctx context.Context) (failed, seconds int, err error) {
	err = rig.Until(ctx, "a rollback in "+a.namespace, patience, func() (bool, error) { return a.rolledBack(ctx) })
	seconds = int(time.Since(a.began).Seconds())
	sleep(ctx, drain)
	return len(a.load.Requests().Since(a.began).Failures()), seconds, err
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
