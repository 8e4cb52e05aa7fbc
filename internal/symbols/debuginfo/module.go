// Package debuginfo reads what DWARF says of variables: where each is at an instruction, what type it has, and so what it held.
//
// It has two users. Frame.Variables prints values from captured registers and memory. Module.NamePointer needs no
// memory, and spells the pointer in a register as the source does. Both say nothing rather than guess.
//
// The symbol index has none of this, as few crashes need it and it would be most of the index. So the
// entries are read where they lie. Nothing here is safe for concurrent use. Start with Open.
package debuginfo

import (
	"iter"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

const (
	// maxSteps bounds the entries that one question visits. That is about a second's work, and ten times the largest real unit.
	maxSteps = 1 << 25
	// maxDepth bounds each chain of references, and the nesting of scopes and of types, which damage can make endless.
	maxDepth = 128
)

// Module is the debug information of one build. Its files must stay open.
type Module struct {
	// binary is nil if only the debug file is at hand.
	binary *elffile.File
	frames *cfi.Table
	data   *dwarf.Program
	// splitUnits holds the split unit of each skeleton that has been needed.
	splitUnits map[*dwarf.Unit]*dwarf.Unit
	// definitions holds where classes are defined, by their own names. It is nil until one is missed.
	definitions map[string][]dwarf.Ref
	// steps counts the entries that the current question has visited.
	steps int
}

// Open returns nil if the files have no DWARF. What is damaged in them is missing from the answers.
func Open(s symindex.Sources) *Module {
	if s.Debug == nil || !s.Debug.Has(".debug_info") {
		return nil
	}
	m := &Module{binary: s.Binary, splitUnits: map[*dwarf.Unit]*dwarf.Unit{}}
	m.data, _ = dwarf.OpenProgram(s.Debug, s.Alt, s.Splits)
	if s.Binary != nil {
		m.frames = cfi.New(s.Binary)
		m.frames.AddDebugFrame(s.Debug)
	}
	return m
}

// entriesOf returns the unit that has a unit's entries, which for a skeleton is another.
func (m *Module) entriesOf(u *dwarf.Unit) *dwarf.Unit {
	if _, isSkeleton := u.Skeleton(); !isSkeleton {
		return u
	}
	if m.splitUnits[u] == nil {
		m.splitUnits[u] = m.data.EntriesOf(u)
	}
	return m.splitUnits[u]
}

// read returns nil for an entry that cannot be read.
func (m *Module) read(ref dwarf.Ref, exists bool) *dwarf.Entry {
	m.steps++
	e := &dwarf.Entry{}
	if !exists || m.steps > maxSteps || !ref.Unit.Read(ref.Offset, e) {
		return nil
	}
	return e
}

// below yields the entries with one of the tags that lie at most so deep below another.
func (m *Module) below(parent dwarf.Ref, depth int, tags ...dwarf.Tag) iter.Seq[*dwarf.Entry] {
	return func(yield func(*dwarf.Entry) bool) {
		var e dwarf.Entry
		for c := parent.Below(); c.Next() && c.Depth > 0 && m.steps < maxSteps; m.steps++ {
			if c.Depth <= depth && slices.Contains(tags, c.Tag) && c.Read(&e) && !yield(&e) {
				return
			}
		}
	}
}

// children is like below, but each entry may be kept.
func (m *Module) children(parent *dwarf.Entry, tags ...dwarf.Tag) (all []*dwarf.Entry) {
	for e := range m.below(parent.Ref, 1, tags...) {
		all = append(all, new(*e))
	}
	return all
}

// having returns the entry that has an attribute for e: e itself, or what it is an instance or the definition of. Else it is nil.
func (m *Module) having(e *dwarf.Entry, a dwarf.Attr) *dwarf.Entry {
	for range maxDepth {
		if e == nil || e.Has(a) {
			return e
		}
		e = m.read(e.Origin())
	}
	return nil
}

func (m *Module) nameOf(e *dwarf.Entry) string {
	if named := m.having(e, dwarf.AttrName); named != nil {
		return string(named.String(dwarf.AttrName))
	}
	return ""
}

// rangeAt returns the piece of an entry's code that holds an address.
func rangeAt(e *dwarf.Entry, pc addr.ELF) (dwarf.Range, bool) {
	for _, r := range e.AppendRanges(nil) {
		if r.Contains(pc) {
			return r, true
		}
	}
	return dwarf.Range{}, false
}

// functionAt returns the first that claims an address, as the symbol index does, or nil.
func (m *Module) functionAt(pc addr.ELF) *dwarf.Entry {
	for _, u := range m.data.Units {
		root := m.read(u.Root(), true)
		if root == nil || u.Discarded() {
			continue
		}
		if _, holds := rangeAt(root, pc); !holds {
			u.Release()
			continue
		}
		for function := range m.below(m.entriesOf(u).Root(), maxDepth, dwarf.TagSubprogram) {
			if _, holds := rangeAt(function, pc); holds {
				return function
			}
		}
	}
	return nil
}

// allUnits yields the root of each, beginning with one that is likely to have what is looked for.
func (m *Module) allUnits(first *dwarf.Unit) iter.Seq[dwarf.Ref] {
	return func(yield func(dwarf.Ref) bool) {
		if !yield(first.Root()) {
			return
		}
		for _, u := range m.data.Units {
			entries := m.entriesOf(u)
			if entries == first {
				continue
			}
			if !yield(entries.Root()) {
				return
			}
			entries.Release()
		}
	}
}
