package site

import (
	"time"

	"github.com/perch-delivery/perch/internal/ops/describe"
)

// section is an entry of the main navigation. Its value is the path of its list.
type section string

const (
	servicesSection   section = "/"
	historySection    section = "/history"
	deliveriesSection section = "/deliveries"
)

// page is a template with its content, or else the address to go to.
type page struct {
	template, redirect string
	Title              string
	Section            section
	// Filter is that of a list. The navigation takes it along to the other lists.
	Filter filter
	// Partial says that the person's rights may hide a part of the list.
	Partial bool
	// hasDeliveries says that the navigation offers them.
	hasDeliveries bool
	// Refresh is the seconds between fetches of a live page.
	Refresh int
	Content any
	User    string
	Now     time.Time
}

type link struct {
	Address, Text string
	Current       bool
}

// Navigation lists the sections.
func (p page) Navigation() []link {
	to := func(s section, text string) link { return link{p.Filter.on(string(s)), text, s == p.Section} }
	links := []link{to(servicesSection, "Services"), to(historySection, "History")}
	if p.hasDeliveries {
		links = append(links, to(deliveriesSection, "Deliveries"))
	}
	return links
}

// Ago is how a page shows a time.
func (p page) Ago(t time.Time) moment {
	return moment{Exact: t.UTC().Format(time.RFC3339), Age: describe.Elapsed(t, p.Now)}
}

type moment struct{ Exact, Age string }
