package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/bytesio"
	"github.com/stackyard/stackyard/internal/binary/inflate"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
)

const (
	// Debug sections shrink 3 to 30 times. One that claims far more is a bomb,
	// unless it is too small to matter.
	maxCompressionRatio = 200
	harmlessInflation   = 16 << 20
	// maxSectionName keeps a table without NULs from costing its size for each section.
	maxSectionName = 256
)

// Section is a section header.
type Section struct {
	Name   string
	Type   elf.SectionType
	Flags  elf.SectionFlag
	Addr   addr.ELF
	Offset addr.Offset
	Size   uint64
	Link   uint32
	Info   uint32
	// EntrySize is the size of a table's entries.
	EntrySize uint64
}

// Contains reports whether the section holds a in memory. Thread-local
// sections do not: their addresses only lay out a template.
func (s *Section) Contains(a addr.ELF) bool {
	return s.Flags&(elf.SHF_ALLOC|elf.SHF_TLS) == elf.SHF_ALLOC && a >= s.Addr && uint64(a-s.Addr) < s.Size
}

func (f *File) readSections(offset, count uint64, namesIndex uint32) {
	r := bytesio.At(f.data, offset)
	var nameOffsets []uint32
	var total uint64
	for i := uint64(0); i == 0 || i < count; i++ {
		if r.Len() < sectionHeaderSize {
			f.truncated("section headers")
			break
		}
		nameOffsets = append(nameOffsets, r.U32())
		s := Section{
			Type: elf.SectionType(r.U32()), Flags: elf.SectionFlag(r.U64()), Addr: addr.ELF(r.U64()),
			Offset: addr.Offset(r.U64()), Size: r.U64(), Link: r.U32(),
		}
		s.Info = r.U32()
		r.Skip(8) // sh_addralign
		s.EntrySize = r.U64()
		// Values too large for the ELF header are kept in section 0.
		if i == 0 && count == 0 {
			count = s.Size
		}
		if i == 0 && namesIndex == uint32(elf.SHN_XINDEX) {
			namesIndex = s.Link
		}
		if i > 0 && s.Type != elf.SHT_NOBITS && uint64(len(f.slice(s.Offset, s.Size))) < s.Size {
			f.truncated("sections")
		}
		// Sections that share their bytes would let a small file cost any amount of work.
		total += uint64(len(f.Raw(&s)))
		if total > 2*uint64(len(f.data)) {
			f.Damage = cmp.Or(f.Damage, "damaged: its sections overlap")
			s.Size = 0
		}
		f.Sections = append(f.Sections, s)
	}
	names := f.linked(namesIndex)
	for i, at := range nameOffsets {
		limit := min(uint64(len(names)), uint64(at)+maxSectionName)
		f.Sections[i].Name = string(bytesio.CStringAt(names[:limit], uint64(at)))
	}
}

// linked returns the bytes of the section with the given index, or nil.
func (f *File) linked(index uint32) []byte {
	if int(index) >= len(f.Sections) {
		return nil
	}
	return f.Raw(&f.Sections[index])
}

// Section returns the first section of that name, or nil. A .debug_ name also
// finds its old compressed form, .zdebug_.
func (f *File) Section(name string) *Section {
	for i := range f.Sections {
		s := &f.Sections[i]
		if s.Name == name || strings.HasPrefix(s.Name, ".zdebug_") && s.Name[2:] == name[1:] {
			return s
		}
	}
	return nil
}

// Has reports whether the file holds bytes for the named section.
func (f *File) Has(name string) bool { return len(f.Raw(f.Section(name))) > 0 }

// Raw returns a section as it is stored. s may be nil.
func (f *File) Raw(s *Section) []byte {
	if s == nil || s.Type == elf.SHT_NOBITS {
		return nil
	}
	return f.slice(s.Offset, s.Size)
}

// compression returns a section's method, stream and inflated size. The
// method is 0 for a section that is stored plain.
func (f *File) compression(s *Section) (method elf.CompressionType, stream []byte, size uint64) {
	raw := f.Raw(s)
	switch {
	case len(raw) >= 24 && s.Flags&elf.SHF_COMPRESSED != 0:
		return elf.CompressionType(binary.LittleEndian.Uint32(raw)), raw[24:], binary.LittleEndian.Uint64(raw[8:])
	case len(raw) >= 12 && strings.HasPrefix(s.Name, ".zdebug_") && string(raw[:4]) == "ZLIB":
		return elf.COMPRESS_ZLIB, raw[12:], binary.BigEndian.Uint64(raw[4:])
	}
	return 0, raw, uint64(len(raw))
}

func inflationLimit(stream []byte) uint64 {
	return max(harmlessInflation, maxCompressionRatio*uint64(len(stream)))
}

// DataSize returns at most how many bytes Data returns for s.
func (f *File) DataSize(s *Section) uint64 {
	_, stream, size := f.compression(s)
	return min(size, inflationLimit(stream))
}

// Data returns a section's content, inflated. With an error it returns the
// part that could be read. s may be nil.
func (f *File) Data(s *Section) ([]byte, error) {
	method, stream, size := f.compression(s)
	if method == 0 || size == 0 {
		return stream[:min(size, uint64(len(stream)))], nil
	}
	if data, ok := f.inflated[s]; ok {
		return data, nil
	}
	if size > inflationLimit(stream) {
		return nil, fmt.Errorf("%s claims to inflate from %d to %d bytes, over the limit of %d times",
			s.Name, len(stream), size, maxCompressionRatio)
	}
	f.inflatedSize += size
	if f.inflatedSize > 4*inflationLimit(f.data) {
		return nil, fmt.Errorf("%s takes the file over its limit of inflated bytes", s.Name)
	}
	data, err := mmap.Scratch(int(size))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	f.owned = append(f.owned, data)
	n, err := decompress(method, stream, data)
	if f.inflated == nil {
		f.inflated = map[*Section][]byte{}
	}
	f.inflated[s] = data[:n]
	if err != nil && n == len(data) {
		return data, fmt.Errorf("%s is damaged: %w", s.Name, err)
	} else if err != nil {
		return data[:n], fmt.Errorf("%s inflates only to byte %d of %d: %w", s.Name, n, size, err)
	}
	return data, nil
}

func decompress(method elf.CompressionType, stream, into []byte) (int, error) {
	switch method {
	case elf.COMPRESS_ZLIB:
		return inflate.Zlib(into, stream)
	case elf.COMPRESS_ZSTD:
		r, err := zstd.NewReader(bytes.NewReader(stream), zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(max(uint64(len(into)), 128<<20)))
		if err != nil {
			return 0, err
		}
		defer r.Close()
		return readToChecksum(r, into)
	}
	return 0, fmt.Errorf("unknown compression %d", method)
}

// readToChecksum fills a buffer, and reads on to the stream's end, where damage shows that changed only some bytes.
func readToChecksum(r io.Reader, into []byte) (int, error) {
	n, err := io.ReadFull(r, into)
	if err != nil {
		return n, err
	}
	if _, err = r.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, err
}

// MiniDebugInfo returns the ELF file of symbols that .gnu_debugdata holds, or nil.
func (f *File) MiniDebugInfo() (*File, error) {
	stream := f.Raw(f.Section(".gnu_debugdata"))
	if len(stream) == 0 {
		return nil, nil
	}
	var data []byte
	r, err := xz.NewReader(bytes.NewReader(stream))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, int64(inflationLimit(stream))))
	}
	if err != nil {
		return nil, fmt.Errorf(".gnu_debugdata: %w", err)
	}
	return Parse(data)
}
