// Package tracer runs a program under ptrace, and takes a snapshot of each of
// its processes that dies of a crash signal.
//
// Only a death counts, since runtimes such as Go's and Java's handle SIGSEGV
// and live on. Start with Run. exit.go says what a death is, and restart.go
// how a traced program is kept from noticing.
package tracer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
)

// maxHistory covers a fault, and a handler that takes more while it reports it, as Java's does.
const maxHistory = 32

// Config is what to run, and whom to tell.
type Config struct {
	Args []string
	Env  []string
	// Follow stays until the last descendant has ended.
	Follow bool
	// Gated says that failures decide the exit status.
	Gated bool
	// Unwatched starts the program untraced, and tells of nothing.
	Unwatched bool
	// Prepare is called on the thread that then starts the program, unless that is
	// setuid. It reports whether writes to stderr, and calls of ptrace, wait for us from now on.
	Prepare func() (tapped bool)
	// Forked is called before a child of the program first runs, or at once where we would not learn of that.
	Forked func()
	// Exiting is called for a thread that ends with its process, while that can still be read.
	Exiting func(thread procfs.ID, status unix.WaitStatus)
	// Crashing is called when a crash begins to be captured. It must not wait.
	Crashing func()
	// Ended is called for each traced process, and for the program. All of them wait while it runs.
	Ended func(End)
	Warn  func(message string)
	// Blind is told why failures may go unseen.
	Blind func(why string)
	// Timeout, unless it is 0, is when TimedOut is called with the processes that still run. They are then ended.
	Timeout   time.Duration
	TimedOut  func(processes []procfs.ID)
	Snapshots snapshot.Options
	// Stopper may be nil.
	Stopper *Stopper
	Lender  *Lender
}

// End is the end of a process, or of a thread.
type End struct {
	Process procfs.ID
	// Succeeded says that it exited with 0, and Killed that a signal ended it.
	Succeeded, Killed bool
	// Crash is nil unless it crashed. Its receiver closes it.
	Crash *snapshot.Snapshot
}

// Exit is how the program has ended.
type Exit struct {
	unix.WaitStatus
	wasGroupInterrupted bool
}

// Run runs the program with this process's descriptors, and stands in for it
// until it ends: signals to us go to it, and we stop when it does. Descendants
// that outlive it run on untraced, unless they are followed. Run may be called once in a process.
func Run(config Config) (Exit, error) {
	s := newSupervisor(config)
	err := s.run()
	return Exit{WaitStatus: s.exit, wasGroupInterrupted: s.relay.wasGroupInterrupted.Load()}, err
}

func (s *supervisor) run() (err error) {
	var ignored signals.Set
	ignored, s.blocked = inheritedSignals()
	s.relay = newRelay(ignored, s.signalSurvivors)
	defer s.relay.close()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	onOwnThread(func() {
		s.mailbox = newMailbox()
		defer close(s.mailbox.closed)
		go s.sleeps.run(s.mailbox.closed)
		go s.oomKills.run(s.mailbox.closed)
		if err = s.start(s.Args); err != nil {
			return
		}
		s.relay.start(s.main)
		helpers.Go(s.serveHolds)
		helpers.Go(s.enforceTimeout)
		err = s.supervise()
		s.tellOfFurtherNotices()
		s.tellOfSurvivors()
	})
	return err
}

func newSupervisor(config Config) *supervisor {
	return &supervisor{
		Config:      config,
		threads:     map[threadID]*thread{},
		lent:        map[threadID]*thread{},
		dying:       map[threadID]*death{},
		victims:     map[threadID]*victim{},
		childDeaths: map[threadID]childDeath{},
		sleeps:      sleepWatch{threads: map[threadID]sleep{}},
		oomKills:    oomWatch{explained: map[counterPath]uint64{}},
	}
}

type supervisor struct {
	Config
	relay   *relay
	mailbox *mailbox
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

	// threads are those that we trace, and lent those that another process traces for now.
	threads, lent map[threadID]*thread
	// These three are by process.
	dying       map[threadID]*death
	victims     map[threadID]*victim
	childDeaths map[threadID]childDeath

	sleeps          sleepWatch
	oomKills        oomWatch
	notices, served int
	metValgrind     sync.Once
	// ignoredAt is when a thread last stopped for a signal that it ignores.
	ignoredAt time.Time
	// isTimedOut says that the processes are being ended.
	isTimedOut bool
}

type thread struct {
	// history holds its latest crash signals.
	history []snapshot.Delivery
	// executable is the program in which it took the first of those.
	executable string
	// isNotOfInit is set once its process is known not to be the first of a PID namespace, as asking doubles the cost of a fault.
	isNotOfInit bool
	// call is nil unless one of its system calls is being followed.
	call *interruptedCall
	// followed says that it stops at its system calls. Without a call of ours, it does so until followUntil.
	followed               bool
	followUntil, enteredAt time.Time
	// released is set once another tracer has asked for it.
	released  chan struct{}
	listening bool
	// As it exits: cleared says that it was in no handler, and captured that its stack is part of a death.
	exiting, cleared, captured bool
}

func (s *supervisor) supervise() error {
	for {
		s.mailbox.runJob()
		options := unix.WUNTRACED
		leaving := !s.endedAt.IsZero() && !s.Follow
		if leaving && !s.descendantsNeedUs() {
			return nil
		}
		if s.stoppedBy != 0 || leaving {
			options |= unix.WNOHANG
		}
		switch id, status, err := waitOnce(-1, options); {
		case errors.Is(err, unix.EINTR): // there is a job
		case errors.Is(err, unix.ECHILD) && !s.endedAt.IsZero():
			return nil
		case err != nil:
			return os.NewSyscallError("wait4", err)
		case id == 0 && s.stoppedBy != 0:
			s.followStop()
		case id == 0:
			time.Sleep(pollPeriod)
		default:
			s.serve(change{id, status})
		}
	}
}

// change is what wait4 tells of a thread.
type change struct {
	id     threadID
	status unix.WaitStatus
}

// fairPeriod is after how many changes all that wait are served. wait4 prefers the same threads
// each time, so one that stops without pause, as under a stream of signals, would starve others.
const fairPeriod = 8

func (s *supervisor) serve(first change) {
	changes := []change{first}
	s.served++
	for s.served%fairPeriod == 0 {
		id, status, err := waitOnce(-1, unix.WUNTRACED|unix.WNOHANG)
		if err != nil || id == 0 {
			break
		}
		changes = append(changes, change{id, status})
	}
	for _, c := range changes {
		s.apply(c)
	}
}

func (s *supervisor) apply(c change) {
	if isStopped(c.status) {
		s.stopped(c.id, c.status)
	} else {
		s.ended(c.id, c.status)
	}
}

// threadOf returns what we know of a tracee, which may be new.
func (s *supervisor) threadOf(id threadID) *thread {
	t := s.threads[id]
	if t == nil {
		t = &thread{}
		s.threads[id] = t
		s.sleeps.add(id)
		s.Stopper.follow(id, s.main)
	}
	return t
}

func (s *supervisor) stopped(id threadID, status unix.WaitStatus) {
	sig, event := stopOf(status)
	if id == s.main && (s.untraced != "" || s.lent[id] != nil) {
		s.stoppedBy, s.stoppedAt = sig, time.Now()
		return
	}
	isNew := s.threads[id] == nil
	t := s.threadOf(id)
	if isNew || event == unix.PTRACE_EVENT_CLONE {
		s.followNewSibling(id, t)
	}
	s.keepFollowing(id, t)
	deliver := syscall.Signal(0)
	switch {
	case event == unix.PTRACE_EVENT_STOP && sig != unix.SIGTRAP && t.released == nil:
		if id == s.main {
			s.stoppedBy, s.stoppedAt = sig, time.Now()
		}
		t.listening = true
		id.resume(unix.PTRACE_LISTEN, 0)
		return
	case event == unix.PTRACE_EVENT_STOP:
		// SIGCONT wakes every traced thread, even one that was not stopped.
		if regs, ok := id.registers(); ok && !t.listening {
			s.undoInterruption(id, t, &regs)
		}
		t.listening = false
	case event == unix.PTRACE_EVENT_EXEC:
		if !s.executed(id) {
			return
		}
		t = s.threadOf(id)
	case event == unix.PTRACE_EVENT_EXIT:
		s.exiting(id, t)
	case event == unix.PTRACE_EVENT_FORK, event == unix.PTRACE_EVENT_VFORK:
		s.Forked()
	case event != 0: // a new thread, which reports by itself
	case sig == syscallStop:
		s.atSyscall(id, t)
	case t.swallows(sig):
	case s.Stopper.takes(id, sig, func(regs *unix.PtraceRegs) { s.undoInterruption(id, t, regs) }):
	default:
		deliver = sig
		if recorded := s.signalled(id, t, sig); recorded && s.releaseFaultingInit(id, t, sig) {
			return
		}
	}
	switch {
	case t.released == nil || t.exiting:
		id.resume(t.resumption(), deliver)
	case t.call != nil && t.call.phase == running:
		id.resume(t.resumption(), 0)
		id.interrupt()
	default:
		s.release(id, t, deliver)
	}
}

// ignoredByDefault are the signals that an untraced thread never even wakes for.
var ignoredByDefault = signals.SetOf(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH)

func (s threadStatus) ignored() signals.Set { return s.Ignored | ignoredByDefault&^s.Caught }

// isIgnored also prepares for the next such signal.
func (s *supervisor) isIgnored(id threadID, sig syscall.Signal) bool {
	status := id.status()
	// SIGPIPE goes to the thread that wrote, and wakes no other.
	if status.ignored().Has(sig) && sig != unix.SIGPIPE {
		s.ignoredAt = time.Now()
		if status.Threads > 1 {
			s.followSiblings(id)
		}
	}
	return status.ignored().Has(sig)
}

// signalled reports whether the signal entered the thread's history.
func (s *supervisor) signalled(id threadID, t *thread, sig syscall.Signal) (recorded bool) {
	regs, ok := id.registers()
	if !ok {
		return false
	}
	// Runtimes send themselves thousands of signals while they compute, and reading the status would double their cost.
	if inCall := t.call != nil || int64(regs.Orig_rax) >= 0; inCall && s.isIgnored(id, sig) {
		s.undoInterruption(id, t, &regs)
		return false
	}
	if t.call != nil {
		t.dropCall()
		regs, _ = id.registers()
	}
	if signals.IsCrash(sig) {
		if info, ok := id.siginfo(); ok {
			if t.executable == "" {
				t.executable = id.executable()
			}
			t.record(snapshot.Delivery{Signal: info, Regs: regs})
			recorded = true
		}
	}
	if s.tapped && sig != unix.SIGTTOU {
		restartTapped(id, &regs)
	}
	return recorded
}

// executed reports whether the new program is still traced.
func (s *supervisor) executed(id threadID) bool {
	before := threadID(id.eventMessage()) // the ID that the thread had
	s.lookForExecutingHandler(id, s.threads[before])
	s.forget(before)
	s.forget(id)
	executable := id.executable()
	if id == s.main {
		s.executable = executable
	}
	if strings.Contains(executable, "/valgrind/") && strings.HasSuffix(executable, "-amd64-linux") {
		s.metValgrind.Do(func() {
			s.Blind("what Valgrind finds is not seen, and a crash under it has no stack; `stackyard ingest` reads its log")
		})
	}
	if gainsPrivileges(id.procPath("exe")) {
		s.Warn(fmt.Sprintf("%s is setuid or setgid, and runs without its privileges under a tracer", id.executable()))
	}
	if s.tapped || !usesLeakSanitizer(id) {
		return true
	}
	if id == s.main {
		s.untraced = sanitized
	}
	id.resume(unix.PTRACE_DETACH, 0)
	return false
}

// forget is for a thread that has ended, or that is let go.
func (s *supervisor) forget(id threadID) {
	t := s.threads[id]
	if t != nil && t.released != nil {
		close(t.released)
	}
	if t != nil && t.call != nil {
		t.call.phase = returned // the ID may be another thread's by now
		t.dropCall()
	}
	delete(s.threads, id)
	s.sleeps.remove(id)
	s.Stopper.forget(id)
}

func (s *supervisor) ended(id threadID, status unix.WaitStatus) {
	s.forget(id)
	if status.Signal() == unix.SIGKILL && s.dying[id] == nil && !s.Unwatched {
		s.killed(id)
	}
	if id == s.main {
		s.exit = status
		s.endedAt = time.Now()
		s.stoppedBy = 0
		s.relay.programEnded()
		if s.dying[id] == nil && status.Signaled() && signals.IsCrash(status.Signal()) && !s.Unwatched {
			s.dying[id] = unseenDeath(id, s.executable, status.Signal(), s.whyUnseen())
		}
	}
	if s.dying[id] == nil {
		s.Ended(End{Process: procfs.ID(id), Succeeded: status.Exited() && status.ExitStatus() == 0, Killed: status.Signaled()})
	}
	s.finishDeaths(id)
}

func (s *supervisor) whyUnseen() string {
	if s.lent[s.main] != nil {
		return "another process was tracing it"
	}
	return cmp.Or(s.untraced, "it ended before it began to run")
}
