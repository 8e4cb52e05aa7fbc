// Package snapshot makes an occurrence of a dying process, or of its core: it unwinds each thread, and works out the
// cause. Only addresses, registers and the dying message leave here, and other memory only where the user has asked
// for variables. Start at New and AddFault.
package snapshot

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/x86"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/scrub"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/language"
	"github.com/stackyard/stackyard/internal/process/mixed"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/unwind"
	"github.com/stackyard/stackyard/pkg/events"
)

// Delivery is a signal, and the registers that it found.
type Delivery struct {
	Signal *events.Signal
	Regs   unix.PtraceRegs
}

// isFault tells a fault from a copy of its siginfo, which handlers such as
// LLVM's send to themselves. A copy arrives on the way out of a system call.
func (d *Delivery) isFault() bool { return signals.IsFault(d.Signal) && int64(d.Regs.Orig_rax) < 0 }

// image adds to a process's what only a death needs.
type image struct {
	*process.Image
	runtimes mixed.Runtimes
}

// Snapshot collects one death. Threads are added while the process's memory can be read.
type Snapshot struct {
	// Occurrence is complete once Finish has returned.
	Occurrence *events.Occurrence
	// Options may be set until the first thread is added.
	Options Options

	image image
	// raised says that the process sent itself the signal, and not through abort.
	raised   bool
	faulting *events.Stack
	others   []*events.Stack
	// threads has what a deadlock is found by.
	threads []*thread
	ownPID  int32
	// findLock is made for the first thread that is added.
	findLock language.LockFinder
	// goLayout is nil unless FindGoroutines has found them.
	goLayout   *goLayout
	goroutines []*events.Stack
}

// Options are what the user has asked of each snapshot.
type Options struct {
	// Variables keeps the memory that the innermost frames' variables lie in, without what the Scrubber finds there.
	Variables bool
	Scrubber  scrub.Scrubber
}

// New begins the snapshot of a process. p is nil if it cannot be read.
func New(died *events.Process, p process.Stopped) *Snapshot {
	im := process.NewImage(p)
	return &Snapshot{image: image{im, mixed.InImage(im, died.GetExecutable())}, Occurrence: &events.Occurrence{
		Kind:    events.Kind_KIND_CRASH,
		Source:  events.Source_SOURCE_PROCESS,
		Count:   1,
		Process: died,
		Signal:  &events.Signal{Number: died.GetExitSignal()},
	}}
}

// Note records what could not be captured.
func (s *Snapshot) Note(format string, args ...any) { s.image.Note(format, args...) }

// AddThread unwinds a thread that was only taken along.
func (s *Snapshot) AddThread(t *process.Thread) {
	if is32Bit(&t.Regs) {
		return
	}
	stack := unwind.Walk(s.image, t.Registers())
	described := s.describe(t, stack)
	s.others = append(s.others, described)
	s.addLanguages(described, t, stack)
	s.noteWait(t, described)
}

// HasFault reports whether AddFault has been called.
func (s *Snapshot) HasFault() bool { return s.faulting != nil }

// AddFault unwinds the thread that took the deadly signal. history holds its
// latest crash signals, and ends with that one.
func (s *Snapshot) AddFault(t *process.Thread, history []Delivery) {
	if is32Bit(&t.Regs) {
		s.add32BitFault(t, history[len(history)-1])
		return
	}
	s.addFault(t, history, unwind.Walk(s.image, process.UnwindRegisters(&t.Regs)))
}

// AddUnfinishedHandler is AddFault for a thread that exits. It reports whether that was still handling a fault or an abort.
func (s *Snapshot) AddUnfinishedHandler(t *process.Thread, history []Delivery) bool {
	if s.image.Process == nil || is32Bit(&t.Regs) {
		return false
	}
	stack := unwind.Walk(s.image, process.UnwindRegisters(&t.Regs))
	for i, f := range slices.Backward(stack.Frames) {
		if i == 0 || !stack.Frames[i-1].SignalTrampoline {
			continue
		}
		for _, d := range slices.Backward(history) {
			// Servers have SIGQUIT and the like mean "shut down".
			grave := d.isFault() || graveSignals.Has(unix.Signal(d.Signal.GetNumber()))
			if grave && addr.Runtime(d.Regs.Rip) == f.PC && addr.Runtime(d.Regs.Rsp) == f.SP {
				s.setFault(t, d, unwind.Stack{Frames: stack.Frames[i:], End: stack.End})
				return true
			}
		}
	}
	return false
}

// AddOutOfHeap is AddFault for the thread that ends a JVM in place of throwing an OutOfMemoryError.
func (s *Snapshot) AddOutOfHeap(t *process.Thread) {
	o := s.Occurrence
	o.Signal = nil
	o.Cause = events.Cause_CAUSE_UNCAUGHT_EXCEPTION
	o.ExceptionType = "java.lang.OutOfMemoryError"
	stack := unwind.Walk(s.image, t.Registers())
	s.faulting = s.describe(t, stack)
	s.addLanguages(s.faulting, t, stack)
}

var graveSignals = signals.SetOf(unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGABRT)

func (s *Snapshot) addFault(t *process.Thread, history []Delivery, stack unwind.Stack) {
	// A history is short, and a handler may survive many faults of its own, as the JVM's does.
	first, stack := s.firstSignal(append(s.image.deliveriesOn(stack, t), history...), stack)
	s.setFault(t, first, stack)
}

func (s *Snapshot) setFault(t *process.Thread, first Delivery, stack unwind.Stack) {
	if first.Signal.GetNumber() == int32(unix.SIGTRAP) && first.Signal.GetCode() == signals.SIKernel {
		stack.Frames[0].ReturnAddress = true // int3 has already run
	}
	if s.image.isDroppedAbort(first.Signal, t.OwnPID, stack) {
		first.Signal = &events.Signal{Number: int32(unix.SIGABRT), Code: signals.SITkill, SenderPid: t.OwnPID}
	}
	o := s.Occurrence
	s.faulting = s.describe(t, stack)
	o.Signal = first.Signal
	o.Registers = x86.Named(&first.Regs)
	if m := s.image.Mappings.At(addr.Runtime(o.Signal.GetAddress())); m != nil && signals.HasDataAddress(o.Signal) {
		o.Region = &events.Region{Start: uint64(m.Start), End: uint64(m.End), Permissions: m.Permissions, Path: m.Path}
	}
	if o.Cause = s.image.cause(o.Signal, t.OwnPID, stack); o.Cause == events.Cause_CAUSE_ABORT {
		s.image.readLastWords(o, &first.Regs, stack)
	}
	if o.Cause != events.Cause_CAUSE_STACK_OVERFLOW {
		s.addTailCalls(&first.Regs)
	}
	if o.Cause == events.Cause_CAUSE_NULL_DEREFERENCE {
		s.traceNull(stack)
	}
	if o.Cause == events.Cause_CAUSE_NULL_CALL {
		s.checkNullCall(&first.Regs, stack)
	}
	s.raised = o.Cause == events.Cause_CAUSE_RAISED_SIGNAL || o.Cause == events.Cause_CAUSE_ABORT && s.image.bypassedAbort(stack)
	native := slices.Clone(s.faulting.Frames)
	s.addLanguages(s.faulting, t, stack)
	s.noteWait(t, s.faulting)
	if s.Options.Variables {
		s.Guard(func() { s.keepVariables(t, &first.Regs, native, stack) })
	}
}

// MerelyRaised reports whether the process did nothing but send itself the signal.
func (s *Snapshot) MerelyRaised() bool { return s.raised }

// firstSignal sees through a handler that ends the process by raising a signal,
// which has no address. An earlier signal is the cause if the place that it
// interrupted is still on the stack; one that was handled and left is not.
func (s *Snapshot) firstSignal(history []Delivery, stack unwind.Stack) (Delivery, unwind.Stack) {
	last := history[len(history)-1]
	earlier := history[:len(history)-1]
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
		return earlier[n-1], unwind.Walk(s.image, process.UnwindRegisters(&earlier[n-1].Regs))
	}
	return last, stack
}

func (s *Snapshot) describe(t *process.Thread, stack unwind.Stack) *events.Stack {
	described := &events.Stack{Thread: &events.Thread{Id: t.ID, Name: t.Name}, End: stack.End}
	for i := range stack.Frames {
		described.Frames = append(described.Frames, s.describeFrame(&stack.Frames[i]))
	}
	return described
}

func (s *Snapshot) describeFrame(f *unwind.Frame) *events.Frame {
	frame := &events.Frame{
		RuntimeAddress: uint64(f.PC), ReturnAddress: f.ReturnAddress, FoundBy: f.FoundBy, FunctionAddress: uint64(f.Function),
		SignalTrampoline: f.SignalTrampoline, OmittedAfter: uint32(f.OmittedAfter),
	}
	// A jump into a module's data is in none of its functions.
	if m := s.image.ModuleAt(f.Site()); m != nil && s.image.Executable(f.Site()) {
		s.image.Prepare(m)
		frame.Module = m.Name()
		frame.ModuleId = string(m.ID())
		frame.Address = uint64(m.Bias.ELF(f.PC))
	}
	return frame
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
	s.Occurrence.Diagnostics = s.image.Notes
}

func (s *Snapshot) assemble() {
	o, im := s.Occurrence, s.image
	slices.SortFunc(s.others, func(a, b *events.Stack) int { return cmp.Compare(a.GetThread().GetId(), b.GetThread().GetId()) })
	o.Stacks = slices.Concat(s.others, s.goroutines)
	if s.faulting != nil {
		o.Stacks = slices.Insert(o.Stacks, 0, s.faulting)
	} else if len(o.Stacks) > 1 && o.Signal != nil {
		s.Note("it is not known which thread took the signal")
	}
	s.findDeadlock()
	if m := im.ModuleAt(addr.Runtime(o.Signal.GetAddress())); m != nil && signals.HasDataAddress(o.Signal) {
		im.Prepare(m)
	}
	for _, m := range im.Modules {
		if m.First.Path == o.GetProcess().GetExecutable() {
			im.Prepare(m) // its ID is the default release
		}
		o.Modules = append(o.Modules, m.Describe(m.Bias))
	}
}

// Uploads lists the files that the occurrence needs. They can be opened until Close.
func (s *Snapshot) Uploads() (uploads []objfile.Upload) {
	used := occurrence.UsedModules(s.Occurrence)
	for _, m := range s.image.Modules {
		if slices.Contains(used, m.ID()) {
			uploads = append(uploads, m.Uploads()...)
		}
	}
	return uploads
}

// Close releases the modules' files.
func (s *Snapshot) Close() { s.image.Close() }
