//go:build browser

package e2e

import (
	"context"
	"net/http"
	"net/url"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/perch-delivery/perch/e2e/lab"
)

func outlastLostRights(s *scenario, chromium context.Context) {
	user, flags := asViewer(s)
	s.startRolledBack()
	d, inNamespace := look(s, chromium, flags...)
	all, run, late := newWindow(s, chromium, d.home), newWindow(s, chromium, d.home), newWindow(s, chromium, d.home)
	all.open(d.home)
	run.open(d.run(s, 1))
	all.sees(serviceRow(s.namespace), "Rolled back")

	binding := get(s, s.namespace+"-"+user, &rbacv1.RoleBinding{})
	s.must(s.cluster.Client.Delete(s.ctx, binding))
	const refused = "You do not have the rights"
	inNamespace.sees("main", refused)
	run.sees("main", refused)
	all.sees("main", "No service that you may see")
	equal(s, "a page that is opened meanwhile", late.open(d.home+"/services/"+s.namespace+"/checkout"), http.StatusForbidden)

	s.create(&rbacv1.RoleBinding{ObjectMeta: s.meta(binding.Name), Subjects: binding.Subjects, RoleRef: binding.RoleRef})
	for _, w := range []*window{inNamespace, all, late} {
		w.sees(serviceRow(s.namespace), "Rolled back")
	}
	run.sees("#verdict", "was rolled back")
	equal(s, "the first weight in the chart", plotted(run, "traffic", 0)[0], 0)
}

func outlastAnOutage(s *scenario, chromium context.Context) {
	s.startSmall()
	link, err := lab.NewProxy(s.cluster.Config.Host)
	s.must(err)
	s.Cleanup(link.Close)
	direct, err := url.Parse(s.cluster.Config.Host)
	s.must(err)
	d, w := look(s, chromium, "--server", link.URL, "--tls-server-name", direct.Hostname())
	w.sees(serviceRow(s.namespace), "Guarding")

	link.Off()
	w.sees("#stale", "The cluster gave no answer")
	s.contains(w.text(serviceRow(s.namespace)), "Guarding")
	late := newWindow(s, chromium, d.home)
	equal(s, "a page that is opened meanwhile", late.open(d.home+"/history?namespace="+s.namespace), http.StatusBadGateway)
	s.setImage("v2")

	link.On()
	w.sees(serviceRow(s.namespace), "Run 1")
	late.sees(runRow(s, 1), "demo:v1 → demo:v2")
	equal(s, "the warnings", w.text("#stale")+late.text("#stale"), "")
}
