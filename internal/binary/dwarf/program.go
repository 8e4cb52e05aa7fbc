package dwarf

import (
	"cmp"
	"fmt"

	"github.com/stackyard/stackyard/internal/binary/elffile"
)

// Program is the DWARF of one build, from all the files that hold a part of it.
type Program struct {
	*Data
	splits map[SplitID]*SplitFile
}

// OpenProgram opens a debug file with its dwz file, which may be nil, and its .dwo and .dwp files.
// The Program holds what could be read, and each problem says which kind of file has it.
func OpenProgram(debug, dwz *elffile.File, splits []*elffile.File) (p *Program, problems []error) {
	note := func(part string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", part, err))
		}
	}
	var alt *Data
	if dwz != nil {
		var err error
		alt, err = Open(dwz, nil)
		note("dwz file", err)
	}
	data, err := Open(debug, alt)
	note("DWARF", err)
	p = &Program{Data: data, splits: map[SplitID]*SplitFile{}}
	for _, f := range splits {
		split, err := OpenSplit(f)
		note("split DWARF", err)
		for _, id := range split.IDs() {
			p.splits[id] = split
		}
	}
	return p, problems
}

// EntriesOf returns the unit that has a unit's entries. For a skeleton that is its split unit, read anew, if the files have it.
func (p *Program) EntriesOf(u *Unit) *Unit {
	if skeleton, ok := u.Skeleton(); ok && p.splits[skeleton.ID] != nil {
		return cmp.Or(p.splits[skeleton.ID].Unit(u), u)
	}
	return u
}
