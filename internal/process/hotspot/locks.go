package hotspot

import (
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/language"
)

// A thread that waits to enter a `synchronized` block points to the monitor, and that to its owner. One that waits for a lock of
// java.util.concurrent is parked: its Thread object has the lock as its blocker, and the lock has its owner's Thread object.

const (
	maxThreads = 1 << 16
	// anonymousOwner stands in a monitor that was made while its object was locked in a lighter way.
	anonymousOwner = 1
	// maxLockStack is how many objects a thread holds in that way.
	maxLockStack = 8
)

// javaThread is what the JVM keeps of one.
type javaThread struct {
	at addr.Runtime
	// id is the kernel's, and token what a monitor has as its owner.
	id     int32
	token  uint64
	stack  span
	object addr.Runtime
}

// lockWalk reads the locks of a JVM that stands still.
type lockWalk struct {
	*walk
	*tables
	objects objectLayout
	threads []*javaThread
	byID    map[int32]*javaThread
}

// Locks makes a reader a language.LockReader.
func (r *reader) Locks(space process.Space) language.LockFinder {
	started := r.begin(space)
	if started == nil {
		return nil
	}
	w := &lockWalk{walk: started, tables: new(*r.vm.tables), byID: map[int32]*javaThread{}}
	w.objects = w.readObjectLayout(w.tables)
	w.readThreads()
	if w.IsUnsound || w.isIncomplete {
		return nil
	}
	return w.find
}

func (w *lockWalk) readThreads() {
	list := w.Pointer(w.statics["ThreadsSMRSupport._java_thread_list"], 0)
	array := w.Pointer(list, w.of("ThreadsList._threads"))
	for i := 0; i < min(w.Int32(list, w.of("ThreadsList._length")), maxThreads) && !w.IsUnsound; i++ {
		at := w.Pointer(array, offset(8*i))
		t := &javaThread{at: at, token: uint64(at)}
		t.id = int32(w.Int32(w.Pointer(at, w.of("JavaThread._osthread", "Thread._osthread")), w.of("OSThread._thread_id")))
		t.stack.end = w.Pointer(at, w.of("JavaThread._stack_base"))
		t.stack.start = t.stack.end - w.Pointer(at, w.of("JavaThread._stack_size"))
		t.object = w.resolve(w.Pointer(at, w.of("JavaThread._threadObj")))
		if id, has := w.offsets["JavaThread._monitor_owner_id"]; has {
			t.token = w.Word(at, id)
		}
		w.threads = append(w.threads, t)
		w.byID[t.id] = t
	}
}

// resolve returns the object of a handle, or 0. A thread that is starting has no handle yet.
func (w *lockWalk) resolve(handle addr.Runtime) addr.Runtime {
	return w.objects.uncoloured(w.Space.Pointer(handle))
}

func (w *lockWalk) find(waiter language.Waiter) *language.Lock {
	t := w.byID[waiter.OwnID]
	if t == nil {
		return nil
	}
	var lock language.Lock
	var isOwner func(*javaThread) bool
	isSound := w.Try(func() {
		// The JVM wakes such a thread now and then, which does not end its wait.
		if monitor := w.Pointer(t.at, w.of("JavaThread._current_pending_monitor")); monitor != 0 {
			lock = language.Lock{Address: monitor, IsMonitor: true}
			isOwner = w.ownerOfMonitor(monitor)
		} else if waiter.Futex != 0 {
			lock = language.Lock{Address: w.reference(&w.objects, t.object, "java/lang/Thread", "parkBlocker"), IsTimed: waiter.IsTimed}
			owner := w.reference(&w.objects, lock.Address, "java/util/concurrent/locks/AbstractOwnableSynchronizer", "exclusiveOwnerThread")
			isOwner = func(other *javaThread) bool { return owner != 0 && other.object == owner }
		}
	})
	if !isSound || w.isIncomplete || lock.Address == 0 {
		return nil
	}
	// These locks are reentrant, so a thread that seems to wait for its own has just got it.
	i := slices.IndexFunc(w.threads, isOwner)
	if i < 0 || w.threads[i] == t {
		return nil
	}
	lock.HolderID = w.threads[i].id
	return &lock
}

func (w *lockWalk) ownerOfMonitor(monitor addr.Runtime) func(*javaThread) bool {
	owner := w.Word(monitor, w.of("ObjectMonitor._owner"))
	// The oldest way to lock lightly leaves an address on the owner's stack, which is the monitor's owner up to Java 21.
	onStack := addr.Runtime(owner)
	if field, has := w.offsets["ObjectMonitor._stack_locker"]; has {
		onStack = w.Pointer(monitor, field)
	}
	object := w.resolve(w.Pointer(monitor, w.of("ObjectMonitor._object")))
	return func(t *javaThread) bool {
		return owner != 0 && (t.token == owner || t.stack.contains(onStack) || owner == anonymousOwner && w.isOnLockStack(t, object))
	}
}

func (w *lockWalk) isOnLockStack(t *javaThread, object addr.Runtime) bool {
	stack, has := w.offsets["JavaThread._lock_stack"]
	if !has {
		return false
	}
	// The top counts from the start of the thread's structure.
	first := stack + w.of("LockStack._base[0]")
	top := min(offset(w.Int32(t.at, stack+w.of("LockStack._top"))), first+8*maxLockStack)
	for entry := first; entry < top; entry += 8 {
		if w.Pointer(t.at, entry) == object {
			return true
		}
	}
	return false
}
