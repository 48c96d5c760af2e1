// Package site serves the dashboard's pages. They are rendered here, where html/template keeps
// the cluster's text from becoming markup; the browser only fetches them again to stay live.
package site

import (
	"cmp"
	"context"
	"html/template"
	"log/slog"
	"net/http"
	"time"

	"github.com/perch-delivery/perch/web/internal/cluster"
)

const requestTimeout = 30 * time.Second

// Site is the dashboard's pages.
type Site struct {
	log       *slog.Logger
	now       func() time.Time
	templates map[string]*template.Template
}

// New returns a site that logs the commands given through it.
func New(log *slog.Logger) *Site { return &Site{log: log, now: time.Now, templates: parseTemplates()} }

// visit is one request of one person.
type visit struct {
	*http.Request
	viewer *cluster.Viewer
	now    time.Time
}

// For serves the pages to whomever identify returns. If that is nil, identify has written the response.
func (s *Site) For(identify func(http.ResponseWriter, *http.Request) *cluster.Viewer) http.Handler {
	mux := http.NewServeMux()
	for pattern, build := range map[string]func(visit) (page, error){
		"GET /{$}":                                     overviewPage,
		"GET /history":                                 historyPage,
		"GET /deliveries":                              deliveriesPage,
		"GET /deliveries/{namespace}/{name}":           deliveryPage,
		"GET /pipelines/{namespace}/{name}":            pipelinePage,
		"GET /services/{namespace}/{name}":             servicePage,
		"GET /runs/{namespace}/{name}":                 runPage(progressTab),
		"GET /runs/{namespace}/{name}/changes":         runPage(changesTab),
		"GET /runs/{namespace}/{name}/logs":            runPage(logsTab),
		"POST /runs/{namespace}/{name}/{command}":      s.command,
		"POST /pipelines/{namespace}/{name}/{command}": s.approveRelease,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if viewer := identify(w, r); viewer != nil {
				ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
				defer cancel()
				s.serve(w, visit{r.WithContext(ctx), viewer, s.now()}, build)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		s.Notice(w, http.StatusNotFound, "Not found", "The dashboard has no such page.")
	})
	return mux
}

func (s *Site) serve(w http.ResponseWriter, v visit, build func(visit) (page, error)) {
	status := http.StatusOK
	p, err := build(v)
	if err != nil {
		status, p = failure(v, err)
	} else if namespace := cmp.Or(v.PathValue("namespace"), p.Filter.Namespace); namespace != "" {
		v.viewer.Opened(namespace)
	}
	if p.redirect != "" {
		http.Redirect(w, v.Request, p.redirect, http.StatusSeeOther)
		return
	}
	if p.hasDeliveries = p.Section == deliveriesSection; !p.hasDeliveries && status != http.StatusBadGateway {
		p.hasDeliveries, _ = v.viewer.SeesDeliveries(v.Context()) // After an error the page is shown without that link.
	}
	p.User, p.Now = v.viewer.Name, v.now
	s.render(w, status, p)
}

// Notice answers with a page that says one thing.
func (s *Site) Notice(w http.ResponseWriter, status int, title, text string) {
	s.render(w, status, page{template: "notice", Title: title, Content: notice{text, "/", "Open the dashboard"}})
}
