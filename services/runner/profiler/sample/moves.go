package sample

import (
	"maps"
	"math"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/profile/calltree"
	"github.com/stackyard/stackyard/internal/wire"
)

// realloc has mremap take a large block's pages elsewhere, with no fault and no record. Their samples then vanish as
// if the block were freed. That it was moved shows in one of three ways:
//
//   - Memory that no sample stands for lies just below where the same stack has gone on touching.
//   - What lies there has the samples of another block, which the stack has touched the rest of. So that one was freed before.
//   - As much memory without samples has appeared as the stack has lost.
//
// The program runs on while it is measured, so one measure may see a block vanish, and only the next see where it went.
// What is not explained is therefore kept for one more.

const (
	// minMoved is the least, in samples, of which the last two are believed.
	minMoved = 8
	// sameSize is how far two amounts may differ that are taken for one block's.
	sameSize = 0.15
)

// followMoves adds what has been moved to the bytes that the samples of a process's anonymous memory stand for.
func (p *pages) followMoves(m *procfs.PageMap, grain float64, anonymous map[calltree.Node]float64, resident float64) {
	vanished, takenOver := p.recallLastMeasure()
	movers := p.growers(m, grain, anonymous)
	unexplained := max(0, resident-sum(anonymous))
	room := unexplained - min(p.unseen, unexplained)
	if len(movers) == 0 {
		movers = p.losersOf(room-sum(p.moved), grain)
	}
	latest := map[calltree.Node]float64{}
	for _, stack := range movers {
		latest[stack] = p.vanished[stack]
		delete(vanished, stack)
	}
	// The latest moves come first, as an earlier block may have been freed since.
	shrinkTo(room, latest)
	shrinkTo(room-sum(latest), p.moved)
	wire.AddAll(p.moved, latest)
	wire.AddAll(anonymous, p.moved)
	maps.DeleteFunc(p.moved, func(_ calltree.Node, bytes float64) bool { return bytes < procfs.PageSize })

	clear(p.vanished)
	clear(p.takenOver)
	p.vanishedBefore, p.takenOverBefore = vanished, takenOver
	unexplained = max(0, resident-sum(anonymous))
	p.unseen = max(min(p.unseen, unexplained), unexplained-sum(vanished))
}

// recallLastMeasure adds what that has left unexplained, and returns what is new since.
func (p *pages) recallLastMeasure() (vanished map[calltree.Node]float64, takenOver map[addr.Runtime]calltree.Node) {
	vanished, takenOver = maps.Clone(p.vanished), maps.Clone(p.takenOver)
	wire.AddAll(p.vanished, p.vanishedBefore)
	maps.Copy(p.takenOver, p.takenOverBefore)
	maps.Copy(p.takenOver, takenOver)
	return vanished, takenOver
}

func shrinkTo(room float64, amounts map[calltree.Node]float64) {
	scale := min(1, max(0, room)/max(1, sum(amounts)))
	for stack := range amounts {
		amounts[stack] *= scale
	}
}

// growers returns the stacks that have gone on touching a block that was moved. It drops the samples which that now covers.
func (p *pages) growers(m *procfs.PageMap, grain float64, anonymous map[calltree.Node]float64) (stacks []calltree.Node) {
	if len(p.vanished) == 0 {
		return nil
	}
	all := maps.Clone(p.small)
	maps.Copy(all, p.huge)
	sorted := slices.Sorted(maps.Keys(all))
	reach := max(hugePageSize, 3*addr.Runtime(grain))
	var before addr.Runtime
	for i, page := range sorted {
		switch stack, other := all[page].stack, all[before].stack; {
		case p.vanished[stack] == 0:
		case page-before > 2*reach && m.Backing(page-reach) == procfs.Anonymous:
			stacks = append(stacks, stack)
		case other != stack && p.hasTakenOver(other, page):
			covered := p.blockBelow(sorted[:i], other, reach, int(p.vanished[stack]/grain))
			if len(covered) < minMoved {
				break
			}
			for _, stale := range covered {
				delete(p.small, stale)
				anonymous[other] -= grain
			}
			stacks = append(stacks, stack)
		}
		before = page
	}
	return stacks
}

func (p *pages) hasTakenOver(from calltree.Node, page addr.Runtime) bool {
	around := page &^ (hugePageSize - 1)
	return from != 0 && (p.takenOver[around] == from || p.takenOver[around+hugePageSize] == from)
}

// blockBelow returns at most so many of the last pages, while those are of one block that a stack has filled from the bottom up.
func (p *pages) blockBelow(sorted []addr.Runtime, stack calltree.Node, reach addr.Runtime, most int) []addr.Runtime {
	first := len(sorted)
	for ; first > 0 && len(sorted)-first < most && p.small[sorted[first-1]].stack == stack; first-- {
		if first < len(sorted) && (sorted[first]-sorted[first-1] > reach || p.small[sorted[first]].time < p.small[sorted[first-1]].time) {
			break
		}
	}
	return sorted[first:]
}

// losersOf returns the stack that has lost about so many bytes, if only one has.
func (p *pages) losersOf(bytes, grain float64) (stacks []calltree.Node) {
	for stack, lost := range p.vanished {
		if lost >= minMoved*grain && math.Abs(lost-bytes) <= sameSize*lost {
			stacks = append(stacks, stack)
		}
	}
	if len(stacks) > 1 {
		return nil
	}
	return stacks
}
