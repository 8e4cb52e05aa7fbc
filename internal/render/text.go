// Package render writes issues and occurrences for people.
//
// Names, paths and messages come from programs, so each passes through Escape,
// and the only control characters in the output are our own.
package render

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Style says how to render. The zero value is plain text that reads no file
// and no time zone, and so is the same everywhere.
type Style struct {
	Color bool
	// Source shows the culprit's lines, if its file is on this machine.
	Source bool
	// Full shows every frame and thread, the registers and the modules.
	Full bool
	// Zone is that of times. nil is UTC.
	Zone *time.Location
}

// Escape spells out all that a terminal might act on or hide: control
// characters, direction overrides and invalid UTF-8.
func Escape(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var text strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return text.String()
}

// Clip escapes s, and cuts it to at most limit characters.
func Clip(s string, limit int) string {
	escaped := Escape(s[:min(len(s), 4*limit+4)])
	if len(escaped) > limit && utf8.RuneCountInString(escaped) > limit {
		return string([]rune(escaped)[:limit-1]) + "…"
	}
	return escaped
}

// SGR parameters.
const (
	bold   = "1"
	dim    = "2"
	red    = "1;31"
	yellow = "33"
)

func (s Style) paint(sgr, text string) string {
	if !s.Color || text == "" {
		return text
	}
	return "\x1b[" + sgr + "m" + text + "\x1b[0m"
}

// Time spells a time to the second.
func (s Style) Time(t time.Time) string {
	if t = t.UTC(); s.Zone != nil {
		t = t.In(s.Zone)
	}
	return t.Format("2006-01-02 15:04:05 MST")
}

// Count spells a number of things, as in "1 frame" and "2 frames".
func Count[N int | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

type page struct {
	Style
	strings.Builder
}

// line writes an indented line. Its arguments must be escaped already.
func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight("  "+fmt.Sprintf(format, args...), " ") + "\n")
}
