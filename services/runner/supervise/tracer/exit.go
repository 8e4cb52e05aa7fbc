package tracer

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
)

// Every thread stops once more as it exits, with its stack intact. This file decides whether that is a crash.

// maxExitDelay is how long a thread may take to stop once its process is exiting.
const maxExitDelay = time.Second

func (s *supervisor) exiting(id threadID, t *thread) {
	t.exiting = true
	exit := unix.WaitStatus(id.eventMessage())
	regs, ok := id.registers()
	if !ok || exit.Exited() && regs.Orig_rax == unix.SYS_EXIT { // only the thread ends
		return
	}
	// One thread tells for all: the one that ends the process.
	if regs.Orig_rax == unix.SYS_EXIT_GROUP || exit.Signaled() && t.deadlyHistory(exit.Signal(), &regs) != nil {
		s.Exiting(procfs.ID(id), exit)
	}
	// When seccomp ends only the thread, the call still has the result with which it was entered.
	if exit.Signal() == unix.SIGSYS && int64(regs.Orig_rax) >= 0 && int64(regs.Rax) == -int64(unix.ENOSYS) && id.status().Threads > 1 {
		s.notice(fmt.Sprintf("seccomp ended the thread %s for system call %d, and its process goes on", id.describe(), regs.Orig_rax))
		return
	}
	if exit.Signaled() && signals.IsCrash(exit.Signal()) {
		s.capture(id, t, exit.Signal())
		return
	}
	process := id.status().process()
	switch {
	case s.dying[process] != nil:
	case exit.ExitStatus() == outOfHeapStatus && regs.Orig_rax == unix.SYS_EXIT_GROUP && id.exitsOnOutOfHeap():
		s.beginDeathOutOfHeap(id, t, &regs)
	case t.cleared:
	case exit != 0:
		s.lookForHandlers(id, process)
	case regs.Orig_rax == unix.SYS_EXIT_GROUP && len(t.history) > 0: // only a handler itself would call that a success
		s.beginDeathInHandler(id, t, &regs)
	}
	if s.dying[process] != nil {
		s.capture(id, t, 0)
	} else if exit.Signal() == unix.SIGKILL {
		s.noteVictim(id, process)
	}
}

// lookForHandlers begins a death if a process exits while one of its threads is in the handler of a fault. Some
// handlers call _exit, and some wait for another thread to.
func (s *supervisor) lookForHandlers(exiting, process threadID) {
	for id, t := range s.threads {
		if len(t.history) == 0 || t.cleared || id.status().process() != process {
			continue
		}
		t.cleared = true
		regs, stopped := id.awaitRegisters()
		// A thread that was running may have been in a handler that returns, as the JVM's threads often are.
		if stopped && (id == exiting || int64(regs.Orig_rax) >= 0) && s.beginDeathInHandler(id, t, &regs) {
			return
		}
	}
}

func (s *supervisor) beginDeathInHandler(id threadID, t *thread, regs *unix.PtraceRegs) (begun bool) {
	status := id.status()
	d := s.beginDeath(id, status.process(), 0)
	ending := s.stoppedThread(id, status, regs)
	d.Guard(func() { begun = d.AddUnfinishedHandler(ending, t.history) })
	if !begun {
		d.finish().Close()
		return false
	}
	t.captured = true
	s.awaitEnd(d, status)
	return true
}

// lookForExecutingHandler is for a thread that has just begun another program, such as a crash reporter. Its old memory
// is gone. But a signal is blocked while its handler runs, and stays so in the new program.
func (s *supervisor) lookForExecutingHandler(id threadID, before *thread) {
	if before == nil || len(before.history) == 0 {
		return
	}
	last := before.history[len(before.history)-1].Signal
	if !signals.IsFault(last) || !id.signalMask().Has(unix.Signal(last.GetNumber())) {
		return
	}
	d := &death{Snapshot: snapshot.New(&events.Process{Pid: int32(id), Executable: before.executable}, nil), began: time.Now()}
	d.Occurrence.Signal = last
	d.Note("there is no stack, as its handler began another program: %s", id.executable())
	s.Ended(End{Process: procfs.ID(id), Crash: d.finish()})
}

func (t threadID) awaitRegisters() (regs unix.PtraceRegs, stopped bool) {
	for begun := time.Now(); ; time.Sleep(pollPeriod / 10) {
		regs, stopped = t.registers()
		if stopped {
			return regs, true
		}
		if state := t.status().State; state == 0 || state == 'Z' || time.Since(begun) > maxExitDelay {
			return regs, false
		}
	}
}

// record keeps only the latest of the faults with which a handler probes memory.
func (t *thread) record(d snapshot.Delivery) {
	if n := len(t.history); n > 0 && t.history[n-1].Regs.Rip == d.Regs.Rip && signals.IsFault(d.Signal) &&
		d.Signal.GetCode() != signals.SIKernel {
		t.history = t.history[:n-1]
	}
	t.history = append(t.history[max(0, len(t.history)-maxHistory+1):], d)
}
