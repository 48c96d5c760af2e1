package importer

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/perch-delivery/perch/config"
)

type canaryAlert struct {
	Name        string    `json:"name"`
	Severity    string    `json:"severity"`
	ProviderRef reference `json:"providerRef"`
}

type alertProviderSpec struct {
	Type      string     `json:"type"`
	Address   string     `json:"address"`
	SecretRef *reference `json:"secretRef"`
}

var alertProviderHarmless = harmless{
	"spec.channel":  "the webhook's own channel gets the alerts",
	"spec.username": "the webhook's own name is shown",
	"spec.proxy":    "a channel has no proxy of its own",
}

// eventsAbove gives the events for each floor of severity. A channel's default events are those of warn.
var eventsAbove = map[string][]config.AlertEvent{
	"error": {config.EventRolledBack, config.EventFailedAfterPromotion, config.EventStableDown, config.EventHeldWithoutData},
	"info":  {config.EventRolledBack, config.EventFailedAfterPromotion, config.EventStableDown, config.EventHeldWithoutData, config.EventAwaitingApproval, config.EventStarted, config.EventPromoted},
}

// policyLabel ties a channel to the one policy whose alerts it had.
const policyLabel = "app.kubernetes.io/name"

func (c *canary) convertAlert(at place, a canaryAlert) {
	o, found := c.find(flaggerGroup, "AlertProvider", a.ProviderRef)
	if !found {
		c.note(Todo, at.child("providerRef"), "AlertProvider %s is not in the input, so these alerts go nowhere: add it", a.ProviderRef.Name)
		return
	}
	provider := decode[alertProviderSpec](c.release, o, alertProviderHarmless).Spec
	name := unique(label(c.policy.Name+"-"+o.Name, 60), "-", func(name string) bool {
		return slices.ContainsFunc(c.after, func(o runtime.Object) bool { return o.(metav1.Object).GetName() == name })
	})
	receiver := &config.ChatReceiver{URLFrom: config.SecretKey{Name: cmp.Or(provider.SecretRef, &reference{Name: name}).Name, Key: "address"}}
	selected := map[string]string{policyLabel: c.policy.Name}
	spec := config.AlertChannelSpec{Events: eventsAbove[a.Severity], PolicySelector: &metav1.LabelSelector{MatchLabels: selected}}
	switch provider.Type {
	case "slack":
		spec.Slack = receiver
	case "discord":
		spec.Discord = receiver
	case "msteams":
		spec.Teams = receiver
	default:
		c.note(Todo, at, "Perch cannot post to %q, so these alerts go nowhere: add an AlertChannel of another kind", provider.Type)
		return
	}
	if provider.SecretRef == nil {
		c.note(Todo, place{o, "spec.address"}, "the address is a secret, and is not copied: kubectl create secret generic %s --from-literal=address=...", name)
	} else if a.ProviderRef.Namespace != "" && a.ProviderRef.Namespace != c.origin.Namespace {
		c.note(Todo, place{o, "spec.secretRef"}, "copy Secret %s from namespace %s into the policy's", receiver.URLFrom.Name, a.ProviderRef.Namespace)
	}
	c.policy.Labels = selected
	c.after = append(c.after, &config.AlertChannel{
		TypeMeta: metav1.TypeMeta{APIVersion: config.GroupVersion.String(), Kind: "AlertChannel"}, ObjectMeta: c.meta(name), Spec: spec,
	})
}
