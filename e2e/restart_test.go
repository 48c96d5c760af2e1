package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/internal/rig"
)

// These stop the controller, which the other scenarios share, so they are not parallel.

func TestKilledInMidRollback(t *testing.T) {
	s := newSerialScenario(t)
	s.policy.Spec.Timing.Drain = config.NewDuration(3 * settle)
	s.startAwaitingApproval(50)
	s.command(1, `{"abort":true}`)
	s.waitPhase(1, config.PhaseRollingBack)
	s.cluster.Controller.Kill()
	equal(s, "phase at the crash", s.run(1).Status.Phase, config.PhaseRollingBack)
	s.must(s.cluster.Controller.Restart(s.ctx))
	s.waitRolledBackTo("v1")
	equal(s, "runs", len(s.runs()), 1)
	s.noRequestFailed()
}

func TestKilledBeforeTheVerdictIsStored(t *testing.T) {
	// Only what Prometheus has recorded can fail a candidate that has recovered.
	t.Run("from Prometheus", func(t *testing.T) {
		s := newSerialScenario(t)
		source := rig.Source(s.namespace, s.cluster.PrometheusURL)
		source.Spec.PrometheusOnly, s.policy.Spec.Analysis.Source = true, source.Name
		s.apply(source)
		s.killBeforeTheVerdict("")
	})
	// The targets keep no history, so what they counted meanwhile is one period, which is never enough by itself.
	t.Run("from the targets", func(t *testing.T) { newSerialScenario(t).killBeforeTheVerdict("errors50") })
}

// killBeforeTheVerdict gives the candidate these knobs while the controller is down.
func (s *scenario) killBeforeTheVerdict(knobs string) {
	s.startAwaitingApproval(50)
	noVerdicts := fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [perch.delivery], apiVersions: ["*"], operations: [UPDATE], resources: [rolloutruns/status]}]
  validations: [{expression: "!has(object.status.verdict)", message: no verdicts}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, s.namespace)
	s.pipe(noVerdicts, "apply", "-f", "-")
	s.eventually("verdicts to be refused", func() bool {
		run := s.run(1)
		run.Status.Verdict = &config.Verdict{Outcome: config.PhaseRolledBack, At: metav1.NowMicro()}
		return strings.Contains(fmt.Sprint(s.cluster.Client.Status().Update(s.ctx, run, client.DryRunAll)), "no verdicts")
	})
	logged := len(s.cluster.Controller.Log())
	s.override("v2", "errors50")
	s.eventually("the controller's verdict to be refused", func() bool { return strings.Contains(s.cluster.Controller.Log()[logged:], "no verdicts") })
	s.cluster.Controller.Kill()
	equal(s, "phase at the crash", s.run(1).Status.Phase, config.PhaseProgressing)

	s.override("v2", knobs)
	s.pipe(noVerdicts, "delete", "-f", "-")
	s.must(s.cluster.Controller.Restart(s.ctx))
	equal(s, "check", s.waitPhase(1, config.PhaseRolledBack).Status.Verdict.Check, "compare.errors")
	s.waitRolledBackTo("v1")
}
