package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

type helmProgram func(context.Context, ...string) (string, error)

// installChart installs the app and its policy as one release, and returns a function that upgrades it to demo:TAG.
func (s *scenario) installChart(helm helmProgram) (upgrade func(tag string, flags ...string) (string, error)) {
	chart := s.TempDir()
	s.must(os.Mkdir(filepath.Join(chart, "templates"), 0o755))
	s.must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: shop, version: 1.0.0}"), 0o644))
	manifests := strings.ReplaceAll(s.yaml(append(s.Objects(), s.policy)...), "demo:v1", "demo:{{ .Values.tag }}")
	s.must(os.WriteFile(filepath.Join(chart, "templates", "app.yaml"), []byte(manifests), 0o644))
	upgrade = func(tag string, flags ...string) (string, error) {
		return helm(s.ctx, append([]string{"upgrade", "--install", "shop", chart, "-n", s.namespace, "--timeout=2m", "--set=tag=" + tag}, flags...)...)
	}
	_, err := upgrade("v1", "--wait")
	s.must(err)
	s.waitPolicy(config.ConditionReady, "Guarding")
	s.noteWritten()
	s.load = s.send(lab.Load{})
	return upgrade
}

func TestHelmWaitsForTheVerdict(t *testing.T) {
	s := newScenario(t)
	upgrade := s.installChart(cluster.Helm)

	_, err := upgrade("v2", "--wait")
	s.must(err)
	equal(s, "the run when Helm returns", s.run(1).Status.Phase, config.PhasePromoted)
	s.restsOn("v2")
	s.noRequestFailed()

	s.load = s.send(lab.Load{})
	out, err := upgrade("v3-errors50", "--rollback-on-failure")
	if err == nil {
		t.Fatalf("Helm passed a bad release: %s", out)
	}
	s.contains(out, "was rolled back by run checkout-2")
	run := s.run(2)
	s.restsOn("v2")
	s.started("v2", 4)
	s.noRequestFailedSince(run.Status.TrafficRestoredAt.Add(2 * settle))

	out, err = cluster.Helm(s.ctx, "history", "shop", "-n", s.namespace, "-o", "json")
	s.must(err)
	var history []struct{ Status, Description string }
	s.must(json.Unmarshal([]byte(out[strings.Index(out, "[{"):]), &history))
	equal(s, "revisions", len(history), 4)
	equal(s, "the bad revision", history[2].Status, "failed")
	equal(s, "the last revision", history[3].Status+": "+history[3].Description, "deployed: Rollback to 2")
	out, err = cluster.Helm(s.ctx, "get", "manifest", "shop", "-n", s.namespace)
	s.must(err)
	s.contains(out, "image: demo:v2\n")
}

func TestHelmUpgradeInMidRun(t *testing.T) {
	t.Parallel()
	for name, helm := range map[string]helmProgram{"Helm 4": cluster.Helm, "Helm 3": cluster.Helm3} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.steps(gated(25))
			upgrade := s.installChart(helm)
			for number, tag := range []string{"v2", "v3"} {
				for range 2 { // The second changes nothing, in mid-step.
					_, err := upgrade(tag)
					s.must(err)
					s.waitReason(number+1, config.ReasonAwaitingApproval)
				}
			}
			s.waitPhase(1, config.PhaseSuperseded)
			s.approve(2, 1)
			s.restsOn("v3")
			_, err := upgrade("v3", "--wait")
			s.must(err)
			s.noRequestFailed()
		})
	}
}

func TestRolloutStatusOverTwentyReleases(t *testing.T) {
	s := newScenario(t)
	s.rate = 60
	s.Deployment.Spec.Replicas = new(int32(1))
	s.steps(timed(50, time.Second))
	s.policy.Spec.Timing = config.Timing{Settle: config.NewDuration(settle / 2), Drain: config.NewDuration(settle / 2)}
	s.policy.Spec.Analysis.Criteria = []config.Criterion{{Name: "errors", Expr: "candidate.errorRate < 0.5"}}
	s.start()
	// Each of the four orders of good and bad comes several times.
	for i, quality := range "gbbggbgbbbggbgbbggbg" {
		tag, want := "v"+string(rune('a'+i)), config.PhasePromoted
		if quality == 'b' {
			tag, want = tag+"-errors100", config.PhaseRolledBack
		}
		s.setImage(tag)
		out, err := s.tryKubectl("", "rollout", "status", "deployment/checkout", "--timeout=2m")
		status := s.run(i + 1).Status
		if status.Verdict == nil || status.Verdict.Outcome != want || (err == nil) != (quality == 'g') || err != nil && !strings.Contains(out, "progress deadline") {
			t.Fatalf("release %d of %s: kubectl returned %v while the run was %s: %s\n%s", i+1, tag, err, status.Phase, status.Message, out)
		}
	}
	s.eventually("the history to be cut to its limit", func() bool { return len(s.runs()) == 10 })
}
