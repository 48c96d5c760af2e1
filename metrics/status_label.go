package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
)

// wouldShowFailure reports whether a series would count as an error, had its requests failed. That can be told without a
// failure: an entry of the errors must look at labels that the series has, and expect a status written in the same way.
func (f *family) wouldShowFailure(labels model.Metric) bool {
	for i, entry := range f.Errors {
		fits := true
		for label, pattern := range entry {
			value := string(labels[model.LabelName(label)])
			expected := f.outcomes[failed][i][model.LabelName(label)]
			switch {
			case expected.MatchString(value):
			case statusFormatOf(pattern).failure != "":
				fits = fits && slices.ContainsFunc(statusFormats, func(s statusFormat) bool { return expected.MatchString(s.failure) && s.writes(value) })
			default:
				fits = fits && value != "" && label != model.MetricNameLabel
			}
		}
		if fits {
			return true
		}
	}
	return false
}

// writes reports whether a value is a status in this format.
func (s statusFormat) writes(value string) bool {
	digits := value != "" && strings.Trim(value, "0123456789") == ""
	switch s.success {
	case "200":
		return digits && len(value) == 3
	case "0":
		return digits && len(value) < 3
	case "2xx", "2XX":
		return len(value) == 3 && value[1:] == s.success[1:]
	}
	return value == s.success || value == s.abandoned && value != "" || slices.Contains(strings.Split(s.clientErrors, "|"), value)
}

// statusLabelOf names the label in which a series of successes seems to have its status, or is empty.
func statusLabelOf(labels model.Metric) string {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		succeeded := func(s statusFormat) bool {
			return s.success != "0" && strings.EqualFold(string(labels[name]), s.success)
		}
		if name != model.BucketLabel && slices.ContainsFunc(statusFormats, succeeded) {
			return string(name)
		}
	}
	return ""
}
