package tracer

import (
	"cmp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
)

// death is a process whose threads are exiting, one by one, of a crash.
type death struct {
	*snapshot.Snapshot
	// process is nil if its memory cannot be read.
	process *procfs.Process
	parent  threadID
	began   time.Time
	// followsChild says that the process had just waited for a child that died of the same signal.
	followsChild bool
	// awaited is set where the process's own end will not be reported. It holds the threads whose ends will.
	awaited map[threadID]bool
}

// echoPeriod is how soon after its child a wrapper dies of the same signal.
const echoPeriod = 2 * time.Second

// childDeath is the latest crash among a process's children.
type childDeath struct {
	child  threadID
	signal int32
	at     time.Time
}

// capture adds a thread to its process's death, which it returns.
func (s *supervisor) capture(id threadID, t *thread, sig syscall.Signal) *death {
	status := id.status()
	regs, ok := id.registers()
	if !ok || status.process() == 0 || t.captured {
		return nil
	}
	d := s.dying[status.process()]
	if d == nil {
		s.Crashing()
		d = s.beginDeath(id, status.process(), sig)
		s.awaitEnd(d, status)
		// A child that it has not waited for is still there, and may have died of the very same kill.
		last := s.childDeaths[status.process()]
		d.followsChild = last.signal == int32(sig) && time.Since(last.at) < echoPeriod && last.child.status().process() == 0
	}
	ending := s.stoppedThread(id, status, &regs)
	d.Guard(func() {
		if history := t.deadlyHistory(sig, &regs); history != nil && !d.HasFault() {
			d.AddFault(ending, history)
		} else {
			d.AddThread(ending)
		}
	})
	return d
}

// awaitEnd keeps a death until its process has ended. status is that of any of its threads.
func (s *supervisor) awaitEnd(d *death, status threadStatus) {
	d.parent = threadID(status.Parent)
	s.dying[status.process()] = d
}

func (s *supervisor) stoppedThread(id threadID, status threadStatus, regs *unix.PtraceRegs) *process.Thread {
	t := &process.Thread{ID: int32(id), Name: id.name(), Regs: *regs, OwnPID: int32(status.OwnPID), OwnID: int32(status.OwnTID)}
	if s.Snapshots.Variables {
		t.Vectors = id.vectors()
	}
	return t
}

// releaseFaultingInit deals with process 1 of a PID namespace, which the kernel
// does not kill for a fault while it is traced. It would fault for ever. So it
// is captured now and let go, to fault once more.
func (s *supervisor) releaseFaultingInit(id threadID, t *thread, sig syscall.Signal) (released bool) {
	last := t.history[len(t.history)-1]
	if !signals.IsFault(last.Signal) || t.isNotOfInit {
		return false
	}
	status := id.status()
	t.isNotOfInit = status.OwnPID > 1
	if status.OwnPID != 1 || status.Caught.Has(sig) {
		return false
	}
	d := s.capture(id, t, sig)
	if sig == unix.SIGTRAP && last.Signal.GetCode() == signals.SIKernel {
		last.Regs.Rip-- // back onto the int3
		id.setRegisters(&last.Regs)
	}
	s.forget(id)
	id.resume(unix.PTRACE_DETACH, 0)
	if d != nil && id == status.process() {
		d.awaited = map[threadID]bool{}
		for other := range s.threads {
			if other.status().process() == id {
				d.awaited[other] = true
			}
		}
	}
	s.finishDeaths(id)
	return true
}

// finishDeaths hands over those that were waiting only for this thread. A
// process's first thread is reported last.
func (s *supervisor) finishDeaths(ended threadID) {
	for process, d := range s.dying {
		delete(d.awaited, ended)
		if len(d.awaited) > 0 || d.awaited == nil && process != ended {
			continue
		}
		delete(s.dying, process)
		crash := d.finish()
		s.childDeaths[d.parent] = childDeath{process, crash.Occurrence.GetProcess().GetExitSignal(), time.Now()}
		// Wrappers such as timeout pass a child's death on by raising its signal. That is one crash.
		if crash.MerelyRaised() && d.followsChild {
			crash.Close()
			crash = nil
		}
		s.Ended(End{Process: procfs.ID(process), Crash: crash})
	}
	delete(s.childDeaths, ended)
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

func (s *supervisor) beginDeath(thread, process threadID, sig syscall.Signal) *death {
	described := &events.Process{Pid: int32(process), Executable: cmp.Or(thread.executable(), process.name()), ExitSignal: int32(sig)}
	live, err := procfs.Open(procfs.ID(thread))
	d := &death{Snapshot: snapshot.New(described, nil), began: time.Now()}
	if err != nil {
		d.Note("its memory cannot be read, as when a program makes itself undumpable, so there is no stack: %v", err)
		return d
	}
	d.process = live
	d.Guard(func() { d.Snapshot = snapshot.New(described, live) })
	d.Options = s.Snapshots
	return d
}

// unseenDeath is one of which only the exit status is known.
func unseenDeath(process threadID, executable string, sig syscall.Signal, why string) *death {
	d := &death{
		Snapshot: snapshot.New(&events.Process{Pid: int32(process), Executable: executable, ExitSignal: int32(sig)}, nil),
		began:    time.Now(),
	}
	d.Note("there is no stack, as the program was not traced: %s", why)
	return d
}

func (d *death) finish() *snapshot.Snapshot {
	d.Finish()
	d.Occurrence.Time = timestamppb.New(d.began)
	if d.process != nil {
		d.process.Close()
	}
	return d.Snapshot
}
