package site

import (
	"bytes"
	"embed"
	"encoding/json"
	"html/template"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"github.com/perch-delivery/perch/internal/ops/describe"
	"github.com/perch-delivery/perch/internal/text/plain"
	"github.com/perch-delivery/perch/web/internal/view"
)

//go:embed static
var static embed.FS

//go:embed templates
var templateFiles embed.FS

// Static serves the style sheets, scripts and icon under /static/.
func Static() http.Handler { return http.FileServerFS(static) }

func parseTemplates() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(template.FuncMap{
		"check": view.CheckState, "hookState": view.HookState, "health": view.HealthState, "action": view.ActionState, "assigned": view.AssignmentState,
		"hookName": describe.HookName, "given": describe.Given, "strategy": describe.Strategy, "guarded": describe.Guarded,
		"short": describe.ShortID, "source": describe.Source, "effects": describe.Effects, "tofu": describe.Tofu,
		"deliveryPath": view.DeliveryPath, "servicePath": servicePath, "runPath": runPath,
		"json": toJSON, "prose": prose, "line": plain.Line, "lines": logLines,
	}).ParseFS(templateFiles, "templates/shared/*.html"))
	all := map[string]*template.Template{}
	for _, name := range []string{"overview", "history", "service", "progress", "changes", "logs", "notice", "deliveries", "delivery", "pipeline"} {
		all[name] = template.Must(template.Must(shared.Clone()).ParseFS(templateFiles, "templates/"+name+".html"))
	}
	return all
}

func (s *Site) render(w http.ResponseWriter, status int, p page) {
	var body bytes.Buffer
	if err := s.templates[p.template].ExecuteTemplate(&body, "layout", p); err != nil {
		s.log.Error("render a page", "template", p.template, "error", err)
		http.Error(w, "the page could not be made: see the dashboard's log", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(bytes.Map(visible, body.Bytes())) // This fails only if the browser has disconnected.
}

// visible replaces control characters and changes of writing direction, which html/template leaves as they are.
// They could make an image's name, a diff or a message read differently from what it says.
func visible(r rune) rune {
	if unicode.IsControl(r) && !unicode.IsSpace(r) || unicode.Is(unicode.Bidi_Control, r) {
		return unicode.ReplacementChar
	}
	return r
}

func toJSON(chart view.Chart) (string, error) {
	text, err := json.Marshal(chart)
	return string(text), err
}

type phrase struct {
	Text string
	Code bool
}

// prose splits a status message at the backticks around its commands.
func prose(message string) []phrase {
	parts := strings.Split(message, "`")
	if len(parts)%2 == 0 {
		return []phrase{{Text: message}}
	}
	phrases := make([]phrase, len(parts))
	for i, part := range parts {
		phrases[i] = phrase{part, i%2 == 1}
	}
	return phrases
}

var terminalColour = regexp.MustCompile("\x1b\\[[0-9;]*m")

// logLines drops what was meant for a terminal, and marks that would reorder the text.
func logLines(log string) []string {
	lines := strings.Split(terminalColour.ReplaceAllString(log, ""), "\n")
	for i, line := range lines {
		lines[i] = plain.Line(line)
	}
	return lines
}
