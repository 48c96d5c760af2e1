package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
	strictjson "sigs.k8s.io/json"

	"github.com/perch-delivery/perch/config"
)

func (n *analysis) convertJob(at place, m argoMetric) error {
	text, err := n.args.fillJSON(string(m.Provider["job"]))
	if err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	if n.origin.Namespace != "" {
		text = strings.ReplaceAll(text, markNamespace, n.origin.Namespace)
	}
	var job struct {
		Metadata json.RawMessage `json:"metadata"`
		Spec     batchv1.JobSpec `json:"spec"`
	}
	faults, err := strictjson.UnmarshalStrict([]byte(text), &job)
	if err := cmp.Or(append(faults, err)...); err != nil {
		return fmt.Errorf("%s has a Job that cannot be read: %w", m.Name, err)
	}
	if job.Metadata != nil {
		n.note(Changed, at.child("provider.job.metadata"), "left out: a hook has only the Job's spec")
	}
	if err := n.translateJob(at, &job.Spec); err != nil {
		return fmt.Errorf("%s %w", m.Name, err)
	}
	hook := config.Hook{Name: m.Name, When: n.when, Job: &job.Spec}
	if seconds := job.Spec.ActiveDeadlineSeconds; seconds != nil {
		hook.Timeout = config.NewDuration(time.Duration(*seconds) * time.Second)
	}
	if n.isDryRun(m.Name) {
		hook.OnFailure = config.HookIgnore
	}
	known := slices.ContainsFunc(n.policy.Spec.Hooks, func(h config.Hook) bool { return h.When == hook.When && equality.Semantic.DeepEqual(h.Job, hook.Job) })
	if !known {
		if !n.addHook(at, hook) {
			return nil
		}
		n.note(Changed, at, "it is now a %s hook, whose first failure counts; without activeDeadlineSeconds it may take 10m", hook.When)
	}
	n.convertSchedule(at, m)
	return nil
}

// convertSchedule keeps a Job metric's repeats for when all steps are known.
func (n *analysis) convertSchedule(at place, m argoMetric) {
	if m.InitialDelay != "" {
		n.note(Changed, at.child("initialDelay"), "left out: the Job starts at once")
	}
	countText, countErr := n.args.fill(cmp.Or(m.Count, m.ConsecutiveSuccessLimit, &intstr.IntOrString{}).String())
	count, numberErr := strconv.Atoi(countText)
	known := cmp.Or(countErr, numberErr) == nil
	switch {
	case known && (count == 1 || count == 0 && m.Interval == ""):
	case n.isDryRun(m.Name):
		n.note(Changed, at, "%s ran its Job again at each interval, and a hook runs once in a step, so the repeats of this dry run are dropped", m.Name)
	default:
		p := repeat{at: at, what: m.Name + " ran its Job again at each interval", start: n.now(), delay: n.filledDuration(at.child("initialDelay"), m.InitialDelay)}
		if known {
			p.interval = n.filledDuration(at.child("interval"), m.Interval)
		}
		p.span = spanOf(count, p.interval)
		n.repeats = append(n.repeats, p)
	}
}

// inJob writes what is known only in a run as the variables that a hook's containers get.
var inJob = strings.NewReplacer(markHash, "$(PERCH_CANDIDATE_HASH)", markStableHash, "$(PERCH_STABLE_HASH)", markNamespace, "$(PERCH_NAMESPACE)",
	argoHashLabel, appsv1.DefaultDeploymentUniqueLabelKey, "rollouts_pod_template_hash", "pod_template_hash")

// translateJob points a Job's containers at the candidate's Service and at Perch's hashes.
func (n *analysis) translateJob(at place, job *batchv1.JobSpec) error {
	for _, text := range expandedTexts(job) {
		for _, service := range n.naming.candidateServices {
			*text = renameHost(*text, service, n.naming.twin)
		}
		n.noteSharedServices(at, *text)
		if strings.Contains(*text, markHash) || strings.Contains(*text, markStableHash) || strings.Contains(*text, argoHashLabel) {
			n.note(Todo, at, "a hash is now the pods' label pod-template-hash, and a baseline's is that of the stable pods that serve users: if a script in the Job's image reads %s, change that", argoHashLabel)
		}
		*text = inJob.Replace(*text)
	}
	rest, _ := json.Marshal(job) // It was decoded from JSON.
	if marker.Match(rest) {
		return errors.New("has a hash or a namespace where Kubernetes fills in no variable: write a Job hook with $(PERCH_CANDIDATE_HASH) in its command, args or env")
	}
	return nil
}

// noteSharedServices finds a Job's calls to a Service that reached both versions. Beside a route, such a call reaches only stable.
// The name is not replaced, since it is often the application's too.
func (n *analysis) noteSharedServices(at place, text string) {
	if n.when == config.BeforeTraffic && !n.naming.blueGreen {
		return
	}
	if why := n.naming.nowOnlyStable(text); why != "" {
		n.note(Lost, at, "%s", why)
		return
	}
	for _, service := range n.naming.sharedServices {
		if renameHost(text, service, "") != text {
			n.note(Todo, at, "if its Job calls Service %s, have it call %s: where there is a route, a direct call now reaches only stable", service, twinOf(service, n.naming.blueGreen))
		}
	}
}

// expandedTexts returns the texts of a Job in which Kubernetes fills in $(NAME).
func expandedTexts(job *batchv1.JobSpec) (texts []*string) {
	for _, container := range slices.Concat(job.Template.Spec.InitContainers, job.Template.Spec.Containers) {
		for i := range container.Command {
			texts = append(texts, &container.Command[i])
		}
		for i := range container.Args {
			texts = append(texts, &container.Args[i])
		}
		for i := range container.Env {
			texts = append(texts, &container.Env[i].Value)
		}
	}
	return texts
}
