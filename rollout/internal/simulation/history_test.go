package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/stamp"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

var (
	histories = flag.Uint64("histories", 3000, "how many histories to run")
	firstSeed = flag.Uint64("seed", 0, "the first history's seed")
)

const (
	namespace, name = "shop", "app"
	tick            = time.Second
	settle          = 3 * time.Second
	// preStop outlasts the lags, as it must for any rolling update to lose no request.
	preStop = 8 * time.Second
)

// history is one seeded life of a guarded Service.
type history struct {
	random  *rand.Rand
	now     time.Time
	version int
	lines   []string
	failure string

	policy     *config.RolloutPolicy
	runs       []*config.RolloutRun
	deployment *appsv1.Deployment
	sets       []*appsv1.ReplicaSet
	services   []*corev1.Service
	route      *unstructured.Unstructured
	pods       []*pod
	network    network

	sliceLag, gatewayEndpointLag, gatewayRouteLag int
	// faulty is true while users act and faults happen.
	faulty    bool
	crashRate float64
	// seen and wakeAt say when the controller next makes a pass.
	seen                          int
	wakeAt, downUntil, blindUntil time.Time
	scaledAt, emptyAt, resetAt    time.Time

	lastPromoted              string
	images                    []string
	passed, promoted, cutOver map[string]bool
}

func TestHistories(t *testing.T) {
	const shards = 8
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + shard; seed < *firstSeed+*histories; seed += shards {
				if h := live(seed); h.failure != "" {
					t.Fatalf("seed %d: %s\n%s", seed, h.failure, strings.Join(h.lines[max(0, len(h.lines)-60):], "\n"))
				}
			}
		})
	}
}

func live(seed uint64) *history {
	h := newHistory(seed)
	h.run(12)
	h.faulty = true
	for range 1 + h.random.IntN(6) {
		h.runUser()
		for range []int{0, 1, 3, 8, 15, 30}[h.random.IntN(6)] + h.random.IntN(6) {
			h.run(1)
			h.checkTick()
		}
	}
	h.faulty = false
	if workload.Replicas(h.deployment) == 0 {
		h.scaleTo(2)
	}
	for quiet, ticks := 0, 0; quiet < 65 && ticks < 500; ticks++ {
		before := h.version
		h.run(1)
		h.checkTick()
		if quiet++; h.version != before {
			quiet = 0
		}
	}
	h.checkRest()
	return h
}

func (h *history) run(ticks int) {
	for range ticks {
		h.now = h.now.Add(tick)
		actors := []func(){h.runDeployment, h.runPods, h.runPerch, h.runDeployment, h.runPods, h.runPerch}
		h.random.Shuffle(len(actors), func(i, j int) { actors[i], actors[j] = actors[j], actors[i] })
		for _, act := range actors {
			act()
		}
		h.runNetwork()
		for _, run := range h.runs {
			if slices.Equal(run.Finalizers, []string{stamp.AlertFinalizer}) { // The alert controller's part.
				edit(h, run, func(run *config.RolloutRun) { run.Finalizers = nil })
			}
			if run.Spec.Policy.BlueGreen != nil && run.Status.ServingStep == 2 {
				h.cutOver[imageOf(run.Spec.Candidate.Template)] = true
			}
		}
	}
}

func newHistory(seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &history{
		random: random, now: time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC),
		sliceLag: random.IntN(4), gatewayEndpointLag: random.IntN(3), gatewayRouteLag: random.IntN(3),
		crashRate:    []float64{0, 0.1, 1}[random.IntN(3)],
		lastPromoted: "v0g", images: []string{"v0g"}, passed: map[string]bool{}, promoted: map[string]bool{"v0g": true}, cutOver: map[string]bool{},
	}
	budget := [][2]string{{"25%", "25%"}, {"1", "0"}, {"0", "1"}, {"100%", "0"}}[random.IntN(4)]
	h.put(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name, Generation: 1}, Spec: appsv1.DeploymentSpec{
		Replicas: new([]int32{1, 2, 4, 9}[random.IntN(4)]), Selector: &metav1.LabelSelector{MatchLabels: appLabels()},
		RevisionHistoryLimit: new(int32(10 * random.IntN(2))), ProgressDeadlineSeconds: new(int32(30)),
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.Parse(budget[0])), MaxUnavailable: new(intstr.Parse(budget[1]))}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabels()}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "v0g"}}}},
	}})
	h.put(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Selector: appLabels(), Ports: []corev1.ServicePort{{Port: 80}}}})
	h.put(userRoute())

	short := config.NewDuration(4 * time.Second)
	spec := config.RolloutPolicySpec{Service: name, HistoryLimit: 2, Timing: config.Timing{Settle: config.NewDuration(settle), Drain: config.NewDuration(time.Second)}}
	switch random.IntN(3) {
	case 0:
		spec.BlueGreen = &config.BlueGreen{Preview: short, KeepPrevious: short}
	case 1:
		spec.Canary = &config.Canary{Steps: []config.Step{{Weight: new(10.0), For: short}, {Weight: new(50.0), For: short}}}
	default:
		match := &config.Match{Headers: []config.NameValue{{Name: "x-preview", Value: "1"}}}
		spec.Canary = &config.Canary{Steps: []config.Step{{Match: match, For: short}, {Weight: new(100.0), For: short}}}
	}
	h.put(&config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
	return h
}

func appLabels() map[string]string { return map[string]string{"app": name} }

func userRoute() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"kind": "HTTPRoute", "metadata": map[string]any{"name": name},
		"spec": map[string]any{"rules": []any{map[string]any{"backendRefs": []any{map[string]any{"name": name, "weight": int64(1)}}}}}}}
}

func (h *history) log(format string, args ...any) {
	if h.failure == "" {
		h.lines = append(h.lines, h.now.Format("04:05 ")+fmt.Sprintf(format, args...))
	}
}

func (h *history) fail(format string, args ...any) {
	if h.failure == "" {
		h.failure = h.now.Format("04:05 ") + fmt.Sprintf(format, args...)
	}
}
