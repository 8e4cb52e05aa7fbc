// Package failures turns what the processes of a run print, and how they end,
// into occurrences: one for each failure, however many ways it shows.
//
// Start with Listener.
package failures

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
	"github.com/stackyard/stackyard/services/runner/textreport"
)

const (
	// holdPeriod is how long a report waits for more lines, and for its process's end.
	holdPeriod = 2 * time.Second
	// maxStarved and maxDying take its place for a thread that wants a processor, and for a process that seems to be dying.
	maxStarved = 10 * time.Second
	maxDying   = time.Minute
	tickPeriod = 250 * time.Millisecond
	// maxQueued is how many failures may wait to be taken before the program does.
	maxQueued = 16
	// maxRemembered bounds the reports that are known again when another process passes them on.
	maxRemembered = 1 << 16
)

// Listener is safe for concurrent use.
type Listener struct {
	take  func(*events.Occurrence, []objfile.Upload)
	blind func(why string)
	// jobs run in order, beside the program. They alone touch binaries once those are open.
	jobs    chan func()
	stop    chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex
	processes map[procfs.ID]*writer
	// threads spares each write the look-up of its process. It is emptied at each tick, before an ID can come round.
	threads map[procfs.ID]*writer
	// originals holds the counted reports that went to another stderr than ours, by their content.
	originals map[string]original
}

// New returns a listener that calls take with each failure, one at a time. blind is told why some may have gone unseen.
func New(take func(*events.Occurrence, []objfile.Upload), blind func(why string)) *Listener {
	l := &Listener{
		take:      take,
		blind:     blind,
		jobs:      make(chan func(), maxQueued),
		stop:      make(chan struct{}),
		processes: map[procfs.ID]*writer{},
		threads:   map[procfs.ID]*writer{},
		originals: map[string]original{},
	}
	l.running.Go(func() {
		for job := range l.jobs {
			job()
		}
	})
	l.running.Go(l.tickUntilStopped)
	return l
}

func (l *Listener) tickUntilStopped() {
	defer close(l.jobs)
	for stopped := false; !stopped; {
		select {
		case <-l.stop:
			stopped = true
		case <-time.After(tickPeriod):
		}
		l.mu.Lock()
		clear(l.threads)
		for _, w := range l.processes {
			if stopped {
				w.end(tracer.End{})
			} else {
				w.tick()
			}
		}
		l.mu.Unlock()
	}
}

// Close returns once all has been taken. Nothing else may be called after it.
func (l *Listener) Close() {
	close(l.stop)
	l.running.Wait()
}

// Wrote takes a piece of a thread's stderr. The thread must be waiting, so that its modules can be noted.
func (l *Listener) Wrote(thread procfs.ID, text []byte) (matters bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.threads[thread]
	if w == nil || l.processes[w.id] != w {
		status := thread.Status()
		if status.Process == 0 || int(status.Process) == os.Getpid() {
			return false
		}
		if w = l.processes[status.Process]; w == nil {
			w = &writer{Listener: l, id: status.Process, ownPID: status.OwnPID}
			w.scanner, l.processes[w.id] = textreport.NewScanner(w.found), w
		}
		l.threads[thread] = w
	}
	return w.write(thread, text)
}

// Exiting looks for the reports of a thread's process that did not go to stderr.
func (l *Listener) Exiting(thread procfs.ID, status int) {
	if status == statusOfFailedTests {
		l.noteCapturedPanics(thread)
	}
	l.readSanitizerLog(thread)
}

// readSanitizerLog reads the file that log_path names.
func (l *Listener) readSanitizerLog(thread procfs.ID) {
	log := openSanitizerLog(thread)
	if log == nil {
		return
	}
	defer log.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := log.Read(buffer)
		if err != nil {
			return
		}
		l.Wrote(thread, buffer[:n])
	}
}

// openSanitizerLog returns nil if there is none. The runtime puts the process's ID after the path, and keeps the file open.
func openSanitizerLog(thread procfs.ID) *os.File {
	environment, _ := os.ReadFile(thread.Path("environ"))
	if !bytes.Contains(environment, []byte("log_path=")) {
		return nil
	}
	name := regexp.MustCompile(fmt.Sprintf(`\.%d(\.\w+)?$`, thread.Status().OwnPID))
	descriptors, _ := filepath.Glob(thread.Path("fd/*"))
	for _, descriptor := range descriptors {
		if path, _ := os.Readlink(descriptor); name.MatchString(path) && filepath.Base(descriptor) != "2" {
			log, _ := objfile.OpenRegular(descriptor)
			return log
		}
	}
	return nil
}

// Ended takes the end of a process.
func (l *Listener) Ended(end tracer.End) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.processes[end.Process]; w != nil {
		w.end(end)
	} else if end.Crash != nil {
		l.takeCrash(end)
	}
}

func (l *Listener) takeCrash(end tracer.End) {
	l.jobs <- func() {
		l.take(end.Crash.Occurrence, end.Crash.Uploads())
		end.Crash.Close()
	}
}

// isOurStderr reports whether what a thread writes to descriptor 2 reaches whoever reads ours.
func isOurStderr(thread procfs.ID) bool {
	theirs, err := os.Stat(thread.Path("fd/2"))
	ours, ourErr := os.Stderr.Stat()
	return err == nil && ourErr == nil && os.SameFile(ours, theirs)
}

// isWritingStderr reports whether a thread is blocked in write(2, ...).
func isWritingStderr(thread procfs.ID) bool { return strings.HasPrefix(systemCallOf(thread), "1 0x2 ") }

func systemCallOf(thread procfs.ID) string {
	call, _ := os.ReadFile(thread.Path("syscall")) // a thread that is gone makes none
	return string(call)
}
