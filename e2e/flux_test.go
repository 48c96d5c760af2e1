package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// A fluxKind is one of the two ways in which Flux applies an app.
type fluxKind struct {
	name, source string
	// manifest takes the labels, and the setting for waiting or not.
	manifest, waits, doesNotWait string
}

var (
	fluxKustomization = fluxKind{
		name: "Kustomization", source: "GitRepository", waits: "wait: true", doesNotWait: "wait: false",
		manifest: `{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: shop, labels: %s}, spec: {
			interval: 1s, timeout: 5m, prune: true, path: ./shop/templates, sourceRef: {kind: GitRepository, name: shop}, %s}}`,
	}
	fluxHelmRelease = fluxKind{
		name: "HelmRelease", source: "HelmChart", waits: "upgrade: {}", doesNotWait: "upgrade: {disableWait: true}",
		manifest: `{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: shop, labels: %s}, spec: {
			interval: 1s, timeout: 5m, chartRef: {kind: HelmChart, name: shop}, driftDetection: {mode: enabled}, %s}}`,
	}
)

// controllers is the label that gives an object to other controllers than those with the default settings.
const controllers = "controllers"

// TestFlux runs Flux's own controllers, with drift correction every second.
func TestFlux(t *testing.T) {
	cluster := ownCluster(t, lab.Options{})
	s := newScenarioIn(t, cluster, "flux-system")
	s.must(cluster.StartController(s.ctx))
	s.must(cluster.InstallFlux(s.ctx))
	for _, controller := range []string{"kustomize-controller", "helm-controller"} {
		for _, args := range [][]string{
			{"--watch-label-selector=!" + controllers, "--concurrent=8"},
			{"--watch-label-selector=" + controllers + "=cancelling", "--feature-gates=CancelHealthCheckOnNewRevision=true"},
		} {
			_, err := cluster.RunFlux(s.ctx, controller, args...)
			s.must(err)
		}
	}
	for _, kind := range []fluxKind{fluxKustomization, fluxHelmRelease} {
		for name, test := range map[string]func(*fluxScenario){
			"Verdicts": (*fluxScenario).verdicts, "Drift": (*fluxScenario).drift,
			"StatefulSet": (*fluxScenario).failsAStatefulSet,
			"Revert":      (*fluxScenario).revertAfterTheVerdict, "RevertAtOnce": (*fluxScenario).revertAtOnce,
		} {
			t.Run(kind.name+name, func(t *testing.T) {
				t.Parallel()
				test(&fluxScenario{scenario: newScenarioIn(t, cluster, uniqueNamespace(t)), kind: kind, labels: "{}"})
			})
		}
	}
	for name, first := range map[string]config.Step{"Weight": gated(25), "Match": {Match: previewHeader, For: config.NewDuration(time.Second), Approval: true}} {
		t.Run("HelmReleaseRace"+name, func(t *testing.T) {
			t.Parallel()
			(&fluxScenario{scenario: newScenarioIn(t, cluster, uniqueNamespace(t)), kind: fluxHelmRelease}).racesEveryEdit(first)
		})
	}
}

func (s *fluxScenario) verdicts() {
	s.startWith(s.kind.waits)
	s.commit("v2")
	s.waitReady(metav1.ConditionTrue)
	equal(s, "the run when Flux is ready", s.run(1).Status.Phase, config.PhasePromoted)
	s.waitStable("v2")
	s.noRequestFailed()

	// Another tenant's labels name this Kustomization or HelmRelease.
	other := s.neighbour()
	other.Deployment.Labels = s.getDeployment().Labels
	delete(other.Deployment.Labels, keys.Policy)
	other.start()
	other.setImage("v2-crash")
	other.waitRolledBackTo("v1")

	s.load = s.send(lab.Load{})
	s.commit("v3-errors50")
	// Flux names whichever object it has first seen fail, and leaves out that object's message. Both have the reason.
	s.matches(s.waitReady(metav1.ConditionFalse), `failed early due to stalled resources: .*(Deployment|RolloutPolicy)/`+s.namespace+`/checkout status: 'Failed'`)
	s.waitRolledBackTo("v2")
	for _, kind := range []string{"deployment", "rolloutpolicy"} {
		s.contains(s.kubectl("get", kind, "checkout", "-o", "jsonpath={.status.conditions[*].message}"), "was rolled back by run checkout-2")
	}
	// So Perch puts the reason among the events of Flux's own object.
	events := s.waitDescribed("Deployment/" + s.namespace + "/checkout: Run checkout-2 of demo:v3-errors50: " + s.run(2).Status.Message)
	s.matches(events, `Warning +RolledBack .* perch .*candidate failed`)
	s.lacks(events, other.namespace+"/")

	// The last rollback must not fail the fix.
	s.commit("v4")
	s.waitReady(metav1.ConditionTrue)
	equal(s, "the run when Flux is ready", s.run(3).Status.Phase, config.PhasePromoted)
	equal(s, "runs", len(s.runs()), 3)

	// A policy that cannot work fails in the same way.
	s.steps(mirrorAll, timed(50, time.Second))
	s.commit("v4")
	s.waitDescribed("RolloutPolicy/" + s.namespace + "/checkout: " + s.waitPolicy(config.ConditionStalled, "MirrorNotSupported").Message)
}

// waitDescribed waits until `kubectl describe` shows a text for the Kustomization or HelmRelease, and returns all that it shows.
func (s *fluxScenario) waitDescribed(text string) (described string) {
	s.Helper()
	s.retry("an event with "+text, func() error {
		described = s.kubectl("describe", s.kind.name, "shop")
		return unless(strings.Contains(described, text), "there is:\n%s", described)
	})
	return described
}

// Flux names the StatefulSet or its policy, whichever it first sees Stalled.
func (s *fluxScenario) failsAStatefulSet() {
	s.AsStatefulSet()
	s.Deployment.Spec.Replicas = new(int32(2))
	s.policy.Spec.Analysis.MinRequests = new(int32(0))
	s.steps(gated(50))
	s.startApplier(s.kind.waits)
	s.commit("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.command(1, `{"abort":true}`)
	s.matches(s.waitReady(metav1.ConditionFalse), `(StatefulSet|RolloutPolicy)/`+s.namespace+`/checkout status: 'Failed'`)
	s.commit("v1")
	s.waitReady(metav1.ConditionTrue)
	s.waitPolicy(config.ConditionReady, "Guarding")
}

// By default Flux finishes its health check before it takes the revert, which then gets a run of its own.
func (s *fluxScenario) revertAfterTheVerdict() {
	s.steps(gated(25))
	s.startWith(s.kind.waits)
	s.commit("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.commit("v1")
	s.approve(1, 1)
	s.waitPhase(1, config.PhasePromoted)
	s.waitReason(2, config.ReasonAwaitingApproval)
	s.approve(2, 1)
	s.waitReady(metav1.ConditionTrue)
	s.waitStable("v1")
	s.noRequestFailed()
}

func (s *fluxScenario) revertAtOnce() {
	s.labels = "{" + controllers + ": cancelling}"
	s.steps(gated(25))
	s.startWith(s.kind.waits)
	s.commit("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	s.commit("v1")
	s.waitReady(metav1.ConditionTrue)
	s.waitStable("v1")
	s.started("v1", 4)
	equal(s, "runs", len(s.runs()), 1)
	s.noRequestFailed()
}

// Flux corrects drift in mid-run only if it is not waiting.
func (s *fluxScenario) drift() {
	s.rate = 60
	s.steps(config.Step{Match: previewHeader, For: config.NewDuration(4 * time.Second)}, gated(25))
	s.policy.Spec.Analysis.MinRequests = new(int32(0))
	s.Service.Annotations = map[string]string{"team": "shop"}
	s.startWith(s.kind.doesNotWait)
	s.commit("v2")
	s.waitReason(1, config.ReasonAwaitingApproval)
	from := time.Now()
	for range 3 {
		s.kubectl("annotate", "--overwrite", "service/checkout", "team=other")
		s.eventually("Flux to correct real drift", func() bool { return get(s.scenario, "checkout", &corev1.Service{}).Annotations["team"] == "shop" })
	}
	s.eventually("requests to check", func() bool { return len(s.load.Requests().Since(from)) >= 400 })
	if share := s.load.Requests().Since(from).Share("v2"); math.Abs(share-0.25) > 0.08 {
		s.Errorf("the candidate had %.1f%%, want 25%%", 100*share)
	}
	// Flux's corrections have changed who owns the annotation.
	s.originals = slices.DeleteFunc(s.originals, func(u *unstructured.Unstructured) bool { return u.GetKind() == "Service" })
	s.approve(1, 2)
	s.waitPhase(1, config.PhasePromoted)
	s.waitStable("v2")
	s.noRequestFailed()
	equal(s, "runs", len(s.runs()), 1)
	equal(s, "the selector", get(s.scenario, "checkout", &corev1.Service{}).Spec.Selector, s.Service.Spec.Selector)
	equal(s, "changes of the route: two steps and the restoring", s.getRoute("checkout").Generation-1, 3)
	// Flux compares a read with a later dry run, so it reports an edit that falls between them: see racesEveryEdit.
	if reports := s.driftReports(); reports > 3 {
		s.Errorf("Flux reported the route as drifted %d times, for 3 edits", reports)
	}
}

// driftReports counts how often Flux has found the route changed.
func (s *fluxScenario) driftReports() (n int32) {
	drifted := regexp.MustCompile(`(?s)has drifted.*HTTPRoute|HTTPRoute\S+ configured`)
	for _, event := range list(s.scenario, &corev1.EventList{}).Items {
		if event.InvolvedObject.Kind == s.kind.name && !strings.HasPrefix(event.Reason, "DriftCorrect") && drifted.MatchString(event.Message) {
			n += max(1, event.Count)
		}
	}
	return n
}

// A fluxScenario does source-controller's work. Each commit is an archive, which is both a chart and a folder of manifests.
type fluxScenario struct {
	*scenario
	kind    fluxKind
	labels  string
	commits int
	// applier is the Kustomization or the HelmRelease.
	applier *unstructured.Unstructured
}

func (s *fluxScenario) startWith(waiting string) {
	s.Helper()
	s.startApplier(waiting)
	s.recordOriginals()
	s.load = s.send(lab.Load{})
}

func (s *fluxScenario) startApplier(waiting string) {
	s.Helper()
	s.createFrom(fmt.Sprintf("{apiVersion: source.toolkit.fluxcd.io/v1, kind: %s, metadata: {name: shop, labels: %s}, spec: {}}", s.kind.source, s.labels))
	s.commit("v1")
	s.applier = s.createFrom(fmt.Sprintf(s.kind.manifest, s.labels, waiting))
	s.Cleanup(func() {
		if s.Failed() {
			s.Logf("%s: %+v", s.kind.name, s.status())
		}
	})
	s.waitReady(metav1.ConditionTrue)
	s.waitPolicy(config.ConditionReady, "Guarding")
}

func (s *fluxScenario) createFrom(manifest string) *unstructured.Unstructured {
	s.Helper()
	object := &unstructured.Unstructured{}
	s.must(yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "\t", " ")), object))
	object.SetNamespace(s.namespace)
	s.must(s.cluster.Client.Create(s.ctx, object))
	return object
}

func (s *fluxScenario) revision() string { return fmt.Sprintf("1.0.%d", s.commits) }

func (s *fluxScenario) commit(tag string) {
	s.Helper()
	s.commits++
	s.Container().Image = "demo:" + tag
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	packed := tar.NewWriter(zipped)
	s.must(packed.AddFS(fstest.MapFS{
		"shop/Chart.yaml":         {Mode: 0o644, Data: []byte("{apiVersion: v2, name: shop, version: " + s.revision() + "}")},
		"shop/templates/app.yaml": {Mode: 0o644, Data: []byte(s.yaml(append(s.Objects(), s.policy)...))},
	}))
	s.must(packed.Close())
	s.must(zipped.Close())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	s.Cleanup(server.Close)
	s.kubectl("patch", s.kind.source, "shop", "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status": {"observedGeneration": 1, "artifact": {"url": %q, "path": "shop.tgz", "revision": %q, "digest": "sha256:%x"}}}`,
		server.URL+"/shop.tgz", s.revision(), sha256.Sum256(archive.Bytes())))
}

type fluxStatus struct {
	LastAttemptedRevision string
	Conditions            []metav1.Condition
}

func (s *fluxScenario) status() fluxStatus {
	var object struct{ Status fluxStatus }
	live := s.applier.DeepCopy()
	_ = s.cluster.Client.Get(context.Background(), client.ObjectKeyFromObject(live), live) // A wait reports the empty status.
	text, _ := live.MarshalJSON()
	s.must(json.Unmarshal(text, &object))
	return object.Status
}

// waitReady waits for a verdict of Flux on the last commit, and returns its message.
func (s *fluxScenario) waitReady(want metav1.ConditionStatus) string {
	s.Helper()
	var ready *metav1.Condition
	s.retry("Flux's verdict", func() error {
		status := s.status()
		ready = meta.FindStatusCondition(status.Conditions, "Ready")
		// Only a success names its revision.
		decided := ready != nil && status.LastAttemptedRevision == s.revision() && ready.Status == want &&
			(want == metav1.ConditionFalse || strings.HasSuffix(ready.Message, s.revision()))
		return unless(decided, "it has %+v", status)
	})
	return ready.Message
}
