package snapshot

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/pkg/events"
)

// A thread that waits for a lock is in futex, with the address of one of the lock's words. The kernel does not know who
// holds it, but glibc writes that beside the word. No symbols are needed: a lock is known by the form of the call, and by the
// values of its fields. Locks that record no holder, such as Go's, Rust's and musl's default ones, stay unknown.

// The operations and flags of futex.
const (
	futexWait, futexLockPI, futexWaitBitset, futexLockPI2 = 0, 6, 9, 13
	futexPrivate, futexClock                              = 128, 256
	// The word of a robust mutex, or of one that passes on priorities, has its holder and these.
	futexWaiters, futexHolder = 0x80000000, 0x3fffffff
)

const (
	// maxThreadID is the kernel's PID_MAX_LIMIT.
	maxThreadID = 1 << 22
	// contended is the word of a plain lock for which someone waits.
	contended = 2
	// threadIDAt is where glibc's struct pthread has the kernel's ID. The struct begins with a pointer to itself.
	threadIDAt = 0x2d0
)

// wait is a thread's call of futex, for something whose holder is known.
type wait struct {
	kind    events.BlockerType
	address addr.Runtime
	// holder is an ID in the process's own PID namespace.
	holder int32
	// isTimed says that it will end by itself, and isShared that the holder may be in another process.
	isTimed, isShared bool
}

// mutex is glibc's struct __pthread_mutex_s.
type mutex struct {
	Word, Recursions uint32
	Holder           int32
	Users, Kind      uint32
	_                uint32
	Previous, Next   uint64
}

// readWriteLock is the beginning of its struct __pthread_rwlock_arch_t.
type readWriteLock struct {
	Readers, Writers, PhaseWord, WriterWord uint32
	Unused                                  uint64
	Writer                                  int32
	Shared                                  uint32
}

// streamLock is the _IO_lock_t of a FILE.
type streamLock struct {
	Word, Recursions uint32
	Holder           uint64
}

func (im image) readStruct(at addr.Runtime, into any) bool {
	_, err := binary.Decode(im.Read(at, make([]byte, binary.Size(into))), binary.LittleEndian, into)
	return err == nil
}

// threadAt returns the ID of the thread whose struct pthread lies at an address, or 0.
func (im image) threadAt(self addr.Runtime) int32 {
	if id := im.muslThreadAt(self); id != 0 {
		return id
	}
	return im.glibcThreadAt(self)
}

func (im image) glibcThreadAt(self addr.Runtime) (id int32) {
	if self == 0 || im.Pointer(self) != self || !im.readStruct(self+threadIDAt, &id) || id < 0 || id > maxThreadID {
		return 0
	}
	return id
}

// isInFutex is false for a thread that has been woken, and is about to go on.
func isInFutex(regs *unix.PtraceRegs) bool {
	return regs.Orig_rax == unix.SYS_FUTEX && int64(regs.Rax) < 0
}

// waitOf returns nil for a thread that waits for nothing with a holder.
func (im image) waitOf(regs *unix.PtraceRegs) *wait {
	if !isInFutex(regs) {
		return nil
	}
	w := &wait{kind: events.BlockerType_BLOCKER_TYPE_MUTEX, address: addr.Runtime(regs.Rdi), isTimed: regs.R10 != 0}
	w.isShared = regs.Rsi&futexPrivate == 0
	var word uint32
	if !im.readStruct(w.address, &word) {
		return nil
	}
	switch operation := uint32(regs.Rsi) &^ (futexPrivate | futexClock); {
	case operation == futexLockPI, operation == futexLockPI2:
		w.holder = int32(word & futexHolder)
	case operation != futexWait && operation != futexWaitBitset, word != uint32(regs.Rdx):
	case im.glibcThreadAt(w.address-threadIDAt) != 0:
		w.kind, w.holder = events.BlockerType_BLOCKER_TYPE_THREAD, int32(word)
	default:
		w.holder = im.holderOfMutex(w.address)
		if w.holder == 0 && operation == futexWaitBitset {
			im.findReadWriteLock(w)
		} else if w.holder == 0 {
			im.findMuslHolder(w, word)
		}
	}
	if w.holder <= 0 || w.holder > maxThreadID {
		return nil
	}
	return w
}

func (im image) holderOfMutex(at addr.Runtime) int32 {
	const (
		// kindBits are those that a mutex's kind may have, beside a priority ceiling's.
		kindBits, robust, recursive = 0x3f3, 0x10, 1
		// maxUsers allows for each thread that waits on a condition with this mutex.
		maxUsers = 1 << 20
	)
	var stream streamLock
	if im.readStruct(at, &stream) && stream.Word == contended && im.threadAt(addr.Runtime(stream.Holder)) != 0 {
		return im.threadAt(addr.Runtime(stream.Holder))
	}
	var m mutex
	switch {
	case !im.readStruct(at, &m), m.Kind&^kindBits != 0, m.Users == 0, m.Users > maxUsers:
	case m.Kind&robust != 0 && m.Word == futexWaiters|uint32(m.Holder):
		return m.Holder
	case m.Word == contended && m.Previous == 0 && m.Next == 0 && (m.Recursions == 0 || m.Kind&3 == recursive):
		return m.Holder
	}
	return 0
}

// findReadWriteLock knows one that is held for writing. Its readers are only counted.
func (im image) findReadWriteLock(w *wait) {
	const phaseWordAt, writerWordAt, writeLocked, inUse = 8, 12, 3, 3
	for _, start := range []addr.Runtime{w.address - phaseWordAt, w.address - writerWordAt} {
		var l readWriteLock
		if start%8 == 0 && im.readStruct(start, &l) && l.Readers&writeLocked == writeLocked && l.Unused == 0 && l.Shared <= 1 &&
			l.PhaseWord|2 == inUse && l.WriterWord|2 == inUse {
			w.kind, w.address, w.holder = events.BlockerType_BLOCKER_TYPE_READ_WRITE_LOCK, start, l.Writer
		}
	}
}
