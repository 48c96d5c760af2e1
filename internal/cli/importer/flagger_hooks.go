package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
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
	default:
		c.convertCall(at, w, hook)
	}
}

func (c *canary) convertCall(at place, w canaryWebhook, hook config.Hook) {
	metadata, err := c.convertMetadata(w.Metadata)
	if err == nil && c.isDaemonSet() && renameHost(w.URL, c.Service.Name+"-canary", "") != w.URL {
		err = errNoTwin
	}
	switch {
	case err != nil && hook.When == config.AfterEnd:
		c.note(Todo, at, "left out: %v", err)
		return
	case err != nil:
		c.note(Lost, at, "%v", err)
		return
	case hook.When == config.BeforePromotion && c.policy.Spec.BlueGreen != nil:
		// In blue/green, BeforePromotion comes after the switch that this gate is meant to block.
		hook.When = config.BeforeTraffic
		c.note(Changed, at, "it is asked before the preview, so that it still holds the switch")
	}
	hook.Name, hook.HTTP = w.Name, &config.HTTPHook{URL: renameHost(w.URL, c.Service.Name+"-canary", c.naming().twin), Metadata: metadata}
	hook.Timeout = config.NewDuration(max(time.Second, c.duration(at.child("timeout"), w.Timeout, 10*time.Second)))
	if c.addHook(at, hook) {
		c.noteHook(at, w)
	}
}

var errNoTwin = errors.New("it calls the canary's Service, and a DaemonSet's candidate has none: write a Job hook that finds the new pods")

// convertMetadata points a hook's metadata at the candidate's Service. Its errors never repeat the metadata, which may contain a token.
func (c *canary) convertMetadata(metadata map[string]string) (map[string]string, error) {
	names, converted := c.naming(), maps.Clone(metadata)
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		value := renameHost(metadata[key], c.Service.Name+"-canary", markService)
		gone := slices.IndexFunc(names.gone, func(name string) bool { return hasWord(value, name) })
		switch {
		case hasCredential(key + ": " + value):
			return nil, errors.New("its metadata seems to have a credential, which does not belong in a policy: write the hook with a Secret in headersFrom, or as a Job")
		case names.twin == "" && strings.Contains(value, markService):
			return nil, errNoTwin
		case gone >= 0:
			return nil, fmt.Errorf("its metadata names %s, which will not exist: write the hook without it", names.gone[gone])
		case (metadata["type"] == "kubectl" || hasWord(value, "kubectl")) && hasWord(value, c.TargetRef.Name):
			return nil, fmt.Errorf("it runs kubectl on %s, which was the canary alone and is now both versions: write a hook that uses the candidate's hash", c.TargetRef.Name)
		}
		converted[key] = strings.ReplaceAll(value, markService, names.twin)
	}
	return converted, nil
}

func (c *canary) noteHook(at place, w canaryWebhook) {
	if slices.Contains([]string{"bash", "cmd", "helm", "helmv3", "kubectl"}, w.Metadata["type"]) {
		c.note(Todo, at, "keep Flagger's load tester, which gets the same metadata as before. If a script or a chart's test that it runs names Service %s-canary, change that to %s",
			c.Service.Name, cmp.Or(c.naming().twin, c.Service.Name))
	} else {
		c.note(Todo, at, `its receiver gets Perch's payload, in which "policy" takes the place of "name" and the phases differ: see that it accepts that`)
	}
	if len(w.Metadata) > 0 {
		c.note(Todo, at.child("url"), "Perch calls it from its own namespace: see that the host has a namespace in it, and that one other than the policy's is listed in destinations.hooks")
	}
	if w.Type == "confirm-rollout" && !c.isDaemonSet() {
		c.note(Changed, at, "it still holds all traffic, but beside a route or in blue/green the new pods have started by the time it is asked")
	}
	if w.Type == "pre-rollout" && c.isDaemonSet() {
		c.note(Changed, at, "it is called before any new pod starts: to test one, make it a DuringSteps hook")
	}
	if w.Type == "rollout" && c.process.Iterations > 1 {
		c.repeatInIterations(at)
	}
	if w.Type == "rollout" || w.Type == "pre-rollout" || w.Retries > 0 {
		c.note(Changed, at, "it is called until it answers, three times at most, and one refusal counts as its result")
	}
	if w.DisableTLS {
		c.note(Todo, at.child("disableTLS"), "Perch always checks certificates: give the receiver one that the controller trusts")
	}
}

// repeatInIterations has a hook called in each iteration of each step.
func (c *canary) repeatInIterations(at place) {
	iterations, interval := c.process.Iterations, c.duration(c.analysis.child("interval"), c.process.Interval, time.Minute)
	p := repeat{at: at, what: fmt.Sprintf("it was called in each of %d iterations", iterations), start: moment{step: -1}, interval: interval, span: spanOf(iterations, interval)}
	if len(c.steps()) == 0 {
		c.repeats = append(c.repeats, p)
	}
	for i := range c.steps() {
		p.start.step = i
		c.repeats = append(c.repeats, p)
	}
}

// convertManualGate turns a gate that a person opens in Flagger's load tester into approvals.
func (c *canary) convertManualGate(at place, when config.HookTime) {
	switch {
	case when == config.BeforeTraffic && c.policy.Spec.BlueGreen != nil:
		c.note(Lost, at, "an approval comes after the preview, so the new pods now start unasked. It still holds the switch: if that is enough, keep the approval")
		return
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
