package sample

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/process/language"
	"github.com/stackyard/stackyard/internal/process/mixed"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/perfrecord"
	"github.com/stackyard/stackyard/internal/process/unwind"
	"github.com/stackyard/stackyard/internal/profile/calltree"
)

const (
	// A process gets names for maxFunctions in each namingPeriod, as some make new ones for ever.
	maxFunctions = 1 << 14
	namingPeriod = time.Hour
	maxName      = 250
)

// languages is what is known of a process's runtimes.
type languages struct {
	runtimes mixed.Runtimes
	// searched holds the modules that have been asked, and isCurrent says that no other has been mapped since.
	searched  []*module
	isCurrent bool

	// callsC is set for a Go program once a sample has shown that.
	callsC bool

	// expected holds the blocks of memory that the last sample needed.
	expected []addr.Runtime

	named      map[[2]string]bool
	namedSince time.Time
}

// findRuntimes is called with each sample, and with each mapping of a new process, so that even its first sample is read at once.
func (p *target) findRuntimes() {
	l := &p.languages
	if l.isCurrent {
		return
	}
	l.isCurrent = true
	for i := range p.mappings {
		m := &p.mappings[i]
		if m.Of == nil || m.Of.hasNoRuntime || slices.Contains(l.searched, m.Of) ||
			(p.program == nil || m.Of != p.program.Of) && !mixed.MayHold(m.Of.path) {
			continue
		}
		m.Of.open(p.via, m.Start, m.End)
		// V8 maps a part of its code once more, elsewhere.
		if bias, isCode := biasOf(m); isCode && !p.hasLargerMapping(m) {
			var found mixed.Runtimes
			_ = mmap.Guard(func() error { found = mixed.In(objfile.Loaded{File: m.Of.file, Bias: bias}); return nil }) // else it has none
			m.Of.hasNoRuntime = len(found) == 0
			l.searched = append(l.searched, m.Of)
			l.runtimes = append(l.runtimes, found...)
		}
	}
}

func (p *target) hasLargerMapping(m *mapping) bool {
	return slices.ContainsFunc(p.mappings, func(other mapping) bool { return other.Of == m.Of && other.End-other.Start > m.End-m.Start })
}

// GeneratedCaller makes a space an unwind.Generated.
func (s *space) GeneratedCaller(f *unwind.Frame, regs *cfi.Registers) (cfi.Registers, unwind.Step) {
	caller, step := s.runtimes.Caller(s.heap.Space, f, regs)
	if step == unwind.Stepped && !s.isLive && caller.SP()-s.stackStart > addr.Runtime(len(s.stack)) {
		f.Base, s.ranOff = 0, true
		return caller, unwind.Stuck // that was read beyond the copy
	}
	return caller, step
}

// readCalls returns a reason that is the same for all samples that share it.
func (s *space) readCalls(sample *perfrecord.Sample, frames []unwind.Frame) (calls language.Calls, reason string) {
	if len(s.runtimes) == 0 || len(frames) == 0 {
		return nil, ""
	}
	calls, err := s.runtimes.Read(s.heap.Space, language.Thread{
		Stack: unwind.Stack{Frames: frames, End: s.end}, ID: int32(sample.Thread), Since: drift{s.heap, sample.Time},
	})
	switch {
	case errors.Is(s.heap.refusal, unix.EPERM):
		return nil, "no frames of the language: reading the process needs CAP_SYS_PTRACE, or a lower kernel.yama.ptrace_scope"
	case s.heap.refusal != nil:
		return nil, "no frames of the language: the thread had ended before it was read"
	case err != nil:
		return nil, err.Error()
	}
	return calls, ""
}

// callPlace has the line for its address.
func (t *stacks) callPlace(l *languages, call *language.Frame) calltree.Place {
	name := cmp.Or(call.Qualified, call.Function)
	code := calltree.CodeName{
		Module: moduleOf(call), Function: name[:min(len(name), maxName)], Language: call.Language, File: call.File, Line: call.FunctionLine,
	}
	if !l.mayName(code.Function, code.File) {
		return t.named(calltree.CodeName{Module: calltree.JIT, Function: "[further functions]", Language: call.Language})
	}
	code.Function = strings.ToValidUTF8(code.Function, "")
	return t.tree.Place(t.tree.Code(code), addr.ELF(call.Line), 0)
}

// moduleOf leaves out the directories, which differ between releases, unless the file's name says nothing.
func moduleOf(call *language.Frame) string {
	dir, name := path.Split(call.File)
	if strings.HasPrefix(name, "__init__.") || strings.HasPrefix(name, "index.") || strings.HasPrefix(dir, "node:") {
		return path.Join(path.Base(dir), name)
	}
	return cmp.Or(name, "["+call.Language+"]")
}

func (l *languages) mayName(function, file string) bool {
	key := [2]string{function, file}
	if l.named[key] {
		return true
	}
	if time.Since(l.namedSince) > namingPeriod {
		l.named, l.namedSince = map[[2]string]bool{}, time.Now()
	}
	if len(l.named) < maxFunctions {
		l.named[key] = true
	}
	return l.named[key]
}

func (p *target) needsHaste() bool { return len(p.runtimes) > 0 || p.callsC || p.depth > 0 }

// needsHaste reports whether some process's samples must be read at once.
func (ps *processes) needsHaste() bool {
	for _, p := range ps.byID {
		if p.needsHaste() {
			return true
		}
	}
	return false
}
