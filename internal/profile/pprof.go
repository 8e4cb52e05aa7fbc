package profile

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	pprof "github.com/google/pprof/profile"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/wire"
)

// moduleSpan is the room that each module gets among pprof's addresses. They are the ELF addresses, moved up by a multiple of it.
const moduleSpan = 1 << 40

type exporter struct {
	*pprof.Profile
	mappings  map[[2]string]*pprof.Mapping
	functions map[[3]string]*pprof.Function
}

// WritePprof writes what `go tool pprof` and `go build -pgo` read. A base is subtracted, as by pprof's -diff_base.
func (p *Profile) WritePprof(w io.Writer, base *Profile) error {
	cpu := &pprof.ValueType{Type: "cpu", Unit: "nanoseconds"}
	e := exporter{mappings: map[[2]string]*pprof.Mapping{}, functions: map[[3]string]*pprof.Function{}, Profile: &pprof.Profile{
		SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}, cpu}, PeriodType: cpu,
	}}
	if !p.Empty() {
		first, last := p.series[0].First, p.series[0].Last
		for _, s := range p.series {
			first, last = min(first, s.First), max(last, s.Last)
		}
		e.TimeNanos, e.DurationNanos, e.Period = first*int64(time.Millisecond), (last-first)*int64(time.Millisecond), int64(p.series[0].period())
	}
	if e.add(p, 1); base != nil {
		e.add(base, -1)
	}
	return e.Write(w)
}

func (e *exporter) add(p *Profile, sign int64) {
	locations := make([]*pprof.Location, len(p.calls))
	for _, s := range p.series {
		labels := map[string][]string{}
		for key, value := range map[string]string{
			"service": s.tags.GetOrigin().GetService(), "release": s.tags.GetOrigin().GetRelease(), "process": s.tags.GetProcess(), "thread": s.tags.GetThread(),
		} {
			if value != "" {
				labels[key] = []string{value}
			}
		}
		if sign < 0 {
			labels["pprof::base"] = []string{"true"}
		}
		for n, count := range calltree.Counts(s.Counts) {
			sample := &pprof.Sample{Value: []int64{sign * int64(count), sign * int64(count) * int64(s.period())}, Label: labels}
			for ; n != 0; n = p.tree.Caller(n) {
				place := p.tree.PlaceOf(n)
				if locations[place] == nil {
					locations[place] = e.location(p, place)
				}
				sample.Location = append(sample.Location, locations[place])
			}
			e.Sample = append(e.Sample, sample)
		}
	}
}

func (e *exporter) location(p *Profile, place calltree.Place) *pprof.Location {
	l := &pprof.Location{ID: uint64(len(e.Location) + 1)}
	if code := p.tree.CodeOf(place); code.GetModule() != "" {
		l.Mapping = e.mapping(code, p.names[code.GetModuleId()].GetLayout())
		l.Address = l.Mapping.Start&^(moduleSpan-1) + p.tree.PlaceAddresses[place]%moduleSpan
	}
	for _, c := range p.calls[place] {
		name := p.functions[c.function].name
		key := [3]string{name, cmp.Or(c.source.GetSymbol(), name), c.source.GetFile()}
		if e.functions[key] == nil {
			e.functions[key] = &pprof.Function{ID: uint64(len(e.Function) + 1), Name: name, SystemName: key[1], Filename: key[2], StartLine: int64(c.source.GetDeclarationLine())}
			e.Function = append(e.Function, e.functions[key])
		}
		l.Line = append(l.Line, pprof.Line{Function: e.functions[key], Line: int64(c.line)})
	}
	e.Location = append(e.Location, l)
	return l
}

// mapping says that its names are final, so that pprof looks for no binary.
func (e *exporter) mapping(code *wire.Code, layout *wire.Layout) *pprof.Mapping {
	key := [2]string{code.GetModuleId(), code.GetModule()}
	if m := e.mappings[key]; m != nil {
		return m
	}
	base := uint64(len(e.mappings)) * moduleSpan
	m := &pprof.Mapping{
		ID: uint64(len(e.mappings) + 1), Start: base, Limit: base + moduleSpan, File: code.GetModule(), BuildID: elffile.ID(code.GetModuleId()).BuildID(),
		HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
	}
	for _, s := range slices.Backward(layout.GetSegments()) {
		if strings.HasSuffix(s.GetPermissions(), "x") {
			m.Start, m.Offset = base+s.GetAddress()%moduleSpan, s.GetFileOffset()
		}
	}
	// pprof takes the first for the program's.
	if e.mappings[key], e.Mapping = m, append(e.Mapping, m); isLibrary(e.Mapping[0].File) && !isLibrary(m.File) {
		e.Mapping[0], e.Mapping[len(e.Mapping)-1] = m, e.Mapping[0]
	}
	return m
}

func isLibrary(name string) bool {
	return strings.Contains(name, ".so") || strings.HasPrefix(name, "[")
}
