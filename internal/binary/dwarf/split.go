package dwarf

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/bytesio"
	"github.com/stackyard/stackyard/internal/binary/elffile"
)

// SplitID is the DWO ID, which ties a skeleton unit to its split unit.
type SplitID uint64

// Skeleton is what a unit in the binary says of its split unit.
type Skeleton struct {
	ID SplitID
	// Path is where the compiler wrote the .dwo file.
	Path string
}

// Skeleton reports whether the unit's entries are in a .dwo or .dwp file.
func (u *Unit) Skeleton() (Skeleton, bool) {
	u.open()
	if len(u.dwoName) == 0 || u.splitID == 0 {
		return Skeleton{}, false
	}
	path := string(u.dwoName)
	if !filepath.IsAbs(path) {
		path = filepath.Join(string(u.compDir), path)
	}
	return Skeleton{u.splitID, path}, true
}

// Skeletons returns the skeleton units of f. It inflates .debug_info only if there are some.
func Skeletons(f *elffile.File) []Skeleton {
	if !f.Has(".debug_addr") {
		return nil
	}
	abbrevs, _ := f.Data(f.Section(".debug_abbrev")) // Open reports damage
	if !mentions(abbrevs, attrDwoName) {
		return nil
	}
	var skeletons []Skeleton
	d, _ := Open(f, nil)
	for _, u := range d.Units {
		if s, ok := u.Skeleton(); ok {
			skeletons = append(skeletons, s)
		}
		u.Release()
	}
	return skeletons
}

// mentions reports whether any abbreviation in a section has an attribute.
func mentions(section []byte, a Attr) bool {
	for r := bytesio.At(section, 0); r.Len() > 0; {
		if r.ULEB() == 0 {
			continue
		}
		r.ULEB() // tag
		r.U8()   // children
		for name, f := r.ULEB(), form(r.ULEB()); name != 0; name, f = r.ULEB(), form(r.ULEB()) {
			if attrOf(name) == a {
				return true
			}
			if f == formImplicitConst {
				r.SLEB()
			}
		}
	}
	return false
}

// SplitFile is a .dwo file, or a .dwp package of many.
type SplitFile struct {
	// parts holds the sections of each split unit.
	parts map[SplitID]sections
}

// IsSplit reports whether f is a .dwo or .dwp file.
func IsSplit(f *elffile.File) bool { return f.Has(".debug_info.dwo") && !f.Has(".debug_info") }

// OpenSplit lists the split units of f. With an error, the SplitFile holds what could be read.
func OpenSplit(f *elffile.File) (*SplitFile, error) {
	var whole sections
	errs := []error{whole.load(f, ".dwo")}
	s := &SplitFile{parts: map[SplitID]sections{}}
	index, err := f.Data(f.Section(".debug_cu_index"))
	errs = append(errs, err)
	if len(index) > 0 {
		return s, errors.Join(append(errs, s.readPackageIndex(index, whole))...)
	}
	// gcc gives each type unit of a .dwo a section of its own, under the one name.
	for i := range f.Sections {
		if f.Sections[i].Name != ".debug_info.dwo" {
			continue
		}
		whole.info, _ = f.Data(&f.Sections[i]) // readUnits finds what is missing
		d := &Data{sections: whole}
		errs = append(errs, d.readUnits())
		for _, u := range d.Units {
			u.open()
			if u.splitID != 0 {
				s.parts[u.splitID] = whole
			}
		}
	}
	return s, errors.Join(errs...)
}

// DW_SECT_*. GNU's version 2 of the index has macros where DWARF 5 has range lists.
const (
	sectInfo       = 1
	sectAbbrev     = 3
	sectLocations  = 5
	sectStrOffsets = 6
	sectRnglists   = 8
	maxSectColumns = 16
)

func (s *SplitFile) readPackageIndex(index []byte, whole sections) error {
	r := bytesio.At(index, 0)
	version := uint16(r.U32())
	columns := uint64(r.U32())
	units := uint64(r.U32())
	slots := uint64(r.U32())
	if columns > maxSectColumns {
		r.Fail()
	}
	ids := r.Limit(8 * slots)
	rows := r.Limit(4 * slots)
	kinds := r.Bytes(4 * columns)
	offsets := r.Bytes(4 * columns * units)
	sizes := r.Bytes(4 * columns * units)
	if r.Failed {
		return fmt.Errorf(".debug_cu_index is %w", errMalformed)
	}
	cell := func(table []byte, i uint64) uint64 {
		r := bytesio.At(table, 4*i)
		return uint64(r.U32())
	}
	for range slots {
		id, row := SplitID(ids.U64()), uint64(rows.U32())
		if row == 0 || row > units {
			continue
		}
		part := whole
		targets := map[uint64]*[]byte{sectInfo: &part.info, sectAbbrev: &part.abbrev, sectStrOffsets: &part.strOffsets}
		if version >= 5 {
			targets[sectRnglists] = &part.rnglists
		}
		for column := range columns {
			i := (row-1)*columns + column
			share := func(section []byte) []byte {
				r := bytesio.At(section, cell(offsets, i))
				return r.Bytes(cell(sizes, i))
			}
			if target := targets[cell(kinds, column)]; target != nil {
				*target = share(*target)
			} else if cell(kinds, column) == sectLocations {
				part.loclists = func() []byte { return share(whole.loclists()) }
			}
		}
		s.parts[id] = part
	}
	return nil
}

// IDs returns the IDs of the units in the file, sorted.
func (s *SplitFile) IDs() []SplitID { return slices.Sorted(maps.Keys(s.parts)) }

// Unit returns the split unit of a skeleton, or nil if the file lacks it.
func (s *SplitFile) Unit(skeleton *Unit) *Unit {
	part, ok := s.parts[skeleton.splitID]
	if !ok {
		return nil
	}
	d := &Data{sections: part}
	_ = d.readUnits() // a unit that cannot be read is one that is not found
	for _, u := range d.Units {
		u.skeleton = skeleton
		// A split unit names no bases: they lie just past each section's header.
		if u.version >= 5 {
			u.strOffsetsBase = uint64(2 * u.offsetSize)
			u.rnglistsBase = uint64(2*u.offsetSize + 4)
			u.loclistsBase = u.rnglistsBase
		}
	}
	for _, u := range d.Units {
		u.open()
		if u.splitID == skeleton.splitID {
			return u
		}
	}
	return nil
}
