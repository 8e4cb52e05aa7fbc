package listen

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/bind"
	"github.com/stackyard/stackyard/services/runner/logs"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/snapshot"
	"github.com/stackyard/stackyard/services/runner/trace"
)

// writer is a process that has written to stderr. The listener's lock guards it.
type writer struct {
	*Listener
	id, ownPID procfs.ID
	scanner    *logs.Scanner
	// thread is the one that is writing.
	thread          procfs.ID
	begun, progress uint64
	progressAt      time.Time
	gone            bool

	// What the process was like when its latest report began.
	executable    string
	ancestors     []procfs.ID
	code          []snapshot.Mapping
	modules       []objfile.Loaded
	hidden        bool
	abortsOnError bool

	// held is its latest report, which may turn out to be why it dies.
	held *heldReport
}

type heldReport struct {
	*logs.Report
	hidden bool
}

func (w *writer) write(thread procfs.ID, text []byte) (matters bool) {
	w.thread, w.gone = thread, false
	_, _ = w.scanner.Write(text) // stderr may hold anything
	w.noteProcess()
	if progress := w.scanner.Progress(); progress != w.progress {
		w.progress, w.progressAt = progress, time.Now()
		return true
	}
	return w.scanner.InReport()
}

var abortOption = regexp.MustCompile(`SAN_OPTIONS=[^\x00]*abort_on_error=(1|true|yes)`)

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
	code := slices.DeleteFunc(slices.Clone(p.Mappings()), func(m snapshot.Mapping) bool { return m.Inode == 0 || m.Permissions[2] != 'x' })
	if slices.Equal(code, w.code) {
		return
	}
	w.release()
	w.closeModules()
	w.ancestors = nil
	for id := w.id.Status().Parent; id > 1 && int(id) != os.Getpid(); id = id.Status().Parent {
		w.ancestors = append(w.ancestors, id)
	}
	environment, _ := os.ReadFile(w.thread.Path("environ")) // without it, an abort counts by itself
	w.code, w.executable, w.abortsOnError = code, w.thread.Executable(), abortOption.Match(environment)
	_ = mmap.Guard(func() error { w.modules = snapshot.Modules(p); return nil }) // without them, frames keep their printed names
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

func (w *writer) found(r *logs.Report) {
	w.noteProcess()
	// A program may well print the kernel's log, but those are not its failures.
	if r.Source == events.Source_SOURCE_KERNEL_LOG {
		return
	}
	w.release()
	// If this is a copy, the original comes first.
	for _, other := range w.processes {
		if other != w && slices.Contains(other.ancestors, w.id) && other.id.Status().Process == 0 {
			other.end(trace.End{})
		} else if other != w && other.held != nil && other.held.Content == r.Content && other.hidden && other.executable != w.executable {
			other.release()
		}
	}
	if r.Time = timestamppb.Now(); r.Process.Pid == 0 || r.Process.Pid == int32(w.ownPID) {
		r.Process.Pid, r.Process.Executable = int32(w.id), cmp.Or(w.executable, r.Process.Executable)
	}
	w.held = &heldReport{r, w.hidden}
}

// release takes the held report as a failure of its own.
func (w *writer) release() {
	r := w.held
	if w.held = nil; r != nil && r.Role != logs.Trace && (!r.hidden || w.everyStderr || r.Kind == events.Kind_KIND_CRASH) {
		w.takeReport(r.Report)
	}
}

// original is who printed a report.
type original struct {
	executable string
	ancestors  []procfs.ID
}

// isOriginal tells a report from the copy that a harness, or a pipeline, prints of what it has read.
func (w *writer) isOriginal(r *logs.Report) bool {
	if first, known := w.originals[r.Content]; known && first.executable != w.executable && (!w.hidden || slices.Contains(first.ancestors, w.id)) {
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

func (w *writer) takeReport(r *logs.Report) {
	// The paths serve for a report that the process only passes on.
	if binder := (&bind.Binder{Loaded: w.modules, Dir: ".", Written: time.Now()}); w.isOriginal(r) {
		w.jobs <- func() {
			defer binder.Close()
			w.take(r.Occurrence, binder.Bind(r))
		}
	}
}

func (w *writer) tick() {
	// The tracer tells of an end at once. Of an untraced process's, nobody does.
	if w.gone {
		w.end(trace.End{})
		return
	}
	w.gone = errors.Is(syscall.Kill(int(w.id), 0), syscall.ESRCH)
	if w.gone || w.progressAt.IsZero() || time.Since(w.progressAt) < holdPeriod {
		return
	}
	if status := w.id.Status(); !status.DumpingCore && status.State != 't' && (status.State != 'Z' || w.held == nil || w.held.Role != logs.Ending) {
		w.scanner.Pause()
		w.release()
		w.progressAt = time.Time{}
	}
}

func (w *writer) end(end trace.End) {
	delete(w.processes, w.id)
	defer w.closeModules()
	w.scanner.Flush()
	r := w.held
	switch {
	case r != nil && end.Crash != nil && w.explains(r.Report, end.Crash.Occurrence):
		w.takeDeath(r.Report, end)
		return
	case r != nil && r.Role == logs.Trace && end.Crash == nil && !end.Succeeded && end.Process != 0:
		r.Role = logs.Dump // its handler ended the process
	}
	if w.release(); end.Crash != nil {
		w.takeCrash(end)
	}
}

// explains reports whether a death is the failure that the process has just printed.
func (w *writer) explains(r *logs.Report, death *events.Occurrence) bool {
	switch sig := syscall.Signal(death.GetProcess().GetExitSignal()); {
	case r.Role == logs.Dump, r.Role == logs.Trace, r.Tool == "Go" && r.Role == logs.Ending:
		return true
	case r.Tool == "Rust":
		return sig == syscall.SIGABRT && death.GetMessage() == "" || sig == syscall.SIGILL
	default:
		return sig == syscall.SIGABRT && death.GetMessage() == "" && (r.Role == logs.Ending || w.abortsOnError)
	}
}

// takeDeath makes one occurrence of a report and the signal that followed it.
func (w *writer) takeDeath(r *logs.Report, end trace.End) {
	death := end.Crash.Occurrence
	printedOnly := r.Role != logs.Dump && r.Role != logs.Trace
	if len(wire.FaultingFrames(death)) == 0 || printedOnly && len(wire.FaultingFrames(r.Occurrence)) > 0 {
		// It then groups as it does where it is read from a log.
		r.Process.ExitSignal = death.GetProcess().GetExitSignal()
		end.Crash.Close()
		w.takeReport(r)
		return
	}
	if death.Message = cmp.Or(death.Message, r.Message); printedOnly {
		death.Kind, death.Cause, death.Tool, death.Finding, death.PrintedSite = r.Kind, r.Cause, r.Tool, r.Finding, r.PrintedSite
	}
	if w.isOriginal(r) {
		w.takeCrash(end)
	} else {
		end.Crash.Close()
	}
}
