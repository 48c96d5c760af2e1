package hosts

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/rollout/internal/hosts/placement"
)

func TestWhichFailuresAreAHostsOutage(t *testing.T) {
	program := types.NamespacedName{Namespace: "shop", Name: "web"}
	refuses := func() error { return syscall.ECONNREFUSED }
	silent := func() error { time.Sleep(dialTimeout); return errors.New("timed out") }
	for name, c := range map[string]struct {
		fails func() error
		// reached is false for a process that the controller has no path to. reported is when its agent tells of a crash.
		reached  bool
		reported time.Duration
		// The answer takes at most so long, and has an outage that lasts so long after it.
		takes, lasts time.Duration
	}{
		"all is well":           {func() error { return nil }, true, 0, 20 * time.Millisecond, 0},
		"a port that is closed": {refuses, true, 0, 3 * time.Second, afterRefusal},
		"no answer":             {silent, true, 0, 4 * time.Second, afterSilence},
		"a crash":               {refuses, true, 300 * time.Millisecond, 400 * time.Millisecond, 0},
		"no path":               {silent, false, 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var failing atomic.Bool
				p := NewProber(t.Context(), clock.RealClock{})
				p.dial = func(context.Context, string) error {
					if failing.Load() {
						return c.fails()
					}
					return nil
				}
				p.follow(program, []placement.Target{{Address: "a", ProgramInstance: config.ProgramInstance{Host: "a", Serving: true, Reached: c.reached}}})
				time.Sleep(5500 * time.Millisecond)
				failing.Store(true)
				if c.reported > 0 {
					time.AfterFunc(c.reported, func() { p.follow(program, nil) })
				}
				failed := time.Now()
				outages := p.Outages(t.Context(), program)
				if took := time.Since(failed); took > c.takes {
					t.Errorf("the answer took %s", took)
				}
				if (len(outages) > 0) != (c.lasts > 0) || c.lasts > 0 && (outages[0].From.After(failed) || time.Until(outages[0].To).Round(time.Second) != c.lasts) {
					t.Errorf("after a failure at %s, the outages are %v", failed, outages)
				}
				p.forget(program)
				time.Sleep(dialTimeout)
			})
		})
	}
}
