package tracer

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
)

// The shell waits for us, not for the program, so we stop when the program
// does. But a stopped tracer cannot let its tracee go on. If the program alone
// is continued or killed meanwhile, a helper process notices, and continues us.

const (
	// stopGrace lets the program's other processes handle the signal first, as
	// an editor under a script does to restore the terminal.
	stopGrace  = 50 * time.Millisecond
	pollPeriod = 2 * time.Millisecond

	wakerName   = "stackyard-waker"
	wakerPeriod = 50 * time.Millisecond
)

func (t threadID) staysStopped() bool {
	status := t.status()
	return (status.State == 't' || status.State == 'T') && status.Pending&signals.SetOf(unix.SIGCONT, unix.SIGKILL) == 0
}

// followStop is called while the main process has stopped and no tracee needs us.
func (s *supervisor) followStop() {
	if time.Since(s.stoppedAt) < stopGrace {
		time.Sleep(pollPeriod)
		return
	}
	sig := s.stoppedBy
	s.stoppedBy = 0
	// Processes that were not asked to stop still need their tracer. One of them may be what continues the program.
	// A time-out needs us too, unless a person has stopped the job.
	if asked := s.relay.askedToStop.Swap(false); !s.main.staysStopped() || !asked && (s.othersRun() || s.Timeout != 0) {
		return
	}
	waker, err := syscall.ForkExec("/proc/self/exe", []string{wakerName, strconv.Itoa(int(s.main))}, &syscall.ProcAttr{
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return
	}
	s.relay.ownsContinue.Store(true)
	raiseByDefault(sig)
	threadID(waker).signal(unix.SIGKILL)
	_, _, _ = wait(threadID(waker), 0)
	if s.main.staysStopped() {
		s.main.signal(unix.SIGCONT)
	}
}

func (s *supervisor) othersRun() bool {
	for id, t := range s.threads {
		if !t.listening && id.status().process() != s.main {
			return true
		}
	}
	return false
}

// raiseByDefault takes the program's signal as the program did, so that the shell
// sees the same.
func raiseByDefault(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	saved := swapAction(sig, &signalAction{}) // fails for SIGSTOP, which needs none
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
	swapAction(sig, &saved)
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// PassOnInterrupt does not return if Ctrl-C ended the program. A shell leaves
// a loop or a script only for a job that died of SIGINT, not for one that exited.
func (e Exit) PassOnInterrupt() {
	if e.Signaled() && e.Signal() == unix.SIGINT && (e.wasGroupInterrupted || inForeground()) {
		raiseByDefault(unix.SIGINT)
	}
}

// ServeAsHelper does not return if Run started this process as its helper.
func ServeAsHelper() {
	if len(os.Args) != 2 || os.Args[0] != wakerName {
		return
	}
	program, _ := strconv.Atoi(os.Args[1])
	for parent := threadID(os.Getppid()); ; time.Sleep(wakerPeriod) {
		if !threadID(program).staysStopped() && parent.status().State == 'T' {
			parent.signal(unix.SIGCONT)
		}
	}
}
