package trace

import (
	"fmt"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/analysis"
)

func TestClientErrorsAndAbandonedRequestsAreReplayed(t *testing.T) {
	for row, want := range map[string]string{
		"%d,stable,900,0,0,0,9\n%[1]d,candidate,100,0,0,0,100\n": "compare.clientErrors",
		"%d,stable,900,0,0,1,9\n%[1]d,candidate,100,0,0,50,1\n":  "compare.availability",
		"%d,stable,0,0,0,0,0\n%[1]d,candidate,100,50,0,1,1\n":    "a run would try again if stable alone failed too",
	} {
		text := "time,version,requests,errors,unavailable,abandoned,client_errors\n"
		for i := range 5 {
			text += fmt.Sprintf(row, 5*i)
		}
		trace, err := Read(strings.NewReader(mustRead(t, text)))
		if err != nil {
			t.Fatal(err)
		}
		outcome, err := trace.Replay(analysis.Policy{FalseRollbackRate: 0.01, ErrorTolerance: 1.5, ClientErrorTolerance: 0.1}, NoGauges)
		if err != nil || outcome.Verdict != "rollback" || !strings.Contains(outcome.Reason, want) {
			t.Errorf("got %+v, %v, want a rollback with %q", outcome, err, want)
		}
	}
	_, err := Read(strings.NewReader("time,version,requests,errors,client_errors\n5,stable,10,4,7\n"))
	if want := "line 2: client_errors is 7, more than the 6"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestEvidenceOutlastsAPauseInATrace(t *testing.T) {
	// Each character is one second of the candidate: it fails half its requests, has none, or serves them all.
	for seconds, rollback := range map[string]bool{
		"xx          xx":                 true,
		"xx............................": false,
	} {
		text := "time,version,requests,errors\n"
		for i, second := range seconds {
			text += fmt.Sprintf("%d,stable,90,0\n%[1]d,candidate,%s\n", i, map[rune]string{'x': "10,5", ' ': "0,0", '.': "10,0"}[second])
		}
		trace, err := Read(strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		if outcome, err := trace.Replay(analysis.Policy{FalseRollbackRate: 0.01, ErrorTolerance: 1.5}, NoGauges); err != nil || (outcome.Verdict == "rollback") != rollback {
			t.Errorf("%q: got %+v, %v", seconds, outcome, err)
		}
	}
}
