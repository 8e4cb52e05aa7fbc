package perf

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process/perfrecord"
)

var errNoRoom = errors.New("the sample buffers cannot be locked in memory: that needs CAP_IPC_LOCK, a higher ulimit -l, " +
	"or a higher kernel.perf_event_mlock_kb")

// ring is a buffer that the kernel writes records to.
type ring struct {
	fd      int
	mapping []byte
	control *unix.PerfEventMmapPage
	data    []byte
	// head is how far it had been written when that was last looked at, and tail how far it has been read.
	head, tail uint64
	// readEarly holds where the samples begin that were read out of turn.
	readEarly []uint64
	// joined holds a record that wraps round.
	joined []byte
}

// openRing gives the ring an event of its own, on this process. That of a
// target would hang up when its thread ends, though others still write to the ring.
// Whoever waits is woken after so many bytes.
func openRing(cpu, size, watermark int) (*ring, error) {
	attr := baseAttr(unix.PERF_COUNT_SW_DUMMY)
	attr.Bits = attr.Bits | unix.PerfBitWatermark | unix.PerfBitDisabled
	attr.Wakeup = uint32(watermark)
	fd, err := unix.PerfEventOpen(&attr, os.Getpid(), cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, explain(err, Target{})
	}
	mapping, err := unix.Mmap(fd, 0, os.Getpagesize()+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("%w (%w)", errNoRoom, err)
	}
	return &ring{
		fd:      fd,
		mapping: mapping,
		control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0])),
		data:    mapping[os.Getpagesize():],
	}, nil
}

func (r *ring) close() { _, _ = unix.Munmap(r.mapping), unix.Close(r.fd) }

// look makes what has been written until now readable.
func (r *ring) look() { r.head = atomic.LoadUint64(&r.control.Data_head) }

// wordAt takes a position such as head or tail. Records are aligned, so a word never wraps.
//
//go:nosplit
//go:norace
func (r *ring) wordAt(position uint64) uint64 {
	return *(*uint64)(unsafe.Pointer(&r.data[position%uint64(len(r.data))]))
}

func (r *ring) headerAt(position uint64) perfrecord.Header {
	return perfrecord.DecodeHeader(r.wordAt(position))
}

// time returns that of the next record, which is a sample.
func (r *ring) time() perfrecord.Time { return perfrecord.Time(r.wordAt(r.tail + timeAt)) }

// header returns that of the next record.
func (r *ring) header() perfrecord.Header { return r.headerAt(r.tail) }

// body returns the rest of the next record. It is valid until the next call, or skip.
func (r *ring) body() []byte { return r.bodyAt(r.tail) }

func (r *ring) bodyAt(position uint64) []byte {
	size := uint64(r.headerAt(position).Size) - perfrecord.HeaderSize
	rest := r.data[(position+perfrecord.HeaderSize)%uint64(len(r.data)):]
	if size <= uint64(len(rest)) {
		return rest[:size]
	}
	r.joined = append(append(r.joined[:0], rest...), r.data[:size-uint64(len(rest))]...)
	return r.joined
}

// skip gives the next record's room back to the kernel.
func (r *ring) skip() {
	r.readEarly = slices.DeleteFunc(r.readEarly, func(position uint64) bool { return position == r.tail })
	r.tail += uint64(r.header().Size)
	atomic.StoreUint64(&r.control.Data_tail, r.tail)
}
