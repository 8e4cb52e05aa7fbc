package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/plaintext"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// maxStackLines is what a report shows of a stack, unless it is Full.
	maxStackLines = 40
	maxCycle      = 64
	// minRepeats is how often frames must repeat to be folded.
	minRepeats = 3
)

var stackEnds = map[events.StackEnd]string{
	events.StackEnd_STACK_END_NO_UNWIND_INFO:    "nothing tells who called this frame",
	events.StackEnd_STACK_END_UNREADABLE_MEMORY: "its memory cannot be read",
	events.StackEnd_STACK_END_CORRUPT:           "the next return address is not code; the stack may be overwritten",
	events.StackEnd_STACK_END_TOO_DEEP:          "it is too deep",
	events.StackEnd_STACK_END_NOT_PRINTED:       "the report has no more of it",
}

func (s Style) stack(stack *events.Stack, maxLines int) string {
	p := page{Style: s}
	frames, number := stack.GetFrames(), 0
	if !p.Full {
		frames = withoutInterpreter(frames)
	}
	interpreters := len(stack.GetFrames()) - len(frames)
	for lines := 0; len(frames) > 0; {
		if lines >= maxLines && !p.Full {
			p.aside("%s; %s has them", Count(depth(frames), "more frame"), p.fullCommand())
			return p.String()
		}
		shown, folded := recursion(frames)
		first := number
		for _, f := range frames[:shown] {
			p.tailCalls(f)
			p.frame(number, f)
			p.variables(f)
			number++
			if f.GetOmittedAfter() > 0 {
				p.aside("%s left out", Count(int(f.GetOmittedAfter()), "frame"))
				number += int(f.GetOmittedAfter())
			}
		}
		if hidden := depth(frames[shown:][:folded]); shown == 1 && hidden > 0 {
			p.aside("recursion: #%d repeats for %d more frames", first, hidden)
			number += hidden
		} else if hidden > 0 {
			p.aside("recursion: #%d to #%d repeat for %d more frames", first, number-1, hidden)
			number += hidden
		}
		frames, lines = frames[shown+folded:], lines+shown
	}
	if interpreters > 0 {
		p.aside("%s of the interpreter folded; %s has them", Count(interpreters, "frame"), p.fullCommand())
	}
	if reason := EarlyEnd(stack); reason != "" {
		p.aside("the stack ends early: %s", reason)
	}
	return p.String()
}

func (s Style) fullCommand() string {
	if s.isDump {
		return "`stackyard dump --full`"
	}
	return "`stackyard issues show`"
}

func (p *page) variables(f *events.Frame) {
	const maxValue = 1000
	for _, v := range f.GetVariables() {
		value := plaintext.Clip(v.GetValue(), maxValue)
		if value == "" {
			value = p.paint(dim, "not captured")
		}
		p.line("         %s = %s  %s", plaintext.Clip(v.GetName(), maxName), value, p.paint(dim, "("+plaintext.Clip(v.GetType(), maxName/2)+")"))
	}
}

// withoutInterpreter keeps the innermost frame, which is where it failed, and all of a stack that has no frame of the language.
func withoutInterpreter(frames []*events.Frame) []*events.Frame {
	if !slices.ContainsFunc(frames, func(f *events.Frame) bool { return f.GetLanguage() != "" }) {
		return frames
	}
	return slices.DeleteFunc(slices.Clone(frames), func(f *events.Frame) bool {
		return f.GetInterpreter() && f != frames[0] && f.GetOmittedAfter() == 0
	})
}

// tailCalls names one only where it is blamed, as the stack would else lack its culprit.
func (p *page) tailCalls(caller *events.Frame) {
	for _, f := range caller.GetTailCalls() {
		if f.GetCulprit() {
			p.aside("by a tail call from %s", plaintext.Clip(f.GetFunction(), maxName))
		}
	}
}

// EarlyEnd says why a stack does not reach its root, or is empty.
func EarlyEnd(stack *events.Stack) string { return stackEnds[stack.GetEnd()] }

func (p *page) aside(format string, args ...any) {
	p.line("       %s", p.paint(dim, "… "+fmt.Sprintf(format, args...)))
}

// depth counts frames, and those left out between them.
func depth(frames []*events.Frame) int {
	n := len(frames)
	for _, f := range frames {
		n += int(f.GetOmittedAfter())
	}
	return n
}

func samePlace(a, b *events.Frame) bool {
	return a.GetFunction() == b.GetFunction() && a.GetLine() == b.GetLine() && a.GetModule() == b.GetModule() &&
		(a.GetFunction() != "" || a.GetAddress() == b.GetAddress() && a.GetRuntimeAddress() == b.GetRuntimeAddress())
}

// recursion returns how many frames to show next, and how many after them only repeat those.
func recursion(frames []*events.Frame) (shown, folded int) {
	shown = 1
	for period := 1; period <= maxCycle && period*minRepeats <= len(frames); period++ {
		end := period
		for end < len(frames) && samePlace(frames[end], frames[end-period]) && frames[end-1].GetOmittedAfter() == 0 {
			end++
		}
		if end < period*minRepeats || end <= shown+folded {
			continue
		}
		// After a gap the cycle goes on at any of its frames.
		if frames[end-1].GetOmittedAfter() > 0 {
			for end < len(frames) && slices.ContainsFunc(frames[:period], func(f *events.Frame) bool { return samePlace(f, frames[end]) }) {
				end++
			}
		}
		shown, folded = period, end-period
	}
	return shown, folded
}

func (p *page) frame(number int, f *events.Frame) {
	name := f.GetFunction()
	place := ""
	limit := maxName
	if p.Full {
		limit = 10 * maxName
	}
	switch {
	case f.GetSignalTrampoline():
		name = "<signal handler called>"
	case name == "" && f.GetFile() != "":
		name = lineText(f.GetFile(), f)
	case name == "" && f.GetModule() == "":
		name, place = occurrence.FrameAddress(f), "(in no module)"
	case name == "":
		name = occurrence.FrameAddress(f)
	case f.GetFile() == "" && f.GetAddress() == 0 && f.GetModule() != "":
		place = "in " + f.GetModule()
	case f.GetFile() == "" && f.GetModule() == "" && f.GetRuntimeAddress() == 0:
	case f.GetFile() == "":
		place = "in " + occurrence.FrameAddress(f)
	case p.Full:
		place = "at " + lineText(f.GetFile(), f)
	default:
		place = "at " + lineText(shortFile(f.GetFile()), f)
	}
	if f.GetInlined() {
		place += " (inlined)"
	} else if f.GetFoundBy() == events.FoundBy_FOUND_BY_FRAME_POINTER {
		place += " (by frame pointer)"
	}
	label := strconv.Itoa(number)
	label += "   "[min(len(label), 3):]
	text := strings.TrimSpace("#" + label + " " + plaintext.Clip(name, limit) + " " + plaintext.Clip(strings.TrimSpace(place), limit+maxName))
	switch {
	case f.GetCulprit():
		p.write(p.paint(bold, "→ "+text))
	case f.GetRuntime():
		p.write("  " + p.paint(dim, text))
	default:
		p.write("  " + text)
	}
}

// lineText leaves out line 0, which is what compilers give code that they merged from several lines.
func lineText(file string, f *events.Frame) string {
	if f.GetLine() == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(int(f.GetLine()))
}

// shortFile keeps all of the name of a module that is built into Node, which would else pass for the program's.
func shortFile(path string) string {
	if strings.HasPrefix(path, "node:") {
		return path
	}
	return filepath.Base(path)
}
