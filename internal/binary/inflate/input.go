package inflate

import "encoding/binary"

// input is a stream of bits, the lowest of each byte first. Past its end it reads as zeros.
type input struct {
	data []byte
	// position counts bits.
	position uint
}

// peek returns at least the next 57 bits.
func (in *input) peek() uint64 {
	rest := in.data[min(in.position/8, uint(len(in.data))):]
	if len(rest) < 8 {
		var padded [8]byte
		copy(padded[:], rest)
		return binary.LittleEndian.Uint64(padded[:]) >> (in.position % 8)
	}
	return binary.LittleEndian.Uint64(rest) >> (in.position % 8)
}

func (in *input) take(bits uint) int {
	value := in.peek() & (1<<bits - 1)
	in.position += bits
	return int(value)
}

// takeBytes returns up to n bytes from the next byte boundary on.
func (in *input) takeBytes(n int) []byte {
	start := (in.position + 7) / 8
	in.position = 8 * (start + uint(n))
	rest := in.data[min(start, uint(len(in.data))):]
	return rest[:min(n, len(rest))]
}

// overrun reports whether more has been taken than there is.
func (in *input) overrun() bool { return in.position > 8*uint(len(in.data)) }
