package e2e

import (
	"os"
	"os/exec"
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
	source := rig.Source(s.namespace, cluster.PrometheusURL)
	becomes := func(status metav1.ConditionStatus, reason string) {
		s.Helper()
		s.apply(source)
		s.eventually("the source to be "+reason, func() bool {
			var got config.MetricSource
			s.must(cluster.Client.Get(s.ctx, client.ObjectKeyFromObject(source), &got))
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
	address, err := cluster.FreeAddress()
	s.must(err)
	source.Spec.Address = "http://" + address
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
	perch := func(args ...string) []byte {
		s.Helper()
		out, err := exec.CommandContext(s.ctx, binary, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("perch %v: %v\n%s", args, err, out)
		}
		return out
	}
	policy, trace := filepath.Join(t.TempDir(), "policy.yaml"), filepath.Join(t.TempDir(), "run.csv")
	s.must(os.WriteFile(policy, []byte(s.kubectl("get", "rolloutpolicies", "-o", "yaml")), 0o600))
	s.must(os.WriteFile(trace, perch("export", s.policy.Name, "-n", s.namespace, "--kubeconfig", cluster.Kubeconfig), 0o600))
	s.contains(string(perch("replay", "-f", policy, trace)), "rollback at", verdict.Check+": "+verdict.Message)
}
