// Package trace runs a program under ptrace, and takes a snapshot of each of
// its processes that dies of a crash signal.
//
// Only a death counts, since runtimes such as Go's and Java's handle SIGSEGV
// and live on. Every thread stops once more as it exits, with its stack intact.
package trace

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

const (
	// maxHistory covers a fault, and a handler that takes more while it reports it, as Java's does.
	maxHistory = 32
	// followPeriod is how long other processes stay traced after the main one has crashed.
	followPeriod = 200 * time.Millisecond
	// maxFollow bounds the wait for those that have the signal, but have yet to get a processor.
	maxFollow = 10 * time.Second
)

// Config is what to run, and whom to tell.
type Config struct {
	Args []string
	Env  []string
	// Prepare is called on the thread that then starts the program, unless that is
	// setuid. It reports whether writes to stderr wait for us from now on.
	Prepare func() (tapped bool)
	// Ended is called for each traced process, and for the program. All of them wait while it runs.
	Ended func(End)
	Warn  func(message string)
	// Stopper may be nil.
	Stopper *Stopper
}

// End is the end of a process, or of a thread.
type End struct {
	Process procfs.ID
	// Succeeded says that it exited with 0.
	Succeeded bool
	// Crash is nil unless it crashed. Its receiver closes it.
	Crash *snapshot.Snapshot
	// Early says that it is about to end. If it is the program, its end is told once more.
	Early bool
}

// Run runs the program with this process's descriptors, and stands in for it
// until it ends: signals to us go to it, and we stop when it does. Descendants
// that outlive it run on untraced. Run may be called once in a process.
func Run(config Config) (status unix.WaitStatus, err error) {
	s := supervisor{
		Config: config, threads: map[threadID]*thread{}, dying: map[threadID]*death{}, childDeaths: map[threadID]childDeath{},
	}
	var ignored signals.Set
	ignored, s.blocked = inheritedSignals()
	s.relay = newRelay(ignored)
	defer s.relay.close()
	onOwnThread(func() {
		if err = s.start(config.Args); err == nil {
			if s.untraced == "" {
				s.Stopper.follow(s.main)
			}
			s.relay.start(s.main)
			err = s.supervise()
		}
	})
	return s.exit, err
}

type supervisor struct {
	Config
	relay   *relay
	blocked signals.Set

	main       threadID
	executable string
	// untraced says why the main process is not traced, if it is not.
	untraced string
	tapped   bool
	exit     unix.WaitStatus
	endedAt  time.Time
	// stoppedBy is the signal that stopped the main process at stoppedAt, until we have followed it.
	stoppedBy syscall.Signal
	stoppedAt time.Time

	threads     map[threadID]*thread
	dying       map[threadID]*death
	childDeaths map[threadID]childDeath
}

type thread struct {
	// history holds its latest crash signals.
	history   []snapshot.Delivery
	restart   restart
	listening bool
}

func (s *supervisor) supervise() error {
	for s.endedAt.IsZero() || len(s.dying) > 0 || s.othersMayFollow() || s.Stopper.winding() {
		options := unix.WUNTRACED
		if s.stoppedBy != 0 || !s.endedAt.IsZero() {
			options |= unix.WNOHANG
		}
		switch id, status, err := wait(-1, options); {
		case errors.Is(err, unix.ECHILD) && !s.endedAt.IsZero():
			return nil
		case err != nil:
			return os.NewSyscallError("wait4", err)
		case id == 0 && s.stoppedBy != 0:
			s.followStop()
		case id == 0:
			time.Sleep(pollPeriod)
		case isStopped(status):
			s.stopped(id, status)
		default:
			s.ended(id, status)
		}
	}
	return nil
}

// othersMayFollow reports whether the signal that ended the main process may have gone to others too.
func (s *supervisor) othersMayFollow() bool {
	sig, waited := s.exit.Signal(), time.Since(s.endedAt)
	if !s.exit.Signaled() || !signals.IsCrash(sig) || waited > maxFollow {
		return false
	}
	if waited < followPeriod {
		return true
	}
	for id, t := range s.threads {
		status, n := id.status(), len(t.history)
		taken := n > 0 && t.history[n-1].Signal.GetNumber() == int32(sig)
		if !t.listening && !(status.Caught | status.Ignored | status.Blocked).Has(sig) && (taken || status.Pending.Has(sig) || status.State == 't') {
			return true
		}
	}
	return false
}

func (s *supervisor) stopped(id threadID, status unix.WaitStatus) {
	sig, event := stopOf(status)
	if id == s.main && s.untraced != "" {
		if event == 0 { // else it is CatchAbort's stop
			s.stoppedBy, s.stoppedAt = sig, time.Now()
		}
		return
	}
	t := s.threads[id]
	if t == nil {
		t = &thread{}
		if s.threads[id] = t; id != s.main {
			s.Stopper.follow(id)
		}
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
		s.Stopper.follow(id)
	case event == unix.PTRACE_EVENT_EXIT:
		s.exiting(id, t)
	case event != 0: // a new thread or process, which reports by itself
	case sig == syscallStop:
		t.restart.atSyscall(id)
	case s.Stopper.takes(id, sig, &t.restart):
	default:
		deliver = sig
		if recorded := t.signalled(id, sig, s.tapped); recorded && s.releaseFaultingInit(id, t, sig) {
			return
		}
	}
	id.resume(t.restart.resumption(), deliver)
}

// ignoredByDefault are the signals that an untraced thread never even wakes for.
var ignoredByDefault = signals.SetOf(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH)

// signalled reports whether the signal entered the thread's history.
func (t *thread) signalled(id threadID, sig syscall.Signal, tapped bool) (recorded bool) {
	regs, ok := id.registers()
	if !ok {
		return false
	}
	if signals.IsCrash(sig) {
		if info, ok := id.siginfo(); ok {
			t.record(snapshot.Delivery{Signal: info, Regs: regs})
			recorded = true
		}
	}
	if tapped && sig != unix.SIGTTOU {
		restartTappedWrite(id, &regs)
	}
	if !wasInterrupted(&regs) {
		t.restart.abandon()
	} else if status := id.status(); (status.Ignored | ignoredByDefault&^status.Caught).Has(sig) {
		t.restart.undoInterruption(id, &regs)
	} else {
		t.restart.abandon()
	}
	return recorded
}

// record keeps only the latest of the faults with which a handler probes memory.
func (t *thread) record(d snapshot.Delivery) {
	if n := len(t.history); n > 0 && t.history[n-1].Regs.Rip == d.Regs.Rip && signals.IsFault(d.Signal) && d.Signal.GetCode() != signals.SIKernel {
		t.history = t.history[:n-1]
	}
	t.history = append(t.history[max(0, len(t.history)-maxHistory+1):], d)
}

// executed reports whether the new program is still traced.
func (s *supervisor) executed(id threadID) bool {
	s.forget(threadID(id.eventMessage())) // the ID that the thread had before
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
	s.forget(id)
	id.resume(unix.PTRACE_DETACH, 0)
	return false
}

// forget is for a thread that has ended, or that is let go.
func (s *supervisor) forget(id threadID) {
	delete(s.threads, id)
	s.Stopper.forget(id)
}

func (s *supervisor) ended(id threadID, status unix.WaitStatus) {
	s.forget(id)
	if id == s.main {
		s.exit, s.endedAt, s.stoppedBy = status, time.Now(), 0
		s.relay.programEnded()
		if s.dying[id] == nil && status.Signaled() && signals.IsCrash(status.Signal()) {
			s.dying[id] = unseenDeath(id, s.executable, status.Signal(), s.untraced)
		}
	}
	if s.dying[id] == nil {
		s.Ended(End{Process: procfs.ID(id), Succeeded: status.Exited() && status.ExitStatus() == 0})
	}
	s.finishDeaths(id)
}
