package inplace

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

// installFallback gives a StatefulSet both revisions, adopted, as its third and fourth.
func (w *world) installFallback() {
	for _, ordinals := range []int{everyOrdinal, 0} {
		revision := w.driver().fallback(ordinals)
		revision.OwnerReferences[0].Controller = new(true)
		w.Revisions = append(w.Revisions, *revision)
	}
	w.set.stateful.Status.CurrentRevision = w.Revisions[2].Name
}

// store carries out the writes of sets and revisions.
func (w *world) store(set change.Set) {
	for _, write := range set.Writes {
		switch obj := write.Object.(type) {
		case *appsv1.StatefulSet:
			w.StatefulSets[0] = *obj
		case *appsv1.DaemonSet:
			w.DaemonSets[0] = *obj
		case *appsv1.ControllerRevision:
			w.Revisions = slices.DeleteFunc(slices.Clone(w.Revisions), func(r appsv1.ControllerRevision) bool { return r.Name == obj.Name })
		}
	}
}

func TestTheFallbackPatchesTheSetIntoStableForEveryOrdinal(t *testing.T) {
	w := newWorld(stateful, "v1 v1")
	w.set.stateful.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(0))}
	w.set.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "ONLY_IN_V2"}}
	accepted := w.Policy.Status.Accepted
	accepted.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}}}
	accepted.Config = []config.ConfigCopy{{Kind: workload.ConfigMap, Name: "settings", Copy: "copy"}}
	revision := w.driver().fallback(everyOrdinal)
	stored, _ := json.Marshal(w.set.stateful)
	patched, err := strategicpatch.StrategicMergePatch(stored, revision.Data.Raw, w.set.stateful)
	if err != nil {
		t.Fatal(err)
	}
	got := parse[appsv1.StatefulSet](t, string(patched))
	app := got.Spec.Template.Spec.Containers[0]
	if got.Spec.UpdateStrategy.RollingUpdate != nil || got.Status.CurrentReplicas != everyOrdinal || app.Image != "v1" || len(app.Env) > 0 || app.EnvFrom[0].ConfigMapRef.Name != "copy" {
		t.Errorf("the controller gets %s", patched)
	}
	w.Pods[0].Labels[hashLabel] = revision.Name
	if hash := (history{}).hashOf(&w.Pods[0]); hash != accepted.Hash {
		t.Errorf("its pods have the version %q", hash)
	}

	undone := w.set.Copy()
	*undone.Template = got.Spec.Template
	if ApplyHold(w.set, undone, w.Policy); !workload.SameTemplate(*undone.Template, accepted.Template) {
		t.Errorf("an undo to it gives %+v", undone.Template)
	}
}

func TestKeepFallback(t *testing.T) {
	elsewhere := func(w *world) { w.set.stateful.Status.CurrentRevision = "db-v1" }
	surging := func(w *world) {
		w.set.daemon.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(1))}
	}
	for name, c := range map[string]struct {
		kind, places string
		edit         func(*world)
		does         string
	}{
		"it is in place":            {stateful, "v1 v1", func(*world) {}, ""},
		"it is created":             {stateful, "v1 v1", func(w *world) { w.Revisions = w.Revisions[:2] }, "create revision, create revision"},
		"Kubernetes must see it":    {stateful, "v1 v1", func(w *world) { elsewhere(w); w.Revisions[3].OwnerReferences[0].Controller = nil }, "nudge"},
		"then it is made current":   {stateful, "v1 v1", elsewhere, "point"},
		"not of a set with no pods": {stateful, "", elsewhere, ""},
		"a candidate's pod is due":  {stateful, "v1 -*", func(*world) {}, "point"},
		"not while its place stops": {stateful, "v1 v1*~", func(*world) {}, ""},
		"nor after the verdict":     {stateful, "v1 -*", func(w *world) { w.Run.Status.Verdict = &config.Verdict{Outcome: config.PhaseRolledBack} }, ""},
		"a DaemonSet needs none":    {daemon, "v1 v1", func(*world) {}, ""},
		"one that surges is marked": {daemon, "v1 v1", surging, "update db-0, update db-1"},
		"and then opened":           {daemon, "v1", func(w *world) { surging(w); occupy(&w.Pods[0]) }, "open"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.kind, c.places)
			c.edit(w)
			if set := w.driver().KeepStable(); w.does(set) != c.does || set.Pending {
				t.Errorf("it does %q (pending: %v), want %q", w.does(set), set.Pending, c.does)
			}
		})
	}
}

func TestNoRunStartsWithoutTheFallback(t *testing.T) {
	w := newWorld(stateful, "v1 v1")
	if w.Run = nil; w.driver().KeepStable().Pending {
		t.Error("it waits with the fallback in place")
	}
	if w.set.stateful.Status.CurrentRevision = "db-v1"; !w.driver().KeepStable().Pending {
		t.Error("it does not wait for the fallback")
	}
}

func TestAPlaceThatStableTookBackHasNoDeadlineYet(t *testing.T) {
	w := newWorld(stateful, "v1 v1*")
	w.Pods[1].Labels[hashLabel] = w.Revisions[2].Name
	if d := w.driver(); d.Observe().Candidate.Wanted != 0 || w.does(d.ScaleCandidate(1)) != "evict db-1" {
		t.Errorf("the candidate is %+v, and it does %q", d.Observe().Candidate, w.does(d.ScaleCandidate(1)))
	}
}

func TestOnlyStableIsMadeFromTheFallback(t *testing.T) {
	for places, refused := range map[string]bool{"v1 -": false, "v1 -*": true} {
		w := newWorld(stateful, places)
		made := templateOf(&w.Revisions[2])
		pod := &corev1.Pod{ObjectMeta: w.owned("db-1", w.Revisions[2].Name), Spec: made.Spec}
		refusal := Placement{Set: w.set, Accepted: w.Policy.Status.Accepted, Run: w.Run, Revisions: w.Revisions}.Place(pod)
		if strings.HasPrefix(refusal, Expected) != refused || pod.Spec.Containers[0].Image != "v1" {
			t.Errorf("%s: the refusal is %q, and the image %s", places, refusal, pod.Spec.Containers[0].Image)
		}
	}
}

func TestDetachingLeavesStablesTemplateAndNoPause(t *testing.T) {
	for name, c := range map[string]struct {
		kind string
		gone bool
	}{"StatefulSet": {stateful, false}, "DaemonSet": {daemon, false}, "the policy has gone with its record": {stateful, true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.kind, "")
			if w.Run, w.Gone = nil, c.gone; c.gone {
				w.Spec, w.Policy.Spec, w.Policy.Status = config.RolloutPolicySpec{}, config.RolloutPolicySpec{}, config.RolloutPolicyStatus{}
			}
			for range 6 {
				w.store(w.driver().Detach())
			}
			s := w.set
			if s.marked() || s.meta.Labels[keys.Policy] != "" || s.partitioned() || s.onDelete() || !workload.SameTemplate(*s.Template, version("v1").Template) || len(w.Revisions) != 2 {
				t.Errorf("with %d revisions, it is left as %+v", len(w.Revisions), s.Object)
			}
		})
	}
}
