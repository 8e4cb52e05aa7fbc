// Package render writes issues and occurrences for people.
//
// Names, paths and messages come from programs, so each passes through plaintext.Escape,
// and the only control characters in the output are our own.
//
// Start with Style.
package render

import (
	"fmt"
	"strings"
	"time"
)

// Style says how to render. The zero value is plain text that reads no file
// and no time zone, and so is the same everywhere.
type Style struct {
	Color bool
	// Source shows the culprit's lines, if its file is on this machine.
	Source bool
	// Excerpts, which may be nil, are shown in place of this machine's files.
	Excerpts Excerpts
	// Full shows every frame and thread, the registers and the modules.
	Full bool
	// Zone is that of times. nil is UTC.
	Zone *time.Location

	isDump bool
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
	t = t.UTC()
	if s.Zone != nil {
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
func (p *page) line(format string, args ...any) { p.write(fmt.Sprintf(format, args...)) }

// write is line for a finished text.
func (p *page) write(text string) {
	text = strings.TrimRight(text, " ")
	if text != "" {
		p.WriteString("  ")
		p.WriteString(text)
	}
	p.WriteByte('\n')
}
