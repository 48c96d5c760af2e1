package site

import (
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	noon  = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	pages = New(slog.New(slog.DiscardHandler))
	tags  = regexp.MustCompile(`<[^>]*>`)
)

func ago(seconds int) *metav1.MicroTime {
	return new(metav1.NewMicroTime(noon.Add(-time.Duration(seconds) * time.Second)))
}

func rendered(t *testing.T, p page) string {
	t.Helper()
	response := httptest.NewRecorder()
	p.Now = noon
	if pages.render(response, http.StatusOK, p); response.Code != http.StatusOK {
		t.Fatalf("%s: %v", p.template, pages.templates[p.template].ExecuteTemplate(io.Discard, "layout", p))
	}
	return response.Body.String()
}

// expect checks a page's text and markup. want and never are lists with | between their entries.
func expect(t *testing.T, markup, want, never string) {
	t.Helper()
	text := strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
	has := func(s string) bool { return strings.Contains(text, s) || strings.Contains(markup, s) }
	for s := range strings.SplitSeq(want, "|") {
		if !has(s) {
			t.Errorf("want %q in: %s", s, text)
		}
	}
	for s := range strings.SplitSeq(never, "|") {
		if has(s) {
			t.Errorf("want no %q in: %s", s, text)
		}
	}
}
