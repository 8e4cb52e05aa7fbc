package profile

import (
	"cmp"
	"maps"
	"math"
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
	maxRisen          = 20

	// A change is beyond noise at this many standard errors. Among a thousand
	// functions that did not change, one passes that in about one comparison of sixteen.
	minScore = 4
	// minChange is the least change of a share that matters, however sure it is.
	minChange = 0.01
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
				Function: f.name, Module: f.module, File: f.declared.GetDeclarationFile(), Line: f.declared.GetDeclarationLine(),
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

// Compare is Summary with each function's shares in a base too, and ordered by their change.
func (p *Profile) Compare(base *Profile, limit int) *events.Profile {
	now, then := p.summarize(), base.summarize()
	now.Base = &events.Base{Start: then.Start, End: then.End, Samples: then.Samples, CpuSeconds: then.CpuSeconds, Quality: then.Quality}
	// A program's file may have another name in each release, so functions go by their names alone.
	var costs []*events.FunctionCost
	named := map[string]*events.FunctionCost{}
	for _, f := range now.Functions {
		if same := named[f.Function]; same != nil {
			same.SelfSamples, same.SelfShare = same.SelfSamples+f.SelfSamples, same.SelfShare+f.SelfShare
			same.TotalSamples, same.TotalShare = max(same.TotalSamples, f.TotalSamples), max(same.TotalShare, f.TotalShare)
		} else {
			named[f.Function], costs = f, append(costs, f)
		}
	}
	for _, f := range then.Functions {
		if named[f.Function] == nil {
			named[f.Function] = &events.FunctionCost{Function: f.Function, Module: f.Module, File: f.File, Line: f.Line}
			costs = append(costs, named[f.Function])
		}
		same := named[f.Function]
		same.BaseSelfShare, same.BaseTotalShare = same.BaseSelfShare+f.SelfShare, max(same.BaseTotalShare, f.TotalShare)
	}
	change := func(f *events.FunctionCost) float64 { return f.SelfShare - f.BaseSelfShare }
	slices.SortFunc(costs, func(a, b *events.FunctionCost) int {
		return cmp.Or(cmp.Compare(math.Abs(change(b)), math.Abs(change(a))), byName(a, b))
	})
	hiddenNow, hiddenThen := p.unnamedShares(now), base.unnamedShares(then)
	for _, f := range costs {
		// What has no name on one side may be this very function, so all of that must not account for the change.
		low, high, lowSamples, highSamples := f.BaseSelfShare+hiddenThen.against(hiddenNow, f), f.SelfShare, then.Samples, now.Samples
		if change(f) < 0 {
			low, high, lowSamples, highSamples = f.SelfShare+hiddenNow.against(hiddenThen, f), f.BaseSelfShare, now.Samples, then.Samples
		}
		if f.Significant = beyondNoise(low, high, lowSamples, highSamples); f.Significant && change(f) > 0 && len(now.Risen) < maxRisen {
			now.Risen = append(now.Risen, f)
		}
	}
	now.Functions = head(costs, limit)
	return now
}

// unnamedShares is the own share of each function that has no name, by module and by its address there.
type unnamedShares map[string]map[string]float64

func (p *Profile) unnamedShares(summary *events.Profile) unnamedShares {
	shares := unnamedShares{}
	for _, f := range summary.Functions {
		if p.functions[p.numbers[[2]string{f.Function, f.Module}]].unnamed && f.SelfShare > 0 {
			if shares[f.Module] == nil {
				shares[f.Module] = map[string]float64{}
			}
			shares[f.Module][f.Function] = f.SelfShare
		}
	}
	return shares
}

// against returns the share that may be f's under another name: that of its module's functions that only this side has.
func (s unnamedShares) against(other unnamedShares, f *events.FunctionCost) (share float64) {
	if math.Abs(f.SelfShare-f.BaseSelfShare) < minChange {
		return 0 // it does not matter
	}
	for _, name := range slices.Sorted(maps.Keys(s[f.Module])) {
		if _, both := other[f.Module][name]; !both {
			share += s[f.Module][name]
		}
	}
	return share
}

// beyondNoise is the test of two proportions.
func beyondNoise(low, high float64, lowSamples, highSamples uint64) bool {
	if high-low < minChange || lowSamples == 0 || highSamples == 0 {
		return false
	}
	a, b := float64(lowSamples), float64(highSamples)
	pooled := (low*a + high*b) / (a + b)
	// With few samples on one side, the normal curve is too narrow. This is Yates's correction.
	return high-low-(1/a+1/b)/2 >= minScore*math.Sqrt(pooled*(1-pooled)*(1/a+1/b))
}
