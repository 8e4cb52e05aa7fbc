package trace

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

// death is a process whose threads are exiting, one by one, of a crash signal.
type death struct {
	*snapshot.Snapshot
	// process is nil if its memory cannot be read.
	process *liveProcess
}

func (s *supervisor) exiting(id threadID, t *thread) {
	exit := unix.WaitStatus(id.eventMessage())
	if !exit.Signaled() || !signals.IsCrash(exit.Signal()) {
		return
	}
	status := id.status()
	regs, ok := id.registers()
	if !ok || status.process == 0 {
		return
	}
	d := s.dying[status.process]
	if d == nil {
		d = beginDeath(id, status.process, exit.Signal())
		s.dying[status.process] = d
	}
	ending := &snapshot.Thread{ID: int32(id), Name: id.name(), Regs: regs, OwnPID: int32(status.ownPID)}
	d.guard(func() {
		if history := t.deadlyHistory(exit.Signal(), &regs); history != nil && !d.HasFault() {
			d.AddFault(ending, history)
		} else {
			d.AddThread(ending)
		}
	})
}

// deadlyHistory returns the thread's signals if the last of them is what kills
// the process: if the thread has not moved since.
func (t *thread) deadlyHistory(sig syscall.Signal, regs *unix.PtraceRegs) []snapshot.Delivery {
	if n := len(t.history); n > 0 {
		if last := t.history[n-1]; last.Signal.GetNumber() == int32(sig) && last.Regs.Rip == regs.Rip && last.Regs.Rsp == regs.Rsp {
			return t.history
		}
	}
	// seccomp kills without showing the tracer a signal, but puts the call's number back in rax.
	if sig == unix.SIGSYS && regs.Rax == regs.Orig_rax {
		return []snapshot.Delivery{{Signal: &events.Signal{Number: int32(sig), Code: signals.SysSeccomp, Address: regs.Rip}, Regs: *regs}}
	}
	return nil
}

func beginDeath(thread, process threadID, sig syscall.Signal) *death {
	described := &events.Process{Pid: int32(process), Executable: cmp.Or(thread.executable(), process.name()), ExitSignal: int32(sig)}
	live, err := openProcess(thread)
	d := &death{Snapshot: snapshot.New(described, nil)}
	if err != nil {
		d.Note("its memory cannot be read, as when a program makes itself undumpable, so there is no stack: %v", err)
		return d
	}
	d.process = live
	d.guard(func() { d.Snapshot = snapshot.New(described, live) })
	return d
}

// unseenDeath is one of which only the exit status is known.
func unseenDeath(process threadID, executable string, sig syscall.Signal, why string) *death {
	d := &death{Snapshot: snapshot.New(&events.Process{Pid: int32(process), Executable: executable, ExitSignal: int32(sig)}, nil)}
	d.Note("there is no stack, as the program was not traced: %s", cmp.Or(why, "it ended before it began to run"))
	return d
}

// guard keeps a file that changes under us from costing more than one step.
func (d *death) guard(step func()) {
	if err := mmap.Guard(func() error { step(); return nil }); err != nil {
		d.Note("a part of the process could not be read: %v", err)
	}
}

func (d *death) finish() *snapshot.Snapshot {
	d.guard(d.Finish)
	if d.process != nil {
		d.process.memory.Close()
	}
	return d.Snapshot
}
