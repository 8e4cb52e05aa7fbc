// Package listen turns what the processes of a run print, and how they end,
// into occurrences: one for each failure, however many ways it shows.
package listen

import (
	"os"
	"sync"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/logs"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/trace"
)

const (
	// holdPeriod is how long a report waits for more lines, and for its process's end.
	holdPeriod = 2 * time.Second
	tickPeriod = 250 * time.Millisecond
	// maxQueued is how many failures may wait to be taken before the program does.
	maxQueued = 16
	// maxRemembered bounds the reports that are known again when another process passes them on.
	maxRemembered = 1 << 16
)

// Listener is safe for concurrent use.
type Listener struct {
	everyStderr bool
	take        func(*events.Occurrence, []objfile.Upload)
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
	// childEnded holds, by parent, when an untraced child last aborted.
	childEnded map[procfs.ID]time.Time
	// endedEarly is the program, once its abort has been taken.
	endedEarly procfs.ID
}

// New returns a listener that calls take with each failure, one at a time.
// With everyStderr, sanitizers' findings count wherever a process's stderr leads.
func New(everyStderr bool, take func(*events.Occurrence, []objfile.Upload)) *Listener {
	l := &Listener{
		everyStderr: everyStderr, take: take, jobs: make(chan func(), maxQueued), stop: make(chan struct{}),
		processes: map[procfs.ID]*writer{}, threads: map[procfs.ID]*writer{}, originals: map[string]original{}, childEnded: map[procfs.ID]time.Time{},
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
				w.end(trace.End{})
			} else {
				w.tick()
			}
		}
		for parent, at := range l.childEnded {
			if time.Since(at) > holdPeriod {
				delete(l.childEnded, parent)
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
			w.scanner, l.processes[w.id] = logs.NewScanner(w.found), w
		}
		l.threads[thread] = w
	}
	return w.write(thread, text)
}

// Aborting takes a thread that is about to raise SIGABRT.
func (l *Listener) Aborting(thread procfs.ID, proceed func()) {
	trace.CatchAbort(thread, proceed, l.Ended)
}

// Ended takes the end of a process.
func (l *Listener) Ended(end trace.End) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A wrapper raises the signal that its child died of, and the tracer does not see a sanitized child die.
	_, echo := l.childEnded[end.Process]
	if end.Crash != nil && (echo && end.Crash.MerelyRaised() || end.Process == l.endedEarly) {
		end.Crash.Close()
		end.Crash = nil
	}
	if end.Early {
		parent := end.Process.Status().Parent
		if l.childEnded[parent] = time.Now(); int(parent) == os.Getpid() {
			l.endedEarly = end.Process
		}
	}
	if w := l.processes[end.Process]; w != nil {
		w.end(end)
	} else if end.Crash != nil {
		l.takeCrash(end)
	}
}

func (l *Listener) takeCrash(end trace.End) {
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
