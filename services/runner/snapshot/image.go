// Package snapshot reads a dying process, and makes an occurrence of it. Only
// addresses, registers and the dying message leave here, never other memory.
package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"sort"
	"strings"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/cfi"
	"github.com/stackyard/stackyard/services/runner/objfile"
)

const (
	pageSize = 4096
	// maxCachedPages holds a whole stack of the usual 8 MiB, twice.
	maxCachedPages = 4096
)

// Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End addr.Runtime
	Offset     addr.Offset
	// Permissions is such as "r-x".
	Permissions string
	Inode       uint64
	Path        string
	// Deleted says that Path is no longer this file's name.
	Deleted bool
	// Remark says why its file is missing or in doubt, where the Process knows.
	Remark string
}

func (m *Mapping) allows(permission byte) bool {
	return m != nil && strings.IndexByte(m.Permissions, permission) >= 0
}

// Process gives access to a process that no longer runs.
type Process interface {
	// Mappings are sorted by address.
	Mappings() []Mapping
	// ReadMemory returns how many bytes it could read.
	ReadMemory(at addr.Runtime, into []byte) int
	// Candidates opens the files that a mapping may be of, the likeliest first.
	Candidates(*Mapping) iter.Seq[*os.File]
	// Root is where its debug files lie, or nil for this process's own file system.
	Root() *objfile.Root
}

// image is a process's address space. It is an unwind.Space.
type image struct {
	process  Process
	mappings []Mapping
	modules  []*module
	// segments holds those of all modules, sorted.
	segments []segment
	pages    map[addr.Runtime][]byte
	notes    []string
}

type segment struct {
	start, end addr.Runtime
	module     *module
}

func newImage(p Process) *image {
	im := &image{process: p, mappings: p.Mappings(), pages: map[addr.Runtime][]byte{}}
	im.findModules()
	return im
}

func (im *image) note(format string, args ...any) {
	im.notes = append(im.notes, fmt.Sprintf(format, args...))
}

// mappingsFrom returns the mappings that end after a.
func (im *image) mappingsFrom(a addr.Runtime) []Mapping {
	return im.mappings[sort.Search(len(im.mappings), func(i int) bool { return im.mappings[i].End > a }):]
}

func (im *image) mapping(a addr.Runtime) *Mapping {
	if rest := im.mappingsFrom(a); len(rest) > 0 && rest[0].Start <= a {
		return &rest[0]
	}
	return nil
}

// module goes by segments, as other modules may lie in the gaps between a module's.
func (im *image) module(a addr.Runtime) *module {
	i := sort.Search(len(im.segments), func(i int) bool { return im.segments[i].start > a })
	if i > 0 && a < im.segments[i-1].end {
		return im.segments[i-1].module
	}
	return nil
}

func (im *image) page(start addr.Runtime) []byte {
	page, cached := im.pages[start]
	if !cached && im.mapping(start) != nil {
		if len(im.pages) == maxCachedPages {
			clear(im.pages)
		}
		page = make([]byte, pageSize)
		page = page[:im.process.ReadMemory(start, page)]
		im.pages[start] = page
	}
	return page
}

func (im *image) Read(at addr.Runtime, into []byte) []byte {
	n := 0
	for n < len(into) {
		page, offset := im.page(at&^(pageSize-1)), int(at%pageSize)
		if offset >= len(page) {
			break
		}
		copied := copy(into[n:], page[offset:])
		n, at = n+copied, at+addr.Runtime(copied)
	}
	return into[:n]
}

func (im *image) Word(at addr.Runtime) (uint64, bool) {
	var word [8]byte
	if len(im.Read(at, word[:])) < len(word) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(word[:]), true
}

// pointer returns the word at an address, or 0.
func (im *image) pointer(at addr.Runtime) addr.Runtime {
	word, _ := im.Word(at)
	return addr.Runtime(word)
}

// maxText is the most of a dying message that is kept.
const maxText = 4096

func (im *image) text(at addr.Runtime) string {
	text, _, _ := bytes.Cut(im.Read(at, make([]byte, maxText)), []byte{0})
	return string(text)
}

func (im *image) Executable(a addr.Runtime) bool { return im.mapping(a).allows('x') }

func (im *image) Row(pc addr.Runtime) *cfi.Row {
	m := im.module(pc)
	if m == nil || !im.Executable(pc) {
		return nil
	}
	im.prepare(m)
	row, err := m.Row(m.Bias.ELF(pc))
	if err != nil && !errors.Is(err, cfi.ErrNoEntry) && !m.badEntryNoted {
		m.badEntryNoted = true
		im.note("%s: %v", m.Name(), err)
	}
	return row
}

func (im *image) EntryPoint(pc addr.Runtime) addr.Runtime {
	if m := im.module(pc); m != nil && m.ELF.Entry != 0 {
		return m.Bias.Runtime(m.ELF.Entry)
	}
	return 0
}
