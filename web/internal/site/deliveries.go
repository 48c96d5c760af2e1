package site

import (
	"github.com/perch-delivery/perch/web/internal/view"
)

type deliveryList []view.Delivery

// NeedAttention counts those that need a person.
func (l deliveryList) NeedAttention() (n int) {
	for _, d := range l {
		if d.NeedsPerson() {
			n++
		}
	}
	return n
}

func deliveriesPage(v visit) (page, error) {
	f, err := filterOf(v)
	if err != nil {
		return page{}, err
	}
	all, partial, err := v.viewer.Deliveries(v.Context(), f.scope())
	if err != nil {
		return page{}, err
	}
	awaited, err := v.viewer.Awaited(v.Context(), all)
	content := deliveryList(view.Deliveries(all, awaited, f.search()))
	return page{template: "deliveries", Title: "Deliveries", Section: deliveriesSection, Filter: f, Partial: partial, Refresh: 3, Content: content}, err
}

func deliveryPage(v visit) (page, error) {
	delivered, err := v.viewer.Delivery(v.Context(), v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return page{}, err
	}
	content := view.InFull(delivered)
	return page{template: "delivery", Title: content.State.Label + " · " + content.Name, Section: deliveriesSection, Refresh: 3, Content: content}, nil
}
