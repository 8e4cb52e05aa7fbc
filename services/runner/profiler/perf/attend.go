package perf

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A sample has a copy of the stack, but an interpreter's frames are on the heap, and change within microseconds. So each processor
// gets an attendant: a thread that waits there for its samples. The scheduler then puts the sampled thread
// aside for it, and that one stands still while it is read, without being stopped or signalled.

// attendantSlice is the least that Linux takes. From 6.12 on, a thread that wakes goes before one that has more of its slice left.
const attendantSlice = 100 * time.Microsecond

type attendants struct {
	// stop is a pipe, whose end wakes them all.
	stop    [2]int
	count   int
	running sync.WaitGroup
}

// Attend has handle called at once after each urgent sample, on other threads and on several at a time.
// Called again, it adds new processors.
func (s *Session) Attend(handle func()) {
	if s.attendants == nil {
		a := &attendants{}
		if unix.Pipe2(a.stop[:], unix.O_CLOEXEC) != nil {
			return // the samples are then read late, and counted so
		}
		s.attendants = a
	}
	a := s.attendants
	for _, p := range s.processors[a.count:] {
		var l *lookout
		if s.faultPeriod == 0 { // else there are rings that it does not look at
			l = &lookout{ring: p.samples[Clock], patients: &s.patients, backlog: s.backlog()}
		}
		a.running.Go(func() { a.attend(p, l, handle) })
	}
	a.count = len(s.processors)
}

// IsAttended reports whether Attend holds.
func (s *Session) IsAttended() bool { return s.attendants != nil }

// StopAttending returns once no call of handle is left.
func (s *Session) StopAttending() {
	if a := s.attendants; a != nil {
		_, _ = unix.Write(a.stop[1], []byte{0}) // an empty pipe takes that
		a.running.Wait()
		_, _ = unix.Close(a.stop[0]), unix.Close(a.stop[1])
		s.attendants = nil
	}
}

func (a *attendants) attend(p *processor, l *lookout, handle func()) {
	fds := []unix.PollFd{{Fd: int32(a.stop[0]), Events: unix.POLLIN}}
	for source, r := range p.samples {
		if r != nil && Source(source).hasWholeStack() {
			fds = append(fds, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
		}
	}
	for fds[0].Revents == 0 {
		if pollOn(p.number, fds, l) {
			handle()
		}
	}
}

// pollOn waits on one processor. Where that is refused, as by a cpuset, it is merely slower to come.
//
// It frees the thread again before it returns. Go preempts a goroutine soon after a long system call, and one that is
// locked to its thread then has to sleep, which would give the processor back.
func pollOn(cpu int, fds []unix.PollFd, l *lookout) (ready bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Runtime != uint64(attendantSlice) {
		attr.Runtime = uint64(attendantSlice)
		attr.Flags |= unix.SCHED_FLAG_RESET_ON_FORK
		_ = unix.SchedSetAttr(0, attr, 0)
	}
	var usual, only unix.CPUSet
	only.Set(cpu)
	if unix.SchedGetaffinity(0, &usual) == nil && usual.IsSet(cpu) && unix.SchedSetaffinity(0, &only) == nil {
		defer func() { _ = unix.SchedSetaffinity(0, &usual) }()
	}
	return poll(fds, nil, l)
}
