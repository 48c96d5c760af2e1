package view

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/config/steps"
	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

const maxRecent = 10

// Service is one policy at a glance.
type Service struct {
	Policy *config.RolloutPolicy
	Standing
	// Message explains the state.
	Message string
	// Version is the stable version, or else the change that is on trial or was rolled back.
	Version string
	// Active is the run under way.
	Active *config.RolloutRun
	// Link leads to the run that says more. It is nil if there is none on record.
	Link *RunLink
	// Records are the policy's runs, newest first.
	Records []cluster.Record
}

// RunLink is a link to a run in the same namespace.
type RunLink struct{ Run, Text string }

// ServiceOf describes a policy. run is the one under way, or nil. group has the members that it may wait for.
func ServiceOf(policy *config.RolloutPolicy, run *config.RolloutRun, records []cluster.Record, group cluster.Listing) Service {
	s := Service{Policy: policy, Standing: serviceStanding(policy, run, group), Active: run, Records: records}
	s.Message = describe.PolicyState(policy).Message
	if accepted := policy.Status.Accepted; accepted != nil {
		s.Version = describe.Version(*accepted)
	}
	switch watch := policy.Status.Watch; {
	case run != nil && run.Spec.Rehearsal != nil:
		s.Message, s.Link = run.Status.Message, &RunLink{run.Name, "See the rehearsal"}
	case run != nil:
		s.Message, s.Version = run.Status.Message, describe.ChangeOf(run).String()
		s.Link = &RunLink{run.Name, fmt.Sprintf("Run %d, step %d of %d", run.Spec.Number, max(run.Status.Step, 1), len(steps.OfRun(run)))}
	case policy.Status.Rejected != nil:
		s.addRejection(policy.Status.Rejected)
	case watch != nil && watch.Bake != nil && watch.Fault == nil:
		s.Message += ". Baking: " + describe.Bake(watch.Bake)
	}
	return s
}

// addRejection lets a rollback speak only while the policy has no newer problem.
func (s *Service) addRejection(rejected *config.Rejection) {
	link := RunLink{rejected.Run, "Last rollback"}
	if describe.PolicyState(s.Policy).Reason == config.ReasonRolledBack {
		s.Message, link.Text = rejected.Message, "See why"
		if accepted := s.Policy.Status.Accepted; accepted != nil {
			s.Version = describe.Between(*accepted, rejected.Revision).String()
		}
	}
	if slices.ContainsFunc(s.Records, func(r cluster.Record) bool { return r.Name == rejected.Run }) {
		s.Link = &link
	}
}

// Recent returns the last few runs, oldest first.
func (s Service) Recent() (recent []Entry) {
	for _, record := range slices.Backward(s.Records[:min(len(s.Records), maxRecent)]) {
		entry := entryOf(record)
		if s.Active != nil && s.Active.Name == record.Name {
			entry.Standing = s.Standing
		}
		recent = append(recent, entry)
	}
	return recent
}

// Services describes the policies that a search finds, with those that need a person first.
func Services(listing cluster.Listing, search Search) (services []Service) {
	records := map[types.NamespacedName][]cluster.Record{}
	for _, record := range listing.Records {
		key := types.NamespacedName{Namespace: record.Namespace, Name: record.Policy}
		records[key] = append(records[key], record)
	}
	for i := range listing.Policies {
		if policy := &listing.Policies[i]; search.Finds(namesOf(policy)...) {
			key := types.NamespacedName{Namespace: policy.Namespace, Name: policy.Name}
			services = append(services, ServiceOf(policy, listing.Active(policy.Namespace, policy.Name), records[key], listing))
		}
	}
	urgency := []Tone{Waiting, Bad, Busy, Quiet, Good}
	slices.SortStableFunc(services, func(a, b Service) int {
		return slices.Index(urgency, a.State.Tone) - slices.Index(urgency, b.State.Tone)
	})
	return services
}
