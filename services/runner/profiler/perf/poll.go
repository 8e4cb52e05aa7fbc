package perf

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Go takes each system call for a short one. Its monitor thread then wakes every 20 µs, some sixty times, before it concludes
// that the call blocks. After each sample that cost twice what the sample did. So the waits for samples tell the runtime that they
// will block. It has no public call for that, but keeps these two for the programs that use them.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// poll is ppoll, and reports whether a descriptor is ready. With a lookout, it waits on while that finds no work and the first
// descriptor is not ready. Between the runtime's two calls, the stack must not grow.
//
//go:nosplit
//go:norace
func poll(fds []unix.PollFd, timeout *unix.Timespec, l *lookout) (ready bool) {
	first := unsafe.SliceData(fds)
	entersyscallblock()
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL,
			uintptr(unsafe.Pointer(first)), uintptr(len(fds)), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
		ready = errno == 0 && n > 0
		if !ready || l == nil || first.Revents != 0 || l.findsWork() {
			break
		}
	}
	exitsyscall()
	return ready
}
