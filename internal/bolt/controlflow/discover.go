package controlflow

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/binary/elffile"
)

// symbol is one that lies in memory. It is small, as a large program's have to be sorted.
type symbol struct {
	at addr.ELF
	// index is in the table.
	index  uint32
	inCode bool
}

// sortedSymbols has functions first at each address, and else keeps the order of the table.
func sortedSymbols(f *elffile.File) []symbol {
	table := f.Symbols()
	all := make([]symbol, 0, table.Len())
	var others []symbol
	for i := range table.Len() {
		s := table.At(i)
		switch inMemory, inCode := placeOf(f, &s); {
		case inMemory && s.Type == elf.STT_FUNC:
			all = append(all, symbol{at: s.Addr, index: uint32(i), inCode: inCode})
		case inMemory:
			others = append(others, symbol{at: s.Addr, index: uint32(i), inCode: inCode})
		}
	}
	all = append(all, others...)
	addr.Sort(all, func(s *symbol) addr.ELF { return s.at })
	return all
}

func placeOf(f *elffile.File, s *elffile.Symbol) (inMemory, inCode bool) {
	switch {
	case s.Type == elf.STT_FILE, s.Type == elf.STT_SECTION, s.Addr == 0, len(s.Name) == 0:
		return false, false
	case s.Section == elf.SHN_ABS:
		return true, false
	case int(s.Section) >= len(f.Sections), s.Section == elf.SHN_UNDEF:
		return false, false
	}
	in := &f.Sections[s.Section]
	inMemory = in.Flags&elf.SHF_ALLOC != 0 && s.Addr >= in.Addr && uint64(s.Addr-in.Addr)+s.Size <= in.Size
	return inMemory, inMemory && in.Flags&elf.SHF_EXECINSTR != 0 && in.Contains(s.Addr)
}

// familyName returns the name of the function that a part was split from, or else name. A part's ends in .cold or .warm,
// which a dot and a number may follow.
func familyName(name []byte) []byte {
	if bytes.IndexByte(name, '.') < 0 {
		return name
	}
	stem := name
	if undigited := bytes.TrimRight(name, "0123456789"); len(undigited) < len(name) && bytes.HasSuffix(undigited, []byte(".")) {
		stem = undigited[:len(undigited)-1]
	}
	if bytes.HasSuffix(stem, []byte(".cold")) || bytes.HasSuffix(stem, []byte(".warm")) {
		return stem[:len(stem)-len(".cold")]
	}
	return name
}

// frameList is sorted, and has one for each start.
type frameList []cfi.Function

// readFrames lets the last of those with one start count. It expects about so many.
func readFrames(file *elffile.File, expected int) frameList {
	frames := slices.AppendSeq(make(frameList, 0, expected), cfi.New(file).Functions())
	addr.Sort(frames, func(f *cfi.Function) addr.ELF { return f.Start })
	slices.Reverse(frames)
	frames = slices.CompactFunc(frames, func(a, b cfi.Function) bool { return a.Start == b.Start })
	slices.Reverse(frames)
	return frames
}

// take returns the one that starts at an address, or the zero value. It drops those before, so addresses must rise.
func (frames *frameList) take(start addr.ELF) cfi.Function {
	for len(*frames) > 0 && (*frames)[0].Start < start {
		*frames = (*frames)[1:]
	}
	if len(*frames) > 0 && (*frames)[0].Start == start {
		return (*frames)[0]
	}
	return cfi.Function{}
}

func (b *Binary) discover(symbols *elffile.File) {
	frames := readFrames(b.file, symbols.Symbols().Len())
	b.addSymbols(symbols, frames)
	b.settle()
	b.addStubs()
	b.settle()
	var unnamed []*extent
	for _, f := range frames {
		if e := b.extentAt(f.Start); e == nil || e.start != f.Start && f.Start >= e.end && !e.stub {
			text := fmt.Appendf(nil, "__BOLT_FDE_FUNCat%x", f.Start)
			unnamed = append(unnamed, &extent{name: name{text: text}, start: f.Start, end: f.End, frame: f})
		}
	}
	b.extents = append(b.extents, unnamed...)
	b.settle()
	for _, e := range b.extents {
		e.end = min(e.end, e.limit)
		if e.end <= e.start {
			e.end = e.limit
		}
	}
}

func (b *Binary) addSymbols(file *elffile.File, frames frameList) {
	table, symbols := file.Symbols(), sortedSymbols(file)
	families := map[string]*[]*extent{}
	for _, sorted := range symbols {
		if !sorted.inCode {
			continue
		}
		own := table.At(int(sorted.index)).Name
		if family := familyName(own); len(family) < len(own) {
			families[string(family)] = new([]*extent)
		}
	}
	names := newNamer(file, b.origins != nil)
	b.extents = make([]*extent, 0, len(symbols))
	last := &extent{}
	section := elf.SHN_UNDEF
	for _, sorted := range symbols {
		s := table.At(int(sorted.index))
		isGlobal := s.Bind != elf.STB_LOCAL
		switch name, end := names.next(&s, sorted.index), s.Addr+addr.ELF(s.Size); {
		case !sorted.inCode, isGlobal && (string(s.Name) == "__hot_start" || string(s.Name) == "__hot_end"):
			continue
		case s.Addr == last.start:
			if s.Type == elf.STT_FUNC {
				last.end = max(last.end, end)
			}
		// Assembly often gives a function no size, and its labels no type.
		case s.Addr < last.end, last.end == last.start && s.Section == section && s.Type == elf.STT_NOTYPE && s.Bind == elf.STB_LOCAL:
			if s.Type != elf.STT_OBJECT {
				b.labels = append(b.labels, label{s.Addr, true})
			}
			continue
		default:
			frame := frames.take(s.Addr)
			last = &extent{name: name, start: s.Addr, end: max(end, frame.End), frame: frame, data: s.Type == elf.STT_OBJECT}
			section = s.Section
			b.extents = append(b.extents, last)
		}
		if family := families[string(familyName(s.Name))]; family != nil && last.family == nil && !last.data {
			last.family, *family = family, append(*family, last)
		}
	}
}

func (b *Binary) addStubs() {
	var stubs []*extent
	for _, s := range b.file.PLT() {
		target := string(s.Name)
		if own := b.extentAt(s.Defined); own != nil && own.start == s.Defined && b.file.Prog(elf.PT_DYNAMIC) != nil {
			target = own.name.String()
		}
		if target != "" {
			stubs = append(stubs, &extent{name: name{text: []byte(target + "@PLT")}, start: s.Addr, end: s.Addr + addr.ELF(s.Size), stub: true})
		}
	}
	for i := range b.file.Sections {
		if s := &b.file.Sections[i]; s.IsPLT() {
			stubs = append(stubs, &extent{name: name{text: []byte("__BOLT_PSEUDO_" + s.Name)}, start: s.Addr, stub: true})
		}
	}
	b.extents = append(b.extents, stubs...)
}

// settle sorts the extents, keeps the first at each address, and lets each reach up to the next.
func (b *Binary) settle() {
	slices.SortStableFunc(b.extents, func(x, y *extent) int { return cmp.Compare(x.start, y.start) })
	b.extents = slices.CompactFunc(b.extents, func(x, y *extent) bool { return x.start == y.start })
	section := &elffile.Section{}
	b.starts = slices.Grow(b.starts[:0], len(b.extents))
	for i, e := range b.extents {
		b.starts = append(b.starts, e.start)
		if !section.Contains(e.start) {
			section = cmp.Or(b.sectionAt(e.start), &elffile.Section{})
		}
		e.limit = e.start
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			e.limit += addr.ELF(min(section.Size-uint64(e.start-section.Addr), uint64(len(b.file.At(e.start))), maxSpan))
		}
		if i+1 < len(b.extents) {
			e.limit = min(e.limit, b.extents[i+1].start)
		}
	}
}

// findPointers takes the targets of computed gotos from the relocations of data.
func (b *Binary) findPointers() {
	for i := range b.file.Sections {
		s := &b.file.Sections[i]
		isDynamic := s.Flags&elf.SHF_ALLOC != 0
		if s.Type != elf.SHT_RELA || !isDynamic &&
			(int(s.Info) >= len(b.file.Sections) || b.file.Sections[s.Info].Flags&(elf.SHF_ALLOC|elf.SHF_EXECINSTR) != elf.SHF_ALLOC) {
			continue
		}
		for r := range elffile.Relocations(b.file.Raw(s)) {
			target := addr.ELF(r.Addend)
			if word := b.file.At(r.At); r.Type == elf.R_X86_64_64 && !isDynamic && len(word) >= 8 {
				target = addr.ELF(binary.LittleEndian.Uint64(word))
			} else if r.Type != elf.R_X86_64_RELATIVE {
				continue
			}
			if e := b.extentAt(target); e != nil && target > e.start && target < e.end {
				b.labels = append(b.labels, label{target, isDynamic})
			}
		}
	}
	addr.Sort(b.labels, func(l *label) addr.ELF { return l.at })
}
