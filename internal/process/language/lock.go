package language

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process"
)

// LockReader is a Reader whose runtime has locks that record their holders.
type LockReader interface {
	// Locks is called while the process stands still. Its result, which may be nil, is valid for as long as that lasts.
	Locks(process.Space) LockFinder
}

// LockFinder returns the lock for which a thread waits, or nil.
type LockFinder func(Waiter) *Lock

// Waiter is a thread that may wait for a lock.
type Waiter struct {
	*process.Thread
	// Futex is the word on which it sleeps, or 0. IsTimed says that this sleep will end by itself.
	Futex   addr.Runtime
	IsTimed bool
}

// Lock is one that another thread holds.
type Lock struct {
	Address addr.Runtime
	// The holder is known by its ID in the process's own PID namespace, or else by its thread pointer.
	HolderID   int32
	HolderSelf addr.Runtime
	// IsMonitor tells that of a Java object. IsTimed says that the wait for it will end by itself.
	IsMonitor, IsTimed bool
}
