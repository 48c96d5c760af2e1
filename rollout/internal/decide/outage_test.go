package decide

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/judge"
)

func TestAWaitIsMadeUpAfterAnOutage(t *testing.T) {
	marked := time.Now()
	for _, c := range []struct{ length, watchesBack, over time.Duration }{
		{5 * time.Second, -time.Hour, 5 * time.Second},
		{5 * time.Second, 30 * time.Second, 35 * time.Second},
		{time.Hour, 10 * time.Minute, time.Hour},
		{time.Hour, time.Hour, time.Hour + time.Minute},
	} {
		for _, early := range []time.Duration{time.Second, 0} {
			d := &decision{
				World: &World{Now: marked.Add(c.over - early), WatchesBack: marked.Add(c.watchesBack)},
				marks: &[]config.Mark{{Name: string(markShifted), At: metav1.NewMicroTime(marked)}},
			}
			if over := d.lasted(markShifted, c.length); over != (early == 0) || d.plan.Recheck != early {
				t.Errorf("%+v, %s early: over is %t, with another pass in %s", c, early, over, d.plan.Recheck)
			}
		}
	}
}

func TestOnlyRejectedCutoversLeaveStablesPast(t *testing.T) {
	created := time.Now()
	started, ended := new(metav1.NewMicroTime(created.Add(time.Minute))), new(metav1.NewMicroTime(created.Add(time.Hour)))
	run := func(phase config.Phase, kind config.StepKind, started, ended *metav1.MicroTime) config.RolloutRun {
		return config.RolloutRun{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)},
			Status:     config.RolloutRunStatus{Phase: phase, EndedAt: ended, Steps: []config.StepStatus{{Kind: kind, StartedAt: started}}},
		}
	}
	w := &World{Runs: []config.RolloutRun{
		run(config.PhaseRolledBack, config.StepCutover, started, ended),
		run(config.PhaseSuperseded, config.StepCutover, nil, ended),
		run(config.PhaseRolledBack, config.StepWeight, started, ended),
		run(config.PhasePromoted, config.StepCutover, started, ended),
		run(config.PhaseProgressing, config.StepCutover, started, nil),
	}}
	want := []judge.Span{{From: started.Time, To: ended.Time}, {From: created, To: ended.Time}}
	if got := w.rejectedCutovers(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
