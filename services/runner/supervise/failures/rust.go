package failures

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
)

// A Rust panic is printed before it is known whether anything catches it. It is handled if its process goes on.
// The test harness catches each one, be that of a test that should panic or of one that fails, and says which
// only on stdout. So there all are handled if the tests pass, and none if they do not.

const (
	// harnessConstant is a text that only a program with the test harness has.
	harnessConstant = "RUST_TEST_THREADS"
	// maxTestPanics bounds those that wait for their harness to end.
	maxTestPanics = 1000
)

// survivePanic is told that the process has gone on after the held panic.
func (w *writer) survivePanic() {
	switch {
	case w.hasConstant(harnessConstant) && len(w.testPanics) < maxTestPanics:
		w.testPanics = append(w.testPanics, w.held)
		w.held = nil
	case w.hasConstant("RUST_BACKTRACE"): // else it is a program, such as tee, that passes another's panic on
		w.held.Handled = true
	}
}

func (w *writer) judgeTests(end tracer.End) {
	for _, r := range w.testPanics {
		r.Handled = end.Succeeded
		w.takeReport(r)
	}
	w.testPanics = nil
}

const statusOfFailedTests = 101

// noteCapturedPanics is for a thread that ends its process. By default the harness keeps its tests' panics, and prints them on stdout.
func (l *Listener) noteCapturedPanics(thread procfs.ID) {
	l.mu.Lock()
	w := l.processes[thread.Status().Process]
	hasPrinted := w != nil && w.scanner.Begun() > 0
	l.mu.Unlock()
	program, err := elffile.Open(thread.Path("exe"))
	if err != nil {
		return
	}
	defer program.Close()
	if !hasPrinted && hasConstant(program, harnessConstant) {
		l.blind("tests of " + filepath.Base(thread.Executable()) + " failed, and their harness hides any panics; " +
			"they are reported with `cargo test -- --nocapture` or RUST_TEST_NOCAPTURE=1")
	}
}

// hasConstant reports whether one of the process's modules holds a text.
func (w *writer) hasConstant(text string) bool {
	return slices.ContainsFunc(w.modules, func(m objfile.Loaded) bool { return m.ELF != nil && hasConstant(m.ELF, text) })
}

func hasConstant(f *elffile.File, text string) (found bool) {
	_ = mmap.Guard(func() error { // a file that cannot be read proves nothing
		found = bytes.Contains(f.Raw(f.Section(".rodata")), []byte(text))
		return nil
	})
	return found
}
