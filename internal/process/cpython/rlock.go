package cpython

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/language"
)

// An RLock records the thread that holds it, which a plain Lock does not. A thread that waits for one sleeps on a semaphore:
//
//   - Up to 3.13, the RLock points to that semaphore. Nothing points back, but the method that waits has kept its `self`
//     in a register or on the stack.
//   - From 3.14, the semaphore is the thread's own, and the word before it points to the RLock's mutex.

// The fields of an RLock, in both forms, and that of a type which has its base.
const (
	rlockReferences language.Offset = 0
	rlockLock       language.Offset = 16
	rlockOwner      language.Offset = 24
	baseOfType      language.Offset = 256
)

const (
	// waitingFrames is more stack than the calls from the method down to the kernel take.
	waitingFrames = 1024
	maxSubclasses = 8
)

// Locks makes a reader a language.LockReader.
func (*reader) Locks(space process.Space) language.LockFinder {
	return func(t language.Waiter) *language.Lock {
		if t.Futex == 0 {
			return nil
		}
		at := awaitedRLock(space, t)
		if at == 0 {
			return nil
		}
		return &language.Lock{Address: at, HolderSelf: space.Pointer(language.Plus(at, rlockOwner)), IsTimed: t.IsTimed}
	}
}

func awaitedRLock(space process.Space, t language.Waiter) addr.Runtime {
	sp := addr.Runtime(t.Regs.Rsp)
	if isOnStack := t.Futex-sp < waitingFrames; isOnStack {
		if object := language.Plus(space.Pointer(t.Futex-8), -rlockLock); isRLock(space, object) {
			return object
		}
		return 0
	}
	words := []uint64{t.Regs.Rbx, t.Regs.Rbp, t.Regs.R12, t.Regs.R13, t.Regs.R14, t.Regs.R15}
	for at := sp; at < sp+waitingFrames; at += 8 {
		words = append(words, uint64(space.Pointer(at)))
	}
	for _, word := range words {
		if object := addr.Runtime(word); space.Pointer(language.Plus(object, rlockLock)) == t.Futex && isRLock(space, object) {
			return object
		}
	}
	return 0
}

// isRLock is false for one that has been freed, whose first word is then a pointer or 0.
func isRLock(space process.Space, object addr.Runtime) bool {
	const name = "_thread.RLock"
	m := language.Memory{Space: space}
	if references := m.Word(object, rlockReferences); references == 0 || references >= 1<<20 {
		return false
	}
	class := m.Pointer(object, objectType)
	for i := 0; i < maxSubclasses && !m.IsUnsound; i++ {
		if m.Text(m.Pointer(class, typeName), len(name)+1) == name {
			return true
		}
		class = m.Pointer(class, baseOfType)
	}
	return false
}
