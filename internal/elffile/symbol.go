package elffile

import (
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/bytesio"
)

const (
	symbolSize = 24
	relaSize   = 24
)

// Symbol is an entry of a symbol table.
type Symbol struct {
	Name    []byte
	Type    elf.SymType
	Bind    elf.SymBind
	Section elf.SectionIndex
	Addr    addr.ELF
	Size    uint64
}

// SymbolTable is .symtab or .dynsym with its strings.
type SymbolTable struct{ entries, names []byte }

// Len returns the number of entries.
func (t SymbolTable) Len() int { return len(t.entries) / symbolSize }

// At returns entry i.
func (t SymbolTable) At(i int) Symbol {
	e := t.entries[i*symbolSize:][:symbolSize]
	return Symbol{
		Name:    bytesio.CStringAt(t.names, uint64(binary.LittleEndian.Uint32(e))),
		Type:    elf.ST_TYPE(e[4]),
		Bind:    elf.ST_BIND(e[4]),
		Section: elf.SectionIndex(binary.LittleEndian.Uint16(e[6:])),
		Addr:    addr.ELF(binary.LittleEndian.Uint64(e[8:])),
		Size:    binary.LittleEndian.Uint64(e[16:]),
	}
}

// All yields the entries in order.
func (t SymbolTable) All() iter.Seq[Symbol] {
	return func(yield func(Symbol) bool) {
		for i := range t.Len() {
			if !yield(t.At(i)) {
				return
			}
		}
	}
}

func (f *File) table(t elf.SectionType) SymbolTable {
	for i := range f.Sections {
		if s := &f.Sections[i]; s.Type == t {
			return SymbolTable{f.Raw(s), f.linked(s.Link)}
		}
	}
	return SymbolTable{}
}

// Symbols returns .symtab, which is empty in a stripped file.
func (f *File) Symbols() SymbolTable { return f.table(elf.SHT_SYMTAB) }

// DynamicSymbols returns .dynsym. Without section headers it is found as the
// loader finds it.
func (f *File) DynamicSymbols() SymbolTable {
	if t := f.table(elf.SHT_DYNSYM); t.Len() > 0 || len(f.Sections) > 1 && f.Damage == "" {
		return t
	}
	entries := f.At(addr.ELF(f.dynamic(elf.DT_SYMTAB)))
	size := min(f.dynamicSymbolCount()*symbolSize, uint64(len(entries)))
	return SymbolTable{entries[:size], f.At(addr.ELF(f.dynamic(elf.DT_STRTAB)))}
}

// dynamicSymbolCount reads the count off the hash table, as nothing else holds it.
func (f *File) dynamicSymbolCount() uint64 {
	if at := f.dynamic(elf.DT_HASH); at != 0 {
		r := bytesio.At(f.At(addr.ELF(at)), 4)
		return uint64(r.U32())
	}
	at := f.dynamic(elf.DT_GNU_HASH)
	if at == 0 {
		return 0
	}
	r := bytesio.At(f.At(addr.ELF(at)), 0)
	buckets, firstHashed, bloomWords := r.U32(), r.U32(), r.U32()
	r.Skip(4 + 8*uint64(bloomWords))
	var last uint32
	for i := uint32(0); i < buckets && !r.Failed; i++ {
		last = max(last, r.U32())
	}
	if last < firstHashed {
		return uint64(firstHashed)
	}
	// The last chain ends at an entry with its low bit set.
	for r.Skip(4 * uint64(last-firstHashed)); r.U32()&1 == 0 && !r.Failed; {
		last++
	}
	return uint64(last) + 1
}

// dynamic returns the value of a tag in the dynamic segment, or 0.
func (f *File) dynamic(tag elf.DynTag) uint64 {
	p := f.Prog(elf.PT_DYNAMIC)
	if p == nil {
		return 0
	}
	for r := bytesio.At(f.slice(p.Offset, p.FileSize), 0); r.Len() >= 16; {
		switch t, value := elf.DynTag(r.U64()), r.U64(); t {
		case tag:
			return value
		case elf.DT_NULL:
			return 0
		}
	}
	return 0
}

// Static reports whether the file is an executable that needs no loader.
func (f *File) Static() bool {
	return f.Prog(elf.PT_INTERP) == nil && (f.Type == elf.ET_EXEC || f.dynamic(elf.DT_FLAGS_1)&uint64(elf.DF_1_PIE) != 0)
}

// Find returns the defined symbols that have one of the names.
func (f *File) Find(names ...string) []Symbol {
	var found []Symbol
	for _, table := range []SymbolTable{f.DynamicSymbols(), f.Symbols()} {
		for s := range table.All() {
			for _, name := range names {
				if s.Section != elf.SHN_UNDEF && string(s.Name) == name {
					found = append(found, s)
				}
			}
		}
	}
	return found
}

// PLT returns a symbol, named as its target, for each entry of the procedure
// linkage tables. Linkers lay them out differently, so each entry's jump is
// decoded and followed to the relocation of its GOT slot.
func (f *File) PLT() []Symbol {
	targets := f.gotTargets()
	var entries []Symbol
	for i := range f.Sections {
		s := &f.Sections[i]
		if s.Name != ".plt" && s.Name != ".plt.sec" && s.Name != ".plt.got" {
			continue
		}
		size := 16
		if s.EntrySize == 8 {
			size = 8
		}
		code := f.Raw(s)
		for at := 0; at+size <= len(code); at += size {
			start := s.Addr + addr.ELF(at)
			if name, ok := targets[jumpSlot(code[at:at+size], start)]; ok {
				entries = append(entries, Symbol{Name: name, Type: elf.STT_FUNC, Section: elf.SectionIndex(i), Addr: start, Size: uint64(size)})
			}
		}
	}
	return entries
}

// jumpSlot returns the operand of the first jmp *slot(%rip) in code, or 0.
func jumpSlot(code []byte, start addr.ELF) addr.ELF {
	for i := 0; i+6 <= len(code); i++ {
		if code[i] == 0xff && code[i+1] == 0x25 {
			return start + addr.ELF(i+6) + addr.ELF(int32(binary.LittleEndian.Uint32(code[i+2:])))
		}
	}
	return 0
}

func (f *File) gotTargets() map[addr.ELF][]byte {
	symbols := f.DynamicSymbols()
	targets := map[addr.ELF][]byte{}
	for _, name := range []string{".rela.plt", ".rela.dyn"} {
		for r := bytesio.At(f.Raw(f.Section(name)), 0); r.Len() >= relaSize; r.Skip(8) {
			slot, info := addr.ELF(r.U64()), r.U64()
			kind, index := elf.R_X86_64(elf.R_TYPE64(info)), int(elf.R_SYM64(info))
			if (kind == elf.R_X86_64_JMP_SLOT || kind == elf.R_X86_64_GLOB_DAT) && index > 0 && index < symbols.Len() {
				targets[slot] = symbols.At(index).Name
			}
		}
	}
	return targets
}

// Relocated returns a copy of a segment with its relative relocations applied
// for a load bias of 0, so that its pointers read as ELF addresses.
func (f *File) Relocated(p *Prog) []byte {
	data := slices.Clone(f.slice(p.Offset, p.FileSize))
	relocations := bytesio.At(f.At(addr.ELF(f.dynamic(elf.DT_RELA))), 0)
	for r := relocations.Limit(f.dynamic(elf.DT_RELASZ)); r.Len() >= relaSize; {
		at, kind, addend := r.U64()-uint64(p.Addr), elf.R_X86_64(elf.R_TYPE64(r.U64())), r.U64()
		if kind == elf.R_X86_64_RELATIVE && at < uint64(len(data)) && len(data[at:]) >= 8 {
			binary.LittleEndian.PutUint64(data[at:], addend)
		}
	}
	return data
}
