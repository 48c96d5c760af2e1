// Command rollback measures what a release costs under a one-line policy, with Prometheus at its usual scrape intervals.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
	"github.com/perch-delivery/perch/e2e/lab"
)

const policy = "{apiVersion: perch.delivery/v1alpha1, kind: RolloutPolicy, metadata: {name: checkout}, spec: {service: checkout, analysis: {source: %s}}}"

// maxLoad is how many requests a second a small machine can serve.
const maxLoad = 2000

// trial is one kind of release. Its runs go at once, as far as maxLoad allows, each in a namespace of its own.
type trial struct {
	name, image, source string
	rate                float64
	ends                config.Phase
}

var trials = []trial{
	{"broken", "demo:v2-errors50", "default", 100, config.PhaseRolledBack},
	{"broken-indirect", "demo:v2-errors50", "indirect", 100, config.PhaseRolledBack},
	{"busy", "demo:v2-errors50", "default", 2000, config.PhaseRolledBack},
	{"slow", "demo:v2-slow75ms", "default", 100, config.PhaseRolledBack},
	{"quiet", "demo:v2", "default", 2, config.PhasePromoted},
}

type settings struct {
	runs             int
	scrape, throttle time.Duration
}

func main() {
	var s settings
	flag.IntVar(&s.runs, "runs", 5, "releases of each kind")
	flag.DurationVar(&s.scrape, "scrape", 30*time.Second, "Prometheus's scrape interval")
	flag.DurationVar(&s.throttle, "throttle", 0, "least time between Traefik's reloads; 100ms if 0")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := s.measure(ctx, slices.DeleteFunc(trials, func(t trial) bool { return flag.NArg() > 0 && !slices.Contains(flag.Args(), t.name) }))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rollback:", err)
		os.Exit(1)
	}
}

func (s settings) measure(ctx context.Context, trials []trial) error {
	cluster, err := rig.StartWithController(ctx, lab.Options{GatewayThrottle: s.throttle, ScrapeInterval: s.scrape})
	if err != nil {
		return err
	}
	defer cluster.Stop()
	indirect := rig.Source("indirect", cluster.PrometheusURL)
	indirect.Spec.PrometheusOnly = true
	if err := cluster.Create(ctx, indirect); err != nil {
		return err
	}
	// The busy trials take turns, since the machine is small. The quiet one runs beside them.
	var busy, quiet errgroup.Group
	busy.SetLimit(1)
	for _, t := range slices.Backward(trials) {
		group := &busy
		if t.rate < 10 {
			group = &quiet
		}
		group.Go(func() error { return s.run(ctx, cluster, t) })
	}
	if err := busy.Wait(); err != nil {
		return err
	}
	return quiet.Wait()
}

// outcome is that of one release. The times are in seconds.
type outcome struct{ failed, steps, firstTraffic, whole float64 }

func (s settings) run(ctx context.Context, cluster *rig.Cluster, t trial) error {
	outcomes := make([]outcome, s.runs)
	var group errgroup.Group
	group.SetLimit(int(maxLoad / t.rate))
	for i := range outcomes {
		group.Go(func() (err error) {
			// The releases begin at evenly spread moments between two scrapes, after two that show the traffic.
			outcomes[i], err = release(ctx, cluster, t, fmt.Sprint(t.name, i), 2*s.scrape+s.scrape*time.Duration(i)/time.Duration(s.runs))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", t.name, err)
	}
	fmt.Printf("%s: %s at %g requests a second, with %s scrapes\n", t.name, t.image, t.rate, s.scrape)
	show := func(what string, of func(outcome) float64) {
		var values []float64
		for _, o := range outcomes {
			values = append(values, of(o))
		}
		slices.Sort(values)
		fmt.Printf("  %s: median %.0f of %.0f\n", what, values[len(values)/2], values)
	}
	show("failed requests", func(o outcome) float64 { return o.failed })
	show("steps begun", func(o outcome) float64 { return o.steps })
	show("seconds until the candidate's traffic first stopped", func(o outcome) float64 { return o.firstTraffic })
	show("seconds until the run ended", func(o outcome) float64 { return o.whole })
	return nil
}

func release(ctx context.Context, cluster *rig.Cluster, t trial, namespace string, after time.Duration) (outcome, error) {
	load, err := cluster.Serve(ctx, namespace, t.rate, time.Hour)
	if err != nil {
		return outcome{}, err
	}
	defer load.Stop()
	if err := cluster.Attach(ctx, namespace, fmt.Sprintf(policy, t.source)); err != nil {
		return outcome{}, err
	}
	select {
	case <-ctx.Done():
	case <-time.After(after):
	}
	began := time.Now()
	run, err := cluster.Release(ctx, namespace, t.image, 1)
	if err != nil {
		return outcome{}, err
	}
	if run.Status.Phase != t.ends {
		return outcome{}, fmt.Errorf("the run in %s was %s: %s", namespace, run.Status.Phase, run.Status.Message)
	}
	requests := load.Requests().Since(began)
	return outcome{float64(len(requests.Failures())), float64(run.Status.Step), firstTraffic(requests).Seconds(), run.Status.EndedAt.Sub(began).Seconds()}, nil
}

// firstTraffic is the time from the candidate's first request to its last before a gap of ten seconds.
func firstTraffic(requests lab.Requests) time.Duration {
	var first, last time.Time
	for _, r := range requests {
		switch {
		case r.Version != "v2":
		case first.IsZero():
			first, last = r.Start, r.Start
		case r.Start.Sub(last) >= 10*time.Second:
			return last.Sub(first)
		default:
			last = r.Start
		}
	}
	return last.Sub(first)
}
