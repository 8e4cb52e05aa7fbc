package inflate

import (
	"encoding/binary"
	"io"
)

// decodeSymbols decodes the rest of a block. The quick loop does nearly all, and leaves what is unusual to the careful step.
func (d *decoder) decodeSymbols() error {
	for {
		d.decodeQuickly()
		if isEnd, err := d.decodeOne(); isEnd || err != nil {
			return err
		}
	}
}

// decodeOne decodes one symbol, whatever it is.
func (d *decoder) decodeOne() (atEnd bool, err error) {
	bits := d.peek()
	e := d.literals.lookup(bits)
	d.position += e.size()
	length, distance := uint(1), uint(0)
	if e&isRange != 0 {
		length = e.number(bits)
		bits >>= e.size()
		e = d.distances.lookup(bits)
		d.position += e.size()
		distance = e.number(bits)
	}
	switch {
	case d.overrun():
		return false, io.ErrUnexpectedEOF
	case e&isEnd != 0:
		return true, nil
	case e&(isLiteral|isRange) == 0, distance > uint(d.written):
		return false, errCorrupt
	}
	for range length {
		if d.written == len(d.out) {
			return false, errTooLong
		}
		if distance == 0 {
			d.out[d.written] = byte(e.value())
		} else {
			d.out[d.written] = d.out[d.written-int(distance)]
		}
		d.written++
	}
	return false, nil
}

const (
	// A match is copied in whole chunks, so it may write past its end.
	chunk = 16
	// The quick loop runs only while this much is left of each buffer.
	inputMargin  = 8
	outputMargin = maxMatch + chunk
)

// decodeQuickly decodes literals and matches. It stops before any other symbol, before damage, and near the end of either buffer.
//
// Its time goes into mispredicted branches, and into each lookup's wait for the one before. So it keeps its state in
// variables, makes no call, and looks the next symbol up before it copies a match.
func (d *decoder) decodeQuickly() {
	if d.position/8+inputMargin > uint(len(d.data)) {
		return
	}
	// bits holds count bits, which end where the byte at next begins.
	next, count := d.position/8+7, 56-d.position%8
	bits, written := d.peek(), uint(d.written)
	e := d.literals.lookup(bits)
	for next+inputMargin <= uint(len(d.data)) && written+outputMargin <= uint(len(d.out)) {
		// This fills all 64 bits: enough for the longest match, which takes 48, and the code after it.
		bits |= binary.LittleEndian.Uint64(d.data[next:next+8]) << (count % 64)
		next += (63 - count) / 8
		count |= 56
		if e&isLiteral != 0 {
			// Literals come in runs, so two share a turn.
			room := (*[2]byte)(d.out[written : written+2])
			room[0] = byte(e.value())
			written++
			bits >>= e.size()
			count -= e.size()
			e = d.literals.lookup(bits)
			if e&isLiteral != 0 {
				room[1] = byte(e.value())
				written++
				bits >>= e.size()
				count -= e.size()
				e = d.literals.lookup(bits)
			}
			continue
		}
		length := e.number(bits)
		bits >>= e.size()
		far := d.distances.lookup(bits)
		distance := far.number(bits)
		if e&far&isRange == 0 || distance > written {
			break
		}
		bits >>= far.size()
		count -= e.size() + far.size()
		e = d.literals.lookup(bits)
		at := written
		written += length
		for {
			*(*[chunk]byte)(d.out[at : at+chunk]) = [chunk]byte(d.out[at-distance : at-distance+chunk])
			at += min(distance, chunk)
			if at >= written {
				break
			}
			// Of a match that overlaps itself, only one period was right. Now two lie behind.
			if distance < chunk {
				distance *= 2
			}
		}
	}
	d.position, d.written = 8*next-count, int(written)
}
