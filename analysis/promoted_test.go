package analysis

import "testing"

func TestAPromotedVersionIsWatched(t *testing.T) {
	promoted := func(candidate func(float64) conduct) *service {
		return (&service{rps: 50, step: Step{Share: 1, Promoted: true}, candidate: candidate}).begin(t)
	}
	promoted(always(conduct{})).play(30).expect(Incomplete, 0, "").play(40).expect(Pass, 0, "")

	s := promoted(between(100, 300, conduct{errors: 0.6})).play(125).expect(Suspect, 0, "in its recent past")
	for range 170 {
		if got := s.play(1).report; got.Verdict == Pass || got.Verdict == Fail {
			t.Fatalf("while it fails, got %s: %s", got.Verdict, got.Message)
		}
	}
	s.play(120).expect(Pass, 0, "")

	for name, c := range map[string]func(float64) conduct{
		"a spike":           between(100, 104, conduct{errors: 1}),
		"a short slowdown":  between(100, 140, conduct{median: 0.3}),
		"the traffic stops": between(100, 1e6, conduct{hang: 1}),
	} {
		s := promoted(c)
		for range 300 {
			if got := s.play(1).report; got.Verdict == Suspect {
				t.Fatalf("%s: %s", name, got.Message)
			}
		}
	}
}
