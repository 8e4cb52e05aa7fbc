package perf

import (
	"encoding/hex"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/branch"
	"github.com/stackyard/stackyard/internal/bytesio"
	"github.com/stackyard/stackyard/internal/cfi"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

// The layouts are those of perf_event_open(2).

// Time is nanoseconds of CLOCK_MONOTONIC.
type Time uint64

// Now returns the present Time.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // that clock always exists
	return Time(now.Nano())
}

// ChangeKind is what happened to a process.
type ChangeKind int

// The kinds. After a Gap, changes are missing.
const (
	Map ChangeKind = iota
	Rename
	Exec
	Fork
	Exit
	Gap
)

// Change is an event in the life of a thread.
type Change struct {
	Kind            ChangeKind
	Time            Time
	Process, Thread procfs.ID
	// For a Fork.
	Parent, ParentThread procfs.ID
	// Name is a thread's new one, or the path of a mapping.
	Name string
	// For a Map, which is of executable memory. It has a BuildID or an Inode, or for anonymous memory neither.
	Start, End addr.Runtime
	Offset     addr.Offset
	BuildID    string
	Inode      uint64
}

// Sample is a thread at one instant. Its slices are valid while it is handled.
type Sample struct {
	Time            Time
	Process, Thread procfs.ID
	// Kernel holds the kernel's frames, and Chain those that frame pointers give in the program. Both are innermost first.
	Kernel, Chain []addr.Runtime
	// InProgram is false for a kernel thread, which has no registers and no stack.
	InProgram bool
	Registers cfi.Registers
	// Stack begins at the stack pointer.
	Stack []byte
	// Branches is all that a tick has, if anything.
	Branches branch.Stack
}

// Look fixes which samples ReadSamples may take, and returns all changes up to
// now. So each of those samples finds the changes that came before it.
func (s *Session) Look() (changes []Change) {
	for _, r := range s.samples {
		r.look()
	}
	for _, r := range s.changes {
		for r.look(); r.tail < r.head; r.skip() {
			kind, misc, size := r.header()
			if c, ok := parseChange(kind, misc, r.bytes(8, size-8)); ok {
				changes = append(changes, c)
			}
		}
	}
	return changes
}

const miscBuildID = 1 << 14

func parseChange(kind uint32, misc uint16, body []byte) (c Change, ok bool) {
	r, end := bytesio.At(body, 0), bytesio.At(body, uint64(max(len(body), 8)-8))
	id := func() procfs.ID { return procfs.ID(int32(r.U32())) }
	switch c.Time = Time(end.U64()); kind {
	case unix.PERF_RECORD_MMAP2:
		c.Kind, c.Process, c.Thread, c.Start = Map, id(), id(), addr.Runtime(r.U64())
		c.End, c.Offset = c.Start+addr.Runtime(r.U64()), addr.Offset(r.U64())
		if file := bytesio.At(r.Bytes(24), 0); misc&miscBuildID != 0 {
			size := file.U32() & 0xff
			c.BuildID = hex.EncodeToString(file.Bytes(uint64(size)))
		} else {
			file.Skip(8) // the device
			c.Inode = file.U64()
		}
		r.Skip(8) // protection and flags
		c.Name = strings.TrimSuffix(string(r.CString()), " (deleted)")
	case unix.PERF_RECORD_COMM:
		if c.Kind, c.Process, c.Thread, c.Name = Rename, id(), id(), string(r.CString()); misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0 {
			c.Kind = Exec
		}
	case unix.PERF_RECORD_FORK, unix.PERF_RECORD_EXIT:
		if c.Kind, c.Process, c.Parent, c.Thread, c.ParentThread = Fork, id(), id(), id(), id(); kind == unix.PERF_RECORD_EXIT {
			c.Kind = Exit
		}
	case unix.PERF_RECORD_LOST:
		c.Kind = Gap
	default:
		return c, false
	}
	return c, !r.Failed
}

// ReadSamples hands over, in the order of their times, those that Look saw and
// that were taken up to a time. It returns how many the rings say that they lost.
func (s *Session) ReadSamples(until Time, handle func(*Sample)) (lost uint64) {
	const timeAt, lostAt = 16, 16
	var sample Sample
	for {
		var next *ring
		for _, r := range s.samples {
			for ; r.tail < r.head; r.skip() {
				if kind, _, _ := r.header(); kind == unix.PERF_RECORD_SAMPLE {
					break
				} else if kind == unix.PERF_RECORD_LOST {
					lost += r.word(lostAt)
				}
			}
			if r.tail < r.head && Time(r.word(timeAt)) <= until && (next == nil || r.word(timeAt) < next.word(timeAt)) {
				next = r
			}
		}
		if next == nil {
			return lost
		}
		if s.ticks {
			sample.readTick(next)
		} else {
			sample.read(next)
		}
		handle(&sample)
		next.skip()
	}
}

// sampledRegisters is the order of userRegisters.
var sampledRegisters = [...]cfi.Register{
	cfi.RAX, cfi.RBX, cfi.RCX, cfi.RDX, cfi.RSI, cfi.RDI, cfi.RBP, cfi.RSP, cfi.RIP,
	cfi.R8, cfi.R9, cfi.R10, cfi.R11, cfi.R12, cfi.R13, cfi.R14, cfi.R15,
}

func (s *Sample) readTick(r *ring) {
	const entriesAt = 32
	ids := r.word(8)
	*s = Sample{Process: procfs.ID(int32(ids)), Thread: procfs.ID(int32(ids >> 32)), Time: Time(r.word(16)), InProgram: true, Branches: s.Branches[:0]}
	if _, _, size := r.header(); size > entriesAt {
		s.Branches = s.Branches.AppendEntries(r.bytes(entriesAt, size-entriesAt))
	}
}

func (s *Sample) read(r *ring) {
	at := uint64(0)
	word := func() uint64 { at += 8; return r.word(at) }
	ids := word()
	*s = Sample{Process: procfs.ID(int32(ids)), Thread: procfs.ID(int32(ids >> 32)), Time: Time(word()), Kernel: s.Kernel[:0], Chain: s.Chain[:0]}
	// Negative numbers in a call chain say whose frames follow.
	var context int64
	for range word() {
		switch pc := word(); {
		case int64(pc) < 0 && int64(pc) >= unix.PERF_CONTEXT_MAX:
			context = int64(pc)
		case context == unix.PERF_CONTEXT_KERNEL:
			s.Kernel = append(s.Kernel, addr.Runtime(pc))
		case context == unix.PERF_CONTEXT_USER:
			s.Chain = append(s.Chain, addr.Runtime(pc))
		}
	}
	abi := word()
	if s.InProgram = abi != unix.PERF_SAMPLE_REGS_ABI_NONE; s.InProgram {
		for _, register := range sampledRegisters {
			s.Registers.Set(register, word())
		}
	}
	// The size that was reserved stands before the stack, and the size that was copied after it.
	if reserved := word(); reserved > 0 && abi == unix.PERF_SAMPLE_REGS_ABI_64 {
		s.Stack = r.bytes(at+8, min(reserved, r.word(at+8+reserved)))
	}
}
