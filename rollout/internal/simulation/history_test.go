package simulation

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/loop"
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
	tally
	troubles
	freezer
	shape shape
	// rehearses lets its users ask for rehearsals.
	rehearses bool
	// group is nil for a Service that is released alone.
	group  *group
	random *rand.Rand
	now    time.Time
	// version counts all changes, and watched those that the rollout controller is told of.
	version, watched int
	// lines are written only if told is set. audited adds the checks that are too slow for every history.
	told, audited bool
	lines         []string
	failure       string

	policy     *config.RolloutPolicy
	runs       []*config.RolloutRun
	channel    *config.AlertChannel
	deployment *appsv1.Deployment
	// set takes the place of the Deployment in some shapes, and is otherwise nil.
	set *setModel
	// owned are the sets that the Deployment controls.
	sets, owned []*appsv1.ReplicaSet
	services    []*corev1.Service
	route       *unstructured.Unstructured
	pods        []*pod
	network     network
	// live, cached and listedPods are lists of the above. lastCached is the cache at its last read.
	live, cached, lastCached lists
	listedPods               []corev1.Pod
	// candidates has each run's candidate, even after the run has gone.
	candidates map[types.UID]config.Revision

	sliceLag, gatewayEndpointLag, gatewayRouteLag int
	// faulty is true while users act and faults happen.
	faulty    bool
	crashRate float64
	// firstContact is the analysis's limit on a new candidate's share, or 0 for none.
	firstContact float64
	// seen and wakeAt say when the rollout controller next reconciles. The cluster's own controllers have the like.
	seen, deploymentSeen, podsSeen int
	wakeAt, podsBusyUntil          time.Time
	// loop is nil from a crash until the next reconcile.
	loop *loop.Loop
	// cacheBehind and judging are about the latest reconcile, and lastWritten is the resourceVersion of the latest write.
	cacheBehind, judging                      bool
	lastWritten                               string
	alerter                                   alerter
	downUntil, blindUntil, channelLockedUntil time.Time
	scaledAt, emptyAt, resetAt, twoVersionsAt time.Time
	// downAt has each second that began with Perch down.
	downAt []time.Time
	// thinnedAt is the last scale down to the Deployment's maxUnavailable.
	thinnedAt time.Time
	// slippedAt is when a DaemonSet last started a pod that Perch could not place.
	slippedAt time.Time
	// grewAt is when a set was last growing.
	grewAt time.Time

	lastPromoted              string
	images                    []string
	passed, promoted, cutOver map[string]bool
	// rolledBack has each run with that verdict, and whether the receiver has been told.
	rolledBack map[types.UID]bool
	// outgrown has the runs whose candidate may have more pods than its step asks for.
	outgrown map[types.UID]bool
}

func (s shape) live(seed uint64, told bool) *history { return newHistory(seed).liveAs(s, told) }

func (h *history) liveAs(s shape, told bool) (lived *history) {
	h.reshape(s)
	h.told, lived = told, h
	defer func() {
		if r := recover(); r != nil {
			h.log("%s", debug.Stack())
			h.fail("panic: %v", r)
		}
	}()
	for i := 0; i < 12 || h.set != nil && i < 60; i++ {
		h.step()
	}
	h.faulty = true
	for range 1 + h.random.IntN(6) {
		h.runUser()
		for range []int{0, 1, 3, 8, 15, 30}[h.random.IntN(6)] + h.random.IntN(6) {
			h.step()
			h.checkTick()
		}
		h.lull()
	}
	h.faulty = false
	if h.replicas() == 0 {
		h.scaleTo(2)
	}
	for quiet, ticks := 0, 0; (quiet < 65 || h.now.Before(h.podsBusyUntil)) && ticks < 1500; ticks++ {
		before := h.version
		h.runOperator()
		h.step()
		h.checkTick()
		// An alert is rightly open for as long as a dependency fails.
		if quiet++; h.version != before || h.now.Before(h.blipUntil) {
			quiet = 0
		}
	}
	h.checkRest()
	return h
}

// step lets one tick pass.
func (h *history) step() {
	if h.now = h.now.Add(tick); h.down() {
		h.downAt = append(h.downAt, h.now)
	}
	h.runTrouble()
	h.runFreezer()
	actors := [...]func(*history){
		(*history).runDeployment, (*history).runPods, (*history).runPerch, (*history).runAlerts,
		(*history).runDeployment, (*history).runPods, (*history).runPerch,
	}
	h.random.Shuffle(len(actors), func(i, j int) { actors[i], actors[j] = actors[j], actors[i] })
	for _, act := range actors {
		act(h)
	}
	h.runNetwork()
	h.collectGarbage()
}

// oneIn decides whether a fault happens.
func (h *history) oneIn(n int) bool { return h.faulty && h.random.IntN(n) == 0 }

func newHistory(seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &history{
		tally: tally{histories: 1}, audited: seed%100 == 0, rolledBack: map[types.UID]bool{}, outgrown: map[types.UID]bool{}, candidates: map[types.UID]config.Revision{},
		random: random, now: time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC),
		sliceLag: random.IntN(4), gatewayEndpointLag: random.IntN(3), gatewayRouteLag: random.IntN(3),
		crashRate:    []float64{0, 0.1, 1}[random.IntN(3)],
		firstContact: []float64{0, 0.01}[random.IntN(2)],
		lastPromoted: "v0g", images: []string{"v0g"}, passed: map[string]bool{}, promoted: map[string]bool{"v0g": true}, cutOver: map[string]bool{},
	}
	h.troubles = troubles{hurt: sets.New[string](), acceptedValues: sets.New[string](), copied: map[string]string{}, selector: appLabels()}
	h.freezer = newFreezer(seed)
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
	if random.IntN(2) == 0 {
		h.useSettings()
	}

	h.put(&config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: newPolicy(random)})

	// PagerDuty keeps an alert open until it is resolved, and a webhook does not.
	h.channel = &config.AlertChannel{Spec: []config.AlertChannelSpec{
		{Webhook: &config.WebhookReceiver{}}, {PagerDuty: &config.PagerDutyReceiver{}},
	}[random.IntN(2)]}
	return h
}

func newPolicy(random *rand.Rand) config.RolloutPolicySpec {
	short, approval := config.NewDuration(4*time.Second), random.IntN(5) == 0
	spec := config.RolloutPolicySpec{
		Service: name, HistoryLimit: 1 + random.Int32N(2),
		Timing: config.Timing{Settle: config.NewDuration(settle), Drain: config.NewDuration(time.Second)},
	}
	spec.Watch = config.Watch{For: config.NewDuration(12 * time.Second), OnFault: []config.FaultAction{config.FaultAlert, config.FaultUndo}[random.IntN(2)]}
	spec.Analysis.NoData.After, spec.Analysis.NoData.Then = &metav1.Duration{Duration: 5 * time.Second}, config.NoDataHold
	switch random.IntN(3) {
	case 0:
		spec.Analysis.NoData.Then = config.NoDataRollback
	case 1:
		spec.Analysis.NoData.Then = config.NoDataPromote
	}
	switch random.IntN(3) {
	case 0:
		spec.BlueGreen = &config.BlueGreen{Preview: short, KeepPrevious: short, Approval: approval}
	case 1:
		spec.Canary = &config.Canary{Steps: []config.Step{{Weight: new(10.0), For: short}, {Weight: new(50.0), For: short, Approval: approval}}}
	default:
		match := &config.Match{Headers: []config.NameValue{{Name: "x-preview", Value: "1"}}}
		spec.Canary = &config.Canary{Steps: []config.Step{{Match: match, For: short, Approval: approval}, {Weight: new(100.0), For: short}}}
	}
	return spec
}

func appLabels() map[string]string { return map[string]string{"app": name} }

func userRoute() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"kind": "HTTPRoute", "metadata": map[string]any{"name": name},
		"spec": map[string]any{"rules": []any{map[string]any{"backendRefs": []any{map[string]any{"name": name, "weight": int64(1)}}}}}}}
}

func (h *history) log(format string, args ...any) {
	if h.told && h.failure == "" {
		h.lines = append(h.lines, h.now.Format("04:05 ")+fmt.Sprintf(format, args...))
	}
}

func (h *history) fail(format string, args ...any) {
	if h.failure == "" {
		h.failure, h.failures = h.now.Format("04:05 ")+fmt.Sprintf(format, args...), 1
	}
}
