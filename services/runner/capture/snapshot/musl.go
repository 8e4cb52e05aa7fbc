package snapshot

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/pkg/events"
)

// musl puts the holder into the word itself, for a FILE and for each kind of mutex but the default one.

// muslMutex is its pthread_mutex_t.
type muslMutex struct {
	Kind, Word, Waiters uint32
	_                   [3]uint32
	// These link the mutexes that a thread holds. Each points to the Next of another.
	Previous, Next uint64
}

// findMuslHolder takes the word on which a thread sleeps.
func (im image) findMuslHolder(w *wait, word uint32) {
	const wordAt, nextAt = 4, 32
	start := w.address - wordAt
	var m muslMutex
	switch {
	case word&futexWaiters != 0 && im.readStruct(start, &m) && m.Waiters > 0 && im.Pointer(addr.Runtime(m.Previous)) == start+nextAt:
		w.address = start
		w.holder = int32(word & futexHolder)
	case im.isMuslStreamLock(w.address, word):
		w.holder = int32(word & futexHolder)
	default:
		// pthread_join sleeps on the thread's state, which follows its ID and its errno.
		if id := im.muslThreadAt(w.address - muslThreadIDAt - 8); id != 0 {
			w.kind = events.BlockerType_BLOCKER_TYPE_THREAD
			w.holder = id
		}
	}
}

// isMuslStreamLock knows a FILE by its function that closes it, and by a field that is always 0.
func (im image) isMuslStreamLock(at addr.Runtime, word uint32) bool {
	const hasWaiters, closeAt, zeroAt, wordAt = 0x40000000, 24, 48, 140
	file := at - wordAt
	return word&^futexHolder == hasWaiters && file%8 == 0 && im.Executable(im.Pointer(file+closeAt)) && im.Pointer(file+zeroAt) == 0
}

// muslThreadIDAt is where the struct pthread of musl 1.2 has the kernel's ID.
const muslThreadIDAt = 48

// muslThreadAt is threadAt for musl, whose threads are linked in a ring.
func (im image) muslThreadAt(self addr.Runtime) (id int32) {
	const previousAt, nextAt = 16, 24
	isLinked := self != 0 && im.Pointer(self) == self && im.Pointer(im.Pointer(self+nextAt)+previousAt) == self
	if !isLinked || !im.readStruct(self+muslThreadIDAt, &id) || id < 0 || id > maxThreadID {
		return 0
	}
	return id
}
