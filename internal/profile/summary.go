package profile

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxServices       = 10
	maxMissingSymbols = 10
)

// weight is an amount of samples. Shares go by time, as samples may be taken at different rates.
type weight struct {
	samples uint64
	time    time.Duration
}

func (w *weight) add(more weight) { w.samples, w.time = w.samples+more.samples, w.time+more.time }

func (w weight) shareOf(whole weight) float64 { return float64(w.time) / float64(max(whole.time, 1)) }

// Summary returns the totals, and the costliest functions, or all for a limit of 0.
func (p *Profile) Summary(limit int) *events.Profile {
	summary := p.summarize()
	summary.Functions = head(summary.Functions, limit)
	return summary
}

func head[T any](all []T, limit int) []T {
	if limit == 0 {
		return all
	}
	return all[:min(len(all), limit)]
}

func (p *Profile) summarize() *events.Profile {
	summary := &events.Profile{Quality: &events.Quality{}}
	if p.Empty() {
		return summary
	}
	own, selves := make([]weight, p.tree.Len()+1), make([]weight, len(p.functions))
	services, unnamed := make([]map[string]time.Duration, len(p.functions)), map[*wire.Code]uint64{}
	var whole weight
	first, last := p.series[0].First, p.series[0].Last
	summary.Service = p.series[0].tags.GetOrigin().GetService()
	for _, s := range p.series {
		service := s.tags.GetOrigin().GetService()
		if first, last = min(first, s.First), max(last, s.Last); service != summary.Service {
			summary.Service = ""
		}
		summary.Quality.Lost += s.Lost
		summary.Quality.UnsampledSeconds += float64(s.Unsampled) * s.period().Seconds()
		for n, count := range calltree.Counts(s.Counts) {
			w, place := weight{count, time.Duration(count) * s.period()}, p.tree.PlaceOf(n)
			f := p.calls[place][0].function
			own[n].add(w)
			selves[f].add(w)
			whole.add(w)
			if services[f] == nil {
				services[f] = map[string]time.Duration{}
			}
			if services[f][service] += w.time; p.functions[f].unnamed {
				unnamed[p.tree.CodeOf(place)] += count
			}
		}
	}
	summary.Start, summary.End = timestamppb.New(time.UnixMilli(first)), timestamppb.New(time.UnixMilli(last))
	summary.Samples, summary.CpuSeconds = whole.samples, whole.time.Seconds()
	for _, code := range largestKeys(unnamed, func(a, b *wire.Code) int { return cmp.Compare(a.ModuleId, b.ModuleId) }) {
		summary.Quality.Unnamed += unnamed[code]
		if missing := p.missingSymbols(code); missing != nil && len(summary.Quality.MissingSymbols) < maxMissingSymbols {
			summary.Quality.MissingSymbols = append(summary.Quality.MissingSymbols, missing)
		}
	}
	for id, total := range p.totals(own) {
		switch f := p.functions[id]; {
		case f.name == calltree.Truncated && f.module == "":
			summary.Quality.Truncated = total.samples
		case total.samples > 0:
			summary.Functions = append(summary.Functions, &events.FunctionCost{
				Function: f.name, Module: f.module, File: f.file, Line: f.line,
				SelfSamples: selves[id].samples, TotalSamples: total.samples, SelfShare: selves[id].shareOf(whole), TotalShare: total.shareOf(whole),
				Services: head(largestKeys(services[id], cmp.Compare), maxServices),
			})
		}
	}
	slices.SortFunc(summary.Functions, func(a, b *events.FunctionCost) int {
		return cmp.Or(cmp.Compare(b.SelfShare, a.SelfShare), cmp.Compare(b.TotalShare, a.TotalShare), byName(a, b))
	})
	return summary
}

func byName(a, b *events.FunctionCost) int {
	return cmp.Or(cmp.Compare(a.Function, b.Function), cmp.Compare(a.Module, b.Module))
}

func largestKeys[K comparable, V cmp.Ordered](amounts map[K]V, tie func(a, b K) int) []K {
	return slices.SortedFunc(maps.Keys(amounts), func(a, b K) int { return cmp.Or(cmp.Compare(amounts[b], amounts[a]), tie(a, b)) })
}

// totals returns for each function the weight of the stacks that hold it, once
// each however often it recurs. It turns each node's own weight into that with its callees.
func (p *Profile) totals(weights []weight) []weight {
	firstCallee, nextCallee := make([]calltree.Node, len(weights)), make([]calltree.Node, len(weights))
	for n := p.tree.Len(); n > 0; n-- {
		if caller := p.tree.Caller(n); weights[n].samples > 0 {
			weights[caller].add(weights[n])
			firstCallee[caller], nextCallee[n] = n, firstCallee[caller]
		}
	}
	totals, active := make([]weight, len(p.functions)), make([]int, len(p.functions))
	for n := firstCallee[0]; n != 0; {
		for _, c := range p.calls[p.tree.PlaceOf(n)] {
			if active[c.function]++; active[c.function] == 1 {
				totals[c.function].add(weights[n])
			}
		}
		next := firstCallee[n]
		for ; next == 0 && n != 0; next, n = nextCallee[n], p.tree.Caller(n) {
			for _, c := range p.calls[p.tree.PlaceOf(n)] {
				active[c.function]--
			}
		}
		n = next
	}
	return totals
}
