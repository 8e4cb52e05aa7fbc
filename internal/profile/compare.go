package profile

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxRisen = 20

	// A change is beyond noise at this many standard errors. Among a thousand
	// functions that did not change, one passes that in about one comparison of sixteen.
	minScore = 4
	// minChange is the least change of a share that matters, however sure it is.
	minChange = 0.01
)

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
		return cmp.Or(cmp.Compare(math.Abs(change(b)), math.Abs(change(a))), cmp.Compare(b.SelfShare, a.SelfShare), byName(a, b))
	})
	here, there := p.side(now), base.side(then)
	for _, f := range costs {
		low, high, lowSide, highSide := f.BaseSelfShare, f.SelfShare, there, here
		if change(f) < 0 {
			low, high, lowSide, highSide = high, low, highSide, lowSide
		}
		// An address that only one side has may be any function of another build.
		_, unnamed := highSide.unnamed[f.Module][f.Function]
		f.Significant = high-low >= minChange && (low > 0 || !unnamed) &&
			beyondNoise(low+lowSide.hidden(highSide, f.Module), high, lowSide.samples, highSide.samples)
		if f.Significant && change(f) > 0 && len(now.Risen) < maxRisen {
			now.Risen = append(now.Risen, f)
		}
	}
	now.Functions = head(costs, limit)
	return now
}

// side is what one side of a comparison does not know.
type side struct {
	samples uint64
	// unsampled is a share of all its CPU time.
	unsampled float64
	// unnamed holds each of its modules, with the own share of each function there that has no name.
	unnamed map[string]map[string]float64
}

func (p *Profile) side(summary *events.Profile) side {
	missed := summary.Quality.UnsampledSeconds
	s := side{samples: summary.Samples, unsampled: missed / cmp.Or(missed+summary.CpuSeconds, 1), unnamed: map[string]map[string]float64{}}
	for _, f := range summary.Functions {
		if s.unnamed[f.Module] == nil {
			s.unnamed[f.Module] = map[string]float64{}
		}
		if p.functions[p.numbers[[2]string{f.Function, f.Module}]].unnamed && f.SelfShare > 0 {
			s.unnamed[f.Module][f.Function] = f.SelfShare
		}
	}
	return s
}

// hidden returns how much of a difference need not be a change in a function of a module: what one side missed
// more than the other, and what has no name on this side alone, in that module or in one that may have been renamed.
func (s side) hidden(other side, module string) float64 {
	share := math.Abs(s.unsampled - other.unsampled)
	for _, name := range slices.Sorted(maps.Keys(s.unnamed)) {
		if name != module && other.unnamed[name] != nil {
			continue
		}
		for _, function := range slices.Sorted(maps.Keys(s.unnamed[name])) {
			if _, both := other.unnamed[name][function]; !both {
				share += s.unnamed[name][function]
			}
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
