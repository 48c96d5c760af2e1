package rollout

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPassesYieldToARollbackButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var way rightOfWay
		failed, alsoFailed, healthy := request("shop", "a").NamespacedName, request("shop", "b").NamespacedName, request("shop", "c").NamespacedName
		waits := func(what string, want time.Duration, pass func()) {
			began := time.Now()
			if pass(); time.Since(began) != want {
				t.Errorf("%s: waited %s, want %s", what, time.Since(began), want)
			}
		}
		way.claim(failed)
		way.claim(alsoFailed)
		waits("for rollbacks that have yet to start", 0, func() { way.yield(healthy) })
		way.pause()
		waits("another rollback", 0, func() { way.yield(alsoFailed) })
		waits("for rollbacks that hang", yieldFor, func() { way.yield(healthy) })
		waits("for the same ones again", 0, func() { way.yield(healthy) })
		way.pause()
		waits("a rollback that is taking long", 0, func() { way.yield(failed) })
		way.release(failed)
		waits("one whose traffic is back", yieldFor, func() { way.yield(failed) })
	})
}
