package bolt

import (
	"cmp"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/bolt/branch"
	"github.com/stackyard/stackyard/internal/bolt/controlflow"
)

// original is a function as the profile names it. The parts that llvm-bolt has split from a function share its original.
type original struct {
	// name is escaped as in an fdata file.
	name string
	// start is 0 for the one that stands for all code outside the binary.
	start addr.ELF
	// edges holds those that leave it. They are in any order, and have repeats, until they are merged.
	edges []edge
}

// place is an offset in a function.
type place struct {
	function *original
	offset   controlflow.Offset
}

func comparePlaces(a, b place) int {
	if a.function != b.function {
		return cmp.Compare(a.function.start, b.function.start)
	}
	return cmp.Compare(a.offset, b.offset)
}

type edge struct {
	from controlflow.Offset
	to   place
	branch.Count
}

func compareEdges(a, b edge) int {
	if a.from != b.from {
		return cmp.Compare(a.from, b.from)
	}
	return comparePlaces(a.to, b.to)
}

// addEdge sums at once the repeats that come in a row, as those of one branch with several runs mostly do.
func addEdge(from, to place, n branch.Count) {
	o := from.function
	if last := len(o.edges) - 1; last >= 0 && o.edges[last].from == from.offset && o.edges[last].to == to {
		o.edges[last].add(n)
		return
	}
	o.edges = append(o.edges, edge{from.offset, to, n})
}

func (e *edge) add(n branch.Count) {
	e.Taken += n.Taken
	e.Mispredicted += n.Mispredicted
}

// mergeEdges sorts them, and sums the repeats.
func (o *original) mergeEdges() {
	// They are two nearly sorted runs, the branches and then the fall-throughs, which suits a merge sort.
	slices.SortStableFunc(o.edges, compareEdges)
	merged := o.edges[:0]
	for _, e := range o.edges {
		if last := len(merged) - 1; last >= 0 && compareEdges(merged[last], e) == 0 {
			merged[last].add(e.Count)
		} else {
			merged = append(merged, e)
		}
	}
	o.edges = merged
}
