package inplace

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/rollout/internal/change"
	"github.com/perch-delivery/perch/rollout/internal/machine"
	"github.com/perch-delivery/perch/rollout/internal/workload"
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func version(image string) config.Revision {
	return NewRevision(&corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "db"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}},
	})
}

// world is a held set, in a run of v2 against v1.
type world struct {
	workload.Objects
	machine.Record
	set Set
}

// newWorld has one word for each place, from the first. A word is a version, or - for no pod, followed by any of:
// * claimed, ? starting, ! crashing, + ready just now, ~ stopping.
func newWorld(kind, places string) *world {
	words, w := strings.Fields(places), &world{}
	meta := metav1.ObjectMeta{Name: "db", UID: "db", Labels: map[string]string{keys.Policy: "db"}, Annotations: map[string]string{keys.Held: "true"}}
	selector, candidate := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}, version("v2")
	if kind == config.KindStatefulSet {
		w.StatefulSets = []appsv1.StatefulSet{{ObjectMeta: meta, Status: appsv1.StatefulSetStatus{UpdateRevision: "db-v2"},
			Spec: appsv1.StatefulSetSpec{Replicas: new(int32(len(words))), MinReadySeconds: 10, Selector: selector, Template: candidate.Template}}}
		w.set = Of(&w.StatefulSets[0])
	} else {
		w.DaemonSets = []appsv1.DaemonSet{{ObjectMeta: meta, Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: int32(len(words))},
			Spec: appsv1.DaemonSetSpec{MinReadySeconds: 10, Selector: selector, Template: candidate.Template}}}
		w.set = Of(&w.DaemonSets[0])
	}
	w.Spec.Workload = &config.Workload{Kind: kind, Name: "db"}
	w.Policy = &config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: w.Spec, Status: config.RolloutPolicyStatus{Workload: w.Spec.Workload, Accepted: new(version("v1"))}}
	w.Run = &config.RolloutRun{Spec: config.RolloutRunSpec{Stable: version("v1"), Candidate: version("v2")}}
	for _, image := range []string{"v1", "v2"} {
		data, _ := json.Marshal(map[string]map[string]corev1.PodTemplateSpec{"spec": {"template": version(image).Template}})
		w.Revisions = append(w.Revisions, appsv1.ControllerRevision{ObjectMeta: w.owned("db-"+image, "db-"+image), Data: runtime.RawExtension{Raw: data}})
	}
	claimed := claims{candidate.Hash, sets.New[string]()}
	for i, word := range words {
		place := strconv.Itoa(i)
		w.Nodes = append(w.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: place, Labels: map[string]string{"node": place}}})
		if strings.Contains(word, "*") {
			claimed.tokens.Insert(w.set.token(place))
		}
		if word[0] != '-' {
			w.Pods = append(w.Pods, w.pod(place, word))
		}
	}
	if w.set.setClaims(claimed); kind == stateful {
		w.installFallback()
	}
	return w
}

func (w *world) owned(name, hash string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "db", hashLabel: hash},
		OwnerReferences: []metav1.OwnerReference{{UID: "db", Controller: new(true)}}}
}

func (w *world) pod(place, word string) corev1.Pod {
	image, since, ready := word[:2], metav1.NewTime(now.Add(-time.Hour)), corev1.ConditionTrue
	pod := corev1.Pod{ObjectMeta: w.owned("db-"+place, "db-v1"), Spec: version(image).Template.Spec}
	if pod.Spec.NodeName = place; image != "v1" {
		disguise(&pod, version(image).Hash)
		pod.Annotations = map[string]string{keys.Placed: version(image).Hash}
	}
	if strings.ContainsAny(word, "?!+") {
		since = metav1.NewTime(now.Add(-time.Second))
	}
	if strings.ContainsAny(word, "?!") {
		ready = corev1.ConditionFalse
	}
	if strings.Contains(word, "!") {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", RestartCount: 1}}
	}
	if strings.Contains(word, "~") {
		pod.DeletionTimestamp = &since
	}
	pod.CreationTimestamp, pod.Status.Conditions = since, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: since}}
	return pod
}

func (w *world) driver() *Driver {
	return New(workload.Bind(&w.Objects, w.Record, workload.Selection{}), now)
}

// does puts writes into words.
func (w *world) does(set change.Set) string {
	var words []string
	for _, write := range set.Writes {
		switch obj := write.Object.(type) {
		case *corev1.Pod:
			words = append(words, fmt.Sprintf("%s %s", write.Verb, obj.Name))
		case *config.RolloutRun:
			words = append(words, "logs")
		case *appsv1.ControllerRevision:
			words = append(words, string(write.Verb)+" revision")
		default:
			words = append(words, w.edits(Of(obj)))
		}
	}
	return strings.Join(words, ", ")
}

func (w *world) edits(after Set) string {
	switch {
	case !after.Held():
		return "release"
	case after.open() && !w.set.open():
		return "open"
	case after.stateful != nil && after.stateful.Status.CurrentRevision != w.set.stateful.Status.CurrentRevision:
		return "point"
	case after.meta.Annotations[keys.Nudged] != "":
		return "nudge"
	}
	places := "claim"
	for _, node := range w.Nodes {
		if after.Claimed(node.Name) {
			places += " " + node.Name
		}
	}
	return places
}

func budgets(allowed ...int32) func(*world) {
	return func(w *world) {
		for i, n := range allowed {
			w.Budgets = append(w.Budgets, policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("b", i)},
				Spec: policyv1.PodDisruptionBudgetSpec{Selector: w.set.Selector}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: n}})
		}
	}
}

func half(w *world) {
	w.set.daemon.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("50%"))}
}

// narrowed makes the held template leave out node 0.
func narrowed(w *world) {
	w.Nodes[0].Spec.Taints = []corev1.Taint{{Key: "old", Effect: corev1.TaintEffectNoSchedule}}
}

const stateful, daemon = config.KindStatefulSet, config.KindDaemonSet

func TestScaleCandidate(t *testing.T) {
	for name, c := range map[string]struct {
		kind, places string
		pods         int32
		edit         func(*world)
		does, waits  string
	}{
		"the highest ordinal is first":          {stateful, "v1 v1 v1", 1, nil, "claim 2", ""},
		"one at a time":                         {stateful, "v1 v1 v1", 3, nil, "claim 2", ""},
		"the claim comes before the stop":       {stateful, "v1 v1 v1*", 3, nil, "evict db-2", "stopping pod db-2"},
		"it waits for the stop":                 {stateful, "v1 v1 v1*~", 3, nil, "", "stopping pod db-2"},
		"it waits for the new pod":              {stateful, "v1 v1 -*", 3, nil, "", "has not created pod db-2"},
		"it waits for minReadySeconds":          {stateful, "v1 v1 v2*+", 3, nil, "", "minReadySeconds"},
		"then the next":                         {stateful, "v1 v1 v2*", 3, nil, "claim 1 2", ""},
		"it waits for a pod that is starting":   {stateful, "v1? v1 v1", 1, nil, "", "waiting for pod db-0 to be available"},
		"a claim that must wait is given back":  {stateful, "v1? v1 v1*", 1, nil, "claim", ""},
		"the lowest broken pod is first":        {stateful, "v1 v1! v1! v1", 1, nil, "claim 1", ""},
		"a broken pod ignores the budget":       {stateful, "v1 v1!* v1", 1, budgets(0), "delete db-1", ""},
		"a ready pod waits for the budget":      {stateful, "v1 v1 v1", 1, budgets(0), "", "PodDisruptionBudget b0"},
		"two budgets allow no eviction":         {stateful, "v1 v1 v1", 1, budgets(1, 1), "", "keep only one"},
		"an earlier candidate's place is first": {stateful, "v1 v0 v1", 1, nil, "claim 1", ""},
		"its own pod is taken as it is":         {stateful, "v2 v1 v1", 1, nil, "claim 0", ""},
		"it shrinks to the pods that work":      {stateful, "v1 v2* v2*!", 1, nil, "claim 1", ""},
		"to nothing":                            {stateful, "v1 v2* v2*", 0, nil, "claim", ""},
		"it waits for a scale down": {stateful, "v1 v1 v2~", 1, func(w *world) { w.set.stateful.Spec.Replicas = new(int32(2)) },
			"", "db-2 to be scaled away"},
		"ordinals need not start at zero": {stateful, "- v1 v1", 1, func(w *world) {
			w.set.stateful.Spec.Replicas, w.set.stateful.Spec.Ordinals = new(int32(2)), &appsv1.StatefulSetOrdinals{Start: 1}
		}, "claim 2", ""},
		"nodes within maxUnavailable":          {daemon, "v1 v1 v1 v1", 4, half, "claim 0 1", ""},
		"those that are down count":            {daemon, "v1 v1 v1 v1?", 4, half, "claim 0", ""},
		"and so does the budget":               {daemon, "v1 v1 v1 v1", 4, func(w *world) { half(w); budgets(1)(w) }, "claim 0", ""},
		"no node that could not be given back": {daemon, "v1 v1 v1", 1, narrowed, "claim 1", ""},
		"a node that is lost is given up": {daemon, "v2*? v1 v1", 1, func(w *world) {
			w.Nodes[0].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}}
		}, "claim 1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.kind, c.places)
			if c.edit != nil {
				c.edit(w)
			}
			set, why := w.driver().ScaleCandidate(c.pods), w.driver().Observe().Candidate.WhyNotReady
			if got := w.does(set); got != c.does || !set.Pending || !strings.Contains(why, c.waits) {
				t.Errorf("it does %q (pending: %v) and says %q, want %q and %q", got, set.Pending, why, c.does, c.waits)
			}
		})
	}
}

func TestStopCandidate(t *testing.T) {
	for name, c := range map[string]struct {
		kind, places string
		edit         func(*world)
		does, waits  string
	}{
		"the claims go first":                  {stateful, "v1 v2* v2*", nil, "logs, claim", ""},
		"then one pod at a time":               {stateful, "v1 v2 v2", nil, "logs, evict db-2", ""},
		"a pod that is not ready goes at once": {stateful, "v1! v2 v2?", budgets(0), "logs, delete db-2", ""},
		"the quorum holds":                     {stateful, "v1 v2 v1+", nil, "", "waiting for pod db-2"},
		"the budget holds":                     {stateful, "v1 v1 v2", budgets(0), "", "PodDisruptionBudget b0"},
		"a missing pod is asked for again":     {stateful, "v1 v2 -", nil, "nudge", "waiting for pod db-2"},
		"it waits for the last to stop":        {stateful, "v1 v1 v2~", nil, "", "1 of the candidate's pods left"},
		"nodes within maxUnavailable":          {daemon, "v2 v2 v2 v1", half, "logs, evict db-0, evict db-1", ""},
		"a node that was tainted meanwhile":    {daemon, "v2 v1 v1", narrowed, "logs, evict db-0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.kind, c.places)
			if w.Run.Status.Verdict = (&config.Verdict{Outcome: config.PhaseRolledBack}); c.edit != nil {
				c.edit(w)
			}
			d := w.driver()
			set := d.StopCandidate(true)
			if got := w.does(set); got != c.does || !set.Pending || !strings.Contains(set.Message, c.waits) || !d.Observe().Leftover.Exists {
				t.Errorf("it does %q (pending: %v) and says %q, want %q and %q", got, set.Pending, set.Message, c.does, c.waits)
			}
			if more := w.does(d.KeepStable()); more != "" {
				t.Errorf("KeepStable also does %q", more)
			}
		})
	}
}

// Every way in which three pods can stand.
func TestOneReconcileNeverCostsAQuorum(t *testing.T) {
	var words []string
	for _, pod := range []string{"-", "v1", "v1?", "v1+", "v1~", "v2", "v2!", "v0"} {
		words = append(words, pod, pod+"*")
	}
	for n := range len(words) * len(words) * len(words) {
		places := []string{words[n%len(words)], words[n/len(words)%len(words)], words[n/len(words)/len(words)]}
		w := newWorld(stateful, strings.Join(places, " "))
		d := w.driver()
		did := w.does(d.ScaleCandidate(int32(n%3+1))) + w.does(d.KeepStable())
		for i, word := range places {
			stops := func(verb string, i int) bool { return strings.Contains(did, fmt.Sprintf("%s db-%d", verb, i)) }
			othersDown := slices.ContainsFunc([]int{(i + 1) % 3, (i + 2) % 3}, func(j int) bool { return strings.ContainsAny(places[j], "-?!+~") || stops("evict", j) })
			if stops("evict", i) && othersDown || stops("delete", i) && !strings.ContainsAny(word, "?!") {
				t.Fatalf("with %v it does %s", places, did)
			}
		}
	}
}

func TestResumeLiftsTheHoldOnceKubernetesHasCountedThePods(t *testing.T) {
	for _, kind := range []string{stateful, daemon} {
		w := newWorld(kind, "v2 v2")
		w.Policy.Status.Accepted = new(version("v2"))
		w.set.setOpen()
		w.Revisions = w.Revisions[:2]
		set := w.driver().Resume()
		if got := w.does(set); !strings.Contains(got, "update db-0") || !strings.Contains(got, "update db-1") || len(set.Writes) != 2 {
			t.Fatalf("%s: first it does %q", kind, got)
		}
		for i, write := range set.Writes {
			if w.Pods[i] = *write.Object.(*corev1.Pod); w.Pods[i].Labels[hashLabel] != "db-v2" {
				t.Errorf("%s: labels %v", kind, w.Pods[i].Labels)
			}
		}
		if set := w.driver().Resume(); !set.Pending || len(set.Writes) > 0 {
			t.Errorf("%s: before they are counted it does %q", kind, w.does(set))
		}
		if kind == stateful {
			w.set.stateful.Status.UpdatedReplicas = 2
		} else {
			w.set.daemon.Status.UpdatedNumberScheduled = 2
		}
		if got := w.does(w.driver().Resume()); got != "release" {
			t.Errorf("%s: at last it does %q", kind, got)
		}
	}
}

func TestPlace(t *testing.T) {
	onlyNode0 := func(w *world) { w.Policy.Status.Accepted.Template.Spec.NodeSelector = map[string]string{"node": "0"} }
	for name, c := range map[string]struct {
		kind, places string
		edit         func(*world)
		image, hash  string
	}{
		"a claimed place":             {stateful, "v1 -*", nil, "v2", ownHash + version("v2").Hash},
		"any other":                   {daemon, "v2* -", nil, "v1", ownHash + version("v1").Hash},
		"after the verdict":           {stateful, "v1 -*", func(w *world) { w.Run.Status.Verdict = &config.Verdict{Outcome: config.PhaseRolledBack} }, "v1", ownHash + version("v1").Hash},
		"another run's claim":         {stateful, "v1 -*", func(w *world) { w.Run.Spec.Candidate = version("v3") }, "v1", ownHash + version("v1").Hash},
		"after the commit":            {stateful, "v2 -", func(w *world) { w.Policy.Status.Accepted = new(version("v2")) }, "v2", "db-v2"},
		"a node not meant for stable": {daemon, "v1 -", onlyNode0, "v1", ownHash + noVersion},
		"beside another pod": {daemon, "v1 v1", func(w *world) {
			w.set.daemon.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromString("1%"))}
		}, "", ""},
		"an unknown revision": {stateful, "v1 -", func(w *world) { w.Revisions = nil }, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.kind, c.places)
			if c.edit != nil {
				c.edit(w)
			}
			pod := parse[corev1.Pod](t, `spec: {containers: [{name: app, image: v2}], affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: ["1"]}]}]}}}}`)
			pod.ObjectMeta = w.owned("db-1", "db-v2")
			refusal := Placement{Set: w.set, Accepted: w.Policy.Status.Accepted, Run: w.Run, Revisions: w.Revisions, Node: &w.Nodes[1], Neighbours: w.Pods}.Place(pod)
			if (refusal != "") != (c.image == "") {
				t.Fatalf("refusal %q", refusal)
			}
			if gated := len(pod.Spec.SchedulingGates) > 0; refusal == "" && (pod.Spec.Containers[0].Image != c.image || pod.Labels[hashLabel] != c.hash || gated != (c.hash == ownHash+noVersion)) {
				t.Errorf("got %s with %v and gates %v", pod.Spec.Containers[0].Image, pod.Labels, pod.Spec.SchedulingGates)
			}
		})
	}
}

func TestProblemsNameTheFix(t *testing.T) {
	for fix, edit := range map[string]func(*world){
		"RollingUpdate": func(w *world) { w.set.stateful.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType },
		"remove spec.update": func(w *world) {
			w.set.stateful.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(1))}
		},
		"remove spec.recreate": func(w *world) { w.Spec.Recreate = true },
		"such as 20m":          func(w *world) { w.set.meta.Annotations[keys.ProgressDeadline] = "600" },
	} {
		w := newWorld(stateful, "v1")
		if p := w.driver().Problem(); p != nil {
			t.Fatal(p.Message)
		}
		edit(w)
		if p := w.driver().Problem(); p == nil || !strings.Contains(p.Message, fix) {
			t.Errorf("want a problem with %q, got %+v", fix, p)
		}
	}
}

func TestTheClaimsOfFiveThousandNodesFitIntoAnAnnotation(t *testing.T) {
	w := newWorld(daemon, strings.Repeat("v2* ", 5000))
	if size, facts := len(w.set.meta.Annotations[keys.Places]), w.driver().Observe(); size > 64<<10 || facts.Candidate.Available != 5000 {
		t.Errorf("%d bytes for %d places", size, facts.Candidate.Available)
	}
}

func TestAFailureIsShownOnceAndCleared(t *testing.T) {
	for _, kind := range []string{stateful, daemon} {
		w := newWorld(kind, "v1")
		shown := Of(w.driver().showCondition("bad").Writes[0].Object)
		w.set.setFailure(shown.failure(), metav1.NewTime(now))
		if d := w.driver(); shown.failure() != "Perch: bad" || d.showCondition("bad").Pending || Of(d.Detach().Writes[0].Object).failure() != "" {
			t.Errorf("%s: shown as %q", kind, shown.failure())
		}
	}
}
