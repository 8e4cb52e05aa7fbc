// Package perf opens the kernel's perf events for sampling, and reads their records.
//
// Start with Session.
package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process/perfrecord"
)

const (
	// stackSize is the most that the kernel copies. With perf's 8 KiB, few deep stacks are whole.
	stackSize = 65528
	// A sample takes its whole size in the ring, however little of it is stack.
	// A ring holds at least ringTime of a busy processor's samples, within these bounds. It is smaller than usualRing only where
	// locked memory is short.
	ringTime                    = 400 * time.Millisecond
	minRing, usualRing, maxRing = 256 << 10, 1 << 20, 16 << 20
	// A mapping takes about 150 bytes, a tick 24, and one with the processor's branches up to 800.
	minChangeRing, maxChangeRing = 16 << 10, 128 << 10
	tickRing, branchRing         = 16 << 10, 64 << 10
)

// Target is what to sample.
type Target struct {
	// Thread, with all that it starts from now on. 0 is the calling thread, of which only the programs that it starts are sampled.
	Thread int
	// Cgroup, if set, takes its place.
	Cgroup *os.File
	// Node is everything.
	Node bool
}

// Session is the events of any number of targets. It is not safe for concurrent use.
type Session struct {
	// Period is the CPU time between two samples.
	Period time.Duration
	// NoKernel says why kernel frames are not sampled, or is nil.
	NoKernel error

	processors                              []*processor
	ringSize, faultRingSize, changeRingSize int
	// faultPeriod is 0 unless page faults are sampled. hasHugePages says that those may be met, and can be told.
	faultPeriod  uint64
	hasHugePages bool
	attendants   *attendants
	patients     patients
	// wide holds the targets that need an event on each processor that comes online: the node, or cgroups.
	wide []Target
	// lostBefore is what the events had lost that have been replaced.
	lostBefore uint64
	// ticks says that samples have no stacks, and lbr that they have the processor's record of branches.
	ticks, lbr bool
	// old is set on a kernel that does not count losses.
	old bool
}

// OpenTicks is like Open for samples that are read at once, and are taken only
// in a thread's own code. They have its last branches, if all processors record those.
func OpenTicks(hz int) (*Session, error) {
	s := &Session{Period: time.Second / time.Duration(hz), ticks: true, lbr: true}
	for _, cpu := range slices.DeleteFunc(presentCPUs(), isOffline) {
		attr := s.tickAttr()
		attr.Bits |= unix.PerfBitDisabled
		if fd, err := unix.PerfEventOpen(&attr, 0, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC); err != nil || unix.Close(fd) != nil {
			s.lbr = false
			break
		}
	}
	// These rings are modest, as a session for stacks may need the rest of the locked memory.
	s.ringSize, s.changeRingSize = tickRing, maxChangeRing/2
	if s.lbr {
		s.ringSize = branchRing
	}
	return s.withRings()
}

// Open makes a session that has no target yet. A faultPeriod of 0 samples no page faults.
func Open(hz int, faultPeriod uint64) (*Session, error) {
	s := &Session{Period: time.Second / time.Duration(hz), faultPeriod: faultPeriod, faultRingSize: maxFaultRing}
	s.hasHugePages = faultPeriod != 0 && makesHugePages() && tellsPageSizes()
	s.ringSize, s.changeRingSize = usualRing, maxChangeRing
	for s.ringSize < maxRing && s.ringSize < int(ringTime/s.Period)*stackSize {
		s.ringSize *= 2
	}
	return s.withRings()
}

// withRings opens the largest that fit. Without CAP_IPC_LOCK, all of a user's rings share a small allowance.
func (s *Session) withRings() (*Session, error) {
	for {
		err := s.openRings()
		if err == nil {
			return s, nil
		}
		s.Close()
		if !errors.Is(err, errNoRoom) || !s.shrinkRings() {
			return nil, err
		}
	}
}

// shrinkRings halves the kind of ring that can best spare it, and reports whether any could.
func (s *Session) shrinkRings() bool {
	faultsCanSpare := s.faultPeriod != 0 && s.faultRingSize > minFaultRing
	switch {
	case s.ringSize > minRing && (!faultsCanSpare || s.ringSize > s.faultRingSize):
		s.ringSize /= 2
	case faultsCanSpare:
		s.faultRingSize /= 2
	case s.changeRingSize > minChangeRing:
		s.changeRingSize /= 2
	case s.ringSize == minRing:
		s.ringSize /= 2 // it then holds a single sample, and what does not fit is counted as lost
	default:
		return false
	}
	return true
}

func (s *Session) openRings() error {
	for _, cpu := range presentCPUs() {
		if _, err := s.addProcessor(cpu); err != nil && !isOffline(cpu) {
			return err
		}
	}
	return nil
}

func baseAttr(config uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: config, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample_type: unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME, Clockid: unix.CLOCK_MONOTONIC,
		Bits: unix.PerfBitUseClockID | unix.PerfBitSampleIDAll | unix.PerfBitExcludeHv | unix.PerfBitExcludeKernel,
	}
}

// Add begins to sample a target. It returns ESRCH for a thread that is gone. The session closes a cgroup's directory.
func (s *Session) Add(t Target) error {
	if t.Node || t.Cgroup != nil {
		s.wide = append(s.wide, t)
	}
	for _, p := range s.processors {
		if err := s.addOn(p, t); err != nil && !isOffline(p.number) {
			return err
		}
	}
	return nil
}

func (s *Session) addOn(p *processor, t Target) error {
	// The changes come first, so that no sample finds them missing.
	fd, err := s.open(t, p.number, s.changeAttr, p.changes)
	if err != nil {
		return err
	}
	p.others = append(p.others, fd)
	for _, source := range s.sources() {
		fd, err := s.open(t, p.number, func() unix.PerfEventAttr { return s.sampleAttr(source) }, p.samples[source])
		switch {
		case err != nil:
			return err
		case source == Clock:
			p.sampling = append(p.sampling, fd)
		default:
			p.others = append(p.others, fd)
		}
	}
	return nil
}

// changeAttr asks for no build IDs. Most kernels would leave the flag for one set in the records of every other profiler,
// which then takes an inode for a build ID: perf_event_mmap_output does not restore header.misc.
func (s *Session) changeAttr() unix.PerfEventAttr {
	attr := baseAttr(unix.PERF_COUNT_SW_DUMMY)
	attr.Bits |= unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask
	return attr
}

func (s *Session) tickAttr() unix.PerfEventAttr {
	attr := baseAttr(unix.PERF_COUNT_SW_CPU_CLOCK)
	attr.Sample = uint64(s.Period)
	if s.lbr {
		attr.Type = unix.PERF_TYPE_HARDWARE
		attr.Config = unix.PERF_COUNT_HW_CPU_CYCLES
		attr.Sample = uint64(time.Second / s.Period)
		attr.Bits |= unix.PerfBitFreq
		attr.Sample_type |= unix.PERF_SAMPLE_BRANCH_STACK
		attr.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_USER | unix.PERF_SAMPLE_BRANCH_ANY | unix.PERF_SAMPLE_BRANCH_TYPE_SAVE
	}
	return attr
}

func (s *Session) sampleAttr(source Source) unix.PerfEventAttr {
	if s.ticks {
		return s.tickAttr()
	} else if source != Clock {
		return s.faultAttr(source)
	}
	attr := baseAttr(unix.PERF_COUNT_SW_CPU_CLOCK)
	attr.Sample = uint64(s.Period)
	attr.Sample_regs_user = perfrecord.GeneralRegisters
	attr.Sample_stack_user = stackSize
	attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	attr.Bits |= unix.PerfBitExcludeIdle
	if s.NoKernel == nil {
		attr.Bits &^= unix.PerfBitExcludeKernel
	} else {
		attr.Bits |= unix.PerfBitExcludeCallchainKernel // which some kernels ask for apart
	}
	if !s.old {
		attr.Read_format = unix.PERF_FORMAT_LOST
	}
	return attr
}

// open asks for less until the kernel agrees.
func (s *Session) open(t Target, cpu int, attrOf func() unix.PerfEventAttr, into *ring) (int, error) {
	for {
		attr := attrOf()
		who := t.Thread
		flags := unix.PERF_FLAG_FD_CLOEXEC
		switch {
		case t.Node:
			who = -1
		case t.Cgroup != nil:
			who = int(t.Cgroup.Fd())
			flags |= unix.PERF_FLAG_PID_CGROUP
		case t.Thread == 0:
			attr.Bits |= unix.PerfBitInherit | unix.PerfBitDisabled | unix.PerfBitEnableOnExec
		default:
			attr.Bits |= unix.PerfBitInherit
		}
		fd, err := unix.PerfEventOpen(&attr, who, cpu, -1, flags)
		switch {
		case err == nil:
			if err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, into.fd); err != nil {
				return 0, errors.Join(fmt.Errorf("joining perf events: %w", err), unix.Close(fd))
			}
			return fd, nil
		case errors.Is(err, unix.EINVAL) && !s.old:
			s.old = true
		case isDenial(err) && attr.Bits&unix.PerfBitExcludeKernel == 0:
			s.NoKernel = noKernel()
		default:
			return 0, explain(err, t)
		}
	}
}

// Wait returns once a ring wants to be read, wake can be read, or the time is up.
// While samples keep coming, it lets them gather since a waking costs more than unwinding a sample does.
func (s *Session) Wait(wake int, timeout time.Duration, keepComing bool) {
	gathers := keepComing && !s.ticks && s.attendants == nil
	if gathers {
		lasts := s.Period * time.Duration(s.ringSize) / stackSize
		timeout = min(timeout, max(lasts/4, min(lasts-ringTime, ringTime)))
	}
	fds := []unix.PollFd{{Fd: int32(wake), Events: unix.POLLIN}}
	for _, p := range s.processors {
		fds = append(fds, unix.PollFd{Fd: int32(p.changes.fd), Events: unix.POLLIN})
		for _, source := range s.sources() {
			isAttended := s.attendants != nil && source.hasWholeStack()
			if !isAttended && (source != Clock || !gathers) {
				fds = append(fds, unix.PollFd{Fd: int32(p.samples[source].fd), Events: unix.POLLIN})
			}
		}
	}
	poll(fds, new(unix.NsecToTimespec(int64(max(0, timeout)))), nil) // after a signal the rings are merely read early
}

// Totals returns the CPU time of all targets so far, and how many samples found no room, where the kernel counts those.
func (s *Session) Totals() (cpu time.Duration, lost uint64) {
	for _, p := range s.processors {
		ownCPU, ownLost := p.totals()
		cpu += ownCPU
		lost += ownLost
	}
	return cpu, lost + s.lostBefore
}

func (p *processor) totals() (cpu time.Duration, lost uint64) {
	for _, fd := range p.sampling {
		var values [16]byte
		_, _ = unix.Read(fd, values[:]) // what cannot be read is 0
		cpu += time.Duration(binary.LittleEndian.Uint64(values[:]))
		lost += binary.LittleEndian.Uint64(values[8:])
	}
	return cpu, lost
}

// Stop ends the sampling. What the rings hold can still be read.
func (s *Session) Stop() {
	for _, p := range s.processors {
		for _, fd := range slices.Concat(p.sampling, p.others) {
			_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) // Close does so too
		}
	}
}

// Close releases the events and the rings.
func (s *Session) Close() {
	for _, p := range s.processors {
		p.closeEvents()
		p.closeRings()
	}
	for _, t := range s.wide {
		t.Cgroup.Close()
	}
	s.processors, s.wide = nil, nil
}
