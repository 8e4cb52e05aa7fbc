// Package perf opens the kernel's perf events for CPU sampling, and reads their records.
package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// stackSize is the most that the kernel copies. With perf's 8 KiB, few deep stacks are whole.
	stackSize = 65528
	// A sample takes its whole size in the ring, however little of it is stack.
	// A ring holds ringTime of a busy processor's samples, within these bounds.
	ringTime         = 400 * time.Millisecond
	minRing, maxRing = 256 << 10, 16 << 20
	changeRing       = 128 << 10
	branchRing       = 64 << 10

	// userRegisters selects the general registers and rip.
	userRegisters = 0xff01ff
	// bitBuildID is attr.build_id, for which x/sys has no name.
	bitBuildID = 1 << 34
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

	// Each processor has a ring for its samples, and one for the changes to
	// processes, which must be read at once and must not be lost when the other is full.
	cpus             []int
	samples, changes []*ring
	// sampling holds the events that sample, and others those that report changes.
	sampling, others []int
	// ticks says that samples have no stacks, and lbr that they have the processor's record of branches.
	ticks, lbr bool
	// old is set on a kernel that gives no build IDs, or does not count losses.
	old bool
}

// OpenTicks is like Open for samples that are read at once, and are taken only
// in a thread's own code. They have its last branches, if all processors record those.
func OpenTicks(hz int) (s *Session, err error) {
	s = &Session{Period: time.Second / time.Duration(hz), ticks: true, lbr: true}
	if s.cpus, err = onlineCPUs(); err != nil {
		return nil, err
	}
	for _, cpu := range s.cpus {
		attr := s.tickAttr()
		attr.Bits |= unix.PerfBitDisabled
		if fd, err := unix.PerfEventOpen(&attr, 0, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC); err != nil || unix.Close(fd) != nil {
			s.lbr = false
			break
		}
	}
	if err = s.openRings(branchRing, 1); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Open makes a session that has no target yet.
func Open(hz int) (s *Session, err error) {
	s = &Session{Period: time.Second / time.Duration(hz)}
	if s.cpus, err = onlineCPUs(); err != nil {
		return nil, err
	}
	size := minRing
	for size < maxRing && size < int(ringTime/s.Period)*stackSize {
		size *= 2
	}
	// Without CAP_IPC_LOCK, all of a user's rings share a small allowance.
	for ; ; size /= 2 {
		if err = s.openRings(size, size/4); !errors.Is(err, errNoRoom) || size == minRing {
			break
		}
		s.Close()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) openRings(size, wakeAt int) error {
	for _, cpu := range s.cpus {
		changes, err := openRing(cpu, changeRing, 1)
		if err != nil {
			return err
		}
		s.changes = append(s.changes, changes)
		samples, err := openRing(cpu, size, wakeAt)
		if err != nil {
			return err
		}
		s.samples = append(s.samples, samples)
	}
	return nil
}

func onlineCPUs() (cpus []int, err error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	for span := range strings.SplitSeq(strings.TrimSpace(string(text)), ",") {
		from, to, isSpan := strings.Cut(span, "-")
		first, _ := strconv.Atoi(from) // the kernel writes numbers
		last, _ := strconv.Atoi(to)
		for cpu := first; cpu == first || isSpan && cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, err
}

func baseAttr(config uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: config, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample_type: unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME, Clockid: unix.CLOCK_MONOTONIC,
		Bits: unix.PerfBitUseClockID | unix.PerfBitSampleIDAll | unix.PerfBitExcludeHv | unix.PerfBitExcludeKernel,
	}
}

// Add begins to sample a target. It returns ESRCH for a thread that is gone.
func (s *Session) Add(t Target) error {
	for i, cpu := range s.cpus {
		// The changes come first, so that no sample finds them missing.
		fd, err := s.open(t, cpu, s.changeAttr, s.changes[i])
		if err != nil {
			return err
		}
		s.others = append(s.others, fd)
		if fd, err = s.open(t, cpu, s.sampleAttr, s.samples[i]); err != nil {
			return err
		}
		s.sampling = append(s.sampling, fd)
	}
	return nil
}

func (s *Session) changeAttr() unix.PerfEventAttr {
	attr := baseAttr(unix.PERF_COUNT_SW_DUMMY)
	if attr.Bits |= unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask; !s.old {
		attr.Bits |= bitBuildID
	}
	return attr
}

func (s *Session) tickAttr() unix.PerfEventAttr {
	attr := baseAttr(unix.PERF_COUNT_SW_CPU_CLOCK)
	if attr.Sample = uint64(s.Period); s.lbr {
		attr.Type, attr.Config, attr.Sample, attr.Bits = unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_CPU_CYCLES, uint64(time.Second/s.Period), attr.Bits|unix.PerfBitFreq
		attr.Sample_type |= unix.PERF_SAMPLE_BRANCH_STACK
		attr.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_USER | unix.PERF_SAMPLE_BRANCH_ANY | unix.PERF_SAMPLE_BRANCH_TYPE_SAVE
	}
	return attr
}

func (s *Session) sampleAttr() unix.PerfEventAttr {
	if s.ticks {
		return s.tickAttr()
	}
	attr := baseAttr(unix.PERF_COUNT_SW_CPU_CLOCK)
	attr.Sample, attr.Sample_regs_user, attr.Sample_stack_user = uint64(s.Period), userRegisters, stackSize
	attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	if attr.Bits |= unix.PerfBitExcludeIdle; s.NoKernel == nil {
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
		attr, who, flags := attrOf(), t.Thread, unix.PERF_FLAG_FD_CLOEXEC
		switch {
		case t.Node:
			who = -1
		case t.Cgroup != nil:
			who, flags = int(t.Cgroup.Fd()), flags|unix.PERF_FLAG_PID_CGROUP
		case t.Thread == 0:
			attr.Bits |= unix.PerfBitInherit | unix.PerfBitDisabled | unix.PerfBitEnableOnExec
		default:
			attr.Bits |= unix.PerfBitInherit
		}
		fd, err := unix.PerfEventOpen(&attr, who, cpu, -1, flags)
		switch denied := errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM); {
		case err == nil:
			if err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, into.fd); err != nil {
				return 0, errors.Join(fmt.Errorf("joining perf events: %w", err), unix.Close(fd))
			}
			return fd, nil
		case errors.Is(err, unix.EINVAL) && !s.old:
			s.old = true
		case denied && attr.Bits&unix.PerfBitExcludeKernel == 0:
			s.NoKernel = noKernel()
		default:
			return 0, explain(err, t)
		}
	}
}

func noKernel() error {
	return fmt.Errorf("kernel frames need CAP_PERFMON, or kernel.perf_event_paranoid at 1 or less; it is %s", paranoia())
}

func paranoia() string {
	text, err := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	if err != nil {
		return "unknown"
	}
	return strings.TrimSpace(string(text))
}

func explain(err error, t Target) error {
	var advice string
	switch denied := errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM); {
	case denied && (t.Node || t.Cgroup != nil):
		advice = "a cgroup or a whole node needs CAP_PERFMON, or kernel.perf_event_paranoid at 0 or less; it is " + paranoia()
	case denied && t.Thread != 0:
		advice = "another user's process needs CAP_PERFMON and CAP_SYS_PTRACE"
	case denied:
		advice = "it needs CAP_PERFMON, or kernel.perf_event_paranoid at 2 or less; it is " + paranoia() + ". A container's seccomp profile may forbid it too"
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.ENODEV):
		advice = "this kernel or sandbox has no perf events"
	case errors.Is(err, unix.EMFILE):
		advice = "each thread takes two descriptors for each processor: raise ulimit -n, or sample a cgroup"
	case t.Cgroup != nil:
		advice = "is it a directory of cgroup v2, or of v1's perf_event hierarchy?"
	default:
		return os.NewSyscallError("perf_event_open", err)
	}
	return fmt.Errorf("perf_event_open: %w: %s", err, advice)
}

// Wait returns once a ring wants to be read, wake can be read, or the time is up.
func (s *Session) Wait(wake int, timeout time.Duration) {
	fds := []unix.PollFd{{Fd: int32(wake), Events: unix.POLLIN}}
	for _, r := range slices.Concat(s.changes, s.samples) {
		fds = append(fds, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
	}
	_, _ = unix.Poll(fds, int(timeout.Milliseconds())+1) // after a signal the rings are merely read early
}

// Totals returns the CPU time of all targets so far, and how many samples found no room, where the kernel counts those.
func (s *Session) Totals() (cpu time.Duration, lost uint64) {
	for _, fd := range s.sampling {
		var values [16]byte
		_, _ = unix.Read(fd, values[:]) // what cannot be read is 0
		cpu, lost = cpu+time.Duration(binary.LittleEndian.Uint64(values[:])), lost+binary.LittleEndian.Uint64(values[8:])
	}
	return cpu, lost
}

// Stop ends the sampling. What the rings hold can still be read.
func (s *Session) Stop() {
	for _, fd := range s.sampling {
		_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) // Close does so too
	}
}

// Close releases the events and the rings.
func (s *Session) Close() {
	for _, fd := range slices.Concat(s.sampling, s.others) {
		_ = unix.Close(fd)
	}
	for _, r := range slices.Concat(s.changes, s.samples) {
		r.close()
	}
	s.sampling, s.others, s.changes, s.samples = nil, nil, nil, nil
}
