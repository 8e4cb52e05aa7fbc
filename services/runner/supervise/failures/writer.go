package failures

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
	"github.com/stackyard/stackyard/services/runner/textreport"
	"github.com/stackyard/stackyard/services/runner/textreport/binaries"
)

// writer is a process that has written to stderr. The listener's lock guards it.
type writer struct {
	*Listener
	id, ownPID procfs.ID
	scanner    *textreport.Scanner
	// thread is the one that is writing.
	thread          procfs.ID
	begun, progress uint64
	progressAt      time.Time
	gone            bool

	// What the process was like when its latest report began.
	executable    string
	ancestors     []procfs.ID
	code          []process.Mapping
	modules       []objfile.Loaded
	hidden        bool
	abortsOnError bool
	printsStacks  bool
	traced        bool

	// held is its latest report, which may turn out to be why it dies.
	held *textreport.Report
	// testPanics are those of a Rust test harness, which catches them all.
	testPanics []*textreport.Report
	// panicStacks wait for the ends of their reports, oldest first.
	panicStacks []panicStack
	// wasInScript is of the latest traceback that reached the start of its program.
	wasInScript bool
	// goTraceback is the one that Go would print, until it does.
	goTraceback string
}

func (w *writer) write(thread procfs.ID, text []byte) (matters bool) {
	w.thread, w.gone = thread, false
	w.notePanic(text)
	w.noteGoFailure(text)
	_, _ = w.scanner.Write(text) // stderr may hold anything
	w.noteTraceback(text)
	w.noteProcess()
	if progress := w.scanner.Progress(); progress != w.progress {
		w.progress, w.progressAt = progress, time.Now()
		return true
	}
	return w.scanner.InReport()
}

var abortOption = lazy.Regexp(`SAN_OPTIONS=[^\x00]*abort_on_error=(1|true|yes)`)

// noteProcess reads what a report leaves out, such as gcc's build IDs, while the process is still there.
func (w *writer) noteProcess() {
	if w.begun == w.scanner.Begun() {
		return
	}
	w.begun = w.scanner.Begun()
	p, err := procfs.Open(w.thread)
	if err != nil {
		return
	}
	defer p.Close()
	w.hidden = !isOurStderr(w.thread)
	w.traced = w.thread.Status().Tracer != 0
	code := slices.DeleteFunc(slices.Clone(p.Mappings()), func(m process.Mapping) bool { return m.Inode == 0 || m.Permissions[2] != 'x' })
	if slices.Equal(code, w.code) {
		return
	}
	w.takeHeld()
	w.closeModules()
	w.ancestors = nil
	for id := w.id.Status().Parent; id > 1 && int(id) != os.Getpid(); id = id.Status().Parent {
		w.ancestors = append(w.ancestors, id)
	}
	environment, _ := os.ReadFile(w.thread.Path("environ")) // without it, an abort counts by itself
	w.code = code
	w.executable = w.thread.Executable()
	w.abortsOnError = abortOption().Match(environment)
	w.printsStacks = bytes.Contains(environment, []byte("print_stacktrace=1"))
	_ = mmap.Guard(func() error { w.modules = process.Modules(p); return nil }) // without them, frames keep their printed names
}

func (w *writer) closeModules() {
	if modules := w.modules; len(modules) > 0 {
		w.jobs <- func() {
			for _, m := range modules {
				m.Close()
			}
		}
	}
	w.modules = nil
}

func (w *writer) found(r *textreport.Report) {
	w.noteProcess()
	// A program may well print the kernel's log, but those are not its failures. And of its children's deaths we know ourselves.
	if r.Source == events.Source_SOURCE_KERNEL_LOG || r.Role == textreport.Hearsay || w.wasCaught(r) {
		return
	}
	w.addPanicStack(r)
	forgetUnknownGoroutine(r)
	w.release()
	// If this is a copy, the original comes first.
	for _, other := range w.processes {
		if other == w || !other.hidden || other.executable == w.executable {
			continue
		}
		if other.scanner.Holds(r.Content) {
			other.scanner.Pause()
		}
		if other.held != nil && other.held.Content == r.Content {
			other.release()
		}
	}
	r.Time = timestamppb.Now()
	if r.Process.Pid == 0 || r.Process.Pid == int32(w.ownPID) {
		r.Process.Pid, r.Process.Executable = int32(w.id), cmp.Or(w.executable, r.Process.Executable)
	}
	w.held = r
}

// release takes the held report as a failure that its process has survived so far.
func (w *writer) release() {
	if w.held != nil && w.held.IsRustPanic() {
		w.survivePanic()
	}
	w.takeHeld()
}

// takeHeld takes the held report as a failure of its own.
func (w *writer) takeHeld() {
	r := w.held
	w.held = nil
	if r != nil && r.Role != textreport.Trace {
		w.takeReport(r)
	}
}

// original is who printed a report.
type original struct {
	executable string
	ancestors  []procfs.ID
}

// isOriginal tells a report from the copy that a harness, or a pipeline, prints of what it has read.
func (w *writer) isOriginal(r *textreport.Report) bool {
	if first, known := w.originals[r.Content]; known && first.executable != w.executable &&
		(!w.hidden || slices.Contains(first.ancestors, w.id)) {
		return false
	}
	if len(w.originals) == maxRemembered {
		clear(w.originals)
	}
	if w.hidden {
		w.originals[r.Content] = original{w.executable, w.ancestors}
	}
	return true
}

func (w *writer) takeReport(r *textreport.Report) {
	// The paths serve for a report that the process only passes on.
	if binder := (&binaries.Binder{Loaded: w.modules, Dir: ".", Written: time.Now()}); w.isOriginal(r) {
		w.jobs <- func() {
			defer binder.Close()
			w.take(r.Occurrence, binder.Bind(r))
		}
	}
}

func (w *writer) tick() {
	// The tracer tells of an end at once. Of an untraced process's, nobody does.
	if w.gone {
		w.end(tracer.End{})
		return
	}
	w.gone = errors.Is(syscall.Kill(int(w.id), 0), syscall.ESRCH)
	if w.gone || w.progressAt.IsZero() || time.Since(w.progressAt) < holdPeriod {
		return
	}
	status := w.id.Status()
	if status.DumpingCore || status.State == 't' || status.State == 'Z' && w.held != nil && w.held.Role == textreport.Ending {
		return
	}
	// In the middle of its report, the thread may be waiting for a processor or for its reader, or UBSan for its symbolizer.
	busy := w.scanner.InReport() && w.thread.Status().State == 'R' || w.printsStacks && w.scanner.LacksFrames()
	if busy && time.Since(w.progressAt) < maxStarved || w.scanner.InReport() && isWritingStderr(w.thread) {
		return
	}
	w.scanner.Pause()
	if !w.mayYetEndOfHeld() {
		w.release()
		w.progressAt = time.Time{}
	}
}

// mayYetEndOfHeld is true of last words, as a handler may take its time, and of a panic of the main thread, which has to unwind.
func (w *writer) mayYetEndOfHeld() bool {
	r := w.held
	return r != nil && time.Since(w.progressAt) < maxDying &&
		(r.Role == textreport.Trace || r.IsRustPanic() && (r.ThreadName() == "main" || r.ThreadName() == ""))
}

func (w *writer) end(end tracer.End) {
	delete(w.processes, w.id)
	defer w.closeModules()
	w.supplyGoTraceback()
	w.scanner.Flush()
	defer func() { w.judgeTests(end) }()
	switch r := w.held; {
	case r == nil:
	case end.Crash != nil && w.explains(r, end.Crash.Occurrence):
		w.takeDeath(r, end)
		return
	case end.Succeeded, end.Crash != nil, end.Killed && r.IsRustPanic():
		w.release()
	default:
		// If a signal had ended a traced process, we would have seen it. Then this is a copy of what another printed.
		if r.Role == textreport.Trace && end.Process != 0 && (r.Signal == nil || !w.traced) {
			r.Role = textreport.Dump
		}
		w.takeHeld()
	}
	if end.Crash != nil {
		w.takeCrash(end)
	}
}

// explains reports whether a death is the failure that the process has just printed.
func (w *writer) explains(r *textreport.Report, death *events.Occurrence) bool {
	sig := syscall.Signal(death.GetProcess().GetExitSignal())
	if sig == syscall.SIGSEGV && death.GetSignal().GetNumber() == int32(syscall.SIGABRT) {
		sig = syscall.SIGABRT // as abort ends in a container's first process
	}
	switch {
	case death.GetCause() == events.Cause_CAUSE_OUT_OF_MEMORY:
		return false
	case r.Role == textreport.Ending && sig == 0: // the handler that printed it has exited
		return true
	case r.Signal != nil && r.Signal.GetNumber() == death.GetSignal().GetNumber():
		return true
	case r.Role == textreport.Dump, r.Role == textreport.Trace, r.Tool == "Go" && r.Role == textreport.Ending:
		return true
	case r.Tool == "Rust", r.IsRustPanic():
		return sig == syscall.SIGABRT && death.GetMessage() == "" || sig == syscall.SIGILL
	default:
		return sig == syscall.SIGABRT && death.GetMessage() == "" && (r.Role == textreport.Ending || w.abortsOnError)
	}
}

// beginsAtTheFault is false after a call through a bad pointer, whose caller a sanitizer leaves out, and in C that Go has called.
func beginsAtTheFault(frames []*events.Frame) bool {
	return len(frames) > 0 && (frames[0].GetModule() != "" || frames[0].GetFunction() != "") && frames[0].GetFunction() != "runtime.cgocall"
}

// takeDeath makes one occurrence of a report and the signal that followed it.
func (w *writer) takeDeath(r *textreport.Report, end tracer.End) {
	death := end.Crash.Occurrence
	printedOnly := r.Role != textreport.Dump && r.Role != textreport.Trace
	if len(occurrence.FaultingFrames(death)) == 0 || printedOnly && beginsAtTheFault(occurrence.FaultingFrames(r.Occurrence)) {
		// It then groups as it does where it is read from a log.
		r.Process.ExitSignal = death.GetProcess().GetExitSignal()
		end.Crash.Close()
		w.takeReport(r)
		return
	}
	// Only the program itself could call an exception's what().
	if death.Message == "" || r.Message != "" && r.Cause == events.Cause_CAUSE_UNCAUGHT_EXCEPTION {
		death.Message = r.Message
	}
	if death.Cause == events.Cause_CAUSE_ABORT && r.Cause != events.Cause_CAUSE_UNSPECIFIED && r.Signal.GetNumber() != int32(syscall.SIGSEGV) {
		death.Cause = r.Cause
	}
	if printedOnly {
		death.Kind = r.Kind
		death.Cause = r.Cause
		death.Tool = r.Tool
		death.Finding = r.Finding
		death.PrintedSite = r.PrintedSite
	}
	if w.isOriginal(r) {
		w.takeCrash(end)
	} else {
		end.Crash.Close()
	}
}
