package snapshot

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/cfi"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/internal/unwind"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/internal/x86"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
)

// Thread is a thread at its end.
type Thread struct {
	ID   int32
	Name string
	Regs unix.PtraceRegs
	// OwnPID is its process's ID in its own PID namespace, as signals give their sender.
	OwnPID int32
}

// Delivery is a signal, and the registers that it found.
type Delivery struct {
	Signal *events.Signal
	Regs   unix.PtraceRegs
}

// isFault tells a fault from a copy of its siginfo, which handlers such as
// LLVM's send to themselves. A copy arrives on the way out of a system call.
func (d *Delivery) isFault() bool { return signals.IsFault(d.Signal) && int64(d.Regs.Orig_rax) < 0 }

// Snapshot collects one death. Threads are added while the process's memory can be read.
type Snapshot struct {
	// Occurrence is complete once Finish has returned.
	Occurrence *events.Occurrence

	image *image
	// raised says that the process sent itself the signal, and not through abort.
	raised   bool
	faulting *events.Stack
	others   []*events.Stack
}

// New begins the snapshot of a process. p is nil if it cannot be read.
func New(process *events.Process, p Process) *Snapshot {
	s := &Snapshot{image: &image{}, Occurrence: &events.Occurrence{
		Kind: events.Kind_KIND_CRASH, Source: events.Source_SOURCE_PROCESS, Count: 1, Process: process, Signal: &events.Signal{Number: process.GetExitSignal()},
	}}
	if p != nil {
		s.image = newImage(p)
	}
	return s
}

// Note records what could not be captured.
func (s *Snapshot) Note(format string, args ...any) { s.image.note(format, args...) }

// AddThread unwinds a thread that was only taken along.
func (s *Snapshot) AddThread(t *Thread) {
	s.others = append(s.others, s.describe(t, unwind.Walk(s.image, unwindRegisters(&t.Regs))))
}

// HasFault reports whether AddFault has been called.
func (s *Snapshot) HasFault() bool { return s.faulting != nil }

// AddFault unwinds the thread that took the deadly signal. history holds its
// latest crash signals, and ends with that one.
func (s *Snapshot) AddFault(t *Thread, history []Delivery) {
	s.addFault(t, history, unwind.Walk(s.image, unwindRegisters(&t.Regs)))
}

func (s *Snapshot) addFault(t *Thread, history []Delivery, stack unwind.Stack) {
	first, stack := s.firstSignal(history, stack)
	if first.Signal.GetNumber() == int32(unix.SIGTRAP) && first.Signal.GetCode() == signals.SIKernel {
		stack.Frames[0].ReturnAddress = true // int3 has already run
	}
	o := s.Occurrence
	s.faulting, o.Signal, o.Registers = s.describe(t, stack), first.Signal, x86.Named(&first.Regs)
	if m := s.image.mapping(addr.Runtime(o.Signal.GetAddress())); m != nil && signals.HasDataAddress(o.Signal) {
		o.Region = &events.Region{Start: uint64(m.Start), End: uint64(m.End), Permissions: m.Permissions, Path: m.Path}
	}
	if o.Cause = s.image.cause(o.Signal, t.OwnPID, stack); o.Cause == events.Cause_CAUSE_ABORT {
		s.image.readLastWords(o, &first.Regs, stack)
	}
	s.raised = o.Cause == events.Cause_CAUSE_RAISED_SIGNAL || o.Cause == events.Cause_CAUSE_ABORT && s.image.bypassedAbort(stack)
}

// MerelyRaised reports whether the process did nothing but send itself the signal.
func (s *Snapshot) MerelyRaised() bool { return s.raised }

// firstSignal sees through a handler that ends the process by raising a signal,
// which has no address. An earlier signal is the cause if the place that it
// interrupted is still on the stack; one that was handled and left is not.
func (s *Snapshot) firstSignal(history []Delivery, stack unwind.Stack) (Delivery, unwind.Stack) {
	last, earlier := history[len(history)-1], history[:len(history)-1]
	// The kernel itself sends SIGSEGV again if the stack has no room for the handler.
	if last.isFault() && last.Signal.GetCode() != signals.SIKernel {
		return last, stack
	}
	for i, f := range slices.Backward(stack.Frames) {
		for _, d := range slices.Backward(earlier) {
			if !f.ReturnAddress && addr.Runtime(d.Regs.Rip) == f.PC && addr.Runtime(d.Regs.Rsp) == f.SP {
				return d, unwind.Stack{Frames: stack.Frames[i:], End: stack.End}
			}
		}
	}
	// Where the handler cannot be unwound, the same signal again is evidence enough.
	if n := len(earlier); n > 0 && stack.End != events.StackEnd_STACK_END_ROOT && !last.isFault() &&
		earlier[n-1].isFault() && earlier[n-1].Signal.GetNumber() == last.Signal.GetNumber() {
		return earlier[n-1], unwind.Walk(s.image, unwindRegisters(&earlier[n-1].Regs))
	}
	return last, stack
}

func (s *Snapshot) describe(t *Thread, stack unwind.Stack) *events.Stack {
	described := &events.Stack{Thread: &events.Thread{Id: t.ID, Name: t.Name}, End: stack.End}
	for _, f := range stack.Frames {
		frame := &events.Frame{
			RuntimeAddress: uint64(f.PC), ReturnAddress: f.ReturnAddress, FoundBy: f.FoundBy, FunctionAddress: uint64(f.Function),
			SignalTrampoline: f.SignalTrampoline, OmittedAfter: uint32(f.OmittedAfter),
		}
		// A jump into a module's data is in none of its functions.
		if m := s.image.module(f.Site()); m != nil && s.image.Executable(f.Site()) {
			s.image.prepare(m)
			frame.Module, frame.ModuleId, frame.Address = m.Name(), string(m.ID()), uint64(m.Bias.ELF(f.PC))
		}
		described.Frames = append(described.Frames, frame)
	}
	return described
}

// Guard keeps a file that changes under us from costing more than one step.
func (s *Snapshot) Guard(step func()) {
	if err := mmap.Guard(func() error { step(); return nil }); err != nil {
		s.Note("a part of the process could not be read: %v", err)
	}
}

// Finish completes the occurrence.
func (s *Snapshot) Finish() {
	s.Guard(s.assemble)
	s.Occurrence.Diagnostics = s.image.notes
}

func (s *Snapshot) assemble() {
	o, im := s.Occurrence, s.image
	slices.SortFunc(s.others, func(a, b *events.Stack) int { return cmp.Compare(a.GetThread().GetId(), b.GetThread().GetId()) })
	if o.Stacks = s.others; s.faulting != nil {
		o.Stacks = slices.Insert(o.Stacks, 0, s.faulting)
	} else if len(o.Stacks) > 1 && o.Signal != nil {
		s.Note("it is not known which thread took the signal")
	}
	if m := im.module(addr.Runtime(o.Signal.GetAddress())); m != nil && signals.HasDataAddress(o.Signal) {
		im.prepare(m)
	}
	for _, m := range im.modules {
		if m.first.Path == o.GetProcess().GetExecutable() {
			im.prepare(m) // its ID is the default release
		}
		o.Modules = append(o.Modules, m.Describe(m.Bias))
	}
}

// Uploads lists the files that the occurrence needs. They can be opened until Close.
func (s *Snapshot) Uploads() (uploads []objfile.Upload) {
	used := wire.UsedModules(s.Occurrence)
	for _, m := range s.image.modules {
		if slices.Contains(used, m.ID()) {
			uploads = append(uploads, m.Uploads()...)
		}
	}
	return uploads
}

// Close releases the modules' files.
func (s *Snapshot) Close() {
	for _, m := range s.image.modules {
		m.Close()
	}
}

func unwindRegisters(r *unix.PtraceRegs) (regs cfi.Registers) {
	// In DWARF's order.
	for i, value := range []uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip} {
		regs.Set(cfi.Register(i), value)
	}
	return regs
}
