package delivering

import (
	"html"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/e2e/lab"
)

// dashboard runs the real program, and returns a function that reads a page and expects its status.
func (s *scenario) dashboard(args ...string) (open func(status int, path string) printed) {
	address, err := cluster.FreeAddress()
	s.must(err)
	process, err := cluster.Run(lab.Command{Name: "dashboard-" + address, Path: binary, Args: append([]string{"dashboard", "--listen", address, "-n", s.namespace}, args...)})
	s.must(err)
	s.Cleanup(process.Stop)
	return func(status int, path string) printed {
		s.Helper()
		var response *http.Response
		s.eventually("the dashboard to answer", func() bool {
			response, err = http.Get("http://" + address + path) //nolint:bodyclose // It is closed below.
			return err == nil
		})
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		s.must(err)
		equal(s, "the status of "+path, response.StatusCode, status)
		return printed{s: s, stdout: string(body)}
	}
}

func TestTheDashboardShowsADeliveryToThoseWhoMayReadIt(t *testing.T) {
	s := newScenario(t)
	const markup = "<script>alert(1)</script>"
	first := s.guardedApp("v1")
	first["flags.yaml"], first["secret.yaml"] = configMap("flags", "one"), password("first-password")
	s.awaitHealthyAfter(s.commit("Add the shop", first))
	bad := s.push("Release v2 "+markup, s.guardedApp("v2"))
	s.abortRun()
	s.awaitReason(config.ReasonRolledBack)
	s.edit(manual)
	next := s.guardedApp("v3")
	next["flags.yaml"], next["secret.yaml"] = configMap("flags", markup), password("second-password")
	s.kubectl("patch", "configmap/flags", "-p", `{"data": {"value": "by hand"}}`)
	s.push("Release v3", next)
	d := s.await("drifted and out of sync", func(d *config.Delivery) bool { return len(d.Status.Drift) > 0 })

	page, run := "/deliveries/"+s.namespace+"/shop", "/runs/"+s.namespace+"/checkout-1"
	link := func(path string) string { return `href="` + path + `"` }
	viewer := s.dashboard("--as", s.bind("perch-viewer"))
	viewer(http.StatusOK, "/").says(link("/deliveries"))
	list := viewer(http.StatusOK, "/deliveries").says(link(page), "Awaiting apply", "Out of sync", bad[:12], `data-refresh="3"`).hides(markup)
	equal(s, "Deliveries listed, of all in the lab", strings.Count(list.stdout, `id="delivery/`), 1)
	viewer(http.StatusOK, page).says(link(run), link("/services/"+s.namespace+"/checkout"), html.EscapeString(markup), "Failed", "starts a rollout of checkout",
		"<del>&#34;demo:v2&#34;</del><ins>&#34;demo:v3&#34;</ins>", `id="drift"`, "(masked)", "--plan "+d.Status.Plan.ID).hides(markup, "first-password", "second-password")
	viewer(http.StatusOK, run).says(link(page), bad[:12], "release-bot", html.EscapeString(markup)).hides(markup)
	viewer(http.StatusForbidden, "/deliveries?namespace=default")
	viewer(http.StatusNotFound, page+"s")
	s.exits(0, "pause", shop)
	viewer(http.StatusOK, page).says("perch resume " + shop).hides("--plan")

	reader := s.dashboard("--as", s.policyReader())
	reader(http.StatusOK, "/").says("checkout").hides("Deliveries")
	reader(http.StatusOK, "/deliveries").says("No Delivery that you may see")
	reader(http.StatusForbidden, page).hides(bad[:12])
}
