package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// settle lets the last passes end, and the controller notice that they have.
const settle = 12 * time.Second

func (b *bench) measureIdle(ctx context.Context) error {
	b.progress("idle")
	if err := sleep(ctx, settle); err != nil {
		return err
	}
	began := time.Now()
	readings, err := b.watchIdle(ctx)
	if err != nil {
		return err
	}
	requests, err := b.APIRequests(began)
	if err != nil {
		return err
	}
	var leases, others int
	for _, r := range requests {
		switch {
		case r.Object.Resource == "leases":
			leases++
		case r.Verb != "watch":
			if others++; others <= 10 {
				b.progress("while idle: %s", r)
			}
		}
	}
	if leases == 0 {
		return errors.New("the audit log shows no renewal of the lease, so it would show nothing else either")
	}
	b.target("idle: API requests but watches and leases", fmt.Sprintf("%d in %s, beside %d for the lease", others, b.idle, leases), "0", others == 0)
	median, most := readings[len(readings)/2], readings[len(readings)-1]
	b.target("idle: resident memory", fmt.Sprintf("at most %.0f MiB: %.0f anonymous, %.0f of files; median %.0f", most["VmRSS"], most["RssAnon"], most["RssFile"], median["VmRSS"]),
		"under 100 MiB", most["VmRSS"] < 100)
	m, err := b.memory()
	b.figure("peak memory while attaching", "%.0f MiB", m["VmHWM"])
	return err
}

// watchIdle gives the resident memory at each second, in order of size. Perch's own metrics are scraped meanwhile.
func (b *bench) watchIdle(ctx context.Context) (readings []map[string]float64, err error) {
	for i, began := 0, time.Now(); i == 0 || time.Since(began) < b.idle; i++ {
		if i%30 == 0 {
			families, err := scrapeMetrics(ctx, "http://"+b.metricsAddress)
			if n := len(families["perch_policy_state"].GetMetric()); err != nil || n != b.policies {
				return nil, errors.Join(err, fmt.Errorf("the controller's metrics show %d of %d policies", n, b.policies))
			}
		}
		if err := b.stir(ctx, i); err != nil {
			return nil, err
		}
		m, err := b.memory()
		if err != nil {
			return nil, err
		}
		readings = append(readings, m)
	}
	slices.SortFunc(readings, func(a, b map[string]float64) int { return cmp.Compare(a["VmRSS"], b["VmRSS"]) })
	return readings, nil
}

// stir changes things that are none of Perch's business, and takes a second over it.
func (b *bench) stir(ctx context.Context, i int) error {
	i %= otherDeployments
	other, patch := objectMeta(i, fmt.Sprint("other", i)), fmt.Appendf(nil, `{"metadata":{"annotations":{"seen":"%d"}}}`, time.Now().Unix())
	for _, obj := range []client.Object{
		&corev1.Secret{ObjectMeta: other}, &corev1.ConfigMap{ObjectMeta: other}, &corev1.Pod{ObjectMeta: other},
		&appsv1.Deployment{ObjectMeta: objectMeta(i, fmt.Sprint("unguarded", i))},
	} {
		if err := b.Client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
	}
	return sleep(ctx, time.Second)
}

var kilobytes = regexp.MustCompile(`(\w+):\s+(\d+) kB`)

// memory is what the kernel says of the controller, in MiB.
func (b *bench) memory() (map[string]float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.controller.PID()))
	sizes := map[string]float64{}
	for _, match := range kilobytes.FindAllStringSubmatch(string(status), -1) {
		kB, _ := strconv.ParseFloat(match[2], 64) // It matched digits.
		sizes[match[1]] = kB / 1024
	}
	if err == nil && sizes["VmRSS"] == 0 {
		err = fmt.Errorf("the controller has ended; see %s", b.controller.LogPath)
	}
	return sizes, err
}
