//go:build alertmanager

package alerting_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// startAlertmanager returns the URL of a real Alertmanager that notifies the receiver.
func startAlertmanager(t *testing.T, notify *receiver) string {
	program, err := exec.LookPath("prometheus-alertmanager")
	if err != nil {
		t.Fatal("install Debian's prometheus-alertmanager, or link an Alertmanager to that name on PATH")
	}
	address, err := cluster.FreeAddress()
	must(t, err)
	dir := t.TempDir()
	file := filepath.Join(dir, "alertmanager.yaml")
	must(t, os.WriteFile(file, fmt.Appendf(nil, `
route: {receiver: on-call, group_by: [alertname], group_wait: 1s, group_interval: 1s}
receivers: [{name: on-call, webhook_configs: [{url: %q}]}]`, notify.url), 0o600))
	process, err := cluster.Run(lab.Command{Name: "alertmanager", Path: program, Args: []string{
		"--config.file", file, "--storage.path", dir, "--web.listen-address", address, "--cluster.listen-address=",
	}})
	must(t, err)
	t.Cleanup(process.Kill)
	eventually(t, func() error { _, err := fetch("http://" + address + "/-/ready"); return err })
	return "http://" + address
}

type firingAlert struct {
	Labels, Annotations map[string]string
	GeneratorURL        string
	EndsAt              string
}

func rollbacksIn(t *testing.T, url string) (alerts []firingAlert) {
	t.Helper()
	body, err := fetch(url + "/api/v2/alerts?filter=alertname%3DPerchRolledBack")
	must(t, err)
	must(t, json.Unmarshal([]byte(body), &alerts))
	return alerts
}

func TestAlertmanagerFiresForARollbackUntilTheNextGoodRelease(t *testing.T) {
	t.Parallel()
	onCall := newReceiver(t)
	url := startAlertmanager(t, onCall)
	s := newScenario(t)
	s.guard(func(spec *config.RolloutPolicySpec) { spec.Canary.Steps[0].For = config.NewDuration(10 * time.Second) })
	s.create(&config.AlertChannel{ObjectMeta: s.meta("alertmanager"), Spec: config.AlertChannelSpec{
		Alertmanager: &config.AlertmanagerReceiver{URLs: []string{url}, Labels: map[string]string{"team": "payments"}},
		LogLines:     5,
	}})
	s.load("/")

	s.release("demo:v2-errors50")
	onCall.awaitTaken(`"status":"firing"`, "PerchRolledBack")
	fired := rollbacksIn(t, url)
	if len(fired) != 1 {
		t.Fatalf("firing: %v", fired)
	}
	t.Log(fired[0])
	contains(t, fmt.Sprint(fired[0].Labels), "cluster:lab", "namespace:"+s.namespace, "service:checkout", "severity:warning", "team:payments")
	contains(t, fmt.Sprint(fired[0].Annotations), "candidate:demo:v2-errors50", "stable:demo:v1", "check:compare.errors", "could not be stored")
	contains(t, fired[0].GeneratorURL, "/checkout-1")

	// A fix that is still on trial resolves nothing: the alert is renewed.
	s.release("demo:v3")
	onCall.awaitTaken(`"status":"firing"`, "PerchAwaitingApproval")
	eventually(t, func() error {
		now := rollbacksIn(t, url)
		if len(now) != 1 || now[0].Annotations["resolution"] != "" {
			t.Fatalf("firing: %v", now)
		}
		return unless(now[0].EndsAt > fired[0].EndsAt, "the alert was not renewed")
	})

	s.mustPerch("approve", "checkout")
	s.awaitRun(2, config.PhasePromoted)
	onCall.awaitTaken(`"status":"resolved"`, "PerchAwaitingApproval")
	onCall.awaitTaken(`"status":"resolved"`, "PerchRolledBack", "a later release was promoted")
	if left := rollbacksIn(t, url); len(left) > 0 {
		t.Errorf("still firing: %v", left)
	}
	s.mustPerch("alert", "test", "alertmanager")
	onCall.awaitTaken("PerchTest")
}
