package profile

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/calltree"
)

// Flame is stacks by their functions' names alone. Its frames are in preorder, with callees
// sorted by name, and begin with one of depth 0 that stands for all. Lists of one length are columns of a table.
type Flame struct {
	// Names and Modules are of functions. A function of several modules has the first.
	Names   []string `json:"names"`
	Modules []string `json:"modules"`
	// Function is an index of those, and Self counts the samples that end in a frame.
	Function []int32  `json:"function"`
	Depth    []int32  `json:"depth"`
	Self     []uint64 `json:"self"`
	// BaseSelf is empty without a base.
	BaseSelf []uint64 `json:"base_self"`
	// SampleSeconds is what one stands for. Samples of a lower rate count for as many as they would be at the highest.
	SampleSeconds float64 `json:"sample_seconds"`
}

// Omitted names a frame that stands for callees which were too small to keep.
const Omitted = "[small callees]"

type frameID int32

type flameFrame struct {
	caller   frameID
	function int32
	// own and total are of the profile, and of the base.
	own   [2]float64
	total float64
}

type flameBuilder struct {
	*Flame
	numbers map[flameName]int32
	frames  []flameFrame
	// index is by caller and function.
	index map[uint64]frameID
}

// flameName keeps the kernel's functions apart, as they share names with the C library's.
type flameName struct {
	name   string
	kernel bool
}

// Flame keeps about the largest so many frames, or all for 0. base may be nil.
func (p *Profile) Flame(base *Profile, maxFrames int) *Flame {
	sides, unit, size := []*Profile{p}, time.Duration(math.MaxInt64), 1
	if base != nil {
		sides = append(sides, base)
	}
	for _, side := range sides {
		for _, s := range side.series {
			unit, size = min(unit, max(1, s.period())), max(size, int(side.tree.Len()))
		}
	}
	b := &flameBuilder{Flame: &Flame{BaseSelf: []uint64{}}, numbers: map[flameName]int32{}, frames: make([]flameFrame, 1, size+1), index: make(map[uint64]frameID, size)}
	b.number(function{name: "all"}, true)
	for i, side := range sides {
		if !side.Empty() {
			b.add(side, i, unit)
			b.SampleSeconds = unit.Seconds()
		}
	}
	b.prune(maxFrames)
	b.flatten(base != nil)
	return b.Flame
}

func (b *flameBuilder) number(f function, apart bool) int32 {
	key := flameName{f.name, f.module == calltree.Kernel}
	number, known := b.numbers[key]
	if !known || apart {
		number = int32(len(b.Names))
		if b.Names, b.Modules = append(b.Names, f.name), append(b.Modules, f.module); !apart {
			b.numbers[key] = number
		}
	}
	return number
}

func (b *flameBuilder) callee(caller frameID, function int32) frameID {
	key := uint64(caller)<<32 | uint64(function)
	at, known := b.index[key]
	if !known {
		at = frameID(len(b.frames))
		b.index[key], b.frames = at, append(b.frames, flameFrame{caller: caller, function: function})
	}
	return at
}

func (b *flameBuilder) add(p *Profile, side int, unit time.Duration) {
	numbers := make([]int32, len(p.functions))
	for i, f := range p.functions {
		numbers[i] = b.number(f, false)
	}
	frames := make([]frameID, p.tree.Len()+1)
	for n := calltree.Node(1); n <= p.tree.Len(); n++ {
		at := frames[p.tree.Caller(n)]
		for _, c := range slices.Backward(p.calls[p.tree.PlaceOf(n)]) {
			at = b.callee(at, numbers[c.function])
		}
		frames[n] = at
	}
	for _, s := range p.series {
		for n, count := range calltree.Counts(s.Counts) {
			b.frames[frames[n]].own[side] += float64(count) * max(1, float64(s.period())/float64(unit))
		}
	}
}

// prune sets the totals. That of a frame which is left out is 0.
func (b *flameBuilder) prune(maxFrames int) {
	// A callee comes after its caller.
	for i := len(b.frames) - 1; i > 0; i-- {
		f := &b.frames[i]
		f.total += f.own[0] + f.own[1]
		b.frames[f.caller].total += f.total
	}
	if maxFrames == 0 || len(b.frames) <= maxFrames {
		return
	}
	totals := make([]float64, len(b.frames))
	for i, f := range b.frames {
		totals[i] = f.total
	}
	slices.Sort(totals)
	tooSmall, omitted := totals[len(totals)-1-maxFrames], b.number(function{name: Omitted}, true)
	for i := len(b.frames) - 1; i > 0; i-- {
		f := b.frames[i]
		if f.total == 0 || f.total > tooSmall {
			continue
		}
		heir := f.caller
		if heir == 0 || b.frames[heir].total > tooSmall {
			heir = b.callee(heir, omitted)
			b.frames[heir].total += f.total
		}
		b.frames[heir].own[0], b.frames[heir].own[1], b.frames[i].total = b.frames[heir].own[0]+f.own[0], b.frames[heir].own[1]+f.own[1], 0
	}
}

func (b *flameBuilder) flatten(withBase bool) {
	// The callees of frame i are callees[first[i]:first[i+1]].
	first := make([]int32, len(b.frames)+2)
	for _, f := range b.frames[1:] {
		first[f.caller+2]++
	}
	for i := 2; i < len(first); i++ {
		first[i] += first[i-1]
	}
	callees := make([]frameID, len(b.frames))
	for i, f := range b.frames[1:] {
		callees[first[f.caller+1]] = frameID(i + 1)
		first[f.caller+1]++
	}
	var visit func(frameID, int32)
	visit = func(at frameID, depth int32) {
		f := &b.frames[at]
		b.Function, b.Depth, b.Self = append(b.Function, f.function), append(b.Depth, depth), append(b.Self, uint64(math.Round(f.own[0])))
		if withBase {
			b.BaseSelf = append(b.BaseSelf, uint64(math.Round(f.own[1])))
		}
		own := callees[first[at]:first[at+1]]
		slices.SortFunc(own, func(x, y frameID) int {
			return cmp.Or(cmp.Compare(b.Names[b.frames[x].function], b.Names[b.frames[y].function]), cmp.Compare(x, y))
		})
		for _, callee := range own {
			if b.frames[callee].total > 0 {
				visit(callee, depth+1)
			}
		}
	}
	visit(0, 0)
}
