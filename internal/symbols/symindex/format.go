// Package symindex turns a module's DWARF and symbols into one file that is
// mapped and searched in place.
//
// The file is a header and a few arrays of fixed-size records. Code is cut
// into disjoint blocks. A block's lines and inline scopes all come from one
// compile unit, so an answer never mixes two functions that share an address.
//
// Start with Build and Index.
package symindex

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"unsafe"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/pkg/events"
)

// Version changes with the format, and with any fix to what a build finds.
const Version = 3

const tableCount = 11

var (
	magic      = [8]byte{'S', 'T', 'K', 'Y', 'I', 'D', 'X', 0}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

type header struct {
	magic   [8]byte
	version uint32
	// checksum covers all that follows it.
	checksum uint32
	summary
	sizes [tableCount]uint64
}

type summary struct {
	level       events.SymbolLevel
	diagnostics StringRef
	firstBucket addr.ELF
	bucketShift uint64
}

// StringRef is the number of a string, below the index's StringCount. 0 is the empty one.
type StringRef uint32

// In each of these tables, 0 is a placeholder that means none.
type (
	scopeRef    uint32
	functionRef uint32
)

type block struct {
	start, end addr.ELF
	// base is what the offsets of its rows and spans count from.
	base                 addr.ELF
	firstRow, rowCount   uint32
	firstSpan, spanCount uint32
}

type position struct {
	file                  StringRef
	line                  uint32
	column, discriminator uint16
}

// A row, and a span, holds from its offset up to the next one's.
type row struct {
	offset uint32
	position
}

type span struct {
	offset uint32
	scope  scopeRef
}

// scope is a function, or a call inlined into its parent, which comes before it.
type scope struct {
	function functionRef
	parent   scopeRef
	call     position
}

// isInlined reports whether the scope at ref has a parent. Demanding that it comes first keeps a damaged index from looping.
func (s *scope) isInlined(ref scopeRef) bool { return s.parent != 0 && s.parent < ref }

type function struct {
	linkageName, name StringRef
	// qualifier is what precedes name in the source, kept where there is no linkage name.
	qualifier StringRef
	file      StringRef
	line      uint32
	traits    traits
}

// traits are what a function's declaration says of it.
type traits uint32

const (
	noReturn traits = 1 << iota
	isMethod
	hasParameters
)

type symbol struct {
	start addr.ELF
	size  uint64
	name  StringRef
	file  StringRef
	// enclosing is one more than the index of the nearest earlier symbol that
	// reaches past this one's start.
	enclosing uint32
	_         uint32
}

type variable struct {
	start      addr.ELF
	name, file StringRef
	line       uint32
	_          uint32
}

// Index answers for one module. It is safe for concurrent use.
type Index struct {
	summary
	blocks        []block
	rows          []row
	spans         []span
	scopes        []scope
	functions     []function
	code, objects []symbol
	variables     []variable
	buckets       []place
	// A string ends where stringEnds says, and begins where the one before it ends.
	strings    []byte
	stringEnds []uint32

	mapped []byte
}

// table views an array of records as bytes, and back.
type table struct {
	bytes func() []byte
	set   func([]byte)
}

func tableOf[T any](records *[]T) table {
	size := int(unsafe.Sizeof(*new(T)))
	return table{
		bytes: func() []byte {
			return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(*records))), len(*records)*size)
		},
		set: func(data []byte) {
			if len(data) >= size {
				*records = unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/size)
			}
		},
	}
}

func (x *Index) tables() [tableCount]table {
	return [tableCount]table{
		tableOf(&x.blocks), tableOf(&x.rows), tableOf(&x.spans), tableOf(&x.scopes), tableOf(&x.functions),
		tableOf(&x.code), tableOf(&x.objects), tableOf(&x.variables), tableOf(&x.buckets),
		tableOf(&x.strings), tableOf(&x.stringEnds),
	}
}

const checksumEnd = unsafe.Offsetof(header{}.summary)

func (h *header) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(h)), unsafe.Sizeof(*h)) }

func padding(size uint64) uint64 { return -size % 8 }

// Write writes the index's file.
func (x *Index) Write(w io.Writer) error {
	h := &header{magic: magic, version: Version, summary: x.summary}
	parts := [][]byte{h.bytes()[:checksumEnd], h.bytes()[checksumEnd:]}
	for i, t := range x.tables() {
		h.sizes[i] = uint64(len(t.bytes()))
		parts = append(parts, t.bytes(), make([]byte, padding(h.sizes[i])))
	}
	for _, part := range parts[1:] {
		h.checksum = crc32.Update(h.checksum, castagnoli, part)
	}
	for _, part := range parts {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// ErrCorrupt says that a file is not a whole index of this version.
var ErrCorrupt = errors.New("corrupt symbol index")

// Open maps an index's file and checks it.
func Open(path string) (*Index, error) {
	data, err := mmap.Open(path)
	if err != nil {
		return nil, err
	}
	x, checksum := parse(data)
	if x == nil || checksum != crc32.Checksum(data[checksumEnd:], castagnoli) {
		mmap.Free(data)
		return nil, fmt.Errorf("%w: %s", ErrCorrupt, path)
	}
	x.mapped = data
	return x, nil
}

// parse checks only the layout. Lookups check each reference that they follow.
func parse(data []byte) (x *Index, checksum uint32) {
	var h header
	rest := data[copy(h.bytes(), data):]
	if len(data) < len(h.bytes()) || h.magic != magic || h.version != Version {
		return nil, 0
	}
	x = &Index{summary: h.summary}
	for i, t := range x.tables() {
		size := h.sizes[i]
		if size > uint64(len(rest)) || size+padding(size) > uint64(len(rest)) {
			return nil, 0
		}
		t.set(rest[:size])
		rest = rest[size+padding(size):]
	}
	return x, h.checksum
}

// Close unmaps the index. What lookups returned is invalid from then on.
func (x *Index) Close() {
	mmap.Free(x.mapped)
	*x = Index{}
}
