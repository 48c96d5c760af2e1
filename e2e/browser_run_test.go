//go:build browser

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// plotted returns the values that a chart's line is drawn from, once the chart is on the page.
func plotted(w *window, chart string, line int) []float64 {
	w.do(chromedp.WaitVisible(chromedp.CSS("#plot-" + chart + " canvas")))
	var data struct{ Series []struct{ Values []float64 } }
	w.s.must(json.Unmarshal([]byte(eval[string](w, `document.getElementById("plot-%s").dataset.chart`, chart)), &data))
	return data.Series[line].Values
}

func watchAndApprove(s *scenario, chromium context.Context) {
	s.rate = 100
	waiting := timed(25, 12*time.Second)
	waiting.Approval = true
	s.steps(timed(10, 10*time.Second), waiting, timed(50, time.Second))
	s.start()
	d := startDashboard(s)
	w := newWindow(s, chromium, d.home)
	w.open(d.home)
	w.sees(serviceRow(s.namespace), "Guarding")

	s.setImage("v2")
	w.sees(serviceRow(s.namespace), "Run 1, step")
	w.checkLayout("services")
	w.follow(serviceRow(s.namespace) + " a.run")
	w.tabTo("#abort")
	w.sees("#verdict", "demo:v2 is on trial with")
	w.sees("#verdict", "demo:v2 has passed step 2 and waits for approval")
	equal(s, "the focus outlasts updates", w.count("#abort:focus"), 1)
	w.sees("#step-1", "Passed")
	w.sees("#chart-traffic .u-legend", "25%")
	s.matches(w.text("#chart-latency .u-legend"), `Candidate p99\s*[\d.]+m?s[\s\S]*Stable p99\s*[\d.]+m?s`)
	equal(s, "weights", plotted(w, "traffic", 0), []float64{0, 10, 25, 25})
	equal(s, "stable's worst error rate", slices.Max(plotted(w, "errors", 1)), 0)
	w.checkLayout("approval")

	w.tabTo("#approve")
	w.do(chromedp.KeyEvent(kb.Enter))
	w.sees("dialog[open]", "it gets 50% of traffic")
	w.picture("question")
	w.tabTo("dialog[open] .confirm")
	equal(s, "status", w.leave(chromedp.KeyEvent(kb.Enter)), http.StatusOK)
	w.sees("#step-2", "approved by admin")
	w.sees("#verdict", "demo:v2 was promoted")
	equal(s, "commands of a promoted run", w.count(".commands button"), 0)
	w.picture("promoted")

	w.follow(`.crumbs a[href^="/services/"]`)
	w.sees("#frequency", "1.0 a day")
	w.sees("#failure-rate", "0 of 1 rolled back")
	w.checkLayout("service")

	background := func() string { return eval[string](w, `getComputedStyle(document.body).backgroundColor`) }
	light := background()
	w.do(chromedp.Click(chromedp.CSS("#theme")))
	w.open(d.home)
	if background() == light {
		s.Error("the dark theme did not last to the next page")
	}

	d.Stop()
	w.sees("#stale", "The dashboard does not answer")
	s.must(d.Start())
	s.eventually("the page to be live again", func() bool { return w.text("#stale") == "" })
}

const markup = `<img src=x onerror=alert(1)><script>alert(2)</script><b>bold`

func readARollback(s *scenario, chromium context.Context) {
	s.rate = 80
	s.steps(timed(10, 10*time.Second), timed(25, 10*time.Minute), timed(50, 10*time.Minute))
	s.extra = append(s.extra, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "keys"}, StringData: map[string]string{"KEY": "swordfish"}})
	s.applyApp()
	// The app logs the path of each request that it fails.
	s.send(lab.Load{Path: "/" + strings.NewReplacer(" ", "%20", "<", "%3C", ">", "%3E").Replace(markup)})
	s.attach()
	d := startDashboard(s)
	w := newWindow(s, chromium, d.home)

	s.Container().Image = "demo:v2"
	s.Container().Env = []corev1.EnvVar{{Name: "GREETING", Value: markup}}
	s.Container().EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "keys"}}}}
	s.apply(s.Deployment)
	s.waitRun(1, "a sound start to step 2", func(r *config.RolloutRun) bool {
		return slices.ContainsFunc(r.Status.Timeline, func(i config.Interval) bool { return i.Step == 2 })
	})
	w.open(d.run(s, 1) + "/logs")
	w.sees("#logs-candidate", "listening on")
	s.override("v2", "errors60")
	w.sees("#verdict", "demo:v2 was rolled back, and demo:v1 kept serving")
	s.waitRolledBackTo("v1")
	w.sees("#logs-candidate", "kept at the rollback")
	w.sees("#logs-candidate", markup)
	w.sees("#logs-stable", "listening on")
	equal(s, "elements made of a log", w.count("main :is(img, script, b)"), 0)
	w.checkLayout("logs")

	w.follow(`.tabs a[href$="/changes"]`)
	s.contains(eval[string](w, `[...document.querySelectorAll("ins")].map((e) => e.innerText).join()`), "image: demo:v2", markup, "name: keys")
	s.contains(w.text("#diff del"), "image: demo:v1")
	equal(s, "elements made of a template", w.count("main :is(img, script, b)"), 0)
	equal(s, "the Secret is shown", strings.Contains(w.text("body"), "swordfish"), false)
	w.checkLayout("changes")

	w.follow(".tabs a")
	verdict := s.run(1).Status.Verdict
	s.contains(w.text("#verdict"), "compare.errors", verdict.Message)
	if errors := plotted(w, "errors", 0); errors[0] != 0 || slices.Max(errors) == 0 {
		s.Errorf("the candidate's errors are drawn as %v, want none and then some", errors)
	}
	equal(s, "evidence", slices.Max(plotted(w, "evidence", 0)), 100)
	w.checkLayout("rollback")

	s.override("v2", "")
	w.ask("retry")
	w.confirm()
	w.sees("h1", "checkout-2")
	equal(s, "aborting from the old run's page", w.post(d.run(s, 1)+"/abort", "uid="+string(s.run(1).UID)), http.StatusConflict)
	w.ask("abort")
	w.do(chromedp.KeyEvent(kb.Enter))
	equal(s, "questions open after Cancel", w.count("dialog[open]"), 0)
	equal(s, "aborted", s.run(2).Spec.Abort, false)
	w.ask("abort")
	w.confirm()
	w.sees("#state", "Rolled back")
	equal(s, "aborted", s.run(2).Spec.Abort, true)

	w.open(d.home + "/history?namespace=" + s.namespace)
	s.contains(w.text(".records"), "checkout-1", "checkout-2", verdict.Message)
	w.checkLayout("history")

	log, err := os.ReadFile(d.LogPath)
	s.must(err)
	s.contains(string(log), `"command":"retry"`, `"command":"abort"`)
	equal(s, "a stack trace in the dashboard's log", strings.Contains(string(log), "goroutine"), false)
}

func approveAPausedRun(s *scenario, chromium context.Context) {
	s.Deployment.Spec.Replicas = new(int32(2))
	s.startAwaitingApproval(50)
	_, w := look(s, chromium)
	s.invoke("pause", "checkout").exits(0)
	w.sees(serviceRow(s.namespace), "Paused")
	w.sees(serviceRow(s.namespace), "Awaiting approval")

	w.follow(serviceRow(s.namespace) + " a.run")
	s.contains(w.text("#state"), "Awaiting approval", "Paused")
	w.sees("#verdict", "perch resume checkout -n "+s.namespace)
	w.checkLayout("paused")
	w.ask("approve")
	w.sees("dialog[open]", "The run is paused")
	w.confirm()
	w.sees("#verdict", "paused by command")
	w.lacks("#state", "Awaiting approval")

	s.invoke("resume", "checkout").exits(0)
	w.sees("#state", "Promot")
	w.lacks("#state", "Paused")
}

func nameWhatChanged(s *scenario, chromium context.Context) {
	pod := &s.Deployment.Spec.Template.Spec
	pod.Containers = slices.Insert(pod.Containers, 0, corev1.Container{Name: "proxy", Image: "proxy:1"})
	app := &pod.Containers[1]
	s.startSmall()
	app.Image = "demo:v2"
	s.releaseAndAbort(1)
	app.Image, app.Env = "demo:v1", []corev1.EnvVar{{Name: "GREETING", Value: "hello"}}
	s.releaseAndAbort(2)
	stable, candidate := s.run(2).Spec.Stable.Hash, s.run(2).Spec.Candidate.Hash
	ofImage, ofEnv := "demo:v1 → demo:v2", fmt.Sprintf("demo:v1, template %s → %s (env GREETING)", stable, candidate)
	s.invoke("history", "checkout").exits(0, ofImage, ofEnv)

	_, w := look(s, chromium)
	w.sees(serviceRow(s.namespace), ofEnv)
	w.goTo("/history")
	w.sees(runRow(s, 1), ofImage)
	w.sees(runRow(s, 2), ofEnv)
	w.lacks(".records", "proxy")
	w.checkLayout("history-of-changes")
	w.follow(runRow(s, 2) + " a")
	w.sees("#verdict", fmt.Sprintf("demo:v1 (template %s) was rolled back, and demo:v1 (template %s) kept serving", candidate, stable))
	w.sees("#change", "env GREETING")
	w.checkLayout("env")
}

func dateThePodsFigures(s *scenario, chromium context.Context) {
	noService.arrange(s)
	s.startSmall()
	s.setImage("v2")
	s.waitPhase(1, config.PhaseProgressing)
	d, w := look(s, chromium)
	w.open(d.run(s, 1))
	w.sees("#measures", "Ready pods\t1/1")

	s.override("v2", "neverready")
	w.sees("#measures", "the pods may have changed since")
	w.lacks("#measures", "Ready pods")
	w.checkLayout("worker")
}

func watchARehearsal(s *scenario, chromium context.Context) {
	s.Deployment.Spec.Replicas = new(int32(2))
	s.steps(gated(25), gated(50))
	s.start()
	d, w := look(s, chromium)
	// This is how perch rehearse asks. The record then stays until the annotation is removed.
	s.kubectl("annotate", "rolloutpolicy/checkout", keys.Rehearse+"=2m")
	row := serviceRow(s.namespace)
	w.sees(row, "Rehearsing")
	equal(s, "releasing, and in need of attention", []string{w.text("#releasing dd"), w.text("#attention dd")}, []string{"0", "0"})

	w.follow(row + " a.run")
	w.sees("#verdict", "a rehearsal with a copy of demo:v1")
	equal(s, "commands, and steps", []int{w.count(".commands button"), w.count(".steps li")}, []int{0, 1})
	w.checkLayout("rehearsal")
	w.sees("#state", "Rehearsed")
	w.sees("#verdict", "it released nothing")

	list := newWindow(s, chromium, d.home)
	list.open(d.home + "/services/" + s.namespace + "/checkout")
	list.sees(row, "Guarding")
	list.sees(".records", "a rehearsal of demo:v1")
	list.sees("#failure-rate", "0 of 0")

	s.kubectl("annotate", "rolloutpolicy/checkout", keys.Rehearse+"-")
	w.sees("main", "A rehearsal leaves no record")
}
