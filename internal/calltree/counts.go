package calltree

import (
	"encoding/binary"
	"iter"
	"slices"
)

// Counts yields the stacks of a wire.Series, and how often each was sampled. It ends at anything malformed.
func Counts(packed []byte) iter.Seq2[Node, uint64] {
	return func(yield func(Node, uint64) bool) {
		for n := uint64(0); len(packed) > 0; {
			step, size := binary.Uvarint(packed)
			count, more := binary.Uvarint(packed[max(size, 0):])
			if n += step; size <= 0 || more <= 0 || n == 0 || n>>32 != 0 || !yield(Node(n), count) {
				return
			}
			packed = packed[size+more:]
		}
	}
}

// Counter sums counts. It takes memory by the highest node, so one is used again and again.
type Counter struct {
	counts  []uint64
	touched []Node
}

// Add counts a stack.
func (c *Counter) Add(n Node, count uint64) {
	if int(n) >= len(c.counts) {
		c.counts = append(c.counts, make([]uint64, int(n)+1-len(c.counts))...)
	}
	if c.counts[n] == 0 && count > 0 {
		c.touched = append(c.touched, n)
	}
	c.counts[n] += count
}

// Pack returns the counts as Counts reads them, and forgets them.
func (c *Counter) Pack() []byte {
	slices.Sort(c.touched)
	packed, last := make([]byte, 0, 3*len(c.touched)), Node(0)
	for _, n := range c.touched {
		packed = binary.AppendUvarint(binary.AppendUvarint(packed, uint64(n-last)), c.counts[n])
		last, c.counts[n] = n, 0
	}
	c.touched = c.touched[:0]
	return packed
}
