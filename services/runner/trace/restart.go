package trace

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"
)

// A traced thread is woken even for a signal that it ignores. Most system calls
// then restart by themselves, but epoll_wait and a few others return EINTR,
// which the program would never have seen. Those are restarted here.
//
// A restart would wait its whole time-out again, and so never time out under a
// stream of signals. When the call began is unknown, so the time-out counts
// from the first interruption, and the thread is followed until the call ends.

const (
	errInterrupted = -int64(unix.EINTR)
	// errRestartNoHandler is the kernel's ERESTARTNOHAND: restart, unless a
	// handler runs first, in which case the result is EINTR.
	errRestartNoHandler = -514
	// errRestart and errRestartAlways are ERESTARTSYS, which a handler without SA_RESTART turns into EINTR, and ERESTARTNOINTR.
	errRestart, errRestartAlways = -512, -513
	// errAtEntry is what rax holds when a system call is entered.
	errAtEntry = -int64(unix.ENOSYS)
)

// restart is a system call that has been restarted. The zero value is none.
type restart struct {
	active bool
	// call and pc identify it.
	call, pc uint64
	// deadline is zero if it has no time-out that we know of.
	deadline time.Time
	// r10 is the program's own value, while ours stands in for it.
	r10     uint64
	entered bool
}

func wasInterrupted(regs *unix.PtraceRegs) bool {
	return int64(regs.Orig_rax) >= 0 && (int64(regs.Rax) == errInterrupted || int64(regs.Rax) == errRestartNoHandler)
}

func (r *restart) resumption() int {
	if r.active {
		return unix.PTRACE_SYSCALL
	}
	return unix.PTRACE_CONT
}

func (r *restart) is(regs *unix.PtraceRegs) bool {
	return r.active && r.call == regs.Orig_rax && r.pc == regs.Rip
}

func (r *restart) undoInterruption(id threadID, regs *unix.PtraceRegs) {
	// close has released its descriptor even when it says EINTR.
	if int64(regs.Orig_rax) < 0 || int64(regs.Rax) != errInterrupted || regs.Orig_rax == unix.SYS_CLOSE {
		return
	}
	timeout, result, timed := timeoutOf(id, regs)
	if !r.is(regs) {
		if *r = (restart{active: true, call: regs.Orig_rax, pc: regs.Rip}); timed {
			r.deadline = time.Now().Add(timeout)
		}
	} else if timed && time.Now().After(r.deadline) {
		*r, regs.Rax = restart{}, uint64(result)
		id.setRegisters(regs)
		return
	}
	result = errRestartNoHandler
	regs.Rax = uint64(result)
	id.setRegisters(regs)
}

// restartTappedWrite keeps a write to stderr from failing because a signal came while it waited for the tap.
func restartTappedWrite(id threadID, regs *unix.PtraceRegs) {
	if result := int64(errRestartAlways); (regs.Orig_rax == unix.SYS_WRITE || regs.Orig_rax == unix.SYS_WRITEV) && int32(regs.Rdi) == 2 && int64(regs.Rax) == errRestart {
		regs.Rax = uint64(result)
		id.setRegisters(regs)
	}
}

// abandon stops following the call.
func (r *restart) abandon() { *r = restart{} }

// atSyscall shortens the time-out as the restarted call is entered, and restores it at its exit.
func (r *restart) atSyscall(id threadID) {
	regs, ok := id.registers()
	if !ok || !r.is(&regs) {
		r.abandon()
		return
	}
	if r.entered = !r.entered && int64(regs.Rax) == errAtEntry; r.entered {
		r.r10 = regs.R10
		if takesMilliseconds(regs.Orig_rax) && !r.deadline.IsZero() {
			regs.R10 = uint64(max(0, time.Until(r.deadline)+time.Millisecond-1).Milliseconds())
		}
	} else if regs.R10 = r.r10; int64(regs.Rax) != errInterrupted {
		r.abandon()
	}
	id.setRegisters(&regs)
}

func takesMilliseconds(call uint64) bool {
	return call == unix.SYS_EPOLL_WAIT || call == unix.SYS_EPOLL_PWAIT
}

// timeoutOf returns a call's time-out, and its result when that has passed.
func timeoutOf(id threadID, regs *unix.PtraceRegs) (timeout time.Duration, result int64, ok bool) {
	var timespec uint64
	switch regs.Orig_rax {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT:
		return time.Duration(int32(regs.R10)) * time.Millisecond, 0, int32(regs.R10) >= 0
	case unix.SYS_EPOLL_PWAIT2:
		timespec = regs.R10
	case unix.SYS_IO_GETEVENTS:
		timespec = regs.R8
	case unix.SYS_RT_SIGTIMEDWAIT:
		timespec, result = regs.Rdx, -int64(unix.EAGAIN)
	case unix.SYS_SEMTIMEDOP:
		timespec, result = regs.R10, -int64(unix.EAGAIN)
	}
	var value [16]byte
	if _, err := unix.PtracePeekData(int(id), uintptr(timespec), value[:]); timespec == 0 || err != nil {
		return 0, 0, false
	}
	const century = 100 * 365 * 24 * 3600
	seconds, nanoseconds := min(binary.LittleEndian.Uint64(value[:]), century), binary.LittleEndian.Uint64(value[8:])
	return time.Duration(seconds)*time.Second + time.Duration(nanoseconds), result, true
}
