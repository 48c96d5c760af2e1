//go:build browser

package e2e

import (
	"context"
	"net/http"
)

// A loss is an object of the app that is deleted, with the state that its policy then has.
type loss struct {
	arrange        func(*scenario)
	object         string
	label, message string
}

var losses = map[string]loss{
	"Deployment":  {func(*scenario) {}, "deployment/checkout", "Workload not found", "create the workload"},
	"Service":     {func(*scenario) {}, "service/checkout", "Service not found", "Service checkout does not exist"},
	"StatefulSet": {func(s *scenario) { s.AsStatefulSet() }, "statefulset/checkout", "Workload not found", "create the workload"},
}

func (l loss) afterARollback(s *scenario, chromium context.Context) {
	l.arrange(s)
	s.startRolledBack()
	_, w := look(s, chromium)
	row := serviceRow(s.namespace)
	w.sees(row, "aborted by command")
	s.kubectl("delete", l.object)
	w.sees(row, l.message)
	w.sees(row, l.label)
	w.lacks(row, "aborted by command")

	w.follow(row + " a.run")
	w.sees("#since", l.message)
	w.ask("retry")
	w.sees("dialog[open]", "No run can start")
	equal(s, "the status after Retry", w.confirm(), http.StatusOK)
	w.sees("#since", "The retry cannot start")
	w.sees("#since", l.message)
	w.checkLayout("retry")

	s.apply(s.Objects()...)
	w.sees(".facts", "The latest run is checkout-2")
	equal(s, "notices of the problem", w.count("#since"), 0)
}

func explainADeletedRun(s *scenario, chromium context.Context) {
	s.startRolledBack()
	d, w := look(s, chromium)
	row := serviceRow(s.namespace)
	w.sees(row, "See why")
	w.follow(row + " a.run")
	s.kubectl("delete", "rolloutrun", s.runName(1))
	w.sees("main", "no longer on record")
	w.sees("main", "checkout-1 was rolled back: aborted by command")

	w.follow(".notice a")
	w.sees(row, "aborted by command")
	w.sees("main", "No run is on record")
	equal(s, "links to runs", w.count(`a[href^="/runs/"]`), 0)

	// The page of a policy follows it out and back in.
	s.kubectl("delete", "rolloutpolicy", "checkout")
	w.sees("main", "Not found")
	s.apply(s.policy)
	w.sees(row, "checkout")
	equal(s, "a run that never was", w.open(d.run(s, 7)), http.StatusNotFound)
	w.lacks("main", "no longer on record")
}
