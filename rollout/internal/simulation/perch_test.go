package simulation

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/judge"
	"github.com/perch-delivery/perch/rollout/internal/decide"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

func (h *history) observe() *decide.World {
	w := &decide.World{
		Now: h.now, Policy: h.policy, Runs: values(h.runs), Deployments: []appsv1.Deployment{*h.deployment},
		Services: values(h.services), ReplicaSets: values(h.sets), Routes: []*unstructured.Unstructured{h.route}, SourceExists: true,
	}
	if h.policy == nil {
		w.Policy, w.Gone = &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, true
	}
	if w.Busy() {
		w.Slices = h.slices().asSlices()
		for _, p := range h.pods {
			w.Pods = append(w.Pods, p.Pod)
		}
	}
	if question, asked := decide.Question(w); asked {
		w.Judgement = judge.Result{Verdict: judge.Pass, Step: question.Step}
		switch {
		case h.now.Sub(question.Since) < 2*time.Second:
			w.Judgement.Verdict = judge.Pending
		case h.now.Before(h.blindUntil):
			w.Judgement = judge.Result{Verdict: judge.Unavailable, Reason: "PrometheusDown"}
		case quality(imageOf(w.Run().Spec.Candidate.Template)) == failing:
			w.Judgement = judge.Result{Verdict: judge.Fail, Reason: "Errors", Message: "it fails"}
		}
	}
	return w
}

// runPerch is the controller: it makes passes when something has changed, or when it asked to be woken.
func (h *history) runPerch() {
	for range 4 {
		if h.now.Before(h.downUntil) || h.version == h.seen && h.now.Before(h.wakeAt) {
			return
		}
		world := h.observe()
		plan := decide.Decide(world)
		h.seen, h.wakeAt = h.version, h.now.Add(time.Hour)
		if world.Judgement.Verdict != "" {
			h.wakeAt = h.now.Add(tick) // Each scrape wakes it.
		} else if plan.Recheck > 0 {
			h.wakeAt = h.now.Add(plan.Recheck)
		}
		if plan.Writes() {
			h.wakeAt = h.now
			h.act(plan)
		}
	}
}

// act writes as the controller does. Before each write the cluster may move on, and after it the controller may die.
func (h *history) act(plan decide.Plan) {
	own := map[string]string{} // The versions that this plan's status writes made, by the version before.
	var statuses []client.Object
	if plan.Run != nil {
		statuses = append(statuses, plan.Run)
	}
	if plan.Policy != nil {
		statuses = append(statuses, plan.Policy)
	}
	for _, obj := range statuses {
		if !h.write(decide.Action{Verb: decide.UpdateStatus, Object: obj}, own) || h.crashes() {
			return
		}
		if stored := h.stored(obj); stored != nil {
			own[obj.GetResourceVersion()] = stored.GetResourceVersion()
		}
	}
	for _, action := range plan.Actions {
		if h.write(action, own); h.crashes() {
			return
		}
	}
}

func (h *history) crashes() bool {
	if !h.faulty || h.random.Float64() >= h.crashRate {
		return false
	}
	h.downUntil = h.now.Add(time.Duration(h.random.IntN(3)) * tick)
	return true
}

func (h *history) write(action decide.Action, own map[string]string) bool {
	if h.faulty && h.random.IntN(12) == 0 {
		[]func(){h.runDeployment, h.runPods, h.runDeployment, h.runPods, h.runUser}[h.random.IntN(5)]()
	}
	obj := action.Object.DeepCopyObject().(client.Object)
	stored := h.stored(obj)
	switch version := obj.GetResourceVersion(); {
	case action.Verb == decide.KeepLogs:
		return true
	case h.faulty && h.random.IntN(25) == 0, (action.Verb == decide.Create) != (stored == nil):
		return false
	case stored != nil && !slices.Contains([]string{version, own[version]}, stored.GetResourceVersion()):
		return false
	}
	h.log("perch: %s %T %s %s", action.Verb, obj, obj.GetName(), action.Why)
	if action.Verb == decide.Delete {
		h.remove(obj)
		return true
	}
	h.store(action.Verb, obj, stored)
	return true
}

// store keeps spec and status apart, as the API server does.
func (h *history) store(verb decide.Verb, obj, stored client.Object) {
	switch o := obj.(type) {
	case *config.RolloutPolicy:
		if verb != decide.UpdateStatus {
			o.Status = h.policy.Status
		}
	case *config.RolloutRun:
		if verb == decide.Update {
			o.Status = stored.(*config.RolloutRun).Status
		}
		h.log("  %s %s: %s", o.Status.Phase, o.Status.Reason, o.Status.Message)
		h.checkVerdict(o)
	case *appsv1.Deployment:
		if o.Spec.Paused != h.deployment.Spec.Paused {
			o.Generation++
		}
	case *appsv1.ReplicaSet:
		if was, _ := stored.(*appsv1.ReplicaSet); workload.Size(was) != workload.Size(o) {
			o.Generation++
		}
	}
	h.put(obj)
}
