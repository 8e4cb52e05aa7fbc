package bolt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/x86"
	"github.com/stackyard/stackyard/internal/bolt/branch"
	"github.com/stackyard/stackyard/pkg/events"
)

// Bursts begin at random moments of CPU time. If all were equally long, each function's share of the traces would follow
// its share of the time, as it does with a processor's records. But a burst ends early where the emulator cannot tell
// the way on, or after many instructions with few branches. A function in which that is the rule would look cold.
//
// So each short burst is counted at the address where it began. A function that has fewer traces than its short bursts
// would have given at the usual length is weighted up to that number. All of its traces grow by the same factor,
// which leaves the odds of its branches as they were. Only recorded traces grow, so the profile gains no edge by it.

// minShortBursts is how many it takes to prove that a function is hot. Fewer may be chance.
const minShortBursts = 8

// weight is what is known of one function's time.
type weight struct {
	// shortBursts began in it, and counted traces lead into it.
	shortBursts, counted uint64
	// due is how many of those traces its time is worth.
	due uint64
}

// findUnderweight returns the functions that have too few traces for their time.
func (p *Profile) findUnderweight() map[*function]*weight {
	weights := map[*function]*weight{}
	for at, n := range p.counts.ShortBursts {
		if f := p.at(at); f != nil {
			weights[f] = cmp.Or(weights[f], &weight{})
			weights[f].shortBursts += n
		}
	}
	maps.DeleteFunc(weights, func(_ *function, w *weight) bool { return w.shortBursts < minShortBursts })
	if len(weights) == 0 {
		return nil
	}
	var traces uint64
	for t, n := range p.counts.Traces {
		traces += n.Taken
		if w := weights[p.at(t.To)]; w != nil {
			w.counted += n.Taken
		}
	}
	// The usual length is the mean of the other bursts. It rises with each function that is found, which may show up more.
	underweight := map[*function]*weight{}
	bursts, usualLength := p.counts.Taken, 1.0
	for found := true; found && bursts >= minShortBursts; {
		usualLength = max(share(traces, bursts), usualLength)
		found = false
		for f, w := range weights {
			if underweight[f] == nil && float64(w.counted) < float64(w.shortBursts)*usualLength {
				underweight[f] = w
				traces -= w.counted
				bursts -= min(w.shortBursts, bursts)
				found = true
			}
		}
	}
	for _, w := range underweight {
		if w.counted > 0 { // else there is no trace to weight
			w.due = uint64(float64(w.shortBursts) * usualLength)
		}
	}
	return underweight
}

// weigh returns the traces that the underweight functions lack.
func (p *Profile) weigh() *branch.Counts {
	added := branch.New()
	p.weights = p.findUnderweight()
	if len(p.weights) == 0 {
		return added
	}
	for t, n := range p.counts.Traces {
		f := p.at(t.To)
		w := p.weights[f]
		if w == nil || n.Taken == 0 {
			continue
		}
		if located := p.locate(t); located.isJumpFromAnotherFunction() {
			// The odds of that function's branches are to stay as they are, so only the run is added.
			t = branch.Trace{To: t.To, End: t.End, Kind: branch.Run}
		}
		if t.Kind != branch.Run || t.End != branch.NoRun {
			added.Add(t, branch.Count{Taken: uint64(float64(n.Taken) * share(w.due-w.counted, w.counted))})
		}
	}
	return added
}

func (t *located) isJumpFromAnotherFunction() bool {
	return t.site != nil && t.from.function != t.to.function && !t.site.Kind.IsCall() && t.site.Kind != x86.Return
}

// weighted returns the counts with the added traces.
func (p *Profile) weighted() *branch.Counts {
	all := *p.counts
	all.Traces = maps.Clone(all.Traces)
	for t, n := range p.added.Traces {
		all.Add(t, n)
	}
	return &all
}

// weightedFunctions returns the heaviest first.
func (p *Profile) weightedFunctions() (all []*events.WeightedFunction) {
	for f, w := range p.weights {
		all = append(all, &events.WeightedFunction{Function: f.Name, ShortBursts: w.shortBursts, CountedTraces: w.counted, WeightedTraces: w.due})
	}
	slices.SortFunc(all, func(a, b *events.WeightedFunction) int {
		return cmp.Or(cmp.Compare(b.ShortBursts, a.ShortBursts), cmp.Compare(a.Function, b.Function),
			cmp.Compare(a.CountedTraces, b.CountedTraces))
	})
	return all
}
