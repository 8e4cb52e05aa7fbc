// Package grouping decides which occurrences are the same bug.
//
// The key is the service, a coarse class, and the first function that is
// neither runtime code nor a fatal helper. It holds no line, caller or
// address, so it survives edits, compilers and optimisation levels.
package grouping

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stackyard/stackyard/internal/names"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// idLength gives 64 bits, so that a million issues collide once in 30 million fleets.
const idLength = 16

// frame is a frame with its canonical name.
type frame struct {
	*events.Frame
	name string
}

// Issue returns the issue of an occurrence, without counts. It marks the
// occurrence's runtime frames and its culprit, and sharpens its cause where
// the names tell more than the runner knew.
func Issue(o *events.Occurrence) *events.Issue {
	frames := sharpenCause(o, mark(o))
	issue := &events.Issue{Service: o.GetOrigin().GetService(), Kind: o.GetKind(), State: events.State_STATE_OPEN}
	key := []string{issue.Service, issue.Kind.Token(), class(o)}
	blamed := blame(o, frames)
	for _, f := range blamed {
		key = append(key, f.key())
		issue.Provisional = issue.Provisional || f.name == ""
	}
	if len(blamed) > 0 {
		blamed[0].Culprit, issue.Culprit = true, blamed[0].label()
	} else if program := o.GetProcess().GetExecutable(); program != "" {
		issue.Culprit = filepath.Base(program)
		key = append(key, issue.Culprit)
	}
	issue.Id, issue.Title = wire.Digest(key...)[:idLength], render.Title(o, issue.Culprit)
	return issue
}

// mark flags the runtime frames of all stacks, and returns the faulting
// stack's frames up to its first gap, leaving out those in no module.
func mark(o *events.Occurrence) []frame {
	modules := map[string]*events.Module{}
	for _, m := range o.GetModules() {
		modules[m.GetId()] = m
	}
	var faulting []frame
	canonical := map[string]string{}
	for i, stack := range o.GetStacks() {
		collect := i == 0
		for _, f := range stack.GetFrames() {
			name, ok := canonical[f.GetFunction()]
			if !ok {
				name = names.Canonical(f.GetFunction())
				canonical[f.GetFunction()] = name
			}
			f.Culprit, f.Runtime = false, isRuntime(f, name, modules[f.GetModuleId()])
			if collect && (name != "" || f.GetModule() != "") {
				faulting = append(faulting, frame{f, name})
			}
			collect = collect && f.GetOmittedAfter() == 0
		}
	}
	markStaticLibraries(faulting, modules)
	return faulting
}

// key stands for the frame's function. Without a name, it holds for one build only.
func (f frame) key() string {
	switch {
	case f.name == "" && f.GetFunctionAddress() != 0:
		return fmt.Sprintf("%s+%#x", f.GetModuleId(), f.GetFunctionAddress())
	case f.name == "":
		return fmt.Sprintf("%s+%#x", f.GetModuleId(), f.GetAddress())
	case strings.HasSuffix(f.name, names.Lambda) && f.GetFile() != "":
		// Only its place tells a lambda outside any function from its neighbours.
		return fmt.Sprintf("%s %s:%d", names.Lambda, filepath.Base(f.GetFile()), f.GetLine())
	}
	return f.name
}

func (f frame) label() string {
	if f.name == "" {
		return render.Address(f.Frame)
	}
	return render.Clip(f.key(), 1024)
}

func class(o *events.Occurrence) string {
	if o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW {
		return "stack overflow"
	}
	switch syscall.Signal(o.GetSignal().GetNumber()) {
	case syscall.SIGSEGV, syscall.SIGBUS:
		return "memory"
	case syscall.SIGABRT, syscall.SIGILL, syscall.SIGTRAP:
		// One check aborts in a debug build and traps in a release build.
		return "abort"
	default:
		return signals.Name(o.GetSignal().GetNumber())
	}
}

// blame returns the frames that make the key, the culprit first.
func blame(o *events.Occurrence, frames []frame) []frame {
	own := slices.DeleteFunc(slices.Clone(frames), func(f frame) bool { return f.GetRuntime() })
	if o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW {
		if cycle := recurring(own); len(cycle) > 0 {
			return cycle
		}
		if cycle := recurring(frames); len(cycle) > 0 {
			return cycle
		}
	}
	if len(own) == 0 {
		// All system code, as in a library's own thread. Lumping these together helps nobody.
		i := slices.IndexFunc(frames, func(f frame) bool { return !isAbortMachinery(f) })
		return frames[max(i, 0):][:min(1, len(frames))]
	}
	if class(o) == "abort" {
		return pastHelpers(o, own)
	}
	return own[:1]
}

// recurring returns a frame of each function that recurs, sorted by name. Only
// the inner half counts, and only what recurs about as often as the rest, so
// that neither the way in nor the call that met the guard page has a say.
func recurring(frames []frame) []frame {
	counts, calls, most := map[string]int{}, map[string]frame{}, 0
	for _, f := range frames[:(len(frames)+1)/2] {
		key := f.key()
		// The second frame is a call that recurs. The first may be the fault itself.
		if counts[key]++; counts[key] == 2 {
			calls[key] = f
		}
		most = max(most, counts[key])
	}
	var cycle []frame
	for _, key := range slices.Sorted(maps.Keys(calls)) {
		if counts[key] > most/8 {
			cycle = append(cycle, calls[key])
		}
	}
	// The first is the culprit, so it should have a name if any has.
	slices.SortStableFunc(cycle, func(a, b frame) int { return min(len(b.name), 1) - min(len(a.name), 1) })
	return cycle
}
