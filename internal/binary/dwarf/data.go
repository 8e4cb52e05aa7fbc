// Package dwarf reads the parts of DWARF 2 to 5 that turn an address into
// functions, lines and variables.
//
// debug/dwarf decodes every attribute into an interface value, which alone
// takes longer than llvm-symbolizer's whole job. Here an entry that nobody
// asks about is skipped by a size that its abbreviation precomputed, and
// strings are slices of the mapped file.
//
// Nothing here is safe for concurrent use.
//
// Start with Open, and then Outline, Cursor and LineTable.
package dwarf

import (
	"errors"
	"fmt"
	"sort"
	"sync"

	"github.com/stackyard/stackyard/internal/binary/bytesio"
	"github.com/stackyard/stackyard/internal/binary/elffile"
)

// InfoOffset is a position in .debug_info.
type InfoOffset uint64

type sections struct {
	info, abbrev, str, strOffsets, line, lineStr, addr, ranges, rnglists []byte
	// Only variables need these, and they are large. So they are read when they are first asked for.
	loc, loclists func() []byte
}

func (s *sections) byName() []namedSection {
	return []namedSection{
		{".debug_info", &s.info}, {".debug_abbrev", &s.abbrev}, {".debug_str", &s.str},
		{".debug_str_offsets", &s.strOffsets}, {".debug_line", &s.line}, {".debug_line_str", &s.lineStr},
		{".debug_addr", &s.addr}, {".debug_ranges", &s.ranges}, {".debug_rnglists", &s.rnglists},
	}
}

type namedSection struct {
	name string
	data *[]byte
}

// load fills in the sections whose names end in suffix, as far as they can be read.
func (s *sections) load(f *elffile.File, suffix string) error {
	var errs []error
	for _, section := range s.byName() {
		var err error
		*section.data, err = f.Data(f.Section(section.name + suffix))
		errs = append(errs, err)
	}
	lazily := func(name string) func() []byte {
		return sync.OnceValue(func() []byte {
			data, _ := f.Data(f.Section(name + suffix)) // a list that is missing cannot be read
			return data
		})
	}
	s.loc, s.loclists = lazily(".debug_loc"), lazily(".debug_loclists")
	return errors.Join(errs...)
}

// Size returns how many bytes of f's sections Open, or OpenSplit, reads.
func Size(f *elffile.File) (size uint64) {
	for _, section := range new(sections).byName() {
		size += f.DataSize(f.Section(section.name)) + f.DataSize(f.Section(section.name+".dwo"))
	}
	return size
}

type typeSignature uint64

// Data is the DWARF of one file.
type Data struct {
	// Units lists the units that could be read, in order.
	Units []*Unit

	sections
	alt *Data
	// types holds those of the type units.
	types map[typeSignature]Ref
	// budget bounds the work that shared tables can multiply: abbreviations,
	// range lists and line programs that many entries or units point to.
	budget int
	// spareNodes is the memory of a released outline, for the next one.
	spareNodes []Node
}

// workPerByte is several times what real files use of Data.budget.
const workPerByte = 16

var errTooMuchWork = errors.New("its tables are shared so often that reading them would not end")

func (d *Data) spend(work int) bool {
	d.budget -= work
	return d.budget >= 0
}

// Open reads the unit headers of f. alt is the file that dwz moved shared
// entries to, or nil. With an error, the Data holds what could be read.
func Open(f *elffile.File, alt *Data) (*Data, error) {
	d := &Data{alt: alt}
	return d, errors.Join(d.load(f, ""), d.readUnits())
}

func (d *Data) readUnits() error {
	d.types = map[typeSignature]Ref{}
	d.budget = 1 << 24
	for _, section := range d.byName() {
		d.budget += workPerByte * len(*section.data)
	}
	var first error
	for r := bytesio.At(d.info, 0); r.Len() > 0; {
		offset := r.Pos
		u, err := d.readUnit(&r)
		if err == nil {
			d.Units = append(d.Units, u)
		} else if first == nil {
			first = fmt.Errorf("unit at %#x: %w", offset, err)
		}
	}
	return first
}

// Ref is where an entry is.
type Ref struct {
	Unit   *Unit
	Offset InfoOffset
}

func (d *Data) ref(offset InfoOffset) (Ref, bool) {
	if d == nil {
		return Ref{}, false
	}
	i := sort.Search(len(d.Units), func(i int) bool { return d.Units[i].end > offset })
	if i == len(d.Units) || offset < d.Units[i].root {
		return Ref{}, false
	}
	return Ref{d.Units[i], offset}, true
}
