package cli

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/perch-delivery/perch/config"
)

// none stands for a value that is not known or does not apply.
const none = "-"

// versionOf names a version by its images, without their registries and with digests cut short.
func versionOf(revision config.Revision) string {
	names := make([]string, len(revision.Images))
	for i, image := range revision.Images {
		name, digest, pinned := strings.Cut(path.Base(image), "@sha256:")
		if names[i] = name; pinned {
			names[i] += "@" + digest[:min(len(digest), 8)]
		}
	}
	return cmp.Or(strings.Join(names, ","), revision.Hash)
}

// changeOf says what a run replaces with what.
func changeOf(run *config.RolloutRun) string {
	from, to := versionOf(run.Spec.Stable), versionOf(run.Spec.Candidate)
	if from == to {
		return fmt.Sprintf("%s, template %s → %s", to, run.Spec.Stable.Hash, run.Spec.Candidate.Hash)
	}
	return from + " → " + to
}

func approved(a *config.Approval) string {
	text := "approved"
	if a != nil && a.By != "" {
		text += " by " + a.By
	}
	if a != nil && a.At != nil {
		text += " at " + a.At.Local().Format("2006-01-02 15:04:05 MST")
	}
	return text
}

// percentOf shows a share from 0 to 1. Rounding never hides the last few failures.
func percentOf(share string) string {
	value, err := strconv.ParseFloat(share, 64)
	if err != nil {
		return cmp.Or(share, none)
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

// latencyOf shows seconds, such as "0.0123" or ">5", in a fitting unit.
func latencyOf(seconds string) string {
	number := strings.TrimPrefix(seconds, ">")
	value, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return cmp.Or(seconds, none)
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

func span(from, to time.Time) string { return duration.HumanDuration(max(to.Sub(from), 0)) }

// brief shows 1m0s as 1m.
func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
