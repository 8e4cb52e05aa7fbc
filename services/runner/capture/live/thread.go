package live

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/procfs"
)

type thread struct {
	process.Thread
	// call and turns are what the last look found: where it sleeps, and how often it has had a processor.
	call  procfs.Call
	turns uint64
	// isStuck says that the kernel keeps it, so that it would not stop.
	isStuck bool
	// isSpared says that it is read as it sleeps.
	isSpared bool
}

func (t *thread) readSleep() (call procfs.Call, turns uint64, isAsleep bool) {
	if f, err := procfs.ID(t.ID).OpenFile("schedstat"); err == nil {
		schedule, _ := f.Schedule() // without it, the call alone shows a move
		turns = schedule.Turns
		f.Close()
	}
	if f, err := procfs.ID(t.ID).OpenFile("syscall"); err == nil {
		call, isAsleep, _ = f.Call()
		f.Close()
	}
	return call, turns, isAsleep && call.SP != 0
}

// look reports whether it is asleep.
func (t *thread) look() (isAsleep bool) {
	t.call, t.turns, isAsleep = t.readSleep()
	return isAsleep
}

func (t *thread) hasNotMoved() bool {
	call, turns, isAsleep := t.readSleep()
	return isAsleep && call == t.call && turns == t.turns
}

// asleep returns the thread with the registers that the last look has shown.
func (t *thread) asleep() *process.Thread {
	arguments := t.call.Arguments
	unfinished := -int64(unix.ENOSYS) // the result that each call has until it returns
	t.IsAsleep = true
	t.Regs = unix.PtraceRegs{
		Rip: uint64(t.call.PC), Rsp: uint64(t.call.SP), Orig_rax: uint64(t.call.Number), Rax: uint64(unfinished),
		Rdi: arguments[0], Rsi: arguments[1], Rdx: arguments[2], R10: arguments[3], R8: arguments[4], R9: arguments[5],
	}
	return &t.Thread
}

// exactlyRestarted are the calls that the kernel goes on with after a stop, time-out included.
var exactlyRestarted = []int64{
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_SELECT, unix.SYS_PSELECT6,
	unix.SYS_WAIT4, unix.SYS_WAITID, unix.SYS_PAUSE, unix.SYS_RT_SIGSUSPEND, unix.SYS_RESTART_SYSCALL,
}

func (t *thread) beginsAgainUnnoticed() bool { return slices.Contains(exactlyRestarted, t.call.Number) }

func (t *thread) isAtPipe() bool {
	if t.Regs.Orig_rax != unix.SYS_READ && t.Regs.Orig_rax != unix.SYS_WRITE {
		return false
	}
	info, err := os.Stat(procfs.ID(t.ID).Path(fmt.Sprint("fd/", int32(t.Regs.Rdi))))
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}
