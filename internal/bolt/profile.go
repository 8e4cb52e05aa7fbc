// Package bolt turns recorded branches into the edge counts that llvm-bolt reads.
//
// Start with Profile.
package bolt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/x86"
	"github.com/stackyard/stackyard/internal/bolt/branch"
	"github.com/stackyard/stackyard/internal/bolt/controlflow"
)

// Profile is the edges of one binary.
type Profile struct {
	counts    *branch.Counts
	functions controlflow.Functions
	// rewritten says that llvm-bolt made the binary, so that places are those of the original.
	rewritten bool

	hit map[*controlflow.Function]*function
	// recent holds the function that was last found in each stretch of code, as far as they do not collide.
	recent [recentCount]*function
	// originals is by address, and lacks outside.
	originals map[addr.ELF]*original
	outside   original
	edgeCount int
	samples   map[place]uint64
	// verdicts counts the traces.
	verdicts [outOfRange + 1]uint64
	// added holds the traces that were not recorded, but make up for the weights of some functions. See weigh.go.
	added   *branch.Counts
	weights map[*function]*weight
}

const (
	recentCount   = 1 << 12
	recentStretch = 256
)

type verdict int

const (
	fits verdict = iota
	mismatching
	outOfRange
)

// function is one that was hit.
type function struct {
	*controlflow.Function
	original *original
	// barriers holds, sorted, the offsets that no run goes past.
	barriers []controlflow.Offset
	// flows has one for each block.
	flows []blockFlow
	// jumps holds the counted edges between blocks, with repeats.
	jumps               []jump
	traces, mismatching uint64
}

// jump leads to the block with an index. The jumps from one block form a list.
type jump struct {
	to      int32
	earlier jumpNumber
}

// jumpNumber is one more than an index of a function's jumps, so that 0 ends a list.
type jumpNumber int32

type blockFlow struct {
	// through is by how much more the runs that leave it at its end are than those that leave the block before.
	through uint64
	// Returns to its start, by the records that told of them. One return may be in a branch record and in a run record.
	inWholeTraces, inBranches, inRuns uint64
	in, out                           uint64
	lastJump                          jumpNumber
	entered                           bool
}

// New builds the profile. It has plain samples only if counts has no traces.
func New(counts *branch.Counts, functions controlflow.Functions, rewritten bool) *Profile {
	p := &Profile{
		counts: counts, functions: functions, rewritten: rewritten,
		hit: map[*controlflow.Function]*function{}, originals: map[addr.ELF]*original{}, samples: map[place]uint64{},
	}
	ignored := counts.IgnoredTraces
	if p.isPlain() {
		ignored = counts.Ignored
		p.addSamples()
	}
	// In this order each trace finds its code in the cache, and a function's edges come nearly sorted.
	for _, t := range counts.BySource() {
		p.add(t.Trace, t.Count)
	}
	p.added = p.weigh()
	for t, n := range p.added.Traces {
		p.credit(new(p.locate(t)), n)
	}
	p.verdicts[outOfRange] -= min(ignored, p.verdicts[outOfRange])
	for _, f := range p.hit {
		f.addFallThroughs()
	}
	for _, o := range p.sortedOriginals() {
		o.mergeEdges()
		p.edgeCount += len(o.edges)
	}
	return p
}

func (p *Profile) isPlain() bool { return len(p.counts.Traces)+len(p.counts.ShortBursts) == 0 }

// at returns the function that holds an address, or nil.
func (p *Profile) at(a addr.ELF) *function {
	recent := &p.recent[a/recentStretch%recentCount]
	if *recent != nil && (*recent).Contains(a) {
		return *recent
	}
	found := p.functions.At(a)
	if found == nil {
		return nil
	}
	*recent = p.hit[found]
	if *recent == nil {
		*recent = p.newFunction(found)
		p.hit[found] = *recent
	}
	return *recent
}

// sortedOriginals begins with the one for outside.
func (p *Profile) sortedOriginals() []*original {
	all := slices.AppendSeq([]*original{&p.outside}, maps.Values(p.originals))
	slices.SortFunc(all[1:], func(a, b *original) int { return cmp.Compare(a.start, b.start) })
	return all
}

func (p *Profile) newFunction(found *controlflow.Function) *function {
	if p.originals[found.Parent] == nil {
		p.originals[found.Parent] = &original{name: escaper.Replace(found.Name), start: found.Parent}
	}
	f := &function{Function: found, original: p.originals[found.Parent], flows: make([]blockFlow, len(found.Blocks))}
	// A hit function has about an edge for each block. Growing to that would allocate three times as much.
	f.original.edges = slices.Grow(f.original.edges, len(f.Blocks))
	f.jumps = make([]jump, 0, len(f.Blocks))
	for _, s := range f.Sites {
		// Processors leave a jump to the very next instruction out of their records, so a run goes past it.
		skipsNothing := s.Kind == x86.Jump && s.Target == f.Start+addr.ELF(s.Next)
		if !s.Kind.FallsThrough() && !skipsNothing {
			f.barriers = append(f.barriers, s.At)
		}
	}
	for i, b := range f.Blocks {
		if i+1 < len(f.Blocks) && f.Blocks[i+1].Start != b.End {
			f.barriers = append(f.barriers, b.End)
		}
	}
	slices.Sort(f.barriers)
	return f
}

func (p *Profile) addSamples() {
	for at, n := range p.counts.Samples {
		if f := p.at(at); f == nil {
			p.verdicts[outOfRange] += n
		} else if n > 0 {
			p.verdicts[fits] += n
			p.samples[f.target(at)] += n
		}
	}
}

func (f *function) target(a addr.ELF) place { return place{f.original, f.AsTarget(f.Offset(a))} }

func (f *function) connect(from, to int, n uint64) {
	f.flows[from].out += n
	f.flows[to].in += n
	f.jumps = append(f.jumps, jump{int32(to), f.flows[from].lastJump})
	f.flows[from].lastJump = jumpNumber(len(f.jumps))
}

// addFallThroughs counts the edge from each block to the next: the runs that cross it, and the returns that stand for it.
func (f *function) addFallThroughs() {
	var runs uint64
	for i := 1; i < len(f.Blocks); i++ {
		runs += f.flows[i-1].through
		next := &f.flows[i]
		if n := runs + next.inWholeTraces + max(next.inBranches, next.inRuns); n > 0 {
			f.connect(i-1, i, n)
			for way := f.FallThrough(i); len(way) > 1; way = way[1:] {
				addEdge(place{f.original, way[0]}, place{f.original, way[1]}, branch.Count{Taken: n})
			}
		}
	}
}
