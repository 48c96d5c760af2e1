package simulation

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/evidence"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/workload"
	"github.com/perch-delivery/perch/rollout/internal/workload/inplace"
)

// lists are the cluster's objects of each kind. A list is nil after a write of its kind, until it is next read.
type lists struct {
	policy    *config.RolloutPolicy
	workloads *workload.Objects
	runs      []config.RolloutRun
	services  []corev1.Service
	sets      []appsv1.ReplicaSet
	routes    []*unstructured.Unstructured
}

// kinds copy one list each, in the order in which the controller reads them.
var kinds = []func(to, from *lists){
	func(to, from *lists) { to.workloads = from.workloads },
	func(to, from *lists) { to.policy = from.policy },
	func(to, from *lists) { to.runs = from.runs },
	func(to, from *lists) { to.services = from.services },
	func(to, from *lists) { to.sets = from.sets },
	func(to, from *lists) { to.routes = from.routes },
}

// list brings the API server's lists, or the cache's, up to date. The cache trims its objects as the real one does.
func (h *history) list(l *lists) lists {
	cached := l == &h.cached
	if l.workloads == nil {
		switch w := h.workload().(type) {
		case *appsv1.Deployment:
			l.workloads = &workload.Objects{Deployments: values([]*appsv1.Deployment{w}, cached)}
		case *appsv1.StatefulSet:
			l.workloads = &workload.Objects{StatefulSets: values([]*appsv1.StatefulSet{w}, cached)}
		case *appsv1.DaemonSet:
			l.workloads = &workload.Objects{DaemonSets: values([]*appsv1.DaemonSet{w}, cached), Nodes: h.nodes()}
		}
	}
	if l.runs == nil {
		l.runs = values(h.runs, cached)
	}
	if l.services == nil {
		l.services = values(h.services, cached)
	}
	if l.sets == nil {
		l.sets = values(h.sets, cached)
	}
	if l.routes == nil && h.shape == routed {
		l.routes = []*unstructured.Unstructured{h.route}
	}
	l.policy = h.policy
	return *l
}

// ReadCached now and then reads a cache in which some kinds are still as they were at the last read.
func (h *history) ReadCached(context.Context, types.NamespacedName) (*decide.Snapshot, error) {
	read := h.list(&h.cached)
	if h.cacheBehind = h.oneIn(12); h.cacheBehind {
		h.staleReads++
		for _, copyKind := range kinds {
			if h.random.IntN(2) == 0 {
				copyKind(&read, &h.lastCached)
			}
		}
	} else {
		h.lastCached = read
	}
	return h.snapshot(read, nil), nil
}

// ReadLive now and then lets the cluster move on between two of its requests.
func (h *history) ReadLive(_ context.Context, _ types.NamespacedName, cached *decide.Snapshot) (*decide.Snapshot, error) {
	h.cacheBehind = false
	before := h.list(&h.live)
	if !h.oneIn(12) {
		return h.snapshot(before, cached), nil
	}
	h.staleReads++
	h.log("perch: the cluster moves during a read")
	h.moveOn()
	read := h.list(&h.live)
	for _, copyKind := range kinds[:1+h.random.IntN(len(kinds))] {
		copyKind(&read, &before)
	}
	return h.snapshot(read, cached), nil
}

// snapshot adds what is never cached: pods, endpoints and configuration. In a run, a second read keeps the first one's pods.
func (h *history) snapshot(read lists, earlier *decide.Snapshot) *decide.Snapshot {
	s := &decide.Snapshot{}
	s.Now, s.Policy, s.Gone = h.now, read.policy, read.policy == nil
	if read.workloads != nil {
		s.Workloads = *read.workloads
	}
	s.Workloads.ReplicaSets, s.Network.Services, s.Network.Routes = read.sets, read.services, read.routes
	s.Freezes = h.freezes
	if s.Gone {
		s.Policy = &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	}
	s.SetRuns(read.runs)
	if h.group != nil && s.InGroup() {
		s.Neighbours = h.group.seenBy(h)
	}
	if earlier != nil && s.MayReusePods(earlier) {
		s.Workloads.Pods, s.Network.Slices = earlier.Workloads.Pods, earlier.Network.Slices
	} else if s.Busy() {
		if h.listedPods == nil {
			h.listedPods = make([]corev1.Pod, len(h.pods))
			for i, p := range h.pods {
				h.listedPods[i] = p.Pod
			}
		}
		s.Workloads.Pods, s.Network.Slices = h.listedPods, h.slices().asSlices()
	}
	if driver, ok := s.Workload().(*inplace.Driver); ok && driver.ReadsRevisions() {
		s.Workloads.Revisions = h.set.revisions
	}
	if len(h.configMaps) > 0 && s.Workload().ReadsConfig(workload.ConfigMap) {
		s.Workloads.ConfigMaps = values(h.configMaps, false)
	}
	return s
}

func (h *history) Forget(types.NamespacedName) { h.judging = false }

// Follow is the analysis. It knows each version's quality, and answers as the real one would.
func (h *history) Follow(_ types.NamespacedName, uid types.UID, question evidence.Request) evidence.Result {
	h.judging = !question.Promoted || h.now.Before(h.blipUntil.Add(tick))
	switch {
	case question.Survey:
		return evidence.Result{Verdict: evidence.Prepared, Limit: h.firstContact, Rate: 10, Survey: &config.Survey{Own: config.Sighting{Requests: 100}, ErrorsVisible: true}}
	case question.Step == 0:
		return evidence.Result{Verdict: evidence.Prepared, Limit: h.firstContact}
	case question.Promoted && (h.qualityOf(*h.policy.Status.Accepted) == failing || h.now.Before(h.blipUntil)):
		return evidence.Result{Verdict: evidence.Suspect, Reason: "Errors", Check: "compare.errors", Message: "requests fail", Step: 1}
	case question.Promoted:
		return evidence.Result{Verdict: evidence.Pass, Step: 1}
	}
	q, withdrawn := h.qualityOf(h.candidates[uid]), !question.Withdrawn.IsZero()
	switch {
	case h.now.Sub(question.Since) < 2*time.Second:
		return evidence.Result{Verdict: evidence.Pending, Step: question.Step}
	case h.now.Before(h.blindUntil):
		return evidence.Result{Verdict: evidence.Unavailable, Reason: "PrometheusDown"}
	case withdrawn && question.Restored.IsZero(), !withdrawn && h.doubtful(question, q):
		return evidence.Result{Verdict: evidence.Suspect, Reason: "Errors", Message: "requests fail"}
	case q == failing:
		return evidence.Result{Verdict: evidence.Fail, Reason: "Errors", Message: "it fails"}
	case withdrawn:
		return evidence.Result{Verdict: evidence.Cleared, Message: "stable failed too"}
	case q == unused:
		return evidence.Result{Verdict: evidence.NoData, Reason: "NoRequests", Message: "it has no requests"}
	}
	return evidence.Result{Verdict: evidence.Pass, Step: question.Step}
}

// doubtful reports whether a failure may be a dependency's. It may with all traffic on the candidate, or where the metrics cannot tell pods apart.
func (h *history) doubtful(question evidence.Request, q byte) bool {
	return (question.Share == 1 || h.shape != routed && h.firstContact > 0) && (q == failing || h.now.Before(h.blipUntil))
}
