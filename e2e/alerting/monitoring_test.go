package alerting_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// monitor is the lab's Prometheus program, scraping both replicas, with the shipped rules.
type monitor struct {
	*testing.T
	api promv1.API
}

func startMonitor(t *testing.T) monitor {
	program, err := lab.Program(t.Context(), "prometheus")
	must(t, err)
	address, err := cluster.FreeAddress()
	must(t, err)
	rules, err := filepath.Abs("../../deploy/monitoring/rules.yaml")
	must(t, err)
	dir := t.TempDir()
	file := filepath.Join(dir, "prometheus.yaml")
	must(t, os.WriteFile(file, fmt.Appendf(nil,
		"global: {scrape_interval: 1s}\nrule_files: [%q]\nscrape_configs: [{job_name: perch, honor_labels: true, static_configs: [{targets: [%q, %q]}]}]",
		rules, replicas[0].metrics, replicas[1].metrics), 0o600))
	process, err := cluster.Run(lab.Command{Name: "monitor", Path: program, Args: []string{
		"--config.file", file, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address,
	}})
	must(t, err)
	t.Cleanup(process.Kill)
	connection, err := api.NewClient(api.Config{Address: "http://" + address})
	must(t, err)
	return monitor{t, promv1.NewAPI(connection)}
}

func (m monitor) query(expr string) (model.Vector, error) {
	value, _, _, err := m.api.Query(m.Context(), expr, time.Now())
	vector, _ := value.(model.Vector)
	return vector, err
}

// expect waits until a query has a series with the text among its labels.
func (m monitor) expect(expr, text string) {
	m.Helper()
	eventually(m.T, func() error {
		vector, err := m.query(expr)
		return unless(len(vector) > 0 && strings.Contains(vector.String(), text) && !strings.Contains(vector.String(), "NaN"),
			"%s gives %v, want %s; error %v", expr, vector, text, err)
	})
}

// rules returns the rules' expressions by name, as Prometheus has loaded them.
func (m monitor) rules() map[string]string {
	loaded, err := m.api.Rules(m.Context(), nil)
	must(m.T, err)
	rules := map[string]string{}
	for _, group := range loaded.Groups {
		for _, rule := range group.Rules {
			switch rule := rule.(type) {
			case promv1.AlertingRule:
				rules[rule.Name] = rule.Query
			case promv1.RecordingRule:
				rules[rule.Name] = rule.Query
			}
		}
	}
	return rules
}

func TestTheRulesAndTheDashboardFindWhatTheyLookFor(t *testing.T) {
	t.Parallel()
	m := startMonitor(t)
	s, blind := newScenario(t), newScenario(t)
	s.guard(briefStep)
	policy := fmt.Sprintf(`namespace=%q, policy="checkout"`, s.namespace)
	dead, healthy := s.channel("dead", "webhook"), s.channel("healthy", "webhook")
	dead.answers(http.StatusBadGateway)
	s.create(
		&config.RolloutPolicy{ObjectMeta: s.meta("orphan"), Spec: config.RolloutPolicySpec{Service: "absent"}},
		&config.AlertChannel{ObjectMeta: s.meta("unusable"), Spec: config.AlertChannelSpec{Slack: &config.ChatReceiver{URLFrom: config.SecretKey{Name: "absent", Key: "url"}}}},
	)
	broken := newReceiver(t)
	broken.answers(http.StatusBadGateway)
	blind.create(metricSource(blind.namespace, broken.url))
	blind.guard(briefStep, func(spec *config.RolloutPolicySpec) {
		spec.Analysis.Source, spec.Analysis.NoData.After = blind.namespace, &metav1.Duration{Duration: 2 * time.Second}
	})
	blind.release("demo:v2")
	m.expect("perch_runs_total{"+policy+"} == 0", "Promoted")

	s.abortRelease(1)
	s.awaitRun(1, config.PhaseRolledBack)
	s.release("demo:v3")
	s.awaitRun(2, config.PhaseProgressing)
	m.expect("perch_candidate_traffic_ratio{"+policy+"} == 0.5", "")
	s.mustPerch("promote", "checkout")
	s.awaitRun(2, config.PhasePromoted)
	m.expect("count(perch_runs_total{"+policy+`, outcome=~"Promoted|RolledBack"} == 1) == 2`, "")
	m.expect("perch_candidate_traffic_ratio{"+policy+"} == 0", "")
	healthy.expectTaken(1)

	rules := m.rules()
	check := func(name, want string) {
		t.Helper()
		m.expect(rules[name], want)
		if vector, _ := m.query(rules[name]); strings.Contains(vector.String(), `"healthy", namespace="`+s.namespace) {
			t.Errorf("%s fires for a healthy channel: %v", name, vector)
		}
		delete(rules, name)
	}
	in := fmt.Sprintf(", namespace=%q", s.namespace)
	check("PerchAlertsNotArriving", `channel="dead"`+in)
	dayOld := `[{"op": "add", "path": "/status/outbox/0/failingSince", "value": "2020-01-01T00:00:00Z"}]`
	must(t, cluster.Client.Status().Patch(t.Context(), dead.object, client.RawPatch(types.JSONPatchType, []byte(dayOld))))
	check("PerchAlertsDropped", `channel="dead"`+in)
	check("PerchAlertChannelUnusable", `channel="unusable"`+in)
	check("PerchCannotReadMetrics", fmt.Sprintf("source=%q", blind.namespace))
	check("PerchPolicyStalled", fmt.Sprintf(`namespace=%q, policy="orphan"`, s.namespace))
	check("PerchRunForgotten", fmt.Sprintf(`namespace=%q, policy="checkout", reason="HeldWithoutData"`, blind.namespace))
	check("namespace_policy:perch_promotions:increase7d", policy+"} => 1")
	check("namespace_policy:perch_rollbacks_per_release:ratio_increase7d", policy+"} => 0.5")

	if vector, err := m.query(rules["PerchHasNoLeader"]); err != nil || len(vector) > 0 {
		t.Errorf("PerchHasNoLeader fires beside a leader: %v, error %v", vector, err)
	}
	standbyOnly := fmt.Sprintf("perch_leader{instance!=%q}", leader(t).metrics)
	m.expect(standbyOnly, "=> 0")
	rules["PerchHasNoLeader"] = strings.Replace(rules["PerchHasNoLeader"], "perch_leader", standbyOnly, 1)
	check("PerchHasNoLeader", "=> 1")
	delete(rules, "PerchDeliveryStalled") // It is tested beside the delivery controller.
	if len(rules) > 0 {
		t.Errorf("rules that nothing tests: %v", rules)
	}
	m.expectDashboard()

	s.kubectl("delete", "rolloutpolicies,alertchannels", "--all")
	m.expect(fmt.Sprintf(`absent({__name__=~"perch_.*", namespace=%q})`, s.namespace), "")
}

func (m monitor) expectDashboard() {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	data, err := os.ReadFile("../../deploy/monitoring/grafana-dashboard.json")
	must(m.T, err)
	must(m.T, json.Unmarshal(data, &dashboard))
	must(m.T, unless(len(dashboard.Panels) > 0, "the dashboard has no panel"))
	variables := strings.NewReplacer("$namespace", ".*", "$policy", ".*", "$__range", "1h", "$__interval", "1h", "$__rate_interval", "5m", " or vector(0)", "")
	for _, panel := range dashboard.Panels {
		must(m.T, unless(len(panel.Targets) > 0, "panel %q has no query", panel.Title))
		for _, target := range panel.Targets {
			m.expect(variables.Replace(target.Expr), "")
		}
	}
}
