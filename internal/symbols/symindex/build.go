package symindex

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxDiagnostics = 5
	// Names that overlap in a string table, or nest, can be far larger than
	// their file. Real ones stay below the size of their input.
	stringsPerInputByte = 4
	minStringLimit      = 16 << 20
)

// Sources are the files of one build. Any may be nil, and Binary may be Debug.
type Sources struct {
	Binary *elffile.File
	// Debug has the DWARF, or else the symbol table.
	Debug *elffile.File
	// Alt is the file that dwz made.
	Alt *elffile.File
	// Splits are .dwo and .dwp files.
	Splits []*elffile.File
}

// Size returns how many bytes a build reads, once they are inflated. Its peak
// memory is about twice that.
func (s *Sources) Size() (size uint64) {
	for _, f := range append([]*elffile.File{s.Debug, s.Alt}, s.Splits...) {
		if f != nil {
			size += max(dwarf.Size(f), uint64(len(f.Bytes())))
		}
	}
	if s.Binary != nil && s.Binary != s.Debug {
		size += uint64(len(s.Binary.Bytes()))
	}
	return size
}

type builder struct {
	*Index
	names       *stringTable
	functionRef map[function]functionRef
	// executable lists the module's code, sorted.
	executable []dwarf.Range
	// Inlined calls outside their function outrank the blocks of functions,
	// which outrank loose lines that belong to none.
	stray, loose []block
	problems     []string
	unlisted     int
}

// Build makes an index in memory. Damage in the sources costs only the damaged
// part, and is listed in the index's Diagnostics.
func Build(s Sources) *Index {
	b := builder{
		Index:       &Index{scopes: []scope{{}}, functions: []function{{}}},
		functionRef: map[function]functionRef{{}: 0},
	}
	b.names = newStringTable(b.Index, max(minStringLimit, stringsPerInputByte*s.Size()))
	b.level = events.SymbolLevel_SYMBOL_LEVEL_NONE
	s.Debug = cmp.Or(s.Debug, s.Binary)
	if s.Debug == nil {
		return b.Index
	}
	if damage := s.Debug.Damage; damage != "" {
		b.problem("the file is %s", damage)
	}
	b.findExecutable(s.Debug)
	b.addSymbols(s)
	if s.Debug.Has(".debug_info") {
		b.addDWARF(s)
	}
	if len(b.blocks) == 0 && s.Binary != nil {
		b.addGoTable(s.Binary)
	}
	b.finish()
	return b.Index
}

func (b *builder) problem(format string, args ...any) {
	if len(b.problems) == maxDiagnostics {
		b.unlisted++
		return
	}
	b.problems = append(b.problems, fmt.Sprintf(format, args...))
}

func (b *builder) findExecutable(f *elffile.File) {
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			b.executable = append(b.executable, dwarf.Range{Start: s.Addr, End: s.Addr + addr.ELF(s.Size)})
		}
	}
	b.executable = union(b.executable)
}

// union sorts ranges, and joins those that touch.
func union(ranges []dwarf.Range) []dwarf.Range {
	slices.SortFunc(ranges, func(a, b dwarf.Range) int { return cmp.Compare(a.Start, b.Start) })
	joined := ranges[:0]
	for _, r := range ranges {
		if last := len(joined) - 1; last >= 0 && r.Start <= joined[last].End {
			joined[last].End = max(joined[last].End, r.End)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// from drops the disjoint, sorted ranges that end at or before a.
func from(ranges []dwarf.Range, a addr.ELF) []dwarf.Range {
	return ranges[sort.Search(len(ranges), func(i int) bool { return ranges[i].End > a }):]
}

func covered(ranges []dwarf.Range, a addr.ELF) bool {
	ranges = from(ranges, a)
	return len(ranges) > 0 && ranges[0].Start <= a
}

// gaps calls yield for each part of r that no range of taken covers.
func gaps(r dwarf.Range, taken []dwarf.Range, yield func(dwarf.Range)) {
	for _, t := range from(taken, r.Start) {
		if t.Start >= r.End {
			break
		}
		if t.Start > r.Start {
			yield(dwarf.Range{Start: r.Start, End: t.Start})
		}
		r.Start = t.End
	}
	if r.Start < r.End {
		yield(r)
	}
}

func (b *builder) addFunction(f function) functionRef {
	ref, ok := b.functionRef[f]
	if !ok {
		ref = functionRef(len(b.functions))
		b.functions, b.functionRef[f] = append(b.functions, f), ref
	}
	return ref
}

func (b *builder) addScope(s scope) scopeRef {
	b.scopes = append(reserve(b.scopes, 1), s)
	return scopeRef(len(b.scopes) - 1)
}

// openBlock begins a block, which takes the rows and spans added until closeBlock.
func (b *builder) openBlock(r dwarf.Range) block {
	return block{start: r.Start, end: r.End, base: r.Start, firstRow: uint32(len(b.rows)), firstSpan: uint32(len(b.spans))}
}

func (b *builder) closeBlock(k block) block {
	k.rowCount = uint32(len(b.rows)) - k.firstRow
	k.spanCount = uint32(len(b.spans)) - k.firstSpan
	return k
}

func (b *builder) addRow(k *block, a addr.ELF, p position) {
	if last := len(b.rows) - 1; last < int(k.firstRow) || b.rows[last].position != p {
		b.rows = append(reserve(b.rows, 1), row{uint32(a - k.base), p})
	}
}

func (b *builder) addSpan(k *block, a addr.ELF, s scopeRef) {
	if last := len(b.spans) - 1; last < int(k.firstSpan) || b.spans[last].scope != s {
		b.spans = append(reserve(b.spans, 1), span{uint32(a - k.base), s})
	}
}

// disjoint sorts blocks. Where two overlap, the one that starts first keeps the overlap.
func disjoint(blocks []block) []block {
	slices.SortFunc(blocks, func(a, b block) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.firstRow, b.firstRow))
	})
	kept := blocks[:0]
	var end addr.ELF
	for _, k := range blocks {
		k.start = max(k.start, end)
		if k.start < k.end {
			kept, end = append(kept, k), k.end
		}
	}
	return kept
}

// overlay returns disjoint blocks, with the parts of lower that upper leaves uncovered.
func overlay(upper, lower []block) []block {
	blocks := disjoint(upper)
	taken := make([]dwarf.Range, len(blocks))
	for i, k := range blocks {
		taken[i] = dwarf.Range{Start: k.start, End: k.end}
	}
	for _, k := range disjoint(lower) {
		gaps(dwarf.Range{Start: k.start, End: k.end}, taken, func(r dwarf.Range) {
			k.start, k.end = r.Start, r.End
			blocks = append(blocks, k)
		})
	}
	return disjoint(blocks)
}

func (b *builder) finish() {
	b.blocks = overlay(overlay(b.stray, b.blocks), b.loose)
	if len(b.blocks) > 0 {
		b.level = events.SymbolLevel_SYMBOL_LEVEL_LINES
	}
	b.addBuckets()
	addr.Sort(b.variables, func(v *variable) addr.ELF { return v.start })
	if b.unlisted > 0 {
		b.problems = append(b.problems, fmt.Sprintf("and %d more problems", b.unlisted))
	}
	if b.names.full {
		b.problems = append(b.problems, "its names are too large to keep them all")
	}
	b.diagnostics = b.names.append([]byte(strings.Join(b.problems, "\n")))
}
