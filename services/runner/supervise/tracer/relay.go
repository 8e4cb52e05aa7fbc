package tracer

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
)

var (
	// Those that cannot be caught, concern only us, or belong to the Go runtime or a C library.
	notRelayed = signals.SetOf(unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, 32, 33)
	// Those that our own writes raise. They are caught, so that they do not end us.
	selfInflicted = signals.SetOf(unix.SIGPIPE, unix.SIGXFSZ)
	fromTerminal  = signals.SetOf(unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGWINCH)
	stopSignals   = signals.SetOf(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	endingSignals = signals.SetOf(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM)
)

// endingGrace is several times what a first report takes.
const endingGrace = 2 * time.Second

// relay passes the signals that are sent to us on to the program.
//
// A signal to our process group, such as Ctrl-C, reaches the program by itself,
// and must not reach it twice. Nothing in a signal says whom else it was sent
// to. So a witness waits in the group: a process that never runs, and whose
// pending signals are therefore those of the group.
type relay struct {
	received chan os.Signal
	ignored  signals.Set
	quit     chan struct{}
	running  sync.WaitGroup
	ended    atomic.Bool
	// askedToStop says that a stop signal has come since we last stopped.
	askedToStop atomic.Bool
	// ownsContinue says that the next SIGCONT ends our own stop, and is dealt with there.
	ownsContinue atomic.Bool
	// wasGroupInterrupted says that a SIGINT has gone to our whole process group, and so to any script that we are a part of.
	wasGroupInterrupted atomic.Bool
	// afterEnd takes the signals that come once the program has ended.
	afterEnd func(sig syscall.Signal, toGroup bool)
}

// newRelay catches signals from now on, but leaves ignored ones for the program to inherit.
func newRelay(ignored signals.Set, afterEnd func(sig syscall.Signal, toGroup bool)) *relay {
	r := &relay{received: make(chan os.Signal, 64), ignored: ignored, quit: make(chan struct{}), afterEnd: afterEnd}
	signal.Notify(r.received, (^ignored &^ notRelayed).List()...)
	if ignored != 0 {
		signal.Ignore(ignored.List()...)
	}
	return r
}

func (r *relay) start(program threadID) {
	// The program may yet handle what it inherited as ignored. And with SIGCHLD
	// ignored, the kernel would discard an untraced child's exit status.
	if r.ignored != 0 {
		signal.Notify(r.received, r.ignored.List()...)
	}
	r.running.Go(func() { onOwnThread(func() { r.forward(program) }) })
}

func (r *relay) forward(program threadID) {
	witness := startWitness()
	defer witness.dismiss()
	for {
		select {
		case <-r.quit:
			if witness != 0 && witness.saw(unix.SIGINT) { // the program may have died of it before we were told
				r.wasGroupInterrupted.Store(true)
			}
			return
		case received := <-r.received:
			sig := received.(syscall.Signal)
			if stopSignals.Has(sig) {
				r.askedToStop.Store(true)
			}
			group, _ := unix.Getpgid(int(program))
			toGroup := witness.saw(sig)
			if toGroup && sig == unix.SIGINT {
				r.wasGroupInterrupted.Store(true)
			}
			if sig == unix.SIGCONT && r.ownsContinue.Swap(false) || (notRelayed | selfInflicted).Has(sig) {
				continue
			}
			if r.ended.Load() {
				r.afterEnd(sig, toGroup)
			} else if !toGroup || group != unix.Getpgrp() {
				program.signal(sig)
			}
		}
	}
}

// programEnded keeps signals from whoever gets its ID next.
func (r *relay) programEnded() { r.ended.Store(true) }

// close ends the relaying. Signals stay caught, which for most is what Go does with them anyway.
// A closed stderr must not change the exit status.
func (r *relay) close() {
	close(r.quit)
	r.running.Wait()
	signal.Ignore((r.ignored&^signals.SetOf(unix.SIGCHLD) | stopSignals | signals.SetOf(unix.SIGPIPE)).List()...)
	for len(r.received) > 0 {
		<-r.received // those were meant for the program
	}
	go r.endWhenAsked()
}

// endWhenAsked lets a signal end us, but not at once: a crash may have yet to be saved and shown. A second one does not wait.
func (r *relay) endWhenAsked() {
	for received := range r.received {
		if sig := received.(syscall.Signal); endingSignals.Has(sig) {
			signal.Reset((endingSignals &^ r.ignored).List()...)
			time.Sleep(endingGrace)
			threadID(os.Getpid()).signal(sig)
		}
	}
}

// witness is 0 where ptrace is denied.
type witness threadID

func startWitness() witness {
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"signal-witness"}, &syscall.ProcAttr{
		Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return 0
	}
	_, _, _ = wait(threadID(pid), 0) // for its stop at exec
	threadID(pid).setSignalMask(0)
	return witness(pid)
}

// saw reports whether sig went to the whole group, and forgets that it did.
func (w witness) saw(sig syscall.Signal) bool {
	id := threadID(w)
	if id == 0 {
		// Guess: the terminal sends these to its foreground group.
		return fromTerminal.Has(sig) && inForeground()
	}
	if !id.status().Pending.Has(sig) {
		return false
	}
	// Resumed with a signal pending, it takes that and stops again before it runs.
	id.setSignalMask(^signals.SetOf(sig))
	id.resume(unix.PTRACE_CONT, 0)
	_, _, _ = wait(id, 0)
	return true
}

func (w witness) dismiss() {
	if id := threadID(w); id != 0 {
		id.signal(unix.SIGKILL)
		_, _, _ = wait(id, 0)
	}
}
