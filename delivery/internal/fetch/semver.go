package fetch

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// highest picks the tag with the highest version in a range. A tag may start with v, and write + as _, as registries need.
// It must have all three numbers, or a date, a build number or a floating tag such as 1.2 would win.
func highest(tags []string, within string) (string, error) {
	constraint, err := semver.NewConstraint(within)
	if err != nil {
		return "", fmt.Errorf(`%s is not a range: write one such as ">=1.2.0 <2.0.0" or "1.x"`, quote(within))
	}
	var best *semver.Version
	var bestTag string
	for _, tag := range tags {
		version, err := semver.StrictNewVersion(strings.Replace(strings.TrimPrefix(tag, "v"), "_", "+", 1))
		if err != nil || !constraint.Check(version) {
			continue
		}
		if best == nil || version.GreaterThan(best) || version.Equal(best) && tag > bestTag {
			best, bestTag = version, tag
		}
	}
	if best == nil {
		return "", fmt.Errorf("no tag is a version within %s: push one such as 1.2.3 or v1.2.3, or widen the range", quote(within))
	}
	return bestTag, nil
}
