package branch

import (
	"cmp"
	"encoding/hex"
	"math/bits"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/bytesio"
)

// The records are those of perf_event_open(2).

const (
	miscBuildID, miscBuildIDSize = 1 << 14, 1 << 15
	// maxWaiting bounds the bytes of records that wait for earlier ones. A round of perf's holds its rings' content, which is far less.
	maxWaiting = 32 << 20
)

// event is what an attr says of its records.
type event struct {
	name                                 string
	sampleType, readFormat, branchFilter uint64
	allHaveIDs, sampled                  bool
}

// perfEvents applies records in the order of their times. Each processor's come in bursts, so a sample may stand before its mapping.
type perfEvents struct {
	*recording
	events   []*event
	byID     map[uint64]*event
	buildIDs map[string]string
	// filtered says that some stacks hold only calls, or the like.
	filtered bool

	waiting []waitingRecord
	// bodies holds those of the waiting records, and spare the room for them after a flush.
	bodies, spare []byte
	// Records up to settled cannot be overtaken once the round ends.
	latest, settled uint64
	stack           Stack
}

type waitingRecord struct {
	time       uint64
	event      *event
	kind       uint32
	misc       uint16
	start, end int
}

func newPerfEvents() *perfEvents {
	return &perfEvents{recording: newRecording(), byID: map[uint64]*event{}, buildIDs: map[string]string{}}
}

func (p *perfEvents) addEvent(attr, ids []byte) {
	field := func(offset uint64) uint64 { r := bytesio.At(attr, offset); return r.U64() }
	e := &event{sampleType: field(24), readFormat: field(32), allHaveIDs: field(40)&unix.PerfBitSampleIDAll != 0, branchFilter: field(72)}
	p.events = append(p.events, e)
	for r := bytesio.At(ids, 0); r.Len() >= 8; {
		p.byID[r.U64()] = e
	}
}

func (p *perfEvents) feature(feature uint64, data []byte) {
	r := bytesio.At(data, 0)
	for feature == featureBuildIDs && r.Len() > 0 {
		r.Skip(4)
		misc, size := r.U16(), r.U16()
		p.addBuildID(misc, r.Bytes(uint64(size)-8))
	}
	if feature == featureEvents {
		count, attrSize := r.U32(), r.U32()
		for _, e := range p.events[:min(int(count), len(p.events))] {
			r.Skip(uint64(attrSize))
			ids, name := r.U32(), r.Bytes(uint64(r.U32()))
			r.Skip(8 * uint64(ids))
			e.name = strings.Join(strings.Fields(string(bytesio.CStringAt(name, 0))), "_") + ":"
		}
	}
}

func (p *perfEvents) addBuildID(misc uint16, body []byte) {
	r := bytesio.At(body, 4)
	id, size := r.Bytes(20), r.U32()&0xff
	if misc&miscBuildIDSize != 0 {
		id = id[:min(int(size), len(id))]
	}
	p.buildIDs[string(r.CString())] = hex.EncodeToString(id)
}

// words returns the size of those of some fields that the event has.
func (e *event) words(fields uint64) uint64 { return 8 * uint64(bits.OnesCount64(e.sampleType&fields)) }

// identify returns a record's event, and its time or 0. A sample begins with those, and any other record ends with them.
func (p *perfEvents) identify(isSample bool, body []byte) (e *event, time uint64) {
	const afterID = unix.PERF_SAMPLE_STREAM_ID | unix.PERF_SAMPLE_CPU | unix.PERF_SAMPLE_IDENTIFIER
	const beforeTime = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_TID
	word := func(fromStart, fromEnd uint64) uint64 {
		if !isSample {
			fromStart = uint64(len(body)) - 8 - fromEnd
		}
		r := bytesio.At(body, fromStart)
		return r.U64()
	}
	switch e = p.events[0]; {
	case !isSample && !e.allHaveIDs:
		return e, 0
	case e.sampleType&unix.PERF_SAMPLE_IDENTIFIER != 0:
		e = cmp.Or(p.byID[word(0, 0)], e)
	case e.sampleType&unix.PERF_SAMPLE_ID != 0:
		e = cmp.Or(p.byID[word(e.words(beforeTime|unix.PERF_SAMPLE_TIME|unix.PERF_SAMPLE_ADDR), e.words(afterID))], e)
	}
	if e.sampleType&unix.PERF_SAMPLE_TIME == 0 || !e.allHaveIDs {
		return e, 0
	}
	return e, word(e.words(beforeTime), e.words(afterID|unix.PERF_SAMPLE_ID))
}

func (p *perfEvents) record(kind uint32, misc uint16, body []byte) {
	switch r := bytesio.At(body, 4); kind {
	case recordAttr:
		size := min(int(r.U32()), len(body))
		p.addEvent(body[:size], body[size:])
	case recordBuildID:
		p.addBuildID(misc, body)
	case recordRound:
		p.flush(p.settled)
		p.settled = p.latest
	case unix.PERF_RECORD_SAMPLE, unix.PERF_RECORD_MMAP, unix.PERF_RECORD_MMAP2, unix.PERF_RECORD_COMM, unix.PERF_RECORD_FORK:
		if len(p.events) == 0 {
			return
		}
		e, time := p.identify(kind == unix.PERF_RECORD_SAMPLE, body)
		if time == 0 {
			p.apply(e, kind, misc, body)
			return
		}
		p.waiting = append(p.waiting, waitingRecord{time, e, kind, misc, len(p.bodies), len(p.bodies) + len(body)})
		if p.bodies, p.latest = append(p.bodies, body...), max(p.latest, time); len(p.bodies) > maxWaiting {
			p.sort()
			p.flush(p.waiting[len(p.waiting)/2].time)
		}
	}
}

func (p *perfEvents) sort() {
	slices.SortFunc(p.waiting, func(a, b waitingRecord) int {
		return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.start, b.start))
	})
}

// flush applies the waiting records up to a time.
func (p *perfEvents) flush(until uint64) {
	p.sort()
	later, bodies := p.waiting[:0], p.spare[:0]
	for _, w := range p.waiting {
		if body := p.bodies[w.start:w.end]; w.time <= until {
			p.apply(w.event, w.kind, w.misc, body)
		} else {
			w.start, w.end = len(bodies), len(bodies)+len(body)
			later, bodies = append(later, w), append(bodies, body...)
		}
	}
	p.waiting, p.bodies, p.spare = later, bodies, p.bodies
}

func (p *perfEvents) apply(e *event, kind uint32, misc uint16, body []byte) {
	r := bytesio.At(body, 0)
	if kind == unix.PERF_RECORD_SAMPLE {
		p.sample(e, &r)
		return
	}
	switch id, second := processID(r.U32()), processID(r.U32()); {
	case kind == unix.PERF_RECORD_FORK && id != second:
		p.begin(id, p.processes[second])
	case kind == unix.PERF_RECORD_COMM && misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		p.begin(id, nil)
	case (kind == unix.PERF_RECORD_MMAP || kind == unix.PERF_RECORD_MMAP2) && misc&unix.PERF_RECORD_MISC_MMAP_DATA == 0:
		var key fileKey
		start, size, offset := addr.Runtime(r.U64()), addr.Runtime(r.U64()), addr.Offset(r.U64())
		if kind == unix.PERF_RECORD_MMAP2 {
			if file := bytesio.At(r.Bytes(32), 0); misc&miscBuildID != 0 {
				key.buildID = hex.EncodeToString(file.Bytes(uint64(file.U32() & 0xff)))
			}
		}
		if key.path = string(r.CString()); !r.Failed && start < kernelStart {
			p.addMapping(id, mapping{start, start + size, offset, p.number(key)})
		}
	}
}

func (p *perfEvents) sample(e *event, r *bytesio.Reader) {
	field := func(which uint64) uint64 {
		if e.sampleType&which == 0 {
			return 0
		}
		return r.U64()
	}
	field(unix.PERF_SAMPLE_IDENTIFIER)
	pc, id := addr.Runtime(field(unix.PERF_SAMPLE_IP)), processID(field(unix.PERF_SAMPLE_TID))
	process := p.processes[id]
	if e.sampled, p.sums.Taken = true, p.sums.Taken+1; process == nil {
		p.sums.Samples[Outside]++
		return
	}
	process.samples++
	p.sums.Samples[process.place(pc)]++
	if e.sampleType&unix.PERF_SAMPLE_BRANCH_STACK == 0 {
		return
	} else if e.branchFilter&unix.PERF_SAMPLE_BRANCH_ANY == 0 {
		p.filtered = true
		return
	}
	r.Skip(e.words(unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_ID | unix.PERF_SAMPLE_STREAM_ID | unix.PERF_SAMPLE_CPU | unix.PERF_SAMPLE_PERIOD))
	e.skipValues(r)
	r.Skip(8 * min(field(unix.PERF_SAMPLE_CALLCHAIN), 1<<16))
	if e.sampleType&unix.PERF_SAMPLE_RAW != 0 {
		r.Skip(uint64(r.U32()))
	}
	count := min(r.U64(), 1<<16)
	if e.branchFilter&unix.PERF_SAMPLE_BRANCH_HW_INDEX != 0 {
		r.Skip(8)
	}
	p.stack = p.stack[:0].AppendEntries(r.Bytes(count * EntrySize))
	process.traces += p.addStack(p.stack, process.place)
}

func (e *event) skipValues(r *bytesio.Reader) {
	if e.sampleType&unix.PERF_SAMPLE_READ == 0 {
		return
	}
	has := func(fields uint64) uint64 { return uint64(bits.OnesCount64(e.readFormat & fields)) }
	counters := uint64(1)
	if e.readFormat&unix.PERF_FORMAT_GROUP != 0 {
		counters = min(r.U64(), 1<<16)
	}
	r.Skip(8 * (has(unix.PERF_FORMAT_TOTAL_TIME_ENABLED|unix.PERF_FORMAT_TOTAL_TIME_RUNNING) + counters*(1+has(unix.PERF_FORMAT_ID|unix.PERF_FORMAT_LOST))))
}
