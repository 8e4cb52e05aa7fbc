package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/wire"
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
	for lines := 0; len(frames) > 0; {
		if lines >= maxLines && !p.Full {
			p.aside("%s; `stackyard issues show` has them", Count(depth(frames), "more frame"))
			return p.String()
		}
		shown, folded := recursion(frames)
		first := number
		for _, f := range frames[:shown] {
			p.frame(number, f)
			if number++; f.GetOmittedAfter() > 0 {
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
	if reason := EarlyEnd(stack); reason != "" {
		p.aside("the stack ends early: %s", reason)
	}
	return p.String()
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

// Address spells a frame that has no name.
func Address(f *events.Frame) string {
	if f.GetModule() == "" {
		return fmt.Sprintf("%#x", f.GetRuntimeAddress())
	}
	if place, whole := wire.Place(f); !whole {
		return fmt.Sprintf("%s+0x…%03x", f.GetModule(), place)
	}
	return fmt.Sprintf("%s+%#x", f.GetModule(), f.GetAddress())
}

func (p *page) frame(number int, f *events.Frame) {
	name, place, limit := f.GetFunction(), "", maxName
	if p.Full {
		limit = 10 * maxName
	}
	switch {
	case f.GetSignalTrampoline():
		name = "<signal handler called>"
	case name == "" && f.GetFile() != "":
		name = lineText(f.GetFile(), f)
	case name == "" && f.GetModule() == "":
		name, place = Address(f), "(in no module)"
	case name == "":
		name = Address(f)
	case f.GetFile() == "" && f.GetAddress() == 0 && f.GetModule() != "":
		place = "in " + f.GetModule()
	case f.GetFile() == "" && f.GetModule() == "" && f.GetRuntimeAddress() == 0:
	case f.GetFile() == "":
		place = "in " + Address(f)
	case p.Full:
		place = "at " + lineText(f.GetFile(), f)
	default:
		place = "at " + lineText(filepath.Base(f.GetFile()), f)
	}
	if f.GetInlined() {
		place += " (inlined)"
	} else if f.GetFoundBy() == events.FoundBy_FOUND_BY_FRAME_POINTER {
		place += " (by frame pointer)"
	}
	text := strings.TrimSpace(fmt.Sprintf("#%-3d %s %s", number, Clip(name, limit), Clip(strings.TrimSpace(place), limit+maxName)))
	switch {
	case f.GetCulprit():
		p.line("%s", p.paint(bold, "→ "+text))
	case f.GetRuntime():
		p.line("  %s", p.paint(dim, text))
	default:
		p.line("  %s", text)
	}
}

// lineText leaves out line 0, which is what compilers give code that they merged from several lines.
func lineText(file string, f *events.Frame) string {
	if f.GetLine() == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, f.GetLine())
}
