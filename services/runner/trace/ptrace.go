package trace

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

const traceOptions = unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT | unix.PTRACE_O_TRACESYSGOOD

// threadID is a thread that we may trace.
type threadID procfs.ID

type threadStatus struct{ procfs.Status }

func (s threadStatus) process() threadID { return threadID(s.Process) }

func (t threadID) status() threadStatus        { return threadStatus{procfs.ID(t).Status()} }
func (t threadID) name() string                { return procfs.ID(t).Name() }
func (t threadID) executable() string          { return procfs.ID(t).Executable() }
func (t threadID) procPath(name string) string { return procfs.ID(t).Path(name) }

// syscallStop is the stop signal of a system call's entry or exit.
const syscallStop = unix.SIGTRAP | 0x80

// onOwnThread runs f on a thread that ends with it. All requests for a tracee
// must come from one thread, and its end lets the remaining tracees go.
func onOwnThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// Go never ends the first thread. While we hold it, the next try gets another.
		onOwnThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}

// wait returns the next change among this thread's children and tracees.
func wait(who threadID, options int) (threadID, unix.WaitStatus, error) {
	var status unix.WaitStatus
	for {
		id, err := unix.Wait4(int(who), &status, options|unix.WALL|unix.WNOTHREAD, nil)
		if !errors.Is(err, unix.EINTR) {
			return threadID(id), status, err
		}
	}
}

// stopOf splits a stop's status. event is 0 for the delivery of a signal.
func stopOf(status unix.WaitStatus) (sig syscall.Signal, event int) {
	return syscall.Signal(status >> 8 & 0xff), int(status >> 16)
}

func isStopped(status unix.WaitStatus) bool { return status&0xff == 0x7f }

func (t threadID) request(request int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// resume fails only if the thread was killed meanwhile, which wait then reports.
func (t threadID) resume(request int, sig syscall.Signal) { _ = t.request(request, uintptr(sig)) }

func (t threadID) signal(sig syscall.Signal) { _ = unix.Kill(int(t), sig) } // likewise

func (t threadID) setSignalMask(mask signals.Set) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SETSIGMASK, uintptr(t), unsafe.Sizeof(mask), uintptr(unsafe.Pointer(&mask)), 0, 0)
}

// signalMask returns the full set if the thread is gone.
func (t threadID) signalMask() signals.Set {
	mask := ^signals.Set(0)
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGMASK, uintptr(t), unsafe.Sizeof(mask), uintptr(unsafe.Pointer(&mask)), 0, 0)
	return mask
}

func (t threadID) siginfo() (*events.Signal, bool) {
	var info [signals.InfoSize]byte
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(t), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	return signals.Parse(&info), errno == 0
}

func (t threadID) registers() (regs unix.PtraceRegs, ok bool) {
	ok = unix.PtraceGetRegs(int(t), &regs) == nil
	return regs, ok
}

func (t threadID) setRegisters(regs *unix.PtraceRegs) { _ = unix.PtraceSetRegs(int(t), regs) } // as resume

func (t threadID) eventMessage() uint {
	message, _ := unix.PtraceGetEventMsg(int(t))
	return message
}
