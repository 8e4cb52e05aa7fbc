package wire

import "math"

// AddCounts returns a sum that stops at the largest count. A producer may claim any.
func AddCounts(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

// AddAll adds each amount to the sum that has its key.
func AddAll[K comparable, N uint64 | float64](sums, amounts map[K]N) {
	for key, amount := range amounts {
		sums[key] += amount
	}
}
