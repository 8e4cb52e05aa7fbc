package corefile

import (
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"

	"github.com/stackyard/stackyard/internal/fileio/disk"
)

// source gives access to any part of a core.
type source interface {
	io.ReaderAt
	// settle is told which parts are likely to be read, and how long the core should be. It returns how long it is.
	settle(needed []span, whole int64) (size int64)
	// failure is an error of ours, not of the core.
	failure() error
	// missed reports whether a part was read that there had been no room to keep.
	missed() bool
	close()
}

// span is a range of a core's bytes.
type span struct{ start, end int64 }

func openSource(in Input) (source, error) {
	if in.File != nil {
		return plainFile{in.File}, nil
	}
	if err := os.MkdirAll(in.TempDir, 0o700); err != nil {
		return nil, err
	}
	copied, err := namelessFile(in.TempDir)
	if err != nil {
		return nil, err
	}
	rest, err := namelessFile(in.TempDir)
	if err != nil {
		copied.Close()
		return nil, err
	}
	s := &stream{in: in.Stream, copied: copied, needed: []span{{0, math.MaxInt64}}, buffer: make([]byte, blockSize)}
	space := disk.Of(in.TempDir)
	room := space.Free
	if in.KeepsReserve {
		s.watched = in.TempDir
		room = space.Spare()
	}
	s.rest = overflow{file: rest, blocks: map[int64]span{}, room: room / 2}
	return s, nil
}

// namelessFile makes sure that a process's memory is never left on the disk.
func namelessFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "core")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

type plainFile struct{ *os.File }

func (f plainFile) settle([]span, int64) int64 {
	size, _ := f.Seek(0, io.SeekEnd) // it is a regular file
	return size
}

func (plainFile) failure() error { return nil }
func (plainFile) missed() bool   { return false }
func (plainFile) close()         {}

// blockSize is how much of a stream is taken at once.
const blockSize = 256 << 10

// stream copies a core to a sparse file as far as it is read. A core's stacks
// lie at its end, and nothing tells in time which of the pages before them will be needed.
type stream struct {
	in     io.Reader
	copied *os.File
	// The blocks that touch needed go to copied, and the others to rest.
	needed    []span
	rest      overflow
	hasMissed bool
	buffer    []byte
	size      int64
	ended     bool
	err       error
	// watched is the directory whose disk's reserve the copy must leave, or "".
	watched string
}

func (s *stream) keep(block []byte) error {
	if s.watched != "" && disk.Of(s.watched).Spare() < int64(len(block)) {
		return disk.ErrLow
	}
	_, err := s.copied.WriteAt(block, s.size)
	return err
}

// trailer is what may follow the last segment: gcore's section headers. Reading it spares the writer a broken pipe.
const trailer = 128 << 20

func (s *stream) settle(needed []span, whole int64) int64 {
	s.needed = append([]span{{0, s.size}}, slices.DeleteFunc(needed, func(n span) bool { return n.end <= s.size })...)
	s.copyUpTo(whole + trailer)
	return s.size
}

func (s *stream) failure() error { return s.err }
func (s *stream) missed() bool   { return s.hasMissed }

func (s *stream) close() {
	s.copied.Close()
	s.rest.file.Close()
}

// isNeeded reports whether the block at an offset touches a needed span.
func (s *stream) isNeeded(block int64) bool {
	i := sort.Search(len(s.needed), func(i int) bool { return s.needed[i].end > block })
	return i < len(s.needed) && s.needed[i].start < block+blockSize
}

func (s *stream) copyUpTo(end int64) {
	for s.size < end && !s.ended && s.err == nil {
		// A stream that breaks off, as a compressed one that was cut does, is a core that is cut short.
		n, err := io.ReadFull(s.in, s.buffer)
		s.take(s.buffer[:n])
		s.size += int64(n)
		s.ended = err != nil
	}
}

func (s *stream) take(block []byte) {
	if !s.isNeeded(s.size) {
		s.rest.add(s.size, block)
		return
	}
	if isZero(block) {
		return
	}
	err := s.keep(block)
	if err != nil && s.rest.release() {
		err = s.keep(block)
	}
	if err != nil {
		s.err = fmt.Errorf("keeping the core while it is read: %w", err)
	}
}

func (s *stream) ReadAt(into []byte, offset int64) (int, error) {
	s.copyUpTo(offset + int64(len(into)))
	n := 0
	for n < len(into) {
		at := offset + int64(n)
		if at < 0 || at >= s.size {
			return n, io.EOF
		}
		start := at - at%blockSize
		part := into[n:][:min(int64(len(into)-n), min(start+blockSize, s.size)-at)]
		if s.isNeeded(start) {
			read, _ := s.copied.ReadAt(part, at) // the file lacks the zeros at its end
			clear(part[read:])
		} else if block := s.rest.block(start); block != nil {
			copy(part, block[at-start:])
		} else {
			s.hasMissed = true
			return n, io.EOF
		}
		n += len(part)
	}
	return n, nil
}

// reach is how much is always kept at each end of a segment, and around a thread's
// pointers. That is all of any usual stack, of data, and of a small heap.
const reach = 32 << 20

// needed returns sorted spans that do not overlap.
func needed(segments []elf.Prog64, n *notes) []span {
	var spans []span
	around := func(s *elf.Prog64, address uint64) {
		at := int64(s.Off + address - s.Vaddr)
		spans = append(spans, span{max(int64(s.Off), at-reach), min(int64(s.Off+s.Filesz), at+reach)})
	}
	for i := range segments {
		around(&segments[i], segments[i].Vaddr)
		around(&segments[i], segments[i].Vaddr+segments[i].Filesz)
	}
	for _, t := range n.threads {
		// rdi has the lock that it waits for, or the object that it works on.
		for _, pointer := range []uint64{t.Regs.Rsp, t.Regs.Rbp, t.Regs.Fs_base, t.Regs.Rdi} {
			if s := segmentAt(segments, pointer); s != nil && pointer-s.Vaddr < s.Filesz {
				around(s, pointer)
			}
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var merged []span
	for _, s := range spans {
		if last := len(merged) - 1; last >= 0 && s.start <= merged[last].end {
			merged[last].end = max(merged[last].end, s.end)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

func segmentAt(segments []elf.Prog64, address uint64) *elf.Prog64 {
	i := sort.Search(len(segments), func(i int) bool { return segments[i].Vaddr > address }) - 1
	if i >= 0 && elf.ProgType(segments[i].Type) == elf.PT_LOAD && address-segments[i].Vaddr < segments[i].Memsz {
		return &segments[i]
	}
	return nil
}
