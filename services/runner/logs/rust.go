package logs

import (
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/pkg/events"
)

var (
	rustHeader = regexp.MustCompile(`thread '(.*?)'(?: \((\d+)\))? (?:panicked at (.*)|has overflowed its stack$)`)
	// Since Rust 1.73 the place comes first, and the message on the next lines. Before, it came after the quoted message.
	rustPlace    = regexp.MustCompile(`^([^'].*?):(\d+):(\d+):$`)
	rustOldPlace = regexp.MustCompile(`^(.*)', (.+?):(\d+)(?::(\d+))?$`)
	rustFrame    = regexp.MustCompile(`(?:^|\s)(\d+): +(?:0x[0-9a-f]+ - )?(.+)$`)
	rustSource   = regexp.MustCompile(`(?:^|\s)at (.+?):(\d+)(?::(\d+))?$`)
	// A full backtrace has the hashes of legacy names, and the crates' in v0 names.
	rustHash = regexp.MustCompile(`::h[0-9a-f]{16}$|\[[0-9a-f]{1,16}\]`)
	// These follow another panic, and only say that the process aborts for it.
	rustSequel = regexp.MustCompile(`^panic in a (function that cannot unwind|destructor during cleanup)`)
)

type rustPanic struct {
	*Report
	emit func(*Report)
	numbering
	// quoted is set inside an old message, whose end has the place.
	quoted bool
	// unsure holds the lines after a message's first. They are part of it only if a note or a backtrace follows.
	unsure  []string
	tooLate bool
}

func beginRust(s start) (parser, int) {
	at := rustHeader.FindStringIndex(s.text)
	if at == nil {
		return nil, 0
	}
	m := rustHeader.FindStringSubmatch(s.text[at[0]:])
	p := &rustPanic{Report: newReport(events.Kind_KIND_CRASH, "Rust", Ending), emit: s.emit}
	p.Cause = events.Cause_CAUSE_PANIC
	p.addStack(&events.Stack{Thread: &events.Thread{Name: m[1], Id: int32(decimal(m[2]))}})
	if place := rustPlace.FindStringSubmatch(m[3]); place != nil {
		p.setPlace(place[1:])
	} else if message, ok := strings.CutPrefix(m[3], "'"); ok {
		p.quoted = true
		p.takeQuoted(message)
	} else if m[3] == "" {
		p.Role, p.Cause, p.Signal, p.tooLate = Dump, events.Cause_CAUSE_STACK_OVERFLOW, &events.Signal{Number: int32(unix.SIGSEGV)}, true
	} else {
		return nil, 0
	}
	return p, at[0]
}

func (p *rustPanic) setPlace(m []string) {
	p.PrintedSite = &events.Frame{File: m[0], Line: uint32(decimal(m[1])), Column: uint32(decimal(m[2]))}
}

func (p *rustPanic) takeQuoted(text string) {
	if m := rustOldPlace.FindStringSubmatch(text); m != nil {
		text, p.quoted, p.tooLate = m[1], false, true
		p.setPlace(m[2:])
	}
	p.addMessage(text)
}

func (p *rustPanic) take(l line) (taken, last bool) {
	switch text := l.text; {
	case strings.Contains(text, "note: ") && strings.Contains(text, "RUST_BACKTRACE"):
		p.endMessage()
		return true, true
	case p.stack == nil && strings.HasSuffix(text, "stack backtrace:"):
		p.endMessage()
		p.stack = p.Stacks[0]
		return true, false
	case p.stack == nil:
		return false, false
	}
	if m := rustSource.FindStringSubmatch(l.text); m != nil && len(p.stack.Frames) > 0 {
		if f := p.stack.Frames[len(p.stack.Frames)-1]; f.File == "" && p.next <= maxFrames {
			f.File, f.Line, f.Column = m[1], uint32(decimal(m[2])), uint32(decimal(m[3]))
			return true, false
		}
	}
	m := rustFrame.FindStringSubmatch(l.text)
	if m == nil || int(decimal(m[1])) != p.next {
		return false, false
	}
	f := &events.Frame{}
	if !isUnknown(m[2]) {
		f.Function = rustHash.ReplaceAllString(m[2], "")
	}
	return p.add(p.next, f), false
}

func (p *rustPanic) endMessage() {
	for _, text := range p.unsure {
		p.addMessage(text)
	}
	p.unsure, p.tooLate = nil, true
}

func (p *rustPanic) pass(l line, quiet int) bool {
	switch text := l.text; {
	case p.quoted:
		p.takeQuoted(text)
	case p.tooLate:
	case p.Message == "", len(p.unsure) == 0 && (strings.HasPrefix(text, "left: ") || strings.HasPrefix(text, "right: ")):
		p.addMessage(text)
	case len(p.unsure) == maxMessageLines:
		p.unsure, p.tooLate = nil, true
	default:
		p.unsure = append(p.unsure, text)
	}
	return p.stack != nil || quiet < 10*maxMessageLines
}

func (p *rustPanic) isSure() bool { return true }

// Naming the frames of a large program takes seconds.
func (p *rustPanic) expectsMore() bool { return p.stack != nil && p.next == 0 }

func (p *rustPanic) finish() {
	if p.quoted {
		p.note("the report is cut short")
	}
	if !rustSequel.MatchString(p.Message) {
		p.emit(p.Report)
	}
}
