package binaries

import (
	"bytes"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/pclntab"
	"github.com/stackyard/stackyard/internal/fileio/sourcefile"
	"github.com/stackyard/stackyard/internal/occurrence/grouping"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/symbols/debuginfo"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
	"github.com/stackyard/stackyard/pkg/events"
)

// Go prints names and lines, which are kept. The program's function table adds what grouping lacks: the line at which
// each function begins, and with the code, who made a nil pointer. A file is used only as far as its lines are the printed ones.

// maxGoFrames is how many of the innermost physical frames are looked up.
const maxGoFrames = 12

func (w *binding) readGoProgram() {
	if w.Tool != "Go" || len(w.Stacks) == 0 {
		return
	}
	files := slices.Clone(w.Given)
	for _, l := range w.Loaded {
		files = append(files, l.File)
	}
	for _, file := range files {
		if file.GoTable() != nil && w.readGoFrames(file) {
			w.attach(file, nil, nil)
			return
		}
	}
}

func (w *binding) readGoFrames(file *objfile.File) (fits bool) {
	frames := w.Stacks[0].Frames
	// A panic that is raised again lies above the frames of the first.
	for i, f := range slices.Backward(frames) {
		if f.Function == "panic" {
			frames = frames[i+1:]
			break
		}
	}
	var trail objfile.NullTrail
	for n := 0; n < maxGoFrames; n++ {
		last := slices.IndexFunc(frames, func(f *events.Frame) bool { return !f.Inlined })
		if last < 0 {
			break
		}
		calls := frames[:last+1]
		frames = frames[last+1:]
		faulted := n == 0 && w.Cause == events.Cause_CAUSE_NULL_DEREFERENCE
		function, at, found := findGoCode(file.GoTable(), calls, faulted)
		if !found {
			break
		}
		fits = true
		scopes := function.Scopes(at)
		for i, f := range calls {
			f.FunctionLine = scopes[i].Line
		}
		if w.Cause == events.Cause_CAUSE_NULL_DEREFERENCE && !trail.HasEnded() {
			trail.Follow(calls[last], file, at)
			shareNullSource(calls, &function, scopes)
		}
		if faulted {
			w.nameNilPointer(file, at, calls)
		}
	}
	return fits
}

// maxGoDebugInfo is the most that is inflated for the name of a pointer.
const maxGoDebugInfo = 256 << 20

// nameNilPointer is the symbolizer's work for other languages. It never sees a Go program, whose frames come with their names.
func (w *binding) nameNilPointer(file *objfile.File, at addr.ELF, calls []*events.Frame) {
	sources := symindex.Sources{Binary: file.ELF, Debug: file.ELF}
	own := slices.IndexFunc(calls, func(f *events.Frame) bool { return !grouping.IsRuntime(f) })
	if own < 0 || !signals.HasDataAddress(w.Signal) || sources.Size() > maxGoDebugInfo {
		return
	}
	if m := debuginfo.Open(sources); m != nil {
		site := debuginfo.Site{At: at, Hidden: own, Statement: w.statementOf(file, calls[own])}
		p, _ := m.NameAccess(site, debuginfo.Fault{Address: addr.Runtime(w.Signal.Address), HasAddress: true})
		w.Expression, w.ExpressionUse, w.ExpressionValue = p.Expression, p.Use, p.Value
	}
}

// statementOf reads no source for a container, whose paths do not mean this machine's files.
func (w *binding) statementOf(file *objfile.File, f *events.Frame) debuginfo.Statement {
	info, err := file.Stat()
	if err != nil || w.Root != nil {
		return ""
	}
	text, _ := sourcefile.Read(sourcefile.Locate(f.File, file.Path), info.ModTime()) // without it, the report claims less
	return debuginfo.Statement(sourcefile.StatementAt(f.File, text, f.Line))
}

// findGoCode returns an address in the instruction of a physical frame, which calls ends with.
func findGoCode(table *pclntab.Table, calls []*events.Frame, faulted bool) (function pclntab.Func, at addr.ELF, found bool) {
	physical := calls[len(calls)-1]
	// The table may spell out the type arguments that a traceback leaves out.
	name, _, isGeneric := strings.Cut(physical.Function, "[")
	for i := range table.Len() {
		function = table.Func(i)
		if !bytes.HasPrefix(function.Name, []byte(name)) || !isGeneric && len(function.Name) != len(name) {
			continue
		}
		at = function.Start + addr.ELF(physical.FunctionOffset)
		if !faulted && physical.FunctionOffset > 0 {
			at--
		}
		if at < function.End && uint32(pclntab.ValueAt(function.Lines(), at)) == calls[0].Line && len(function.Scopes(at)) == len(calls) {
			return function, at, true
		}
	}
	return function, 0, false
}

// shareNullSource finds which of a physical frame's inlined calls made its nil pointer. Those inside that one were handed it.
func shareNullSource(calls []*events.Frame, function *pclntab.Func, scopes []pclntab.Scope) {
	physical := calls[len(calls)-1]
	if physical.NullSource == events.NullSource_NULL_SOURCE_UNSPECIFIED {
		return
	}
	for i, f := range calls[:len(calls)-1] {
		f.NullPointer = physical.NullPointer
		if slices.ContainsFunc(physical.NullMakers, func(at uint64) bool { return slices.Contains(function.Scopes(addr.ELF(at)), scopes[i]) }) {
			f.NullSource = events.NullSource_NULL_SOURCE_OWN
			physical.NullSource = events.NullSource_NULL_SOURCE_UNSPECIFIED
			return
		}
		f.NullSource = events.NullSource_NULL_SOURCE_CALLER
	}
}
