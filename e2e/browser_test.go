//go:build browser

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// startChromium returns the context of a headless browser that can reach only loopback addresses.
func startChromium(t *testing.T) context.Context {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("install Chromium, or name it in CHROMIUM: %v", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	ctx, quit := chromedp.NewContext(allocator)
	t.Cleanup(quit)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return ctx
}

// A window is one person's browser, with cookies of its own.
type window struct {
	s   *scenario
	ctx context.Context
}

// newWindow fails the test if a script of the dashboard throws, or a page breaks its content policy.
func newWindow(s *scenario, chromium context.Context, home string) *window {
	ctx, closeWindow := chromedp.NewContext(chromium, chromedp.WithNewBrowserContext(), chromedp.WithNewWindow(true))
	messages := chromedp.Console(ctx)
	var console sync.WaitGroup
	console.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if strings.HasPrefix(m.URL, home) && (m.IsException() || m.Source == "security") {
				s.Errorf("the console says: %s", m)
			}
		}
	})
	w := &window{s, ctx}
	s.Cleanup(func() {
		if s.Failed() {
			s.Log("the page says:\n" + w.text("body"))
		}
		closeWindow()
		console.Wait()
	})
	w.desktop("light")
	return w
}

func (w *window) do(steps ...chromedp.Action[chromedp.Void]) {
	w.s.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	w.s.must(chromedp.Do(ctx, steps...))
}

// leave takes steps that lead to another page, and returns that page's status.
func (w *window) leave(steps ...chromedp.Action[chromedp.Void]) int {
	w.s.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, steps...)
	w.s.must(err)
	return int(response.Status)
}

func (w *window) open(url string) int {
	w.s.Helper()
	return w.leave(chromedp.Navigate(url))
}

func (w *window) follow(selector string) int {
	w.s.Helper()
	return w.leave(chromedp.Click(chromedp.CSS(selector)))
}

func eval[T any](w *window, format string, args ...any) T {
	w.s.Helper()
	value, err := chromedp.Run(w.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	w.s.must(err)
	return value
}

// text is what a person can read in an element. It is empty if there is none, or the page is loading.
func (w *window) text(selector string) string {
	text, _ := chromedp.Run(w.ctx, chromedp.Evaluate[string](fmt.Sprintf(`((e) => e?.checkVisibility() ? e.innerText : "")(document.querySelector(%q))`, selector)))
	return text
}

func (w *window) count(selector string) int {
	w.s.Helper()
	return eval[int](w, `document.querySelectorAll(%q).length`, selector)
}

// sees waits, without reloading the page, until an element shows some text.
func (w *window) sees(selector, text string) {
	w.s.Helper()
	w.s.eventually(fmt.Sprintf("%q in %s", text, selector), func() bool { return strings.Contains(w.text(selector), text) })
}

// lacks checks that an element does not show some text.
func (w *window) lacks(selector, text string) {
	w.s.Helper()
	w.s.lacks(w.text(selector), text)
}

// search types a text over what the search box has, and presses Enter.
func (w *window) search(text string) {
	w.s.Helper()
	eval[bool](w, `((box) => (box.focus(), box.select(), true))(document.querySelector("[role=search] input"))`)
	w.do(chromedp.KeyEvent(text))
	w.leave(chromedp.KeyEvent(kb.Enter))
}

// goTo follows the link of the main navigation to a list.
func (w *window) goTo(path string) {
	w.s.Helper()
	w.follow(fmt.Sprintf(`#bar nav a:is([href="%s"], [href^="%[1]s?"])`, path))
}

// tabTo presses Tab until an element has the focus.
func (w *window) tabTo(selector string) {
	w.s.Helper()
	for range 40 {
		if w.do(chromedp.KeyEvent(kb.Tab)); w.count(selector+":focus") == 1 {
			return
		}
	}
	w.s.Fatalf("the Tab key never reaches %s", selector)
}

// ask opens a command's question.
func (w *window) ask(command string) {
	w.s.Helper()
	w.do(chromedp.Click(chromedp.CSS("button#" + command + ":enabled")))
}

func (w *window) confirm() int {
	w.s.Helper()
	return w.follow("dialog[open] .confirm")
}

// post sends a command as the page's own script could, past any disabled button.
func (w *window) post(url, form string) int {
	w.s.Helper()
	return eval[int](w, `fetch(%q, {method: "POST", body: new URLSearchParams(%q)}).then((r) => r.status)`, url, form)
}

func (w *window) desktop(theme string) {
	w.s.Helper()
	_, err := chromedp.Call(w.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}})
	w.s.must(err)
	w.do(chromedp.EmulateViewport(1280, 860))
}

// checkLayout checks that the page fits a phone, and saves pictures of it if PERCH_SCREENSHOTS names a directory.
func (w *window) checkLayout(name string) {
	w.s.Helper()
	const phoneWidth = 375
	w.picture(name + "-light")
	w.desktop("dark")
	w.picture(name + "-dark")
	w.desktop("light")
	w.do(chromedp.EmulateViewport(phoneWidth, 740))
	w.picture(name + "-phone")
	equal(w.s, "width of "+name+" on a phone", eval[int](w, `document.documentElement.scrollWidth`), phoneWidth)
	equal(w.s, "squeezed cells of "+name+" on a phone", eval[int](w, `[...document.querySelectorAll(".rows .name, .rows .why")].filter((e) => e.clientWidth < 100).length`), 0)
	w.desktop("light")
}

func (w *window) picture(name string) {
	w.s.Helper()
	eval[bool](w, `new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(() => drawn(true))))`)
	if dir := os.Getenv("PERCH_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(w.ctx, chromedp.FullScreenshot(100))
		w.s.must(err)
		w.s.must(os.MkdirAll(dir, 0o755))
		w.s.must(os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}
