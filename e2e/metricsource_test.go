package e2e

import (
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
)

func TestMetricSourceSaysWhetherItWorks(t *testing.T) {
	s := newScenario(t)
	s.serve()
	source := rig.Source(s.namespace, s.cluster.PrometheusURL)
	becomes := func(status metav1.ConditionStatus, reason string) {
		s.Helper()
		s.apply(source)
		s.eventually("the source to be "+reason, func() bool {
			var got config.MetricSource
			s.must(s.cluster.Client.Get(s.ctx, client.ObjectKeyFromObject(source), &got))
			ready := meta.FindStatusCondition(got.Status.Conditions, config.ConditionReady)
			return ready != nil && ready.Status == status && ready.Reason == reason && got.Status.ObservedGeneration == got.Generation
		})
	}
	becomes(metav1.ConditionTrue, "SeriesFound")
	source.Spec.Auth.BearerToken = &config.MetricSourceSecret{Name: s.namespace, Key: "token"}
	becomes(metav1.ConditionFalse, "SecretMissing")
	source.Spec.Preset = "istio"
	s.apply(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: s.namespace}, StringData: map[string]string{"token": "x"}})
	becomes(metav1.ConditionTrue, "NoSeries")
	s.perch("doctor").says("MetricSource " + source.Name + ": Prometheus answers, but has no series that the preset istio matches. It has those of traefik").says("set spec.preset to traefik")
	source.Spec.Address = "http://" + s.freeAddress()
	becomes(metav1.ConditionFalse, "PrometheusUnavailable")
}

func TestAnExportedRunReplaysToTheSameVerdict(t *testing.T) {
	s := newScenario(t)
	s.rate = 60
	s.steps(timed(25, time.Minute))
	s.start()
	s.setImage("v2-errors50")
	verdict := s.waitPhase(1, config.PhaseRolledBack).Status.Verdict
	t.Log(verdict.Message)
	// The run read the targets, at other moments than Prometheus did, so the figures may differ a little.
	dir := s.folder(files{"policy.yaml": s.kubectl("get", "rolloutpolicies", "-o", "yaml"), "run.csv": s.invoke("export", s.policy.Name).exits(0).text})
	s.perch("replay", "-f", filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "run.csv")).exits(0, "rollback at", verdict.Check+": candidate failed")
}
