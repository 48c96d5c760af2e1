package describe

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/perch-delivery/perch/config"
)

// These reasons of a policy or a run are not among the API's constants.
const (
	ReasonNoReplicas       = "NoReplicas"
	ReasonNoWorkload       = "DeploymentNotFound"
	ReasonPausedByUser     = "PausedByUser"
	ReasonWaitingForMember = "WaitingForMember"
	ReasonWaitingForGroup  = "WaitingForGroup"
)

// WaitsForGroup reports whether a run waits for other members of its group.
func WaitsForGroup(run *config.RolloutRun) bool {
	return run.Status.Reason == ReasonWaitingForMember || run.Status.Reason == ReasonWaitingForGroup
}

// Version names a version by its images, without their registries and with digests cut short.
func Version(revision config.Revision) string {
	names := make([]string, len(revision.Images))
	for i, image := range revision.Images {
		name, digest, pinned := strings.Cut(path.Base(image), "@sha256:")
		if names[i] = name; pinned {
			names[i] += "@" + digest[:min(len(digest), 8)]
		}
	}
	return cmp.Or(strings.Join(names, ","), revision.Hash)
}

// Percent formats a share between 0 and 1. It never rounds to 0% or 100%, which would hide a few failures.
func Percent(share string) string {
	value, err := strconv.ParseFloat(share, 64)
	if err != nil {
		return cmp.Or(share, None)
	}
	rounded := math.Round(value*1e4) / 100
	switch {
	case rounded == 0 && value > 0:
		return "<0.01%"
	case rounded == 100 && value < 1:
		return ">99.99%"
	}
	return fmt.Sprintf("%g%%", rounded)
}

// Latency formats seconds, such as "0.0123" or ">5", in a suitable unit.
func Latency(seconds string) string {
	number := strings.TrimPrefix(seconds, ">")
	value, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return cmp.Or(seconds, None)
	}
	beyond := strings.TrimSuffix(seconds, number)
	switch {
	case value >= 0.9995:
		return fmt.Sprintf("%s%gs", beyond, math.Round(value*100)/100)
	case value >= 0.01:
		return fmt.Sprintf("%s%.0fms", beyond, value*1000)
	}
	return fmt.Sprintf("%s%gms", beyond, math.Round(value*1e4)/10)
}

// Elapsed formats the time between two moments, as kubectl formats an age.
func Elapsed(from, to time.Time) string { return duration.HumanDuration(max(to.Sub(from), 0)) }

// Duration formats 1m0s as 1m.
func Duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// Approval returns the approval of a step, or nil.
func Approval(run *config.RolloutRun, step int32) *config.Approval {
	if i := slices.IndexFunc(run.Spec.Approvals, func(a config.Approval) bool { return a.Step == step }); i >= 0 {
		return &run.Spec.Approvals[i]
	}
	return nil
}

// HookName tells apart the calls of one hook in different steps.
func HookName(hook config.HookStatus) string {
	if hook.Step > 0 {
		return fmt.Sprintf("%s (step %d)", hook.Name, hook.Step)
	}
	return hook.Name
}

// Bake says how far a promoted version is with its pipeline's bake, and what stands in the way.
func Bake(bake *config.Bake) string {
	seconds := func(n int64) string { return Duration(time.Duration(n) * time.Second) }
	return strings.TrimSuffix(fmt.Sprintf("judged for %s of %s: %s", seconds(bake.JudgedSeconds), seconds(bake.Seconds), bake.Message), ": ")
}
