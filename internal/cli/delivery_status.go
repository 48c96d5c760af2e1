package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/perch-delivery/perch/config"
)

// fieldsInStatus is how many fields of each change perch status shows. perch plan shows all.
const fieldsInStatus = 10

// DeliveryStatus prints one Delivery in full.
func (s *Session) DeliveryStatus(ctx context.Context, name string, format Format) error {
	d, err := s.delivery(ctx, name)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, []client.Object{d})
	}
	s.describeDelivery(d)
	return nil
}

func (s *Session) describeDelivery(d *config.Delivery) {
	s.table(s.deliverySummary(d))
	if len(d.Status.Resources) > 0 {
		s.say("")
		s.table(resourceRows(d.Status.Resources))
	}
	if plan := d.Status.Plan; plan != nil && (hasWork(plan) || len(plan.Refusals) > 0) {
		s.say("")
		if d.Status.Sync == config.SyncDrifted {
			s.say("DRIFT, which plan %s would repair", plan.ID)
		} else {
			s.say("PLAN %s: %s", plan.ID, plan.Summary)
		}
		s.sayChanges(plan.Changes, fieldsInStatus)
		s.sayRefusals(plan)
	}
	if len(d.Status.Drift) > 0 {
		s.say("")
		s.say("DRIFT from the applied revision")
		s.sayChanges(d.Status.Drift, fieldsInStatus)
	}
	if rows := s.deliveryNextRows(d); len(rows) > 1 {
		s.say("")
		s.table(rows)
	}
}

func (s *Session) deliverySummary(d *config.Delivery) [][]string {
	standing, source := deliveryStanding(d), sourceOf(d.Spec.Source)
	if d.Spec.Path != "" {
		source += ", path " + d.Spec.Path
	}
	rows := [][]string{
		{"Delivery", fmt.Sprintf("%s/%s (%s; as ServiceAccount %s)", d.Namespace, d.Name, modeOf(d.Spec), d.Spec.ServiceAccountName)},
		{"Source", source},
	}
	if helm := d.Spec.Helm; helm != nil && helm.ValuesSource != nil {
		rows = append(rows, []string{"Values", sourceOf(*helm.ValuesSource)})
	}
	rows = append(rows, []string{"Status", standing.reason + ": " + standing.message}, []string{"Sync", syncOf(d)}, s.holdRow(d))
	if len(d.Status.History) > 0 {
		r := d.Status.History[0]
		rows = append(rows,
			[]string{"Revision", fmt.Sprintf("%d (%s): %s, applied %s ago", r.Number, revisionOf(r.Revision), r.Health, span(r.AppliedAt.Time, s.clock.Now()))},
			[]string{"Commit", commitOf(r.Commit)})
	}
	if plan := d.Status.Plan; plan != nil && d.Status.Sync == config.SyncOutOfSync {
		rows = append(rows, []string{"Waiting", commitOf(plan.Commit)})
	}
	return filled(rows)
}

// filled drops the rows that have a label and no value.
func filled(rows [][]string) [][]string {
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}

func (s *Session) holdRow(d *config.Delivery) []string {
	if hold := holdOf(d.Spec); hold != "" {
		return []string{"Held", hold + "; go on with " + s.deliveryCommand("resume", d)}
	}
	return []string{"Held", ""}
}

// sayHold says that a Delivery is paused or pinned, if it is, and how to go on.
func (s *Session) sayHold(d *config.Delivery) {
	if hold := holdOf(d.Spec); hold != "" {
		command := s.deliveryCommand("resume", d)
		if s.Namespace == "" {
			command += " -n " + d.Namespace
		}
		s.say("%s is %s. Go on with: %s", nameOf(d), hold, command)
	}
}

func resourceRows(resources []config.Resource) [][]string {
	rows := [][]string{{"RESOURCE", "HEALTH", "WHY"}}
	for _, r := range resources {
		health := cmp.Or(string(r.Health), none)
		if r.Obsolete {
			health = strings.TrimPrefix(health+", obsolete", none+", ")
		}
		rows = append(rows, []string{r.String(), health, r.Message})
	}
	return rows
}

// deliveryNextRows offers the commands that make sense now.
func (s *Session) deliveryNextRows(d *config.Delivery) [][]string {
	rows := [][]string{{"NEXT", ""}}
	offer := func(verb, purpose string) { rows = append(rows, []string{s.deliveryCommand(verb, d), purpose}) }
	reason, plan, history := deliveryStanding(d).reason, d.Status.Plan, d.Status.History
	if reason == config.ReasonApplying || reason == config.ReasonProgressing {
		offer("wait", "wait for the verdict")
	}
	if hasWork(plan) && len(plan.Refusals) == 0 && !d.Spec.Paused && reason != config.ReasonApplying {
		offer("apply", "apply the plan")
	}
	if i := earlierHealthy(history); i >= 0 && history[0].Health == config.HealthFailed {
		offer("undo", fmt.Sprintf("go back to revision %d until the source is fixed", history[i].Number))
	}
	if holdOf(d.Spec) != "" {
		offer("resume", "follow the source again")
	}
	return rows
}

// listDeliveries prints a line for each Delivery, under the policies.
func (s *Session) listDeliveries(deliveries []config.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	rows := [][]string{s.row("NAMESPACE", "DELIVERY", "STATUS", "SYNC", "COMMIT", "WHY")}
	for _, d := range deliveries {
		standing, commit := deliveryStanding(&d), none
		if len(d.Status.History) > 0 {
			commit = shortID(d.Status.History[0].Commit.ID)
		}
		rows = append(rows, s.row(d.Namespace, nameOf(&d), standing.reason, syncOf(&d), commit, standing.message))
	}
	s.say("")
	s.table(rows)
	if slices.ContainsFunc(deliveries, func(d config.Delivery) bool { return holdOf(d.Spec) != "" }) {
		s.say("")
	}
	for i := range deliveries {
		s.sayHold(&deliveries[i])
	}
}

// DeliveryHistory prints a Delivery's revisions, oldest first.
func (s *Session) DeliveryHistory(ctx context.Context, name string, format Format) error {
	d, err := s.delivery(ctx, name)
	switch {
	case err != nil:
		return err
	case format != "":
		return s.list(format, []client.Object{d})
	case len(d.Status.History) == 0:
		s.say("%s has applied no revision yet: see %s", nameOf(d), s.deliveryCommand("status", d))
		return nil
	}
	s.table(s.revisionRows(d.Status.History))
	s.sayHold(d)
	return nil
}

func (s *Session) revisionRows(history []config.DeliveredRevision) [][]string {
	rows := [][]string{{"REVISION", "HEALTH", "AGE", "COMMIT", "CHANGES", "WHY"}}
	for _, r := range slices.Backward(history) {
		number := strconv.FormatInt(r.Number, 10)
		if r.HelmRevision > 0 {
			number += fmt.Sprintf(" (Helm %d)", r.HelmRevision)
		}
		commit := commitOf(r.Commit)
		for _, image := range r.Revision.Images {
			commit += "; " + versionOf(config.Revision{Images: []string{image.Name + ":" + image.Tag}})
		}
		rows = append(rows, []string{number, string(r.Health), span(r.AppliedAt.Time, s.clock.Now()), commit, cmp.Or(r.Summary, none), r.Message})
	}
	return rows
}

// WatchDelivery prints a line for each change of a Delivery, until ctx ends.
func (s *Session) WatchDelivery(ctx context.Context, name string, format Format) error {
	if _, err := s.delivery(ctx, name); err != nil {
		return err
	}
	return s.narrate(ctx, newStory(s), format, func(ctx context.Context, events chan<- watch.Event) error {
		return s.follow(ctx, events, &config.DeliveryList{}, client.MatchingFields{"metadata.name": name})
	})
}

func (st *story) ofDelivery(d *config.Delivery, deleted bool) []string {
	standing := deliveryStanding(d)
	switch {
	case deleted:
		return st.news(d, fact{"state", "Deleted", "its objects stay as they are"})
	case standing.condition == "" && len(d.Status.Conditions) > 0:
		return nil // An edit, which the controller is about to see.
	}
	var facts []fact
	if len(d.Status.History) > 0 {
		r := d.Status.History[0]
		facts = append(facts, fact{"revision", fmt.Sprint("Revision ", r.Number), commitOf(r.Commit)})
	}
	return st.news(d, append(facts, fact{"sync", "Sync", syncOf(d)}, fact{"state", standing.reason, standing.message})...)
}
