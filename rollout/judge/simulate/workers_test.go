package simulate

import (
	"slices"
	"testing"
	"time"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/judge"
)

func TestWorkersAreSeldomRolledBackUnlessTheyAreBad(t *testing.T) {
	const releases = 10
	setup := WorkerSetup{Policy: judge.PodPolicy(config.Analysis{Work: &config.Work{Failed: &config.WorkCounter{}}}), Interval: 30 * time.Second}
	gross := []string{"Runs out of memory every minute or two", "Fails half its work", "Does no work", "Four times the CPU", "Leaks 10% a minute", "Recreate, and fails half its work"}
	var healthy, rolledBack float64
	for k, score := range WorkerScores(setup, WorkerKinds, 1, releases) {
		switch kind := WorkerKinds[k]; {
		case !kind.Bad && !kind.Beyond:
			healthy, rolledBack = healthy+1, rolledBack+score.RolledBack
		case slices.Contains(gross, kind.Name) && score.RolledBack < 0.75:
			t.Errorf("%s: only %.0f%% were rolled back", kind.Name, 100*score.RolledBack)
		}
	}
	if rolledBack/healthy > 0.01 {
		t.Errorf("%.1f%% of healthy releases were rolled back", 100*rolledBack/healthy)
	}
}
