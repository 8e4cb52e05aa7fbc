package symbolizer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/grouping"
	"github.com/stackyard/stackyard/internal/symbols/debuginfo"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
	"github.com/stackyard/stackyard/pkg/events"
)

// Variables, and the name of a bad pointer, need more of the DWARF than the index keeps. So they open a module's files again.

const (
	// maxInspected is how many modules keep their files open. Each may hold its inflated sections.
	maxInspected = 4
	// keptOpen is how long they do after the last crash that has needed any.
	keptOpen = time.Minute
	// maxCallsWithVariables is how many of the program's innermost calls show them.
	maxCallsWithVariables = 8
	maxNamedPointers      = 4096
)

// inspector is safe for concurrent use, and does one occurrence at a time.
type inspector struct {
	mu sync.Mutex
	// open is by the key of a module's index, which changes when a file is added.
	open *lru.Cache[string, inspected]
	// closing holds what has left open during this occurrence, and may still be in use.
	closing  []*symfile.Set
	idle     *time.Timer
	pointers *lru.Cache[pointerQuestion, debuginfo.Pointer]
}

type inspected struct {
	files *symfile.Set
	*debuginfo.Module
}

func newInspector() *inspector {
	in := &inspector{pointers: newCache[pointerQuestion, debuginfo.Pointer](maxNamedPointers)}
	in.open, _ = lru.NewWithEvict(maxInspected, func(_ string, left inspected) { in.closing = append(in.closing, left.files) })
	in.idle = time.AfterFunc(keptOpen, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.open.Purge()
		in.closeLeft()
	})
	return in
}

func (in *inspector) closeLeft() {
	for _, files := range in.closing {
		files.Close()
	}
	in.closing = nil
}

// inspection is the work on one named occurrence.
type inspection struct {
	*service
	o     *events.Occurrence
	named map[string]*module
	// asked is the call whose pointer is to be named.
	asked *events.Frame
	// failure is a reason that may pass.
	failure error
}

// inspect adds the bad pointer's name and the variables to an occurrence whose frames are named.
func (s *service) inspect(ctx context.Context, o *events.Occurrence, named map[string]*module, j job) error {
	in := inspection{service: s, o: o, named: named}
	question, isAsked := in.askForPointer()
	if known, isKnown := s.inspector.pointers.Get(question); isKnown {
		setPointer(o, known)
		isAsked = false
	}
	if !isAsked && o.GetMemory() == nil {
		return nil
	}
	s.inspector.mu.Lock()
	defer s.inspector.mu.Unlock()
	err := mmap.Guard(func() error {
		if isAsked {
			in.namePointer(ctx, question)
		}
		in.addVariables()
		return nil
	})
	s.inspector.closeLeft()
	s.inspector.idle.Reset(keptOpen)
	if err != nil {
		o.Diagnostics = append(o.Diagnostics, fmt.Sprintf("%sthis crash's variables: %v", diagnosticPrefix, err))
	}
	if j.overdue {
		return ctx.Err()
	}
	return in.failure
}

func (in *inspection) hasLines(f *events.Frame) bool {
	m := in.named[f.GetModuleId()]
	return m != nil && m.index != nil && m.index.Level() == events.SymbolLevel_SYMBOL_LEVEL_LINES
}

// debugInfo returns nil for a module that has none.
func (in *inspection) debugInfo(id string) *debuginfo.Module {
	key := in.named[id].GetIndexKey()
	if open, isOpen := in.inspector.open.Get(key); isOpen {
		return open.Module
	}
	var failure error
	files := symfile.Gather(elffile.ID(id), "", func(w symfile.Want) []symfile.File {
		_, found, err := in.modules.find(w.ID)
		failure = errors.Join(failure, err)
		return found
	})
	done, err := in.modules.admit(files.Size())
	if err == nil {
		defer done()
	}
	if failure = errors.Join(failure, err); failure != nil {
		in.failure = failure
		files.Close()
		return nil
	}
	open := inspected{files, debuginfo.Open(files.Sources)}
	in.inspector.open.Add(key, open)
	return open.Module
}

// physicalFrames returns the calls of each of the faulting stack's, of which the last is the frame itself.
func physicalFrames(o *events.Occurrence) (all [][]*events.Frame) {
	frames := occurrence.FaultingFrames(o)
	all = make([][]*events.Frame, 0, len(frames))
	calls := make([]*events.Frame, 0, len(frames))
	for _, f := range frames {
		if f.GetLanguage() == "" {
			calls = append(calls, f)
		}
		if occurrence.IsPhysical(f) {
			all = append(all, slices.Clip(calls))
			calls = calls[len(calls):]
		}
	}
	return all
}

func isOwn(f *events.Frame) bool { return !f.GetInterpreter() && !grouping.IsRuntime(f) }

// addVariables drops the memory, unless symbols that come later may yet need it.
func (in *inspection) addVariables() {
	memory := in.o.GetMemory()
	if memory == nil {
		return
	}
	physical := physicalFrames(in.o)
	hasOwn := map[*events.Frame]bool{}
	for _, calls := range physical {
		hasOwn[calls[len(calls)-1]] = slices.ContainsFunc(calls, isOwn)
	}
	frames := debuginfo.Frames(occurrence.FaultingFrames(in.o), memory.GetFrames(), debuginfo.Captured(memory.GetChunks()),
		func(f *events.Frame) *debuginfo.Module {
			if !hasOwn[f] || !in.hasLines(f) {
				return nil
			}
			return in.debugInfo(f.GetModuleId())
		})
	left := maxCallsWithVariables
	var lacking []string
	for _, calls := range physical[:min(len(physical), len(memory.GetFrames()))] {
		f := calls[len(calls)-1]
		if left <= 0 || !hasOwn[f] || f.GetModuleId() == "" {
			continue
		}
		if frames[f] == nil || len(in.named[f.GetModuleId()].GetAwaited()) > 0 {
			lacking = append(lacking, f.GetModule())
		}
		left -= share(calls, frames[f], left)
	}
	if len(lacking) == 0 {
		in.o.Memory = nil
		return
	}
	slices.Sort(lacking)
	in.o.Diagnostics = append(in.o.Diagnostics,
		diagnosticPrefix+strings.Join(slices.Compact(lacking), ", ")+": variables are shown once the debug information is uploaded")
}

// share gives at most so many of the program's calls their variables, and returns to how many. frame may be nil.
func share(calls []*events.Frame, frame *debuginfo.Frame, most int) (given int) {
	var variables [][]*events.Variable
	if frame != nil {
		variables = frame.Variables()
	}
	for i, call := range calls {
		if given == most || !isOwn(call) {
			continue
		}
		given++
		if len(variables) == len(calls) { // else it is not known which are whose
			call.Variables = variables[i]
		}
	}
	return given
}
