package grouping

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/names"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// frame is a frame with its canonical name.
type frame struct {
	*events.Frame
	name string
}

// mark flags the runtime frames of all stacks. For each stack that has a say
// in the key, and at least for one, it returns the frames that may be blamed:
// those up to the first gap, without those that nothing identifies.
func mark(o *events.Occurrence, helpers []string) [][]frame {
	// An instruction is no function's name.
	if frames := wire.FaultingFrames(o); o.GetSource() == events.Source_SOURCE_SNIPPET && len(frames) == 1 {
		return [][]frame{{{frames[0], frames[0].GetFunction()}}}
	}
	modules := map[string]*events.Module{}
	for _, m := range o.GetModules() {
		modules[m.GetId()] = m
	}
	sanitized := strings.HasSuffix(o.GetTool(), "Sanitizer")
	blameable := make([][]frame, max(1, len(wire.KeyStacks(o))))
	for i, stack := range o.GetStacks() {
		collect := i < len(blameable)
		for _, f := range stack.GetFrames() {
			name, runtime := classify(f, sanitized || modules[f.GetModuleId()].GetStatic())
			f.Culprit, f.Runtime = false, runtime || name != "" && slices.ContainsFunc(helpers, func(pattern string) bool { return matches(pattern, name) })
			if collect && (name != "" || f.GetModule() != "" || f.GetAddress() != 0) {
				blameable[i] = append(blameable[i], frame{f, name})
			}
			collect = collect && f.GetOmittedAfter() == 0
		}
		if i < len(blameable) {
			markStaticLibraries(blameable[i], modules)
			if stack.GetSelfPrinted() {
				blameable[i] = pastPrinter(blameable[i], o.GetTool() == wire.Backtrace && o.GetSignal().GetNumber() == 0)
			}
		}
	}
	return blameable
}

// matches takes only * as special, as names hold brackets and the like.
func matches(pattern, name string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		_, after, found := strings.Cut(rest, part)
		rest, ok = after, ok && found
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

// maxPrinterDepth is how many frames may lie between printing a stack and the failure.
const maxPrinterDepth = 24

// These begin the printing of a stack, so all that they call is part of it.
var printerEntry = regexp.MustCompile(`^(__restore_rt|panic|runtime\.gopanic|llvm::(sys::(PrintStackTrace|RunSignalHandlers|Process::Exit)|report_fatal_error))$`)

var printerName = regexp.MustCompile(`(?i)(back|stack|print|dump|log|show)_?(trace|stack|bt$)|(^|::)(bt|trace)$`)

// pastPrinter marks, and leaves out, a signal handler or whatever else printed the stack.
func pastPrinter(frames []frame, byBacktrace bool) []frame {
	for i, f := range slices.Backward(frames[:min(len(frames), maxPrinterDepth)]) {
		// Of these names only "panic" may be a program's own, so it counts only in Go's source.
		if f.GetSignalTrampoline() || printerEntry.MatchString(f.name) && (f.name != "panic" || f.GetRuntime()) {
			for _, printer := range frames[:i+1] {
				printer.Runtime = true
			}
			return frames[i+1:]
		}
	}
	// Outside a handler, it begins with whatever called backtrace.
	for len(frames) > 1 && byBacktrace && (printerName.MatchString(frames[0].name) || frames[0].name == "" && frames[0].GetModule() != "") {
		frames[0].Runtime, frames, byBacktrace = true, frames[1:], frames[0].name != ""
	}
	return frames
}

// key stands for the frame's function. Without a name, it holds for one build only.
func (f frame) key() string {
	switch place, _ := wire.Place(f.Frame); {
	case f.name == "":
		return fmt.Sprintf("%s+%#x", cmp.Or(f.GetModuleId(), f.GetModule()), cmp.Or(f.GetFunctionAddress(), place))
	case strings.HasSuffix(f.name, names.Lambda) && f.GetFile() != "":
		// Only its place tells a lambda outside any function from its neighbours.
		return names.Lambda + " " + f.site()
	}
	return f.name
}

func (f frame) label() string {
	if f.name == "" {
		return render.Clip(render.Address(f.Frame), maxLabel)
	}
	return render.Clip(f.key(), maxLabel)
}

func (f frame) site() string {
	if f.GetLine() != 0 {
		return render.Clip(fmt.Sprintf("%s:%d", filepath.Base(f.GetFile()), f.GetLine()), maxLabel)
	}
	if f.GetAddress() == 0 && f.name != "" {
		return render.Clip(f.name, maxLabel)
	}
	return render.Clip(render.Address(f.Frame), maxLabel)
}
