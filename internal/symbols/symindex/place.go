package symindex

import (
	"math/bits"

	"github.com/stackyard/stackyard/internal/binary/addr"
)

// A lookup's time is its cache misses, and four binary searches make twenty.
// So the code is cut into equal buckets, and the index keeps where each bucket's
// first address falls in the tables. A search runs only between two such places.

// minBucketShift makes a bucket of 64 bytes, whose rows fill about two cache lines.
const minBucketShift = 6

// place is where an address falls: in each table, the first record that lies
// beyond it. row and span count from their block's first, and are 0 outside a block.
type place struct{ block, symbol, row, span uint32 }

// nowhere bounds nothing from above.
var nowhere = place{^uint32(0), ^uint32(0), ^uint32(0), ^uint32(0)}

// fewRecords is how many are faster to step through than to halve. Few buckets have more.
const fewRecords = 16

// between returns the first index from low to high at which beyond holds. It is small enough to be inlined, and beyond with it.
func between(low, high uint32, beyond func(i uint32) bool) uint32 {
	for low < high {
		probe := low
		if high-low > fewRecords {
			probe += (high - low) / 2
		}
		if beyond(probe) {
			high = probe
		} else {
			low = probe + 1
		}
	}
	return high
}

func limit[T any](i uint32, records []T) uint32 { return min(i, uint32(len(records))) }

// locate returns the place of a, given places that are not after and not before it.
func (x *Index) locate(a addr.ELF, low, high place) (p place, b *block) {
	p.symbol = between(low.symbol, limit(high.symbol, x.code), func(i uint32) bool { return x.code[i].start > a })
	p.block = between(low.block, limit(high.block, x.blocks), func(i uint32) bool { return x.blocks[i].end > a })
	if int(p.block) == len(x.blocks) || x.blocks[p.block].start > a {
		return p, nil
	}
	if p.block != low.block {
		low = place{}
	}
	if p.block != high.block {
		high = nowhere
	}
	b = &x.blocks[p.block]
	offset := uint32(a - b.base)
	rows := part(x.rows, b.firstRow, b.rowCount)
	spans := part(x.spans, b.firstSpan, b.spanCount)
	p.row = between(low.row, limit(high.row, rows), func(i uint32) bool { return rows[i].offset > offset })
	p.span = between(low.span, limit(high.span, spans), func(i uint32) bool { return spans[i].offset > offset })
	return p, b
}

// bounds returns the places between which that of a lies.
func (x *Index) bounds(a addr.ELF) (low, high place) {
	if i := uint64(a-x.firstBucket) >> x.bucketShift; a >= x.firstBucket && i < uint64(max(len(x.buckets), 1)-1) {
		return x.buckets[i], x.buckets[i+1]
	}
	return place{}, nowhere
}

func (x *Index) find(a addr.ELF) (place, *block) {
	low, high := x.bounds(a)
	return x.locate(a, low, high)
}

// addBuckets makes them larger where they would outnumber the rows, as when code is far apart.
func (x *Index) addBuckets() {
	if len(x.blocks) == 0 {
		return
	}
	x.firstBucket = x.blocks[0].start
	size := uint64(x.blocks[len(x.blocks)-1].end - x.firstBucket)
	x.bucketShift = uint64(max(minBucketShift, bits.Len64(size/uint64(len(x.rows)+1))))
	x.buckets = make([]place, size>>x.bucketShift+1)
	var p place
	for i := range x.buckets {
		p, _ = x.locate(x.firstBucket+addr.ELF(i)<<x.bucketShift, p, nowhere)
		x.buckets[i] = p
	}
}
