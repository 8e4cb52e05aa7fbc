package perf

import (
	"encoding/binary"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/branch"
)

// Few test machines record branches, so the ring is filled here, as perf_event_open(2) lays it out.
func TestTicksWithTheProcessorsBranches(t *testing.T) {
	const mispredicted, predicted, typeReturn = 1, 2, 6 << 20
	words := []uint64{
		unix.PERF_RECORD_SAMPLE | 80<<48, 8<<32 | 7, 100, 2, 0x30, 0x40, predicted | typeReturn, 0x10, 0x20, mispredicted,
		unix.PERF_RECORD_SAMPLE | 32<<48, 9<<32 | 7, 101, 0,
	}
	// The first record wraps round.
	r := &ring{control: &unix.PerfEventMmapPage{}, data: make([]byte, 128), tail: 80, head: 80 + 8*uint64(len(words))}
	for i, word := range words {
		binary.LittleEndian.PutUint64(r.data[(80+8*i)%128:], word)
	}
	var got []Sample
	(&Session{ticks: true, lbr: true, samples: []*ring{r}}).ReadSamples(200, func(s *Sample) {
		got = append(got, Sample{Thread: s.Thread, Branches: append(branch.Stack(nil), s.Branches...)})
	})
	want := []Sample{{Thread: 8, Branches: branch.Stack{{From: 0x10, To: 0x20, Mispredicted: true}, {From: 0x30, To: 0x40, Return: true}}}, {Thread: 9}}
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b Sample) bool { return a.Thread == b.Thread && cmp.Equal(a.Branches, b.Branches) })); diff != "" {
		t.Error(diff)
	}
}
