// Package cpython reads the frames of CPython 3.9 to 3.14.
//
// The exported variable _PyRuntime leads to the interpreters, each of those to its threads, and each thread to a list
// of frames on the heap. A frame has a code object, with a name, a file and a table of lines.
//
// The native function _PyEval_EvalFrameDefault runs those frames. Up to 3.10 it is called once for each, so the two
// stacks are matched by counting. From 3.11 one call runs many, and keeps a structure on the native stack whose
// address tells both which thread and which native frame that is.
//
// Start with Runtime.
package cpython

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/language"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/unwind"
	"github.com/stackyard/stackyard/pkg/events"
)

// Runtime is CPython.
var Runtime = language.Runtime{Language: events.Python, Library: lazy.Regexp(`python`), Recognize: recognize}

const (
	// These bound the lists that are followed, as a damaged one may be a ring.
	maxThreads = 1 << 14
	maxFrames  = 1 << 20
	// maxCodes bounds the code objects that are remembered.
	maxCodes = 4096
)

type reader struct {
	layout
	runtime  addr.Runtime
	eval     evalFunction
	exported exportedFunctions
	codes    language.Cache[codeHeader, *code]
	// states remembers the state of each thread, which would else be searched for among all.
	states language.Cache[int32, addr.Runtime]
	// types holds the names of the type objects that have been seen.
	types map[addr.Runtime]string
}

func recognize(module objfile.Loaded) (language.Reader, error) {
	symbols := map[string]elffile.Symbol{}
	for _, s := range module.ELF.FindExported("_PyRuntime", "_PyEval_EvalFrameDefault", "Py_Version", "PyCodec_Unregister", "PyCMethod_New") {
		symbols[string(s.Name)] = s
	}
	runtime, eval := symbols["_PyRuntime"], symbols["_PyEval_EvalFrameDefault"]
	if runtime.Addr == 0 || eval.Addr == 0 {
		return nil, nil
	}
	r := &reader{
		runtime:  module.Bias.Runtime(runtime.Addr),
		eval:     evalFunction{module: module, symbol: eval},
		exported: exportedFunctions{module: module},
		types:    map[addr.Runtime]string{},
	}
	r.codes = language.NewCache[codeHeader, *code](maxCodes)
	r.states = language.NewCache[int32, addr.Runtime](maxThreads)
	minor := minorVersion(module, symbols)
	known, isKnown := layouts[minor]
	switch {
	case minor == 0:
		return nil, errors.New("those of a Python before 3.9 are not read")
	case !isKnown:
		return nil, fmt.Errorf("those of Python 3.%d are not read, only of 3.9 to 3.14", minor)
	}
	r.layout = known
	if err := r.readOwnOffsets(module.ELF.At(runtime.Addr)); err != nil {
		return nil, err
	}
	return r, nil
}

// minorVersion knows the versions before Py_Version by a function that each has added. It is 0 for older ones.
func minorVersion(module objfile.Loaded, symbols map[string]elffile.Symbol) int {
	// The number's bytes are the level of the release, and then the micro, minor and major versions.
	if at := symbols["Py_Version"].Addr; at != 0 && len(module.ELF.At(at)) > 2 {
		return int(module.ELF.At(at)[2])
	}
	switch {
	case symbols["PyCodec_Unregister"].Addr != 0:
		return 10
	case symbols["PyCMethod_New"].Addr != 0:
		return 9
	}
	return 0
}

// Python itself, and the libraries through which it calls foreign functions.
var ownModule = lazy.Regexp(`^((lib)?python[\d.]*[dmt]?(\.so[\d.]*)?$|platform-python|libffi[-.]|_cffi_backend\.)`)

// IsInterpreter takes only the evaluation and the exported functions for Python's in a program that has it linked in.
func (r *reader) IsInterpreter(module objfile.Loaded, f *unwind.Frame) bool {
	if ownModule().MatchString(module.Name()) || strings.Contains(module.Path, "/lib-dynload/") {
		return true
	}
	return r.eval.holds(f) || module.Path == r.exported.module.Path && r.exported.hold(f.Site())
}

func (r *reader) Read(space process.Space, t language.Thread) (language.Calls, error) {
	w := &walk{reader: r, Memory: language.Memory{Space: space}, thread: t, evals: r.eval.indexesIn(t.Frames)}
	if len(w.evals) == 0 && (t.Since != nil || r.minor < 11) {
		return nil, nil
	}
	calls := w.byAnchors
	if r.minor < 11 {
		calls = w.byCounting
	}
	switch found := calls(); {
	case t.Since != nil && (t.Since.IsFar() || w.hasLeftNativeCode()):
		return nil, language.ErrLate
	case w.IsUnsound:
		return nil, language.ErrUnsound
	default:
		return found, nil
	}
}

// hasLeftNativeCode reports whether the sample was taken in another library, which the frames that were read may not have called.
func (w *walk) hasLeftNativeCode() bool {
	isInLibrary := false
	for i := range w.evals[0] + 1 {
		f := &w.thread.Frames[i]
		if module := w.Space.Code(f.Site()); module.File != nil && !w.IsInterpreter(module, f) {
			isInLibrary = true
		} else if isInLibrary && w.thread.Since.HasReturnedTo(f) {
			return true
		}
	}
	return false
}

// walk is the reading of one thread.
type walk struct {
	*reader
	language.Memory
	thread language.Thread
	// evals holds the indexes of the native frames that evaluate.
	evals []int
}

// threadStates returns those of all interpreters, the newest first. It ends at damage, which may be another thread's.
func (w *walk) threadStates() (states []addr.Runtime) {
	next := func(base addr.Runtime, field offset) addr.Runtime { return w.Space.Pointer(base + addr.Runtime(field)) }
	left := maxThreads
	for interpreter := next(w.runtime, w.interpreters); interpreter != 0 && left > 0; interpreter = next(interpreter, w.nextInterpreter) {
		left--
		for state := next(interpreter, w.threads); state != 0 && left > 0; state = next(state, w.nextThread) {
			left--
			states = append(states, state)
		}
	}
	return states
}

// Python's -X perf puts a copy of a tiny function before each evaluation. It ends in one of two ways.
var (
	leaveWithoutBase = []byte{0x48, 0x83, 0xc4, 0x08, 0xc3} // add rsp, 8; ret
	leaveWithBase    = []byte{0x5d, 0xc3}                   // pop rbp; ret
)

func (*reader) Caller(space process.Space, f *unwind.Frame, regs *cfi.Registers) (cfi.Registers, unwind.Step) {
	if space.Code(f.PC).File != nil {
		return cfi.Registers{}, unwind.NotGenerated
	}
	caller := *regs
	switch code := space.Read(f.PC, make([]byte, len(leaveWithoutBase))); {
	case bytes.HasPrefix(code, leaveWithBase):
		caller.Set(cfi.RBP, uint64(space.Pointer(f.SP)))
	case !bytes.Equal(code, leaveWithoutBase):
		return caller, unwind.NotGenerated
	}
	caller.Set(cfi.RIP, uint64(space.Pointer(f.SP+8)))
	caller.Set(cfi.RSP, uint64(f.SP+16))
	return caller, unwind.Stepped
}
