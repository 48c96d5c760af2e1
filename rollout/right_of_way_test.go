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
		time.AfterFunc(30*time.Millisecond, way.claim(t.Context(), failed))
		waits("for a rollback", 30*time.Millisecond, func() { way.yield(healthy) })
		synctest.Wait()
		defer way.claim(t.Context(), failed)()
		defer way.claim(t.Context(), alsoFailed)()
		waits("another rollback", 0, func() { way.yield(alsoFailed) })
		waits("for rollbacks that hang", yieldAtMost, func() { way.yield(healthy) })
		waits("for the same ones again", 0, func() { way.yield(healthy) })
	})
}
