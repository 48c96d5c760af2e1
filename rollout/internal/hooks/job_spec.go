package hooks

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
)

// deadlineGrace is how many seconds after the hook's timeout Kubernetes stops the Job's pods. Perch needs that time to
// read from the pods why the Job is late.
const deadlineGrace = 8

// jobName returns the name of an attempt's Job, which must also be a valid label value.
func jobName(run string, id attemptID) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d/%d", id.run, id.hook, id.step, id.number))
	suffix := fmt.Sprintf("-%s-%x", id.hook, sum[:4])
	run = strings.ReplaceAll(run, ".", "-")
	return run[:min(len(run), validation.DNS1123LabelMaxLength-len(suffix))] + suffix
}

// newJob returns an attempt's Job. selector is that of the guarded Service.
func newJob(run *config.RolloutRun, a attempt, selector map[string]string) *batchv1.Job {
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: run.Namespace,
			Name:      jobName(run.Name, a.id),
			Labels:    map[string]string{keys.Policy: run.Spec.PolicyName},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: config.GroupVersion.String(), Kind: "RolloutRun", Name: run.Name, UID: run.UID, Controller: new(true),
			}},
		},
		Spec: *a.hook.Job.DeepCopy(),
	}
	spec, pod := &job.Spec, &job.Spec.Template
	if spec.BackoffLimitPerIndex == nil {
		spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(0)))
	}
	deadline := int64(a.hook.Timeout.Get().Seconds()) + deadlineGrace
	spec.ActiveDeadlineSeconds = new(min(deadline, *cmp.Or(spec.ActiveDeadlineSeconds, &deadline)))
	// If the Job were deleted before its result was stored, it would run again.
	spec.TTLSecondsAfterFinished = nil
	pod.Spec.RestartPolicy = cmp.Or(pod.Spec.RestartPolicy, corev1.RestartPolicyNever)

	// The Service must not select the Job's pods, or they would get users' requests.
	if labels.SelectorFromValidatedSet(selector).Matches(labels.Set(pod.Labels)) {
		for key := range selector {
			delete(pod.Labels, key)
		}
	}

	env := environment(describe(run, a))
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			// Perch's variables come first, so that the user's can refer to them, as in $(PERCH_RUN).
			containers[i].Env = slices.Concat(env, containers[i].Env)
		}
	}
	return job
}

func environment(d description) []corev1.EnvVar {
	var outcome config.Phase
	if d.Verdict != nil {
		outcome = d.Verdict.Outcome
	}
	return []corev1.EnvVar{
		{Name: "PERCH_RUN", Value: d.Run},
		{Name: "PERCH_STEP", Value: strconv.Itoa(int(d.Step))},
		{Name: "PERCH_CANDIDATE_SERVICE", Value: d.Candidate.Service},
		{Name: "PERCH_CANDIDATE_URL", Value: d.Candidate.URL},
		{Name: "PERCH_OUTCOME", Value: string(outcome)},
		{Name: "PERCH_NAMESPACE", Value: d.Namespace},
		{Name: "PERCH_STABLE_HASH", Value: d.Stable.Hash},
		{Name: "PERCH_CANDIDATE_HASH", Value: d.Candidate.Hash},
	}
}
