package addr

// Sort orders items by an address, and keeps the order of those with the same one.
//
// A comparison sort mispredicts a branch at every other step. This radix sort has none to predict, and
// is several times faster for the thousands of symbols, ranges or branches of a program.
func Sort[T any](items []T, address func(*T) ELF) {
	keys := make([]key, len(items))
	var differing ELF
	for i := range items {
		keys[i] = key{address(&items[i]), i}
		differing |= keys[i].address ^ keys[0].address
	}
	spare := make([]key, len(items))
	for shift := 0; shift < 64; shift += 8 {
		if byte(differing>>shift) != 0 {
			sortByByte(spare, keys, shift)
			keys, spare = spare, keys
		}
	}
	permute(items, keys)
}

// key is an item's address, and where the item is.
type key struct {
	address ELF
	index   int
}

func sortByByte(to, from []key, shift int) {
	var next [256]int
	for _, k := range from {
		next[byte(k.address>>shift)]++
	}
	start := 0
	for b, count := range next {
		next[b] = start
		start += count
	}
	for _, k := range from {
		b := byte(k.address >> shift)
		to[next[b]] = k
		next[b]++
	}
}

// permute moves each item to the place of its key, one cycle at a time. A key that points to its own place is done.
func permute[T any](items []T, keys []key) {
	for first := range keys {
		if keys[first].index == first {
			continue
		}
		displaced, at := items[first], first
		for keys[at].index != first {
			from := keys[at].index
			items[at], keys[at].index = items[from], at
			at = from
		}
		items[at], keys[at].index = displaced, at
	}
}
