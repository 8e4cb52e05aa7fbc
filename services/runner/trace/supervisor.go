// Package trace runs a program under ptrace, and takes a snapshot of each of
// its processes that dies of a crash signal.
//
// Only a death counts, since runtimes such as Go's and Java's handle SIGSEGV
// and live on. Every thread stops once more as it exits, with its stack intact.
package trace

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

const (
	// maxHistory covers a fault, and handlers that each raise another signal.
	maxHistory = 4
	// maxQueuedCrashes is how many snapshots may wait for Crashed before the program does.
	maxQueuedCrashes = 16
)

// Config is what to run, and whom to tell.
type Config struct {
	Args []string
	// Crashed is called for one snapshot at a time, while the program runs on.
	Crashed func(*snapshot.Snapshot)
	Warn    func(message string)
}

// Run runs the program with this process's descriptors, and stands in for it
// until it ends: signals to us go to it, and we stop when it does. Descendants
// that outlive it run on untraced. Run may be called once in a process.
func Run(config Config) (status unix.WaitStatus, err error) {
	s := supervisor{Config: config, threads: map[threadID]*thread{}, dying: map[threadID]*death{}, crashes: make(chan *snapshot.Snapshot, maxQueuedCrashes)}
	var ignored signalSet
	ignored, s.blocked = inheritedSignals()
	s.relay = newRelay(ignored)
	defer s.relay.close()
	go func() {
		defer close(s.crashes)
		onOwnThread(func() {
			if err = s.start(config.Args); err == nil {
				s.relay.start(s.main)
				err = s.supervise()
			}
		})
	}()
	for crash := range s.crashes {
		config.Crashed(crash)
		crash.Close()
	}
	return s.exit, err
}

type supervisor struct {
	Config
	relay   *relay
	blocked signalSet

	main       threadID
	executable string
	// untraced says why the main process is not traced, if it is not.
	untraced string
	exit     unix.WaitStatus
	over     bool
	// stoppedBy is the signal that stopped the main process at stoppedAt, until we have followed it.
	stoppedBy syscall.Signal
	stoppedAt time.Time

	threads map[threadID]*thread
	dying   map[threadID]*death
	crashes chan *snapshot.Snapshot
}

type thread struct {
	// history holds its latest crash signals.
	history   []snapshot.Delivery
	restart   restart
	listening bool
}

func (s *supervisor) supervise() error {
	// After the main process, only deaths that have begun are waited for.
	for !s.over || len(s.dying) > 0 {
		options := unix.WUNTRACED
		if s.stoppedBy != 0 {
			options |= unix.WNOHANG
		}
		switch id, status, err := wait(-1, options); {
		case err != nil:
			return os.NewSyscallError("wait4", err)
		case id == 0:
			s.followStop()
		case isStopped(status):
			s.stopped(id, status)
		default:
			s.ended(id, status)
		}
	}
	return nil
}

func (s *supervisor) stopped(id threadID, status unix.WaitStatus) {
	sig, event := stopOf(status)
	if id == s.main && s.untraced != "" {
		s.stoppedBy, s.stoppedAt = sig, time.Now()
		return
	}
	t := s.threads[id]
	if t == nil {
		t = &thread{}
		s.threads[id] = t
	}
	deliver := syscall.Signal(0)
	switch {
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP:
		if id == s.main {
			s.stoppedBy, s.stoppedAt = sig, time.Now()
		}
		t.listening = true
		id.resume(unix.PTRACE_LISTEN, 0)
		return
	case event == unix.PTRACE_EVENT_STOP:
		// SIGCONT wakes every traced thread, even one that was not stopped.
		if regs, ok := id.registers(); ok && !t.listening {
			t.restart.undoInterruption(id, &regs)
		}
		t.listening = false
	case event == unix.PTRACE_EVENT_EXEC:
		if !s.executed(id) {
			return
		}
		*t = thread{}
		s.threads[id] = t
	case event == unix.PTRACE_EVENT_EXIT:
		s.exiting(id, t)
	case event != 0: // a new thread or process, which reports by itself
	case sig == syscallStop:
		t.restart.atSyscall(id)
	default:
		deliver = sig
		t.signalled(id, sig)
	}
	id.resume(t.restart.resumption(), deliver)
}

// ignoredByDefault are the signals that an untraced thread never even wakes for.
var ignoredByDefault = setOf(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH)

func (t *thread) signalled(id threadID, sig syscall.Signal) {
	regs, ok := id.registers()
	if !ok {
		return
	}
	if signals.IsCrash(sig) {
		if info, ok := id.siginfo(); ok {
			t.history = append(t.history[max(0, len(t.history)-maxHistory+1):], snapshot.Delivery{Signal: info, Regs: regs})
		}
	}
	if !wasInterrupted(&regs) {
		t.restart.abandon()
	} else if status := id.status(); (status.ignored | ignoredByDefault&^status.caught).has(sig) {
		t.restart.undoInterruption(id, &regs)
	} else {
		t.restart.abandon()
	}
}

// executed reports whether the new program is still traced.
func (s *supervisor) executed(id threadID) bool {
	delete(s.threads, threadID(id.eventMessage())) // the ID that the thread had before
	if id == s.main {
		s.executable = id.executable()
	}
	if gainsPrivileges(id.procPath("exe")) {
		s.Warn(fmt.Sprintf("%s is setuid or setgid, and runs without its privileges under a tracer", id.executable()))
	}
	if !usesLeakSanitizer(id) {
		return true
	}
	if id == s.main {
		s.untraced = sanitized
	}
	delete(s.threads, id)
	id.resume(unix.PTRACE_DETACH, 0)
	return false
}

func (s *supervisor) ended(id threadID, status unix.WaitStatus) {
	delete(s.threads, id)
	// A process's first thread is reported last.
	d := s.dying[id]
	if id == s.main {
		s.exit, s.over, s.stoppedBy = status, true, 0
		s.relay.programEnded()
		if d == nil && status.Signaled() && signals.IsCrash(status.Signal()) {
			d = unseenDeath(id, s.executable, status.Signal(), s.untraced)
		}
	}
	if d != nil {
		delete(s.dying, id)
		s.crashes <- d.finish()
	}
}
