package bolt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/x86"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxWorst       = 10
	maxDiagnostics = 100
)

// balance sums the counts of blocks.
type balance struct {
	// unconnected is the part of all that no counted edges lead to from an entry.
	all, unconnected float64
	// gap is by how much what enters inner blocks differs from what leaves them.
	inner, gap float64
}

func share[N uint64 | float64](part, whole N) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

func (b balance) shares() (continuity, gap float64) {
	return 1 - share(b.unconnected, b.all), share(b.gap, b.inner)
}

// connected returns, for each block, whether counted edges lead to it.
func (f *function) connected() []bool {
	var next []int32
	for i, block := range f.Blocks {
		if block.Entry || block.LandingPad || f.flows[i].entered {
			next = append(next, int32(i))
		}
	}
	reached := make([]bool, len(f.Blocks))
	for len(next) > 0 {
		block := next[len(next)-1]
		next = next[:len(next)-1]
		if reached[block] {
			continue
		}
		reached[block] = true
		for n := f.flows[block].lastJump; n != 0; n = f.jumps[n-1].earlier {
			next = append(next, f.jumps[n-1].to)
		}
	}
	return reached
}

func (f *function) balance() (b balance) {
	for i, reached := range f.connected() {
		block := f.Blocks[i]
		in := float64(f.flows[i].in)
		out := float64(f.flows[i].out)
		if in == 0 && out == 0 {
			continue
		}
		b.all += max(in, out)
		if !reached {
			b.unconnected += max(in, out)
		}
		if last := f.Site(block.End - 1); !block.Entry && !block.LandingPad && (last == nil || last.Kind != x86.Return && last.Kind != x86.Halt) {
			b.inner += max(in, out)
			b.gap = b.gap + max(in, out) - min(in, out)
		}
	}
	return b
}

// Summary says how good the profile is. It lacks the module.
func (p *Profile) Summary() *events.BranchProfile {
	s := &events.BranchProfile{
		Plain:             p.isPlain(),
		Translated:        p.rewritten,
		Samples:           p.counts.Taken,
		IgnoredSamples:    p.counts.Ignored,
		IgnoredShare:      share(p.counts.Ignored, p.counts.Taken),
		Traces:            p.verdicts[fits] + p.verdicts[mismatching] + p.verdicts[outOfRange],
		MismatchingTraces: p.verdicts[mismatching],
		OutOfRangeTraces:  p.verdicts[outOfRange],
		Functions:         uint32(len(p.originals)),
		Edges:             uint32(p.edgeCount),
	}
	s.MismatchingShare = share(s.MismatchingTraces, s.Traces)
	s.OutOfRangeShare = share(s.OutOfRangeTraces, s.Traces)
	for _, n := range p.counts.ShortBursts {
		s.ShortBursts += n
	}
	s.ShortBurstShare = share(s.ShortBursts, s.Samples)
	weighted := p.weightedFunctions()
	s.WeightedFunctions = weighted[:min(len(weighted), maxWorst)]
	s.OmittedWeightedFunctions = uint32(len(weighted) - len(s.WeightedFunctions))
	var total balance
	harm := map[*events.FunctionFlow]float64{}
	for _, f := range slices.SortedFunc(maps.Values(p.hit), func(f, g *function) int { return cmp.Compare(f.Start, g.Start) }) {
		s.Diagnostics = append(s.Diagnostics, f.Diagnostics...)
		b := f.balance()
		if f.Stub {
			b = balance{}
		}
		total = balance{total.all + b.all, total.unconnected + b.unconnected, total.inner + b.inner, total.gap + b.gap}
		if f.mismatching > 0 || b.unconnected > 0 {
			worst := &events.FunctionFlow{
				Function:          f.Name,
				Traces:            f.traces,
				MismatchingTraces: f.mismatching,
				MismatchingShare:  share(f.mismatching, f.traces),
			}
			worst.Continuity, worst.FlowGap = b.shares()
			s.WorstFunctions = append(s.WorstFunctions, worst)
			harm[worst] = float64(f.mismatching) + b.unconnected
		}
	}
	if !s.Plain {
		s.Continuity, s.FlowGap = total.shares()
	}
	slices.SortStableFunc(s.WorstFunctions, func(f, g *events.FunctionFlow) int { return cmp.Compare(harm[g], harm[f]) })
	s.WorstFunctions = s.WorstFunctions[:min(len(s.WorstFunctions), maxWorst)]
	s.Diagnostics, s.OmittedDiagnostics = s.Diagnostics[:min(len(s.Diagnostics), maxDiagnostics)],
		uint32(max(len(s.Diagnostics)-maxDiagnostics, 0))
	return s
}
