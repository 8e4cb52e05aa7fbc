package sample

import (
	"encoding/binary"
	"slices"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/cfi"
	"github.com/stackyard/stackyard/internal/unwind"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/perf"
)

// space is an unwind.Space of a sample: the copy of its stack, and code from files.
type space struct {
	*process
	stack      []byte
	stackStart addr.Runtime

	// The mapping that was asked for last, as most callers lie in their callee's.
	last *mapping
	file *objfile.File
	bias addr.Bias
}

// locate makes the mapping of an address the last one. The file is nil if it has none that can be read.
func (s *space) locate(at addr.Runtime) bool {
	if s.last != nil && at-s.last.start < s.last.end-s.last.start {
		return true
	}
	m := s.find(at)
	if m == nil {
		return false
	}
	if s.last, s.file = m, nil; m.module != nil {
		m.module.open(s.via, m.start, m.end)
		if bias, ok := m.bias(); ok {
			s.file, s.bias = m.module.file, bias
			s.file.Identify()
		}
	}
	return true
}

func (s *space) from(at addr.Runtime) []byte {
	if skip := uint64(at - s.stackStart); skip < uint64(len(s.stack)) {
		return s.stack[skip:]
	}
	if s.locate(at) && s.file != nil {
		return s.file.ELF.At(s.bias.ELF(at))
	}
	return nil
}

func (s *space) Read(at addr.Runtime, into []byte) []byte { return into[:copy(into, s.from(at))] }

func (s *space) Word(at addr.Runtime) (uint64, bool) {
	if rest := s.from(at); len(rest) >= 8 {
		return binary.LittleEndian.Uint64(rest), true
	}
	return 0, false
}

func (s *space) Executable(at addr.Runtime) bool { return s.locate(at) }

func (s *space) Row(pc addr.Runtime) *cfi.Row {
	if !s.locate(pc) || s.file == nil {
		return nil
	}
	row, _ := s.file.Row(s.bias.ELF(pc)) // without one, the stack is truncated
	return row
}

func (s *space) EntryPoint(pc addr.Runtime) addr.Runtime {
	if !s.locate(pc) || s.file == nil || s.file.ELF.Entry == 0 {
		return 0
	}
	return s.bias.Runtime(s.file.ELF.Entry)
}

func (s *space) SkipsAnalysis(pc addr.Runtime) *bool {
	if !s.locate(pc) || s.file == nil {
		return new(true) // there is no code to read
	}
	m, at := s.last.module, s.bias.ELF(pc)
	if m.skipsAnalysis == nil {
		m.skipsAnalysis = map[addr.ELF]*bool{}
	}
	if m.skipsAnalysis[at] == nil {
		m.skipsAnalysis[at] = new(bool)
	}
	return m.skipsAnalysis[at]
}

// walk returns a sample's frames in its program, and whether they reach the root.
func (s *space) walk(sample *perf.Sample) (frames []unwind.Frame, whole bool) {
	// In the middle of an exec, the registers are those of a program that is gone.
	if !sample.InProgram || len(sample.Kernel) > 0 && !s.locate(sample.Registers.PC()) && !s.started {
		return nil, true
	}
	stack := unwind.Walk(s, sample.Registers)
	if gap := slices.IndexFunc(stack.Frames, func(f unwind.Frame) bool { return f.OmittedAfter > 0 }); gap >= 0 {
		return stack.Frames[:gap+1], false
	}
	if stack.End == events.StackEnd_STACK_END_ROOT {
		return stack.Frames, true
	}
	last := stack.Frames[len(stack.Frames)-1].Site()
	if !s.locate(last) || s.file == nil {
		return stack.Frames, false
	}
	switch s.file.GoFunction(s.bias.ELF(last)) {
	case "":
		return stack.Frames, false
	case "runtime.mcall", "runtime.morestack":
		// These put their goroutine aside and enter the scheduler, on a stack that begins with them.
		return stack.Frames, true
	}
	rest := s.goCallers(stack.Frames, sample.Chain)
	return append(stack.Frames, rest...), rest != nil
}

// goCallers goes on where Go's runtime has left a goroutine's stack for its
// thread's, of which alone there is a copy. Go keeps its frame pointers across that, and the kernel has followed them.
func (s *space) goCallers(found []unwind.Frame, chain []addr.Runtime) (callers []unwind.Frame) {
	i := slices.Index(chain, found[len(found)-1].PC)
	if i < 0 {
		// A function that has yet to make its frame hides its caller, and no other.
		if len(found) != 2 {
			return nil
		}
		i = 0
	}
	for _, pc := range chain[min(i+1, len(chain)):] {
		row := s.Row(pc - 1)
		if row == nil {
			return nil
		}
		if callers = append(callers, unwind.Frame{PC: pc, ReturnAddress: true, Function: row.Function}); row.End == cfi.Root {
			return callers
		}
	}
	return nil
}
