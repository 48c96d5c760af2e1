package config

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestAlertChannelValidation(t *testing.T) {
	const slack, key = "slack: {urlFrom: {name: s, key: url}}", "{name: s, key: k}"
	for spec, want := range map[string]string{
		slack: "",
		slack + `, template: {title: "$title ($$5)", text: "${message}s"}`: "",
		"": "exactly one of alertmanager",
		slack + ", teams: {urlFrom: " + key + "}":                                "exactly one of alertmanager",
		slack + ", template: {title: $servce}":                                   `spec.template.title: Invalid value: unknown variable $servce; did you mean "$service"?`,
		slack + `, template: {text: "{{ .Service }}"}`:                           "templates are not expanded",
		slack + ", policySelector: {matchExpressions: [{key: a, operator: Is}]}": "spec.policySelector.matchExpressions[0].operator",
		"slack: {urlFrom: {name: other/s, key: url}}":                            "the channel's own namespace",
		`slack: {urlFrom: {name: "https://s3cret.example", key: url}}`:           "name is not valid",
		`alertmanager: {urls: ["am:9093"]}`:                                      "spec.alertmanager.urls[0]",
		`alertmanager: {urls: ["http://me:s3cret@am"]}`:                          "authorizationFrom",
		`alertmanager: {urls: ["http://am"], labels: {severity: page}}`:          "",
		`alertmanager: {urls: ["http://am"], labels: {namespace: other}}`:        "Perch sets this label",
		`alertmanager: {urls: ["http://am"], labels: {my-team: a}}`:              "must be a label name",
		"pagerDuty: {routingKeyFrom: " + key + "}":                               "",
		"pagerDuty: {routingKeyFrom: " + key + "}, events: [Promoted]":           "spec.events",
		"webhook: {signingKeyFrom: " + key + "}":                                 "exactly one of url and urlFrom",
		`webhook: {url: "s3cret", signingKeyFrom: ` + key + "}":                  "spec.webhook.url",
	} {
		var channel AlertChannel
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &channel.Spec); err != nil {
			t.Fatal(spec, err)
		}
		err := channel.Validate().ToAggregate()
		if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}
