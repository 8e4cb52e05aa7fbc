package symindex

import (
	"cmp"
	"math"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/dwarf"
)

// maxScopeDepth is far above the deepest inlining, which is about a hundred.
const maxScopeDepth = 1024

// dwarfBuilder adds one unit at a time. Its slices are reused between units.
type dwarfBuilder struct {
	*builder
	describer
	lines unitLines
	// claimed holds the code that has a function. Each unit that uses an inline
	// function or a template describes the one copy that the linker kept.
	claimed map[dwarf.Range]bool
	// described holds the code of the current unit's functions.
	described []dwarf.Range

	open      []openScope
	intervals []interval
	ranges    []dwarf.Range
	active    []interval
	entry     dwarf.Entry
}

// openScope is a function or inlined call whose children are being read.
type openScope struct {
	end dwarf.InfoOffset
	// scope is 0 if the code is discarded or claimed, and so are the calls inlined into it.
	scope      scopeRef
	isFunction bool
	// A function's intervals begin at first, with own ranges of its own.
	first, own int
}

type interval struct {
	dwarf.Range
	scope scopeRef
}

func (b *builder) addDWARF(s Sources) {
	if path, id := s.Debug.AltLink(); id != "" && s.Alt == nil {
		b.problem("some names are missing: they are in the dwz file %s (%s)", path, id)
	}
	data, problems := dwarf.OpenProgram(s.Debug, s.Alt, s.Splits)
	for _, problem := range problems {
		b.problem("%v", problem)
	}
	d := dwarfBuilder{builder: b, describer: newDescriber(b), claimed: map[dwarf.Range]bool{}}
	for _, u := range data.Units {
		if u.HoldsTypes() || u.Discarded() {
			continue
		}
		entries := data.EntriesOf(u)
		if skeleton, ok := u.Skeleton(); ok && entries == u {
			b.problem("inlined calls are missing: they are in %s", skeleton.Path)
		}
		d.addUnit(u, entries)
	}
}

func (b *builder) check(err error) {
	if err != nil {
		b.problem("DWARF: %v", err)
	}
}

// addUnit takes lines from u, and functions from entries, which is u or its split unit.
func (d *dwarfBuilder) addUnit(u, entries *dwarf.Unit) {
	d.begin(entries)
	d.check(d.lines.read(u, d.executable))
	d.described = d.described[:0]
	nodes, err := entries.Outline()
	d.check(err)
	for i := range nodes {
		n := &nodes[i]
		// A function without code matters only inside one with code, which must not take the calls that are inlined into it.
		if !n.IsPlaced() && len(d.open) == 0 {
			continue
		}
		d.closeScopes(n.Start)
		switch n.Tag {
		case dwarf.TagSubprogram:
			d.openFunction(n)
		case dwarf.TagInlinedSubroutine:
			d.openInlinedCall(n)
		case dwarf.TagVariable:
			d.addVariable(n)
		}
	}
	d.closeScopes(math.MaxUint64)
	d.addLooseLines()
	d.end()
	u.Release()
}

func (d *dwarfBuilder) functionRanges(n *dwarf.Node) []dwarf.Range {
	if len(d.open) == maxScopeDepth || !n.IsPlaced() || !d.unit.Read(n.Start, &d.entry) {
		return nil
	}
	d.ranges = d.entry.AppendRanges(d.ranges[:0])
	return d.ranges
}

func (d *dwarfBuilder) openFunction(n *dwarf.Node) {
	opened := openScope{end: n.End, isFunction: true, first: len(d.intervals)}
	for _, r := range d.functionRanges(n) {
		if !d.isLive(r) {
			continue
		}
		d.described = append(d.described, r)
		if d.claimed[r] {
			continue
		}
		if opened.scope == 0 {
			opened.scope = d.addScope(scope{function: d.functionOf(n)})
		}
		d.claimed[r] = true
		d.intervals = append(d.intervals, interval{r, opened.scope})
		opened.own++
	}
	if len(d.open) < maxScopeDepth {
		d.open = append(d.open, opened)
	}
}

func (d *dwarfBuilder) openInlinedCall(n *dwarf.Node) {
	if len(d.open) == 0 || d.open[len(d.open)-1].scope == 0 {
		return
	}
	e := &d.entry
	if len(d.open) == maxScopeDepth || !d.unit.Read(n.Start, e) {
		return
	}
	call := position{
		file: d.path(e.Unit, dwarf.FileNumber(e.Uint(dwarf.AttrCallFile))), line: uint32(e.Uint(dwarf.AttrCallLine)),
		column: uint16(e.Uint(dwarf.AttrCallColumn)), discriminator: uint16(e.Uint(dwarf.AttrDiscriminator)),
	}
	ref := d.addScope(scope{function: d.functionOf(n), parent: d.open[len(d.open)-1].scope, call: call})
	d.ranges = e.AppendRanges(d.ranges[:0])
	for _, r := range d.ranges {
		d.intervals = append(d.intervals, interval{r, ref})
	}
	d.open = append(d.open, openScope{end: n.End, scope: ref})
}

// functionOf describes the node whose entry has just been read.
func (d *dwarfBuilder) functionOf(n *dwarf.Node) functionRef {
	ref := d.describe(&d.entry)
	if n.HasParameters {
		d.functions[ref].traits |= hasParameters
	}
	return ref
}

func (d *dwarfBuilder) addVariable(n *dwarf.Node) {
	if !d.unit.Read(n.Start, &d.entry) {
		return
	}
	if start, ok := d.entry.StaticAddress(); ok && start != 0 {
		f, _ := d.attributes(&d.entry)
		d.variables = append(d.variables, variable{start: start, name: f.name, file: f.file, line: f.line})
	}
}

// closeScopes ends the scopes that do not reach an offset.
func (d *dwarfBuilder) closeScopes(at dwarf.InfoOffset) {
	for last := len(d.open) - 1; last >= 0 && d.open[last].end <= at; last-- {
		if s := d.open[last]; s.isFunction && s.scope != 0 {
			d.addFunctionBlocks(s.scope, d.intervals[s.first:][:s.own], d.intervals[s.first+s.own:])
			d.intervals = d.intervals[:s.first]
		}
		d.open = d.open[:last]
	}
}

func (d *dwarfBuilder) addFunctionBlocks(root scopeRef, own, inlined []interval) {
	slices.SortFunc(inlined, func(a, b interval) int { return cmp.Compare(a.Start, b.Start) })
	d.ranges = d.ranges[:0]
	for _, r := range own {
		d.ranges = append(d.ranges, r.Range)
	}
	code := union(d.ranges)
	d.blocks = d.appendBlocks(d.blocks, root, code, inlined)

	if d.unit.Version() > 2 {
		return
	}
	// DWARF 2 gives a function one range, so calls inlined into its cold part lie outside.
	var outside []dwarf.Range
	for _, r := range inlined {
		if !covered(code, r.Start) && d.isLive(r.Range) {
			outside = append(outside, r.Range)
		}
	}
	d.stray = d.appendBlocks(d.stray, root, union(outside), inlined)
}

func (d *dwarfBuilder) isLive(r dwarf.Range) bool {
	return covered(d.executable, r.Start) && r.End-r.Start <= maxBlockSize && !d.lines.discarded(r.Start)
}

// appendBlocks makes a block of each range of a function. Both lists are sorted.
func (d *dwarfBuilder) appendBlocks(blocks []block, root scopeRef, code []dwarf.Range, inlined []interval) []block {
	d.active = d.active[:0]
	for _, r := range code {
		k := d.openBlock(r)
		d.addRows(&k, &d.functions[d.scopes[root].function])
		for at := r.Start; at < r.End; {
			d.active = slices.DeleteFunc(d.active, func(call interval) bool { return call.End <= at })
			for ; len(inlined) > 0 && inlined[0].Start <= at; inlined = inlined[1:] {
				if inlined[0].End > at && len(d.active) < maxScopeDepth {
					d.active = append(d.active, inlined[0])
				}
			}
			// Scopes are numbered in the order of their entries, so the highest is the innermost.
			innermost := interval{r, root}
			for _, call := range d.active {
				if call.scope > innermost.scope {
					innermost = call
				}
			}
			d.addSpan(&k, at, innermost.scope)
			at = innermost.End
			if len(inlined) > 0 {
				at = min(at, inlined[0].Start)
			}
		}
		blocks = append(reserve(blocks, 1), d.closeBlock(k))
	}
	return blocks
}
