package trace

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

// maxStopDelay is how long a thread may take to get a processor, and stop.
const maxStopDelay = 5 * time.Second

// CatchAbort takes the stack of an untraced thread, such as a sanitized
// program's, that is waiting to send itself a deadly SIGABRT. proceed lets it
// do that. ended is called before the process dies, unless its own tracer will see it.
func CatchAbort(thread procfs.ID, proceed func(), ended func(End)) {
	id := threadID(thread)
	status := id.status()
	if (status.Caught | status.Ignored).Has(unix.SIGABRT) {
		return
	}
	// The end of this thread lets the tracee go.
	onOwnThread(func() {
		if id.request(unix.PTRACE_SEIZE, 0) != nil || id.request(unix.PTRACE_INTERRUPT, 0) != nil {
			return
		}
		proceed()
		// A wait could lose the stop to the thread that is the program's parent.
		regs, stopped := id.registers()
		for begun := time.Now(); !stopped && time.Since(begun) < maxStopDelay && id.status().State != 0; regs, stopped = id.registers() {
			time.Sleep(pollPeriod / 10)
		}
		if stopped && regs.Rax == 0 && id.status().Pending.Has(unix.SIGABRT) {
			d, own := beginDeath(id, status.process(), unix.SIGABRT), int32(status.OwnPID)
			signal := &events.Signal{Number: int32(unix.SIGABRT), Code: signals.SITkill, SenderPid: own}
			d.Guard(func() {
				d.AddFault(&snapshot.Thread{ID: int32(id), Name: id.name(), Regs: regs, OwnPID: own}, []snapshot.Delivery{{Signal: signal, Regs: regs}})
			})
			ended(End{Process: status.Process, Crash: d.finish(), Early: true})
		}
		id.resume(unix.PTRACE_DETACH, 0)
	})
}
