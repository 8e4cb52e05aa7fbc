package controlflow

import (
	"errors"
	"fmt"
	"sort"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxSpan is far above the largest function that a compiler makes, and lets an Offset hold any.
const maxSpan = 1 << 30

// Binary is the functions of a file, each decoded when it is first asked for. It is not safe for concurrent use.
type Binary struct {
	file *elffile.File
	// extents is sorted. starts has the start of each, and is quicker to search.
	extents []*extent
	starts  []addr.ELF
	// labels holds, sorted, the addresses inside functions that symbols name or that data points to.
	labels []label
	// origins is by the addresses of the functions that llvm-bolt wrote.
	origins map[addr.ELF]translation
	// sites and blocks are where a function's are gathered. It then gets a copy that has no room to spare.
	sites   []Site
	blocks  []Block
	offsets []Offset
}

// extent is where a function lies.
type extent struct {
	name name
	// Its code ends at end, and its padding at limit. end is 0 while it is unknown.
	start, end, limit addr.ELF
	stub, data        bool
	frame             cfi.Function
	// family holds it with the parts that the compiler split off, or is nil.
	family *[]*extent

	function *Function
	// tables holds what its code may use as jump tables, once scanned is set.
	tables  []table
	scanned bool
}

type label struct {
	at    addr.ELF
	entry bool
}

// Open finds a file's functions. symbols is the file itself, or its debug file.
func Open(file, symbols *elffile.File) (*Binary, error) {
	switch {
	case file.Damage != "":
		return nil, fmt.Errorf("it is %s", file.Damage)
	case len(file.Loads()) == 0:
		return nil, errors.New("it is no executable and no shared library")
	case !file.HasCode():
		return nil, errors.New("it is a debug file, which holds no code")
	case len(file.Sections) == 0:
		return nil, errors.New("it has no section headers, which llvm-bolt needs too")
	}
	b := &Binary{file: file}
	if file.Rewritten() {
		var err error
		if b.origins, err = readTranslations(file); err != nil {
			return nil, err
		}
	}
	b.discover(symbols)
	b.findPointers()
	return b, nil
}

// extentAt returns the one whose span holds an address, or nil.
func (b *Binary) extentAt(a addr.ELF) *extent {
	if i := sort.Search(len(b.starts), func(i int) bool { return b.starts[i] > a }); i > 0 && a < b.extents[i-1].limit {
		return b.extents[i-1]
	}
	return nil
}

// At implements Functions.
func (b *Binary) At(a addr.ELF) *Function {
	e := b.extentAt(a)
	if e == nil || e.data {
		return nil
	}
	if e.function == nil {
		b.build(e.relatives())
	}
	return e.function
}

func (e *extent) relatives() []*extent {
	if e.family == nil {
		return []*extent{e}
	}
	return *e.family
}

func (b *Binary) sectionAt(a addr.ELF) *elffile.Section {
	for i := range b.file.Sections {
		if s := &b.file.Sections[i]; s.Contains(a) {
			return s
		}
	}
	return nil
}

// maxDiagnostics is for one function.
const maxDiagnostics = 4

func (b *Binary) diagnose(f *Function, at addr.ELF, message string) {
	if len(f.Diagnostics) == maxDiagnostics {
		return
	}
	d := &events.CodeDiagnostic{Function: f.Name, Address: uint64(at), Message: message}
	if s := b.sectionAt(at); s != nil {
		d.Section = s.Name
	}
	f.Diagnostics = append(f.Diagnostics, d)
}
