package metrics

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/perch-delivery/perch/analysis"
	"github.com/perch-delivery/perch/config"
)

// sameAnswer is a transport that connects nowhere.
type sameAnswer string

func (body sameAnswer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(body)))}, nil
}

func alwaysAnswering(t testing.TB, body string) *Client {
	client, err := NewClient("http://127.0.0.1", sameAnswer(body))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func answerOf(kind, result string) string {
	return `{"status":"success","data":{"resultType":"` + kind + `","result":[` + result + `]}}`
}

func TestTheAnswerToAUsersQueryIsSmall(t *testing.T) {
	const series = `{"metric":{},"value":[1,"1"]}`
	client := alwaysAnswering(t, answerOf("vector", strings.Repeat(series+",", 40_000)+series))
	if _, err := client.Value(t.Context(), "x", Version{}, time.Minute, time.Now()); !strings.Contains(fmt.Sprint(err), "more than 1 MiB of them; combine them") {
		t.Errorf("got %v", err)
	}
}

// Whatever Prometheus answers, it gives a short error, or numbers that can be judged by, of times that were asked for.
func FuzzAnswer(f *testing.F) {
	const labels = `"pod":"shop-new-bbbbb","instance":"a","code":"500"`
	series := func(more, samples string) string { return `{"metric":{` + labels + `,` + more + `},` + samples + `}` }
	for _, body := range []string{
		answerOf("scalar", `1,"NaN"`),
		answerOf("vector", series(`"__name__":"calls"`, `"value":[90,"3"]`)),
		answerOf("matrix", series(`"__name__":"calls"`, `"values":[[100,"1"],[105,"7"],[110,"2"]]`)+","+
			series(`"__name__":"took_bucket","le":"0.5"`, `"values":[[100,"1"],[105,"4"]]`)+","+
			series(`"__name__":"took_bucket","le":"+Inf"`, `"values":[[100,"1"],[105,"7"]]`)),
		answerOf("matrix", series(`"__name__":"took"`, `"histograms":[[105,{"count":"4","sum":"1","buckets":[[0,"0.25","0.5","4"]]}]]`)),
		answerOf("matrix", series(`"__name__":"took"`, `"histograms":[[105,{"count":"4","sum":"1","buckets":[[0,"0.25","0.5","NaN"]]}]]`)),
		answerOf("matrix", series(`"__name__":"took"`, `"histograms":[[105,{"count":"4","sum":"1","buckets":[null]}]]`)),
		answerOf("matrix", series(`"__name__":"calls"`, `"values":[[100,"1"],[9000000000,"7"],[9000000005,"9"]]`)),
		answerOf("matrix", series(`"__name__":"calls"`, `"values":[[105,"1e308"]]`)+","+series(`"__name__":"calls","a":"b"`, `"values":[[105,"1e308"]]`)),
		answerOf("vector", "null"),
		answerOf("matrix", "null"),
		`{"status":"error","errorType":"bad_data","error":"no"}`,
	} {
		f.Add(body)
	}
	source := config.MetricSourceSpec{Selectors: []config.MetricSelector{{
		Requests: "calls", Latency: "took", Labels: config.LabelPatterns{"pod": "$pods"}, Errors: []config.LabelPatterns{{"code": "5.."}},
	}}}
	stable, candidate := versions("shop")
	f.Fuzz(func(t *testing.T, body string) {
		client, until := alwaysAnswering(t, body), time.Unix(120, 0)
		if value, err := client.Value(t.Context(), "x", candidate, time.Minute, until); math.IsNaN(value) || math.IsInf(value, 0) || len(fmt.Sprint(err)) > 500 {
			t.Errorf("got %v, %v", value, err)
		}
		reader, err := NewReader(client, source, stable, candidate, time.Unix(100, 0))
		if err != nil {
			t.Fatal(err)
		}
		scrapes, err := reader.Read(t.Context(), until)
		if len(fmt.Sprint(err)) > 600 || reader.Cursor().After(until) {
			t.Errorf("it has read up to %v: %v", reader.Cursor(), err)
		}
		for _, s := range scrapes {
			if s.End.After(until) || !countable(s.Stable) || !countable(s.Candidate) {
				t.Errorf("got %+v", s)
			}
		}
	})
}

func countable(c analysis.Counts) bool {
	below := 0.0
	for _, within := range c.Latency.Within {
		if !(within >= below) {
			return false
		}
		below = within
	}
	return c.Errors >= 0 && c.Errors <= c.Requests && below <= c.Latency.Total && !math.IsInf(c.Requests+c.Latency.Total, 0)
}
