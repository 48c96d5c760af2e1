package view

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

func TestFiguresAllowForPrunedHistory(t *testing.T) {
	service := func(age time.Duration, runs int64, every time.Duration, phases ...config.Phase) Service {
		s := Service{Policy: &config.RolloutPolicy{}}
		s.Policy.CreationTimestamp, s.Policy.Status.Runs = metav1.NewTime(start.Add(-age)), runs
		for i, phase := range phases {
			s.Records = append(s.Records, cluster.Record{Phase: phase, Started: start.Add(-time.Duration(i+1) * every)})
		}
		return s
	}
	const good, bad = config.PhasePromoted, config.PhaseRolledBack
	for name, c := range map[string]struct {
		services []Service
		want     string
	}{
		"no runs":       {[]Service{service(day, 0, 0)}, "{– } {– }"},
		"an hour old":   {[]Service{service(time.Hour, 3, time.Minute, good, bad, config.PhaseSuperseded)}, "{1.0 a day} {50 %}"},
		"whole record":  {[]Service{service(14*day, 3, day, good, good, bad)}, "{1.0 a week} {33.3 %}"},
		"pruned record": {[]Service{service(300*day, 600, day/2, good, good, good, good)}, "{2.0 a day} {0 %}"},
		"old runs":      {[]Service{service(300*day, 2, 20*day, good, bad)}, "{0.2 a week} {0 %}"},
		"two services":  {[]Service{service(day, 1, time.Hour, good), service(2*day, 1, time.Hour, good)}, "{1.5 a day} {0 %}"},
	} {
		figures := FiguresOf(c.services, start)
		if got := fmt.Sprint(figures.Frequency(), figures.FailureRate()); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
