// Package inflate decodes a zlib stream (RFC 1950 and 1951) whose size is known.
//
// Inflating debug sections is the largest part of indexing them. A streaming decoder takes its input a byte at a time,
// decodes into a window and copies from there. Here all input and all output are in memory, so one load fetches
// the bits of a whole match, and a match is copied straight from the output.
//
// Start with Zlib.
package inflate

import (
	"encoding/binary"
	"errors"
	"io"
)

// The ways in which a stream can be damaged. One that is cut short gives io.ErrUnexpectedEOF.
var (
	errHeader   = errors.New("not a zlib stream")
	errCorrupt  = errors.New("corrupt compressed data")
	errTooLong  = errors.New("it holds more than its stated size")
	errChecksum = errors.New("wrong checksum")
)

// The kinds of block.
const (
	storedBlock = iota
	fixedBlock
	dynamicBlock
)

type decoder struct {
	input
	out []byte
	// written is how much of out is decoded. The few bytes after that may have been overwritten.
	written int
	// literals also has the lengths of matches, and the end of the block.
	literals, distances table
	// hasFixedCodes says that the tables need not be built again for a fixed block.
	hasFixedCodes bool
}

// Zlib decodes a stream that must fill out exactly. With an error, the first n bytes are what came before the damage.
func Zlib(out, stream []byte) (n int, err error) {
	d := &decoder{input: input{data: stream}, out: out}
	err = d.stream()
	return d.written, err
}

func (d *decoder) stream() error {
	const deflate, largestWindow, hasDictionary = 8, 7, 0x20
	method, flags := d.take(8), d.take(8)
	if method&0xf != deflate || method>>4 > largestWindow || flags&hasDictionary != 0 || (method<<8|flags)%31 != 0 {
		return errHeader
	}
	for isLast := false; !isLast; {
		isLast = d.take(1) == 1
		err := d.block()
		if d.overrun() {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
	}
	checksum := d.takeBytes(4)
	if len(checksum) < 4 || d.written < len(d.out) {
		return io.ErrUnexpectedEOF
	}
	if binary.BigEndian.Uint32(checksum) != adler32(d.out) {
		return errChecksum
	}
	return nil
}

func (d *decoder) block() error {
	switch d.take(2) {
	case storedBlock:
		return d.copyStored()
	case fixedBlock:
		d.useFixedCodes()
		return d.decodeSymbols()
	case dynamicBlock:
		if d.readCodes() {
			return d.decodeSymbols()
		}
	}
	return errCorrupt
}

func (d *decoder) copyStored() error {
	header := d.takeBytes(4)
	if len(header) < 4 {
		return io.ErrUnexpectedEOF
	}
	size := binary.LittleEndian.Uint16(header)
	if size != ^binary.LittleEndian.Uint16(header[2:]) {
		return errCorrupt
	}
	stored := d.takeBytes(int(size))
	copied := copy(d.out[d.written:], stored)
	d.written += copied
	switch {
	case copied < len(stored):
		return errTooLong
	case copied < int(size):
		return io.ErrUnexpectedEOF
	}
	return nil
}
