package sender

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
)

// A service reads a request as the real one is documented to. It returns the text that a person would see,
// or why the request would be refused or some of its text would act as markup.
type service func(r *http.Request, body []byte) (shown string, err error)

// problems collects what a service objects to.
type problems []error

func (p *problems) unless(ok bool, format string, args ...any) {
	if !ok {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

// length counts UTF-16 units, the strictest reading of "characters".
func length(s string) int { return len(utf16.Encode([]rune(s))) }

func (p *problems) within(what, text string, limit int) {
	p.unless(strings.TrimSpace(text) != "" && length(text) <= limit, "%s has %d characters, and may have 1 to %d", what, length(text), limit)
}

func (p *problems) decode(r *http.Request, body []byte, contentType string, into any) {
	p.unless(r.Method == http.MethodPost, "method %s", r.Method)
	p.unless(strings.HasPrefix(r.Header.Get("Content-Type"), contentType), "content type %q", r.Header.Get("Content-Type"))
	*p = append(*p, json.Unmarshal(body, into))
}

var (
	slackEntity = regexp.MustCompile(`&(amp|lt|gt);`)
	slackLink   = regexp.MustCompile(`^<https?://[^<>|]+\|Open the run>$`)
	codeBlock   = regexp.MustCompile("^```\n[^`]*\n```$")
)

func slackService(r *http.Request, body []byte) (string, error) {
	type text struct {
		Type, Text string
		Verbatim   bool
	}
	var m struct {
		Text   string
		Mrkdwn *bool
		Blocks []struct {
			Type             string
			Text             *text
			Fields, Elements []text
		}
	}
	var p problems
	var shown []string
	read := func(t text, limit int) {
		p.within(t.Type, t.Text, limit)
		shown = append(shown, html.UnescapeString(t.Text))
		if t.Type == "mrkdwn" && slackLink.MatchString(t.Text) {
			return
		}
		p.unless(!strings.ContainsAny(slackEntity.ReplaceAllString(t.Text, ""), "&<>"), "a bare control character in %q", t.Text)
		p.unless(t.Type == "plain_text" || t.Type == "mrkdwn" && t.Verbatim && codeBlock.MatchString(t.Text), "live markup in %q", t.Text)
	}
	p.decode(r, body, "application/json", &m)
	p.unless(m.Mrkdwn != nil && !*m.Mrkdwn, "the notification is read as markup")
	p.unless(len(m.Blocks) <= 50, "%d blocks", len(m.Blocks))
	read(text{Type: "plain_text", Text: m.Text}, 4000)
	for _, b := range m.Blocks {
		limit := map[string]int{"header": 150, "section": 3000, "context": 3000}[b.Type]
		p.unless(b.Text != nil || len(b.Fields)+len(b.Elements) > 0, "an empty %s", b.Type)
		p.unless(len(b.Fields) <= 10 && len(b.Elements) <= 10, "too many parts in a %s", b.Type)
		if b.Text != nil {
			p.unless(b.Type != "header" || b.Text.Type == "plain_text", "a header takes plain text only")
			read(*b.Text, limit)
		}
		for _, t := range slices.Concat(b.Fields, b.Elements) {
			read(t, 2000)
		}
	}
	return strings.Join(shown, "\n"), errors.Join(p...)
}

func teamsService(r *http.Request, body []byte) (string, error) {
	var m struct {
		Type        string
		Attachments []struct {
			ContentType string
			Content     struct {
				Type, Version string
				Body          []struct {
					Type    string
					Inlines []struct{ Type, Text string }
				}
				Actions []struct{ Type, URL string }
			}
		}
	}
	var p problems
	var shown []string
	p.decode(r, body, "application/json", &m)
	p.unless(len(body) <= 28000, "%d bytes", len(body))
	p.unless(m.Type == "message" && len(m.Attachments) == 1, "not a message with one card")
	for _, a := range m.Attachments {
		p.unless(a.ContentType == "application/vnd.microsoft.card.adaptive" && a.Content.Type == "AdaptiveCard" && a.Content.Version == "1.2", "not an Adaptive Card 1.2")
		for _, block := range a.Content.Body {
			p.unless(block.Type == "RichTextBlock", "a %s reads Markdown", block.Type)
			for _, run := range block.Inlines {
				p.unless(run.Type == "TextRun" && run.Text != "", "a bad inline: %+v", run)
				shown = append(shown, run.Text)
			}
		}
		for _, action := range a.Content.Actions {
			p.unless(action.Type == "Action.OpenUrl", "action %s", action.Type)
			shown = append(shown, action.URL)
		}
	}
	return strings.Join(shown, "\n"), errors.Join(p...)
}

var backslashed = regexp.MustCompile(`\\([[:punct:]])`)

func discordService(r *http.Request, body []byte) (string, error) {
	var m struct {
		Embeds []struct {
			Title, Description, URL string
			Fields                  []struct{ Name, Value string }
			Footer                  struct{ Text string }
		}
		Mentions struct{ Parse []string } `json:"allowed_mentions"`
	}
	var p problems
	var shown []string
	total := 0
	read := func(what, text string, limit int) {
		p.within(what, text, limit)
		total += length(text)
		if what != "footer" && (what != "value" || !codeBlock.MatchString(text)) {
			p.unless(!strings.ContainsAny(backslashed.ReplaceAllString(text, ""), "\\*_~`|<>@[]#"), "live markup in %q", text)
			text = backslashed.ReplaceAllString(text, "$1")
		}
		shown = append(shown, text)
	}
	p.decode(r, body, "application/json", &m)
	p.unless(r.URL.Query().Get("wait") == "true", "a failure would be hidden")
	p.unless(m.Mentions.Parse != nil && len(m.Mentions.Parse) == 0, "mentions are allowed")
	p.unless(len(m.Embeds) >= 1 && len(m.Embeds) <= 10, "%d embeds", len(m.Embeds))
	for _, e := range m.Embeds {
		read("title", e.Title, 256)
		read("description", e.Description, 4096)
		read("footer", e.Footer.Text, 2048)
		p.unless(len(e.Fields) <= 25, "%d fields", len(e.Fields))
		for _, f := range e.Fields {
			read("name", f.Name, 256)
			read("value", f.Value, 1024)
		}
		shown = append(shown, e.URL)
	}
	p.unless(total <= 6000, "%d characters in all", total)
	return strings.Join(shown, "\n"), errors.Join(p...)
}

func pagerDutyService(r *http.Request, body []byte) (string, error) {
	var e struct {
		RoutingKey string `json:"routing_key"`
		Action     string `json:"event_action"`
		DedupKey   string `json:"dedup_key"`
		Payload    struct {
			Summary, Source, Severity string
			Timestamp                 time.Time
			Details                   map[string]string `json:"custom_details"`
		}
		Links []struct{ Href string }
	}
	var p problems
	p.decode(r, body, "application/json", &e)
	p.unless(len(body) <= 512000, "%d bytes", len(body))
	p.unless(e.RoutingKey == token, "wrong routing key")
	p.within("dedup_key", e.DedupKey, 255)
	if e.Action != "resolve" {
		p.unless(e.Action == "trigger", "action %q", e.Action)
		p.within("summary", e.Payload.Summary, 1024)
		p.within("source", e.Payload.Source, 255)
		p.unless(slices.Contains([]string{"critical", "error", "warning", "info"}, e.Payload.Severity), "severity %q", e.Payload.Severity)
	}
	return fmt.Sprintln(e.Action, e.DedupKey, e.Payload, e.Links), errors.Join(p...)
}

var labelName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

func alertmanagerService(r *http.Request, body []byte) (string, error) {
	var alerts []struct {
		Labels, Annotations map[string]string
		StartsAt, EndsAt    time.Time
		GeneratorURL        string
	}
	var p problems
	var shown string
	p.decode(r, body, "application/json", &alerts)
	p.unless(r.URL.Path == "/api/v2/alerts", "path %s", r.URL.Path)
	p.unless(r.Header.Get("Authorization") == token, "wrong credentials")
	for _, a := range alerts {
		p.unless(a.Labels["alertname"] != "" && !a.StartsAt.IsZero() && !a.EndsAt.Before(a.StartsAt), "a bad alert: %+v", a)
		for _, names := range []map[string]string{a.Labels, a.Annotations} {
			for name := range names {
				p.unless(labelName.MatchString(name), "name %q", name)
			}
		}
		shown += fmt.Sprintf("%v\nfiring=%t %v %s\n", a.Labels, a.EndsAt.After(now), a.Annotations, a.GeneratorURL)
	}
	return shown, errors.Join(p...)
}

func webhookService(r *http.Request, body []byte) (string, error) {
	var e struct {
		SpecVersion, ID, Source, Type string
		Time                          time.Time
		Data                          map[string]any
	}
	var p problems
	p.decode(r, body, "application/cloudevents+json", &e)
	p.unless(e.SpecVersion == "1.0" && e.ID != "" && e.Source != "" && e.Type != "", "a required attribute is missing")
	id, timestamp := r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp")
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(id + "." + timestamp + "." + string(body)))
	p.unless(r.Header.Get("webhook-signature") == "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), "a bad signature")
	p.unless(id == e.ID && timestamp == strconv.FormatInt(now.Unix(), 10), "id %q at %s", id, timestamp)
	return fmt.Sprintln(e.ID, e.Data), errors.Join(p...)
}
