package perf

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process/perfrecord"
	"github.com/stackyard/stackyard/internal/process/procfs"
)

// Reading one sample at once costs four times what reading it with a dozen others does. Most of a node's samples are of native
// code, and the kernel's copy has all that they need. So their processes are noted as patient. An attendant that finds only
// such samples goes back to sleep, and they wait in their rings until enough have gathered. An urgent one is read out of turn.

// maxGathered bounds the samples that wait in all rings together, and so the time for which reading them keeps the attendants waiting.
const maxGathered = 64

// patients is a set of processes. One may push another out, whose samples are then merely read at once.
type patients [4096]uint32

// SetPatient says whether a process's samples may wait.
func (s *Session) SetPatient(process procfs.ID, isPatient bool) {
	var id uint32
	if isPatient {
		id = uint32(process)
	}
	atomic.StoreUint32(&s.patients[uint32(process)%uint32(len(s.patients))], id)
}

// ForgetPatients makes all samples urgent.
func (s *Session) ForgetPatients() {
	for i := range s.patients {
		atomic.StoreUint32(&s.patients[i], 0)
	}
}

// has may see an entry that is a moment old, which only decides whether one sample waits.
//
//go:nosplit
//go:norace
func (p *patients) has(process uint32) bool {
	return process != 0 && p[process%uint32(len(p))] == process
}

// backlog returns the bytes that may wait in one ring.
func (s *Session) backlog() uint64 {
	return uint64(min(s.ringSize/2, maxGathered/len(s.processors)*stackSize))
}

// HasBacklog reports whether Look saw enough samples that all should be read.
func (s *Session) HasBacklog() bool {
	return slices.ContainsFunc(s.processors, func(p *processor) bool { return p.samples[Clock].head-p.samples[Clock].tail > s.backlog() })
}

// ReadUrgent hands over those of the clock's samples that Look saw and that may not wait. ReadSamples then leaves them out.
func (s *Session) ReadUrgent(handle func(Source, *perfrecord.Sample)) {
	format := perfrecord.FormatOf(new(s.sampleAttr(Clock)))
	var sample perfrecord.Sample
	for _, p := range s.processors {
		r := p.samples[Clock]
		for at := r.tail; at < r.head; at += uint64(r.headerAt(at).Size) {
			isUrgent := r.headerAt(at).Type == unix.PERF_RECORD_SAMPLE && !s.patients.has(uint32(r.wordAt(at+processAt)))
			if isUrgent && !slices.Contains(r.readEarly, at) {
				r.readEarly = append(r.readEarly, at)
				format.DecodeSample(r.bodyAt(at), &sample)
				handle(Clock, &sample)
			}
		}
	}
}

// lookout is an attendant's view of its ring of the clock's samples.
type lookout struct {
	ring     *ring
	patients *patients
	backlog  uint64
	// seen is how far it has looked.
	seen uint64
}

// findsWork reports whether a new record is urgent, or enough have gathered. It runs where Go takes the thread
// to be in a system call, so it must not allocate or grow the stack. If a record is overwritten meanwhile, it had been read.
//
//go:nosplit
//go:norace
func (l *lookout) findsWork() bool {
	head, tail := l.ring.control.Data_head, l.ring.control.Data_tail
	at := max(l.seen, tail)
	l.seen = head
	for at < head {
		header := l.ring.wordAt(at)
		kind, size := uint32(header), header>>48
		if kind != unix.PERF_RECORD_SAMPLE || size < perfrecord.HeaderSize || !l.patients.has(uint32(l.ring.wordAt(at+processAt))) {
			return true
		}
		at += size &^ 7
	}
	return head-tail > l.backlog
}
