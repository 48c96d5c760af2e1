package importer

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/config"
)

type rolloutSpec struct {
	deploymentFields `json:",inline"`
	WorkloadRef      *reference `json:"workloadRef"`
	Paused           bool       `json:"paused"`
	Strategy         struct {
		Canary    *argoCanary    `json:"canary"`
		BlueGreen *argoBlueGreen `json:"blueGreen"`
	} `json:"strategy"`
}

type argoCanary struct {
	CanaryService  string              `json:"canaryService"`
	StableService  string              `json:"stableService"`
	MaxSurge       *intstr.IntOrString `json:"maxSurge"`
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable"`
	CanaryMetadata *podMetadata        `json:"canaryMetadata"`
	StableMetadata *podMetadata        `json:"stableMetadata"`
	Analysis       *backgroundAnalysis `json:"analysis"`
	Steps          []argoStep          `json:"steps"`
	TrafficRouting *struct {
		MaxTrafficWeight int32                      `json:"maxTrafficWeight"`
		Plugins          map[string]json.RawMessage `json:"plugins"`
	} `json:"trafficRouting"`
}

type backgroundAnalysis struct {
	analysisRef  `json:",inline"`
	StartingStep *int `json:"startingStep"`
}

type argoBlueGreen struct {
	ActiveService         string              `json:"activeService"`
	PreviewService        string              `json:"previewService"`
	AutoPromotionEnabled  *bool               `json:"autoPromotionEnabled"`
	AutoPromotionSeconds  int32               `json:"autoPromotionSeconds"`
	ScaleDownDelaySeconds *int32              `json:"scaleDownDelaySeconds"`
	MaxUnavailable        *intstr.IntOrString `json:"maxUnavailable"`
	PrePromotionAnalysis  *analysisRef        `json:"prePromotionAnalysis"`
	PostPromotionAnalysis *analysisRef        `json:"postPromotionAnalysis"`
	PreviewMetadata       *podMetadata        `json:"previewMetadata"`
	ActiveMetadata        *podMetadata        `json:"activeMetadata"`
}

const sized = "the candidate is sized to its traffic, and stable keeps all its pods"

var rolloutHarmless = func() harmless {
	const (
		canary, blueGreen = "spec.strategy.canary.", "spec.strategy.blueGreen."
		history           = "a policy keeps its last historyLimit runs, with their measurements"
	)
	h := harmless{
		"spec.rollbackWindow":        "`perch undo` goes back to an earlier version",
		"spec.restartAt":             "`perch restart` restarts the pods",
		"spec.progressDeadlineAbort": "a candidate that is not ready by the deadline is always rolled back",
		"spec.analysis":              history,
		"spec.workloadRef.scaleDown": "the Deployment runs the pods again",

		canary + "dynamicStableScale": sized, canary + "minPodsPerReplicaSet": sized,
		canary + "replicaProgressThreshold":               "a step starts once all the pods that it needs are ready",
		canary + "pingPong":                               "the policy guards one Service",
		canary + "scaleDownDelaySeconds":                  "old pods go in the Deployment's rolling update; a last step of weight 100 keeps them warm",
		canary + "trafficRouting.managedRoutes":           "Perch adds and removes the rules of match steps by itself",
		canary + "steps.experiment.analysisRunMetadata":   "there are no AnalysisRuns",
		canary + "steps.experiment.scaleDownDelaySeconds": "the candidate's pods stay for the next step",
		blueGreen + "previewReplicaCount":                 "the preview runs at full size",
	}
	for _, strategy := range []string{canary, blueGreen} {
		h[strategy+"antiAffinity"] = "add topologySpreadConstraints or an affinity to the Deployment's template"
		h[strategy+"scaleDownDelayRevisionLimit"] = "one previous version is kept"
		h[strategy+"abortScaleDownDelaySeconds"] = "a rolled-back candidate goes after timing.drain, and its last log lines are kept"
	}
	for _, router := range []string{"istio", "nginx", "alb", "smi", "ambassador", "appMesh", "traefik", "apisix"} {
		h[canary+"trafficRouting."+router] = "Perch moves traffic through Gateway API routes alone"
	}
	for _, analysis := range []string{canary + "analysis.", canary + "steps.analysis.", blueGreen + "prePromotionAnalysis.", blueGreen + "postPromotionAnalysis."} {
		h[analysis+"measurementRetention"], h[analysis+"analysisRunMetadata"] = history, "there are no AnalysisRuns"
	}
	return h
}()

// rollout is an Argo Rollout being imported.
type rollout struct {
	*release
	rolloutSpec
	metadata metav1.ObjectMeta
	naming   naming
	// podLabels are the template's, or nil if that is not in the input.
	podLabels map[string]string
	// weight is the last one that a step has set, in Argo's units.
	weight int32
	// owed is how long experiments have judged before the first step.
	owed time.Duration
}

func (r *release) fromArgo() {
	decoded := decode[rolloutSpec](r, r.origin, rolloutHarmless)
	a := &rollout{release: r, rolloutSpec: decoded.Spec, metadata: decoded.Metadata}
	switch canary, blueGreen := a.Strategy.Canary, a.Strategy.BlueGreen; {
	case (canary == nil) == (blueGreen == nil):
		r.invalid(r.at("spec.strategy"), "give one of canary and blueGreen")
	case a.WorkloadRef == nil && (a.Template == nil || a.Selector == nil):
		r.invalid(r.at("spec"), "give selector and template, or workloadRef")
	case a.WorkloadRef != nil && cmp.Or(a.WorkloadRef.Kind, "Deployment") != "Deployment":
		r.note(Lost, r.at("spec.workloadRef.kind"), "only a Deployment can take over a Rollout's pods, so no policy is written for this %s", a.WorkloadRef.Kind)
	case canary != nil:
		at := r.at("spec.strategy.canary")
		a.start(at.child("stableService"), canary.StableService, at.child("canaryService"), canary.CanaryService)
		a.notePodMetadata(at.child("canaryMetadata"), canary.CanaryMetadata)
		a.notePodMetadata(at.child("stableMetadata"), canary.StableMetadata)
		a.convertCanary(at, canary)
	default:
		at := r.at("spec.strategy.blueGreen")
		a.start(at.child("activeService"), blueGreen.ActiveService, at.child("previewService"), blueGreen.PreviewService)
		a.notePodMetadata(at.child("previewMetadata"), blueGreen.PreviewMetadata)
		a.notePodMetadata(at.child("activeMetadata"), blueGreen.ActiveMetadata)
		a.convertBlueGreen(at, blueGreen)
	}
}

// start writes what both strategies share.
func (a *rollout) start(stableAt place, stable string, candidateAt place, candidate string) {
	a.podLabels = a.templateLabels()
	a.naming = naming{stableService: stable, sharedServices: a.servicesBeside(stable, candidate)}
	if stable == "" {
		stable = a.chooseService(stableAt, candidate)
	}
	if stable != "" && len(validation.IsDNS1123Label(stable)) > 0 {
		a.invalid(stableAt, "%q cannot be the name of a Service", stable)
	}
	a.startPolicy(stable, config.Workload{Name: cmp.Or(a.WorkloadRef, &reference{Name: a.origin.Name}).Name})
	a.naming.blueGreen = a.Strategy.BlueGreen != nil || stable != "" && a.Strategy.Canary.onlyPreviews()
	a.naming.twin = twinOf(stable, a.naming.blueGreen)
	a.convertWorkload()
	if candidate != "" {
		a.naming.candidateServices = []string{candidate}
		a.note(Todo, candidateAt, "delete Service %s once no route names it: Perch makes %s for the length of each release", candidate, a.naming.twin)
	}
	a.convertRoutes(candidate)
	a.noteSelectors(a.podLabels, a.stableLabels(), beforeApplying, candidate)
	if a.Paused {
		a.note(Changed, a.at("spec.paused"), "left out: a paused Deployment would start no pods")
	}
	for _, key := range slices.Sorted(maps.Keys(a.metadata.Annotations)) {
		if strings.HasPrefix(key, "notifications.argoproj.io/") {
			a.note(Todo, a.at("metadata.annotations["+key+"]"), "to get these notifications, add an AlertChannel")
		}
	}
}

const beforeApplying = "Once the Rollout is deleted, and before you apply this"

// stableLabels are those that Argo added to stable's pods.
func (a *rollout) stableLabels() map[string]string {
	if canary := a.Strategy.Canary; canary != nil {
		return cmp.Or(canary.StableMetadata, &podMetadata{}).Labels
	}
	return cmp.Or(a.Strategy.BlueGreen.ActiveMetadata, &podMetadata{}).Labels
}

// noteAddedLabels finds what selects pods by labels that Argo added to them.
func (a *rollout) noteAddedLabels(at place, added map[string]string) {
	if len(added) == 0 {
		return
	}
	a.noteSelectors(a.podLabels, added, beforeApplying, a.naming.candidateServices...)
	if _, seen := a.find("", "Service", reference{Name: a.policy.Spec.Service}); !seen {
		a.noteFirst(at, "new pods will not have these labels, so a Service that selects by them would be left with none: add your Services to the input to have that checked")
	}
}

func (a *rollout) notePodMetadata(at place, m *podMetadata) {
	if m != nil {
		a.naming.podLabels = slices.AppendSeq(a.naming.podLabels, maps.Keys(m.Labels))
		a.noteAddedLabels(at, m.Labels)
		a.note(Changed, at, "left out: the pods of both versions have the template's labels, and differ in pod-template-hash")
	}
}

func (a *rollout) convertBlueGreen(at place, bg *argoBlueGreen) {
	strategy := &config.BlueGreen{Approval: bg.AutoPromotionEnabled != nil && !*bg.AutoPromotionEnabled}
	preview, keep := time.Duration(bg.AutoPromotionSeconds)*time.Second, time.Duration(*cmp.Or(bg.ScaleDownDelaySeconds, new(int32(30))))*time.Second
	if bg.PrePromotionAnalysis != nil {
		criteria := len(a.policy.Spec.Analysis.Criteria)
		preview = max(preview, a.convertAnalysis(at.child("prePromotionAnalysis"), bg.PrePromotionAnalysis, config.BeforeTraffic))
		if len(a.policy.Spec.Analysis.Criteria) > criteria {
			a.note(Changed, at.child("prePromotionAnalysis"), "its criteria hold in the preview and after the switch. A preview without data does not stop the switch")
		}
	}
	if bg.PostPromotionAnalysis != nil {
		keep = max(keep, a.convertAnalysis(at.child("postPromotionAnalysis"), bg.PostPromotionAnalysis, config.BeforePromotion))
	}
	if preview > 0 {
		strategy.Preview = config.NewDuration(preview)
	}
	strategy.KeepPrevious = config.NewDuration(max(0, keep))
	a.policy.Spec.BlueGreen = strategy
}
