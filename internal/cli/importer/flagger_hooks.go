package importer

import (
	"cmp"
	"strings"
	"time"

	"github.com/perch-delivery/perch/config"
)

type canaryWebhook struct {
	Name       string            `json:"name"`
	Type       string            `json:"type"`
	URL        string            `json:"url"`
	Timeout    string            `json:"timeout"`
	Retries    int               `json:"retries"`
	DisableTLS bool              `json:"disableTLS"`
	Metadata   map[string]string `json:"metadata"`
}

var hookTimes = map[string]config.Hook{
	"confirm-rollout":          {When: config.BeforeTraffic, OnFailure: config.HookRetry},
	"pre-rollout":              {When: config.BeforeTraffic},
	"rollout":                  {When: config.DuringSteps},
	"confirm-traffic-increase": {When: config.DuringSteps, OnFailure: config.HookRetry},
	"confirm-promotion":        {When: config.BeforePromotion, OnFailure: config.HookRetry},
	"post-rollout":             {When: config.AfterEnd},
}

func (c *canary) convertWebhook(at place, w canaryWebhook) {
	w.Type = cmp.Or(w.Type, "rollout")
	hook, known := hookTimes[w.Type]
	switch {
	case w.Type == "event":
		c.note(Todo, at, "to be told of events, add an AlertChannel with a webhook")
	case w.Type == "rollback":
		c.note(Lost, at, "Perch asks nobody whether to roll back: have that system run `perch abort %s`", c.policy.Name)
	case !known:
		c.note(Lost, at.child("type"), "%q is not a type of webhook", w.Type)
	case hook.OnFailure == config.HookRetry && strings.HasSuffix(w.URL, "/gate/approve"):
		c.note(Changed, at, "left out: this gate of Flagger's load tester is always open")
	case hook.OnFailure == config.HookRetry && (strings.HasSuffix(w.URL, "/gate/check") || strings.HasSuffix(w.URL, "/gate/halt")):
		c.convertManualGate(at, hook.When)
	case startsLoad(w):
		c.convertLoad(at, w.Metadata["cmd"])
	case len(w.Metadata) > 0:
		c.noteMetadata(at, w)
	default:
		if hook.When == config.BeforePromotion && c.policy.Spec.BlueGreen != nil {
			// In blue/green, BeforePromotion comes after the switch that this gate is meant to block.
			hook.When = config.BeforeTraffic
			c.note(Changed, at, "it is asked before the preview, so that it still holds the switch")
		}
		hook.Name, hook.HTTP = w.Name, &config.HTTPHook{URL: w.URL}
		hook.Timeout = config.NewDuration(max(time.Second, c.duration(at.child("timeout"), w.Timeout, 10*time.Second)))
		if c.addHook(at, hook) {
			c.noteHook(at, w)
		}
	}
}

// noteMetadata never repeats the metadata, which may contain a token.
func (c *canary) noteMetadata(at place, w canaryWebhook) {
	if w.Type == "post-rollout" {
		c.note(Todo, at, "left out: Perch's hooks send no metadata. Run the command in an AfterEnd Job hook")
		return
	}
	c.note(Lost, at, "its receiver is told what to do by metadata, and Perch's hooks send no metadata. Run the command in a Job hook, against $(PERCH_CANDIDATE_URL)")
}

func (c *canary) noteHook(at place, w canaryWebhook) {
	c.note(Todo, at, `its receiver gets Perch's payload, in which "policy" takes the place of "name" and the phases differ: see that it accepts that`)
	if w.Type == "rollout" || w.Type == "pre-rollout" || w.Retries > 0 {
		c.note(Changed, at, "it is called until it answers, three times at most, and one refusal counts as its result")
	}
	if w.DisableTLS {
		c.note(Todo, at.child("disableTLS"), "Perch always checks certificates: give the receiver one that the controller trusts")
	}
}

// convertManualGate turns a gate that a person opens in Flagger's load tester into approvals.
func (c *canary) convertManualGate(at place, when config.HookTime) {
	switch {
	case when == config.BeforePromotion || c.policy.Spec.BlueGreen != nil:
		c.approveLast()
	case when == config.DuringSteps:
		for i := range c.steps() {
			c.steps()[i].Approval = true
		}
	default:
		c.loseFirstGate(at)
		return
	}
	c.note(Changed, at, "this gate is now an approval: open it with `perch approve %s`", c.policy.Name)
}

// loseFirstGate moves a person's go-ahead from before any traffic to the end of the first step.
func (r *release) loseFirstGate(at place) {
	r.note(Lost, at, "an approval comes at the end of a step, so the first step now gets its traffic unasked: put a match step first, or gate with a BeforeTraffic hook")
	if steps := r.steps(); len(steps) > 0 {
		steps[0].Approval = true
	}
}
