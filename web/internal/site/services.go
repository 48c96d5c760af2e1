package site

import (
	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

const maxHistory = 200

type overview struct {
	Services  []view.Service
	Pipelines []view.Pipeline
	Figures   view.Figures
}

// Total counts the services and pipelines.
func (o overview) Total() int { return len(o.Services) + len(o.Pipelines) }

func overviewPage(v visit) (page, error) {
	f, listing, err := list(v)
	if err != nil {
		return page{}, err
	}
	pipelines, err := v.viewer.Pipelines(v.Context(), f.scope())
	content := overview{Services: view.Services(listing, f.search()), Pipelines: view.Pipelines(pipelines, f.search())}
	content.Figures = view.FiguresOf(content.Services, v.now)
	content.Figures.AddPipelines(content.Pipelines)
	return page{template: "overview", Title: "Services", Section: servicesSection, Filter: f, Partial: listing.PartialPolicies, Refresh: 3, Content: content}, err
}

type history struct {
	Entries []view.Entry
	// Older is the number of runs left out.
	Older int
}

func historyPage(v visit) (page, error) {
	f, listing, err := list(v)
	if err != nil {
		return page{}, err
	}
	found := view.FindRecords(listing, f.search())
	shown := found[:min(len(found), maxHistory)]
	err = v.viewer.AddChanges(v.Context(), shown)
	content := history{Entries: view.History(shown, listing, listing), Older: len(found) - len(shown)}
	return page{template: "history", Title: "History", Section: historySection, Filter: f, Partial: listing.PartialRecords, Refresh: 5, Content: content}, err
}

func list(v visit) (filter, cluster.Listing, error) {
	f, err := filterOf(v)
	if err != nil {
		return f, cluster.Listing{}, err
	}
	listing, err := v.viewer.List(v.Context(), f.scope())
	return f, listing, err
}

type serviceContent struct {
	overview
	history
}

// Service is the only one.
func (c serviceContent) Service() view.Service { return c.Services[0] }

func servicePath(policy *config.RolloutPolicy) string {
	return "/services/" + policy.Namespace + "/" + policy.Name
}

func servicePage(v visit) (page, error) {
	listing, err := v.viewer.Service(v.Context(), v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return page{}, err
	}
	policy := &listing.Policies[0]
	run := listing.Active(policy.Namespace, policy.Name)
	group, err := v.viewer.Group(v.Context(), run)
	if err != nil {
		return page{}, err
	}
	err = v.viewer.AddChanges(v.Context(), listing.Records)
	services := []view.Service{view.ServiceOf(policy, run, listing.Records, group)}
	content := serviceContent{overview{Services: services, Figures: view.FiguresOf(services, v.now)}, history{Entries: view.History(listing.Records, listing, group)}}
	return page{template: "service", Title: policy.Name, Section: servicesSection, Partial: listing.PartialRecords, Refresh: 3, Content: content}, err
}
