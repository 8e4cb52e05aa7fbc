package addr

import (
	"cmp"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestSortIsTheStableSort(t *testing.T) {
	type item struct {
		at    ELF
		order int
	}
	rapid.Check(t, func(t *rapid.T) {
		mask := rapid.Uint64().Draw(t, "mask")
		var items []item
		for i, a := range rapid.SliceOf(rapid.Uint64()).Draw(t, "addresses") {
			items = append(items, item{ELF(a & mask), i})
		}
		want := slices.Clone(items)
		slices.SortStableFunc(want, func(a, b item) int { return cmp.Compare(a.at, b.at) })
		Sort(items, func(i *item) ELF { return i.at })
		if !slices.Equal(items, want) {
			t.Fatalf("%v, want %v", items, want)
		}
	})
}

func TestParseHexIsStrconv(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		digits := rapid.StringMatching(`0{0,3}[0-9a-fA-F]{0,18}[g _x]?`).Draw(t, "digits")
		want, err := strconv.ParseUint(digits, 16, 64)
		if got, ok := ParseHex([]byte(digits)); ok != (err == nil) || ok && got != ELF(want) {
			t.Fatalf("%#x and %v, want %#x and %v", got, ok, want, err)
		}
	})
}
