package symindex

import (
	"bytes"
	"hash/maphash"
	"math"
)

// maxString cuts a name that is longer than any that people would read.
const maxString = math.MaxUint16

// stringTable stores each distinct string once. A Go map would hold a second
// copy of each, and pointers for the collector to follow.
type stringTable struct {
	index *Index
	seed  maphash.Seed
	slots []stringSlot
	count int
	// limit is the size at which it takes no more, and sets full.
	limit int
	full  bool
}

type stringSlot struct {
	hash uint32
	ref  StringRef
}

func newStringTable(x *Index, limit uint64) *stringTable {
	x.stringEnds = []uint32{0}
	return &stringTable{
		index: x,
		seed:  maphash.MakeSeed(),
		slots: make([]stringSlot, 1<<12),
		limit: int(min(limit, math.MaxUint32-2*maxString)),
	}
}

func (t *stringTable) add(s []byte) StringRef {
	if len(s) == 0 || t.full {
		return 0
	}
	s = s[:min(len(s), maxString)]
	hash := uint32(maphash.Bytes(t.seed, s))
	mask := uint32(len(t.slots) - 1)
	i := hash & mask
	for ; t.slots[i].ref != 0; i = (i + 1) & mask {
		if t.slots[i].hash == hash && bytes.Equal(t.index.Text(t.slots[i].ref), s) {
			return t.slots[i].ref
		}
	}
	ref := t.append(s)
	t.slots[i] = stringSlot{hash, ref}
	t.full = len(t.index.strings) > t.limit
	t.count++
	if 2*t.count > len(t.slots) {
		t.grow()
	}
	return ref
}

func (t *stringTable) append(s []byte) StringRef {
	x, s := t.index, s[:min(len(s), maxString)]
	x.strings = append(reserve(x.strings, len(s)), s...)
	x.stringEnds = append(reserve(x.stringEnds, 1), uint32(len(x.strings)))
	return StringRef(len(x.stringEnds) - 1)
}

func (t *stringTable) grow() {
	old := t.slots
	t.slots = make([]stringSlot, 2*len(old))
	mask := uint32(len(t.slots) - 1)
	for _, slot := range old {
		if slot.ref == 0 {
			continue
		}
		i := slot.hash & mask
		for t.slots[i].ref != 0 {
			i = (i + 1) & mask
		}
		t.slots[i] = slot
	}
}

// reserve makes room for n more records by doubling. append grows a large
// slice by a quarter, and so copies it five times over.
func reserve[T any](records []T, n int) []T {
	if cap(records)-len(records) >= n {
		return records
	}
	return append(make([]T, 0, 2*len(records)+n), records...)
}
