package main

import (
	"fmt"
	"math"
	"strings"
)

// The plot's area, in pixels, and its axes, which are logarithmic.
const (
	left, right, top, bottom = 80.0, 730.0, 70.0, 390.0
	minFalse, maxFalse       = 0.0005, 1.0
	minFailed, maxFailed     = 10.0, 2000.0
)

func along(value, low, high, from, to float64) float64 {
	return from + (to-from)*math.Log(min(high, max(low, value))/low)/math.Log(high/low)
}

func x(falseRollbacks float64) float64 { return along(falseRollbacks, minFalse, maxFalse, left, right) }
func y(failed float64) float64         { return along(failed, minFailed, maxFailed, bottom, top) }

// plot draws each rule by what it costs when a release is healthy, and when it is failing.
func plot(perch, flagger, best result, grid []result) string {
	var b strings.Builder
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(&b, "<text x=\"%.0f\" y=\"%.0f\" %s>%s</text>\n", x, y, attributes, content)
	}
	line := func(x1, y1, x2, y2 float64) {
		fmt.Fprintf(&b, "<line x1=\"%.0f\" y1=\"%.0f\" x2=\"%.0f\" y2=\"%.0f\" stroke=\"#e2e2e2\"/>\n", x1, y1, x2, y2)
	}
	dot := func(r result, radius int, colour string) {
		fmt.Fprintf(&b, "<circle cx=\"%.0f\" cy=\"%.0f\" r=\"%d\" fill=\"%s\"/>\n", x(r.FalseRollbacks), y(r.Failed), radius, colour)
	}
	b.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" width="760" height="450" viewBox="0 0 760 450" font-family="sans-serif" font-size="13" fill="#333">` + "\n")
	b.WriteString(`<rect width="760" height="450" fill="#fff"/>` + "\n")
	text(left, 26, `font-size="16" font-weight="bold"`, "A fixed threshold is either slow or jumpy")
	text(left, 48, "", fmt.Sprintf("Grey: %d settings of an error limit, a window and a number of failed checks. Lower left is better.", len(grid)))
	for _, tick := range []float64{0.001, 0.01, 0.1, 1} {
		line(x(tick), top, x(tick), bottom)
		text(x(tick), bottom+18, `text-anchor="middle"`, fmt.Sprintf("%g%%", 100*tick))
	}
	for _, tick := range []float64{10, 30, 100, 300, 1000} {
		line(left, y(tick), right, y(tick))
		text(left-8, y(tick)+4, `text-anchor="end"`, fmt.Sprint(tick))
	}
	text((left+right)/2, bottom+42, `text-anchor="middle"`, "Healthy releases rolled back")
	text(0, 0, fmt.Sprintf(`text-anchor="middle" transform="translate(24 %.0f) rotate(-90)"`, (top+bottom)/2), "Failed requests before a rollback")
	for _, r := range grid {
		dot(r, 3, "#b8b8b8")
	}
	for i, mark := range []struct {
		result        result
		label, colour string
	}{{perch, "Perch", "#0b62a4"}, {flagger, "Flagger tutorial", "#c2410c"}, {best, "Best of the grid", "#333"}} {
		dot(mark.result, 6, mark.colour)
		at := left + 110 + 140*float64(i)
		text(at+12, top+10, `font-weight="bold" fill="`+mark.colour+`"`, mark.label)
	}
	text(x(perch.FalseRollbacks)+12, y(perch.Failed)+4, `font-weight="bold" fill="#0b62a4"`, "Perch")
	return b.String() + "</svg>\n"
}
