package inflate

import "encoding/binary"

// adler32 is zlib's checksum: the sum of the bytes, and the sum of that sum after each byte.
// hash/adler32 adds one byte at a time, which is slow enough to show beside inflating. This adds four at once, in 16-bit lanes.
func adler32(data []byte) uint32 {
	const (
		modulus = 65521
		// The lanes cannot overflow within a group, nor the two sums within a run.
		groupSize = 128
		runSize   = 1 << 20
		evenBytes = 0x00ff00ff00ff00ff
	)
	sum, sumOfSums := uint64(1), uint64(0)
	for len(data) > 0 {
		run := data[:min(len(data), runSize)]
		data = data[len(run):]
		for ; len(run) >= groupSize; run = run[groupSize:] {
			// earlier adds up, for each word, the bytes of the words before it.
			var even, odd, earlier uint64
			for i := 0; i < groupSize; i += 8 {
				word := binary.LittleEndian.Uint64(run[i : i+8])
				earlier += even + odd
				even += word & evenBytes
				odd += word >> 8 & evenBytes
			}
			// A byte counts once for itself and for each byte after it: eight for each later word, and some for its own.
			sumOfSums += groupSize*sum + 8*weigh(earlier, 1, 1, 1, 1) + weigh(even, 8, 6, 4, 2) + weigh(odd, 7, 5, 3, 1)
			sum += weigh(even+odd, 1, 1, 1, 1)
		}
		for _, b := range run {
			sum += uint64(b)
			sumOfSums += sum
		}
		sum %= modulus
		sumOfSums %= modulus
	}
	return uint32(sumOfSums<<16 | sum)
}

// weigh adds up four lanes, from the lowest, each times its weight.
func weigh(lanes, a, b, c, d uint64) uint64 {
	return a*(lanes&0xffff) + b*(lanes>>16&0xffff) + c*(lanes>>32&0xffff) + d*(lanes>>48)
}
