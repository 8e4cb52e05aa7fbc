package inflate

import "math/bits"

const (
	maxCodeLength = 15
	// A code of up to rootBits is found by one lookup. A longer one leads to a second table, which the rest of it indexes.
	rootBits = 10
	rootSize = 1 << rootBits
	restSize = 1 << (maxCodeLength - rootBits)
	// tableSize is a power of two with room for a second table for every two symbols, which is the most that a complete code can need.
	tableSize = 8192
)

// entry is what a code means, packed so that it is one load:
//
//	bits 0 to 5    how many bits the code and its extra bits take
//	bits 8 to 11   how many the code alone takes
//	bits 12 to 15  its kind; none for a code that means nothing
//	bits 16 to 31  a literal, the least length or distance, or where the second table begins
type entry uint32

const (
	isLiteral entry = 1 << (12 + iota)
	isRange
	isEnd
	isLink
)

func newEntry(kind entry, value, extraBits int) entry {
	return kind | entry(value)<<16 | entry(extraBits)
}

func (e entry) withCode(length uint8) entry { return e + entry(length)<<8 + entry(length) }

func (e entry) size() uint  { return uint(e & 63) }
func (e entry) value() uint { return uint(e >> 16) }

// number returns a length or a distance, given the bits that begin with its code.
func (e entry) number(bits uint64) uint {
	return e.value() + uint(bits&^(^uint64(0)<<e.size())>>(e>>8&15))
}

// table is indexed by the next bits of the input.
type table [tableSize]entry

func (t *table) lookup(bits uint64) entry {
	e := t[bits%rootSize]
	if e&isLink != 0 {
		e = t[(e.value()+uint(bits>>rootBits%restSize))%tableSize]
	}
	return e
}

// build fills the table from the length of each symbol's code, and reports whether those make a code.
func (t *table) build(lengths []uint8, meanings []entry) bool {
	next, ok := firstCodes(lengths)
	if !ok {
		return false
	}
	clear(t[:rootSize])
	free := rootSize
	for symbol, length := range lengths {
		if length == 0 {
			continue
		}
		// The stream has a code's highest bit first.
		code := int(bits.Reverse16(uint16(next[length])) >> (16 - length))
		next[length]++
		e := meanings[symbol].withCode(length)
		if length <= rootBits {
			fill(t[:rootSize], code, length, e)
			continue
		}
		link := &t[code%rootSize]
		if *link == 0 {
			*link = newEntry(isLink, free, 0)
			free += restSize
		}
		fill(t[link.value():][:restSize], code>>rootBits, length-rootBits, e)
	}
	return true
}

// fill sets each entry whose index begins with a code.
func fill(entries []entry, code int, length uint8, e entry) {
	for i := code; i < len(entries); i += 1 << length {
		entries[i] = e
	}
}

// firstCodes returns the lowest code of each length. As in zlib, the codes must
// use up all sequences of bits, unless there is none or a single one of one bit.
func firstCodes(lengths []uint8) (first [maxCodeLength + 1]int, ok bool) {
	var counts [maxCodeLength + 1]int
	for _, length := range lengths {
		counts[length]++
	}
	code := 0
	for length := 1; length <= maxCodeLength; length++ {
		first[length] = 2 * code
		code = first[length] + counts[length]
	}
	used := len(lengths) - counts[0]
	return first, code == 1<<maxCodeLength || used == 0 || used == 1 && counts[1] == 1
}
