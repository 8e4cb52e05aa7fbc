package snapshot

import (
	"cmp"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/language"
	"github.com/stackyard/stackyard/pkg/events"
)

// thread is a node of the graph of waits.
type thread struct {
	stack *events.Stack
	// ownID is its ID in its own PID namespace, which is what locks hold.
	ownID int32
	wait  *wait
	// holder is nil unless it waits for one of these threads.
	holder *thread
	// isInherited says that its lock was held before the process was forked. Only the first thread can have held it, and still be here.
	isInherited bool
	// isVisited says that a search for a cycle has come here.
	isVisited bool
}

func (s *Snapshot) noteWait(t *process.Thread, stack *events.Stack) {
	s.ownPID = t.OwnPID
	noted := &thread{stack: stack, ownID: cmp.Or(t.OwnID, s.image.threadAt(addr.Runtime(t.Regs.Fs_base)), t.ID)}
	// Go makes its own calls of futex, for words that no holder lies beside.
	if code := s.image.Code(addr.Runtime(t.Regs.Rip)); code.File != nil && code.GoFunction(code.Bias.ELF(addr.Runtime(t.Regs.Rip))) == "" {
		noted.wait = s.image.waitOf(&t.Regs)
	}
	if noted.wait == nil {
		noted.wait = s.waitInLanguage(t, noted.ownID)
	}
	if noted.wait != nil {
		stack.Blocker = s.describeWait(noted.wait)
	}
	s.threads = append(s.threads, noted)
}

// waitInLanguage returns nil unless a thread waits for a lock of a language's runtime whose holder is known.
func (s *Snapshot) waitInLanguage(t *process.Thread, ownID int32) *wait {
	if s.findLock == nil {
		s.findLock = s.image.runtimes.Locks(s.image.Space)
	}
	waiter := language.Waiter{Thread: new(*t)}
	waiter.OwnID = ownID
	if isInFutex(&t.Regs) {
		waiter.Futex = addr.Runtime(t.Regs.Rdi)
		waiter.IsTimed = t.Regs.R10 != 0
	}
	lock := s.findLock(waiter)
	if lock == nil {
		return nil
	}
	w := &wait{kind: events.BlockerType_BLOCKER_TYPE_MUTEX, address: lock.Address, isTimed: lock.IsTimed}
	if lock.IsMonitor {
		w.kind = events.BlockerType_BLOCKER_TYPE_MONITOR
	}
	w.holder = cmp.Or(lock.HolderID, s.image.threadAt(lock.HolderSelf))
	// A runtime's locks are reentrant, so one that a thread holds itself is not what it waits for.
	if w.holder == 0 || w.holder == ownID {
		return nil
	}
	return w
}

func (s *Snapshot) describeWait(w *wait) *events.Blocker {
	blocker := &events.Blocker{Type: w.kind, Holder: w.holder}
	if w.kind == events.BlockerType_BLOCKER_TYPE_THREAD {
		return blocker
	}
	blocker.Address = uint64(w.address)
	if m := s.image.ModuleAt(w.address); m != nil {
		s.image.Prepare(m)
		blocker.Location = &events.Location{
			Storage: events.Storage_STORAGE_GLOBAL, Module: m.Name(), ModuleId: string(m.ID()), Address: uint64(m.Bias.ELF(w.address)),
		}
	}
	return blocker
}

// findDeadlock marks each thread that is part of one. If the process has not failed by itself, it makes the first one the cause.
func (s *Snapshot) findDeadlock() {
	slices.SortFunc(s.threads, func(a, b *thread) int { return cmp.Compare(a.ownID, b.ownID) })
	s.linkHolders()
	var deadlocks [][]*thread
	for _, t := range s.threads {
		if cycle := cycleFrom(t); cycle != nil {
			deadlocks = append(deadlocks, cycle)
		}
	}
	for _, t := range s.threads {
		if t.stack.GetBlocker().GetHolderEnded() && !t.wait.isTimed {
			deadlocks = append(deadlocks, []*thread{t})
		}
	}
	for _, t := range slices.Concat(deadlocks...) {
		t.stack.Blocker.Deadlocked = true
		t.stack.Blocker.HolderEnded = t.stack.Blocker.HolderEnded || t.isInherited
	}
	o := s.Occurrence
	// A watchdog ends a process that hangs with a signal.
	if len(deadlocks) == 0 || o.Cause != events.Cause_CAUSE_STILL_RUNNING && o.Cause != events.Cause_CAUSE_EXTERNAL_SIGNAL {
		return
	}
	o.Kind, o.Cause = events.Kind_KIND_HANG, events.Cause_CAUSE_DEADLOCK
	var stacks []*events.Stack
	for _, t := range deadlocks[0] {
		stacks = append(stacks, t.stack)
	}
	if stacks[0] != o.Stacks[0] { // what was captured of the first stack would now be taken for another's
		o.Registers, o.Memory = nil, nil
	}
	others := slices.DeleteFunc(o.Stacks, func(stack *events.Stack) bool { return slices.Contains(stacks, stack) })
	o.Stacks = slices.Concat(stacks, others)
}

func (s *Snapshot) linkHolders() {
	byID := map[int32]*thread{}
	for _, t := range s.threads {
		byID[t.ownID] = t
	}
	for _, t := range s.threads {
		if t.wait == nil {
			continue
		}
		t.holder = byID[t.wait.holder]
		switch {
		case t.holder != nil:
			t.stack.Blocker.Holder = t.holder.stack.GetThread().GetId()
		case t.wait.isShared, t.wait.kind == events.BlockerType_BLOCKER_TYPE_THREAD:
		case t.wait.holder < s.ownPID && byID[s.ownPID] != nil:
			t.holder, t.isInherited = byID[s.ownPID], true
		default:
			t.stack.Blocker.HolderEnded = true
		}
	}
}

// cycleFrom returns the threads of a cycle that one leads to, unless an earlier search has found it.
func cycleFrom(first *thread) []*thread {
	var path []*thread
	t := first
	for ; t != nil && !t.isVisited; t = t.holder {
		t.isVisited = true
		path = append(path, t)
		if t.wait == nil || t.wait.isTimed {
			return nil
		}
	}
	if start := slices.Index(path, t); start >= 0 {
		return path[start:]
	}
	return nil
}
