// Package profile joins the aggregators' answers into one named profile, and
// works out from it tables, comparisons, folded stacks and pprof.
package profile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Profile is counted stacks with their names. The zero value is empty.
type Profile struct {
	// Releases holds all that its service has samples of, the oldest first.
	Releases []*wire.Release
	// Losses counts what the aggregators dropped, by reason, and Problems says why names may be missing.
	Losses   map[string]uint64
	Problems []string

	tree   *calltree.Builder
	series []series
	// calls holds those of each place, innermost first.
	calls     [][]call
	functions []function
	numbers   map[[2]string]functionID
	// names is by module ID.
	names map[string]*wire.Names
}

// functionID is an index of a profile's functions.
type functionID uint32

// function is one name in one module, of whatever build. Overloads, and static functions of one name, are one.
type function struct {
	name, module string
	// file and line are where it is declared, as far as all that have the name agree.
	file string
	line uint32
	// disputed is set once two files have claimed it.
	disputed bool
	unnamed  bool
}

type call struct {
	function functionID
	// source is nil where the symbolizer gave no name.
	source *wire.Function
	line   uint32
}

type series struct {
	*wire.Series
	tags *wire.Tags
}

func (s series) period() time.Duration { return time.Duration(s.tags.GetPeriodNanoseconds()) }

// Add takes in a partition's answer.
func (p *Profile) Add(part *wire.ProfilePart) error {
	from := calltree.Tree{CallTree: part.GetTree()}
	if err := from.Check(); err != nil {
		return err
	}
	if len(part.GetNames()) != len(from.Codes) {
		return errors.New("the answer lacks names")
	}
	if p.tree == nil {
		p.tree, p.numbers, p.names, p.Losses = calltree.NewBuilder(nil), map[[2]string]functionID{}, map[string]*wire.Names{}, map[string]uint64{}
	}
	graft := p.tree.Graft(from)
	p.addPlaces(graft, from, part.GetNames())
	var counter calltree.Counter
	for _, s := range part.GetSeries() {
		tags := &wire.Tags{}
		if err := proto.Unmarshal(s.GetTags(), tags); err != nil {
			return err
		}
		for n, count := range calltree.Counts(s.GetCounts()) {
			counter.Add(graft.Node(min(n, from.Len())), count)
		}
		s.Counts, p.series = counter.Pack(), append(p.series, series{s, tags})
	}
	p.addReleases(part.GetReleases())
	for what, n := range part.GetLosses() {
		p.Losses[what] += n
	}
	p.Problems = append(p.Problems, part.GetProblems()...)
	return nil
}

func (p *Profile) addPlaces(graft *calltree.Graft, from calltree.Tree, names []*wire.Names) {
	// Each code's names are read in step with its places.
	type cursor struct {
		place, call int
		// functions holds one more than the number of each, or 0.
		functions []functionID
	}
	cursors := make([]cursor, len(names))
	for i, code := range from.Codes {
		if cursors[i].functions = make([]functionID, len(names[i].Functions)); code.GetModuleId() != "" {
			p.names[code.GetModuleId()] = names[i]
		}
	}
	for i, number := range from.PlaceCodes {
		place, code, n, at := calltree.Place(i), from.Codes[number], names[number], &cursors[number]
		var calls []call
		if at.place < len(n.Depths) {
			for end := min(at.call+int(n.Depths[at.place]), len(n.CallFunctions), len(n.CallLines)); at.call < end; at.call++ {
				f := n.CallFunctions[at.call]
				if at.functions[f] == 0 {
					at.functions[f] = p.function(function{
						name: n.Functions[f].GetName(), module: code.GetModule(), file: n.Functions[f].GetDeclarationFile(), line: n.Functions[f].GetDeclarationLine(),
					}) + 1
				}
				calls = append(calls, call{at.functions[f] - 1, n.Functions[f], n.CallLines[at.call]})
			}
		}
		if at.place++; len(calls) == 0 {
			calls = []call{{function: p.function(nameless(code, cmp.Or(from.Function(place), addr.ELF(from.PlaceAddresses[i])), n.GetLayout()))}}
		}
		if int(graft.Place(place)) == len(p.calls) {
			p.calls = append(p.calls, calls)
		}
	}
}

// nameless returns the function of a place that the symbolizer did not name.
func nameless(code *wire.Code, at addr.ELF, layout *wire.Layout) function {
	f := function{name: code.GetFunction(), module: code.GetModule(), unnamed: code.GetFunction() == ""}
	if !f.unnamed {
		return f
	}
	if f.name = code.GetModule(); at != 0 {
		f.name = fmt.Sprintf("%s+%#x", code.GetModule(), at)
	}
	for _, s := range layout.GetSections() {
		if uint64(at)-s.GetAddress() < s.GetSize() && !strings.HasPrefix(s.GetName(), ".text") {
			f.name += " (" + s.GetName() + ")"
		}
	}
	return f
}

func (p *Profile) function(f function) functionID {
	key := [2]string{f.name, f.module}
	id, known := p.numbers[key]
	if !known {
		id = functionID(len(p.functions))
		p.numbers[key], p.functions = id, append(p.functions, f)
	}
	switch same := &p.functions[id]; {
	case f.file == "" || same.disputed:
	case same.file == "":
		same.file, same.line = f.file, f.line
	case path.Base(same.file) != path.Base(f.file): // builds differ in their directories
		same.file, same.line, same.disputed = "", 0, true
	case same.line != f.line:
		same.line = 0
	}
	return id
}

func (p *Profile) addReleases(more []*wire.Release) {
	known := map[string]*wire.Release{}
	for _, r := range p.Releases {
		known[r.Name] = r
	}
	for _, r := range more {
		if same := known[r.Name]; same != nil {
			same.First, same.Last = min(same.First, r.First), max(same.Last, r.Last)
		} else {
			p.Releases = append(p.Releases, r)
		}
	}
	slices.SortFunc(p.Releases, func(a, b *wire.Release) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Name, b.Name))
	})
}

// Empty reports whether it has no series.
func (p *Profile) Empty() bool { return len(p.series) == 0 }

// OfRelease returns the part that comes from one release.
func (p *Profile) OfRelease(release string) *Profile {
	part := *p
	part.series = slices.DeleteFunc(slices.Clone(p.series), func(s series) bool { return s.tags.GetOrigin().GetRelease() != release })
	return &part
}

// Samples returns how many it has.
func (p *Profile) Samples() (total uint64) {
	for _, s := range p.series {
		for _, count := range calltree.Counts(s.Counts) {
			total += count
		}
	}
	return total
}

// missingSymbols describes a module of which more symbols would give more names, or returns nil.
func (p *Profile) missingSymbols(code *wire.Code) *events.ModuleSymbols {
	names := p.names[code.GetModuleId()]
	if names == nil || names.GetLevel() == events.SymbolLevel_SYMBOL_LEVEL_LINES || strings.HasPrefix(code.GetModule(), "[") {
		return nil
	}
	return &events.ModuleSymbols{Id: code.GetModuleId(), BuildId: elffile.ID(code.GetModuleId()).BuildID(), Name: code.GetModule(), Symbols: names.GetLevel()}
}
