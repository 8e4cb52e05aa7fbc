package symindex

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/pkg/events"
)

// sttGNUIFunc is STT_GNU_IFUNC: a function that picks an implementation.
const sttGNUIFunc = elf.STT_LOOS

func (b *builder) addSymbols(s Sources) {
	binary, full := cmp.Or(s.Binary, s.Debug), s.Debug
	if full.Symbols().Len() == 0 {
		full = binary
	}
	if full.Symbols().Len() == 0 {
		// MiniDebugInfo leaves out the symbols that the binary exports.
		b.addTable(binary, binary.DynamicSymbols())
		if len(b.code) > 0 {
			b.level = events.SymbolLevel_SYMBOL_LEVEL_EXPORTS
		}
		var err error
		if full, err = binary.MiniDebugInfo(); err != nil {
			b.problem("%v", err)
		}
	}
	if full != nil && full.Symbols().Len() > 0 {
		b.addTable(full, full.Symbols())
		b.level = events.SymbolLevel_SYMBOL_LEVEL_FUNCTIONS
	}
	for _, entry := range binary.PLT() {
		if len(entry.Name) > 0 {
			b.code = append(b.code, symbol{start: entry.Addr, size: entry.Size, name: b.names.add(slices.Concat(entry.Name, []byte("@plt")))})
		}
	}
	b.code, b.objects = sortSymbols(b.code), sortSymbols(b.objects)
	if b.level == events.SymbolLevel_SYMBOL_LEVEL_FUNCTIONS {
		b.extendUnsized(full)
	}
	linkEnclosing(b.code)
	linkEnclosing(b.objects)
}

func (b *builder) addTable(f *elffile.File, table elffile.SymbolTable) {
	var file StringRef
	for s := range table.All() {
		if s.Type == elf.STT_FILE {
			file = b.names.add(s.Name)
		}
		if len(s.Name) == 0 || s.Section == elf.SHN_UNDEF || s.Section == elf.SHN_ABS {
			continue
		}
		inCode := covered(b.executable, s.Addr)
		var list *[]symbol
		switch {
		case s.Type == elf.STT_FUNC, s.Type == sttGNUIFunc, s.Type == elf.STT_NOTYPE && inCode:
			list = &b.code
		case s.Type == elf.STT_OBJECT && loaded(f, s.Section):
			list = &b.objects
		default:
			continue
		}
		name, _, _ := bytes.Cut(s.Name, []byte("@")) // a symbol version
		entry := symbol{start: s.Addr, size: s.Size, name: b.names.add(name)}
		if s.Bind == elf.STB_LOCAL {
			entry.file = file
		}
		*list = append(*list, entry)
	}
}

// loaded is false for a section that is in the file only, such as a linker warning's.
func loaded(f *elffile.File, index elf.SectionIndex) bool {
	return int(index) >= len(f.Sections) || f.Sections[index].Flags&elf.SHF_ALLOC != 0
}

// sortSymbols puts the preferred alias last: the largest, and then the latest,
// as globals follow locals. It drops labels inside a symbol that has a size.
func sortSymbols(symbols []symbol) []symbol {
	addr.Sort(symbols, func(s *symbol) addr.ELF { return s.start })
	for rest := symbols; len(rest) > 0; {
		aliases := 1
		for aliases < len(rest) && rest[aliases].start == rest[0].start {
			aliases++
		}
		slices.SortStableFunc(rest[:aliases], func(a, b symbol) int { return cmp.Compare(a.size, b.size) })
		rest = rest[aliases:]
	}
	kept := symbols[:0]
	var end addr.ELF
	for i, s := range symbols {
		outranked := i+1 < len(symbols) && symbols[i+1].start == s.start
		if s.size > 0 || s.start >= end && !outranked {
			kept, end = append(kept, s), max(end, s.start+addr.ELF(s.size))
		}
	}
	return kept
}

// extendUnsized lets a function without a size, as assembly often is, reach to
// the next symbol or its section's end. That is safe only in a table of all functions.
func (b *builder) extendUnsized(f *elffile.File) {
	var ends []addr.ELF
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			ends = append(ends, s.Addr+addr.ELF(s.Size))
		}
	}
	slices.Sort(ends)
	for i := range b.code {
		s := &b.code[i]
		next, _ := slices.BinarySearch(ends, s.start+1)
		if s.size > 0 || next == len(ends) {
			continue
		}
		s.size = uint64(ends[next] - s.start)
		if i+1 < len(b.code) {
			s.size = min(s.size, uint64(b.code[i+1].start-s.start))
		}
	}
}

func linkEnclosing(symbols []symbol) {
	for i := range symbols {
		n := i
		for n > 0 && !symbols[n-1].covers(symbols[i].start) {
			n = int(symbols[n-1].enclosing)
		}
		symbols[i].enclosing = uint32(n)
	}
}
