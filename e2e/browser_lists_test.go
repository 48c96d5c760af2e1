//go:build browser

package e2e

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
)

func searchByName(s *scenario, chromium context.Context) {
	other := s.otherNamespace()
	s.apply(
		&config.RolloutPolicy{ObjectMeta: s.meta("ledger-api"), Spec: config.RolloutPolicySpec{Service: "bookkeeping"}},
		&config.RolloutPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "postman"}, Spec: config.RolloutPolicySpec{Workload: &config.Workload{Name: "newsletter"}}},
	)
	ledger, postman := rowOf("service", s.namespace, "ledger-api"), rowOf("service", other, "postman")
	_, w := look(s, chromium)
	for text, row := range map[string]string{
		"ledger": ledger, "GER-A": ledger, "Keeping": ledger, s.namespace + "/ledger-api": ledger,
		"newsl": postman, strings.ToUpper(other[3:]) + " post": postman,
	} {
		w.search(text)
		equal(s, "the rows, and the right ones, for "+text, []int{w.count(".services tbody tr"), w.count(row)}, []int{1, 1})
	}
	w.checkLayout("search")

	w.search("no such " + markup)
	w.sees("main", "Nothing matches “no such "+markup)
	w.follow(".empty a")
	equal(s, "the rows after Show all", w.count(ledger)+w.count(postman), 2)
}

// A hold is something that keeps a new template from going out.
type hold struct {
	// arrange comes before the app is guarded, and begin just before its new template. Either may be nil.
	arrange, begin func(*scenario)
	label, message string
	hasRun         bool
}

var holds = map[string]hold{
	"a pause": {begin: func(s *scenario) { s.kubectl("rollout", "pause", s.workloadName()) }, label: "Paused by user", message: "starts when it is resumed"},
	"a hook": {arrange: func(s *scenario) {
		noService.arrange(s)
		s.policy.Spec.Hooks = []config.Hook{s.newHookReceiver().hook("gate", config.BeforeTraffic, "/gate", config.HookRetry)}
	}, label: "Hook failing", message: "423", hasRun: true},
	"a window": {arrange: func(s *scenario) {
		s.AsStatefulSet()
		day := config.Weekday(time.Now().UTC().AddDate(0, 0, 3).Format("Mon"))
		s.policy.Spec.Windows = []config.Window{{Days: []config.Weekday{day}, Start: "09:00", End: "10:00", TimeZone: "UTC"}}
	}, label: "Outside window", message: "release window", hasRun: true},
	"a freeze": {begin: func(s *scenario) { s.invoke("freeze", "--reason", "Payment errors").exits(0) }, label: "Frozen", message: "Payment errors", hasRun: true},
	"its group": {arrange: func(s *scenario) { s.policy.Spec.Group = &config.Group{Name: "shop", After: []string{"api"}} },
		label: "Group invalid", message: "no policy of group shop", hasRun: true},
}

func (h hold) needsAPerson(s *scenario, chromium context.Context) {
	if h.arrange != nil {
		h.arrange(s)
	}
	s.startSmall()
	_, w := look(s, chromium)
	w.sees("#attention dd", "0")
	if h.begin != nil {
		h.begin(s)
	}
	s.setImage("v2")
	w.sees(serviceRow(s.namespace), h.label)
	w.sees(serviceRow(s.namespace), h.message)
	w.sees("#attention dd", "1")
	if h.hasRun {
		w.goTo("/history")
		w.sees(runRow(s, 1), h.label)
		w.follow(runRow(s, 1) + " a")
		w.sees("#state", h.label)
		w.sees("#verdict", h.message)
	}
}

func showAHeldPipeline(s *pipelineScenario, chromium context.Context) {
	receiver := s.newHookReceiver()
	s.policy.Spec.Hooks = []config.Hook{receiver.hook("gate", config.BeforeTraffic, "/gate", config.HookRetry)}
	app := func(tag string) files { return files{"staging/app.yaml": s.guardedApp(tag)["app.yaml"]} }
	s.commit("Add the shop", app("v1"))
	s.begin()
	s.waitReleased(1)
	s.push("Release v2", app("v2"))

	_, w := look(s.scenario, chromium)
	pipeline, delivery := rowOf("pipeline", s.namespace, "shop"), rowOf("delivery", s.namespace, "shop")
	w.sees(pipeline, "a hook that fails")
	w.sees("#attention dd", "2")
	w.search(strings.ToUpper(s.namespace) + "/sho")
	w.sees(pipeline, "Delivery waiting")
	w.checkLayout("pipelines")

	w.goTo("/deliveries")
	w.sees(delivery, "Hook failing")
	w.sees("#attention", "1 of 1")
	w.checkLayout("deliveries")
	w.follow(delivery + " a")
	for _, part := range []string{"#verdict", "#revisions", "#resources"} {
		w.sees(part, "Hook failing")
	}
	w.checkLayout("delivery")

	receiver.open.Store(true)
	w.sees("#verdict h2", "Progressing")
}
