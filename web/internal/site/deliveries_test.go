package site

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

// newDelivery returns a Delivery that has applied one revision, and whose plan has no changes.
func newDelivery(condition, reason string) *config.Delivery {
	d := &config.Delivery{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store"}}
	d.Spec.Source.Git = &config.GitSource{URL: "https://git.example/store", Branch: "main"}
	d.Status = config.DeliveryStatus{Sync: config.SyncSynced, Plan: &config.DeliveryPlan{ID: "p1"},
		Conditions: []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: reason, Message: "see `perch plan`"}},
		History:    []config.DeliveredRevision{{Number: 1, Health: config.HealthHealthy, Commit: config.Commit{ID: "9fceb02"}, AppliedAt: metav1.Time(*ago(300))}},
	}
	return d
}

func TestTheDeliveryPagesInEachState(t *testing.T) {
	type delivery = config.Delivery
	const ready, busy, stalled = config.ConditionReady, config.ConditionReconciling, config.ConditionStalled
	const apply, resume = "perch apply delivery/store -n shop --plan p1", "perch resume delivery/store -n shop"
	changes := []config.Change{{ObjectRef: config.ObjectRef{Kind: "Deployment", Namespace: "shop", Name: "pay"}, Action: config.ActionChange,
		Rollouts: []string{"pay"}, Fields: []config.FieldChange{{Path: "spec.replicas", From: "2", To: "3"}}}}
	behind := func(d *delivery) { d.Status.Sync, d.Status.Plan.Changes = config.SyncOutOfSync, changes }
	for name, c := range map[string]struct {
		condition, reason string
		change            func(*delivery)
		// inList must be on both pages, and want only on the Delivery's own.
		inList, want, never string
	}{
		"new":           {ready, "", func(d *delivery) { d.Status = config.DeliveryStatus{} }, "Pending|Unknown", "https://git.example/store, branch main", `id="revisions"|id="plan"`},
		"healthy":       {ready, config.ReasonHealthy, func(*delivery) {}, "Synced|9fceb02|5m ago|<code>perch plan</code>", `class="verdict good"|Applied: revision 1`, `id="plan"|` + resume},
		"in a pipeline": {ready, config.ReasonHealthy, func(d *delivery) { d.Status.Pipeline = "shop/all" }, "Synced", "in pipeline shop/all", resume},
		"awaiting apply": {busy, config.ReasonAwaitingApply, behind, "Awaiting apply|Out of sync",
			`class="verdict waiting"|<del>2</del><ins>3</ins>|starts a rollout of pay|` + apply, "Drift"},
		"applying": {busy, config.ReasonApplying, func(d *delivery) { behind(d); d.Status.AppliedPlan = "p1" }, "Applying", `class="verdict busy"|id="plan"`, apply},
		"paused":   {busy, config.ReasonPaused, func(d *delivery) { behind(d); d.Spec.Paused = true }, "Paused", "nothing is applied or repaired|" + resume, apply},
		"pinned": {ready, config.ReasonHealthy, func(d *delivery) { d.Spec.Pinned = &config.SourceRevision{Source: "9fceb02"} },
			"Pinned", "pinned to 9fceb02|" + resume, "Paused"},
		"drifted": {ready, config.ReasonDrifted, func(d *delivery) { behind(d); d.Status.Sync = config.SyncDrifted }, "Drifted", `class="verdict waiting"|>Drift <|` + apply, ">Plan <"},
		"refused": {stalled, config.ReasonRefused, func(d *delivery) { behind(d); d.Status.Plan.Refusals = []string{"it renders empty"} },
			"Refused", `class="verdict bad"|it renders empty`, apply},
		"rolled back": {stalled, config.ReasonRolledBack, func(d *delivery) {
			d.Status.History[0].Health = config.HealthFailed
			d.Status.Resources = []config.Resource{{ObjectRef: changes[0].ObjectRef, Health: config.HealthFailed, Message: "too many errors"}}
		}, "Rolled back|Failed", `class="verdict bad"|Deployment pay Failed too many errors`, "Healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDelivery(c.condition, c.reason)
			c.change(d)
			expect(t, rendered(t, page{template: "delivery", Content: view.InFull(cluster.Delivered{Delivery: d})}), c.inList+"|"+c.want, c.never+`|method="post"`)
			list := deliveryList(view.Deliveries([]config.Delivery{*d}, cluster.Listing{}, nil))
			expect(t, rendered(t, page{template: "deliveries", Content: list}), c.inList+`|href="/deliveries/shop/store"`, "There is no Delivery")
		})
	}
}
