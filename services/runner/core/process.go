package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"syscall"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

const pageSize = 4096

// process is a snapshot.Process. A core leaves out what its files hold, so that is read from them.
type process struct {
	source   source
	segments []elf.Prog64
	mappings []snapshot.Mapping
	binaries map[string]*binaryFile
	root     *objfile.Root
}

// binaryFile is what is known of one of the core's paths.
type binaryFile struct {
	// handle is nil unless the file was found.
	handle *os.File
	inode  uint64
	remark string
	loads  []elffile.Prog
}

func newProcess(source source, segments []elf.Prog64, n *notes, in Input, root *objfile.Root) *process {
	p := &process{source: source, segments: segments, binaries: map[string]*binaryFile{}, root: root}
	inFiles, biases := map[addr.Runtime]bool{}, map[string]addr.Bias{}
	// A program may have mapped any parts of a library besides, as libbacktrace does.
	starts := map[string][]addr.Runtime{}
	for _, m := range n.files {
		if m.Offset == 0 {
			starts[m.Path] = append(starts[m.Path], m.Start)
		}
	}
	for _, m := range n.files {
		b := p.binaries[m.Path]
		if b == nil {
			// No file has this number, which stands in until one is found.
			b = &binaryFile{inode: 1<<63 + uint64(len(p.binaries))}
			p.binaries[m.Path] = b
			if at := starts[m.Path]; len(at) > 0 {
				b.find(m.Path, p.header(at), in, root)
			}
		}
		load := b.loadAt(biases[m.Path].ELF(m.Start), m.Offset)
		if load == nil && m.Offset == 0 && len(b.loads) > 0 {
			load, biases[m.Path] = &b.loads[0], addr.Bias(uint64(m.Start)-uint64(b.loads[0].Addr)+uint64(b.loads[0].Offset))
		}
		// gcore has no segment for what it leaves out, and then the file says how that was mapped.
		if s := segmentAt(segments, uint64(m.Start)); s != nil {
			m.Permissions = permissions(s)
		} else if m.Permissions = "r--"; load != nil {
			m.Permissions = load.Permissions()
		}
		m.Inode, m.Remark, m.Deleted, inFiles[m.Start] = b.inode, b.remark, false, true
		p.mappings = append(p.mappings, m)
	}
	for i, s := range segments {
		if m := (snapshot.Mapping{Start: addr.Runtime(s.Vaddr), End: addr.Runtime(s.Vaddr + s.Memsz), Permissions: permissions(&segments[i])}); elf.ProgType(s.Type) == elf.PT_LOAD && !inFiles[m.Start] {
			if s.Vaddr == n.auxv[atSysinfoEhdr] && s.Memsz <= 16*pageSize {
				m.Path = objfile.VDSO
			} else if n.auxv[atExecFn]-s.Vaddr < s.Memsz {
				m.Path = "[stack]"
			}
			// gdb calls every mapping readable, a guard page too.
			if n.byGDB && m.Permissions == "r--" {
				m.Permissions = "?--"
			}
			p.mappings = append(p.mappings, m)
		}
	}
	slices.SortStableFunc(p.mappings, func(a, b snapshot.Mapping) int { return cmp.Compare(a.Start, b.Start) })
	return p
}

// header returns the first page of a file, from any of the places where that is mapped.
func (p *process) header(starts []addr.Runtime) []byte {
	page := make([]byte, pageSize)
	for _, start := range starts {
		if n := p.readDumped(start, page); n > 0 {
			return page[:n]
		}
	}
	return nil
}

func permissions(s *elf.Prog64) string {
	return (&elffile.Prog{Flags: elf.ProgFlag(s.Flags)}).Permissions()
}

// loadAt returns the segment of which a mapping at this address and offset is a part, or nil.
func (b *binaryFile) loadAt(at addr.ELF, offset addr.Offset) *elffile.Prog {
	for i, load := range slices.Backward(b.loads) {
		if at >= load.Addr&^(pageSize-1) && at < load.Addr+addr.ELF(load.FileSize) && uint64(at)-uint64(offset) == uint64(load.Addr)-uint64(load.Offset) && i > 0 {
			return &b.loads[i]
		}
	}
	return nil
}

// find looks for the file whose first page the core holds.
func (b *binaryFile) find(path string, header []byte, in Input, root *objfile.Root) {
	dumped, err := elffile.Parse(header)
	if err != nil && len(header) > 0 {
		return // it is no binary
	}
	missing, advice := "%s is not on this machine, so stacks may end there; give it with --binary", ". Give the file that ran with --binary"
	if root != nil {
		missing, advice = "%s cannot be read through its process's root, so stacks may end there", ""
	}
	if dumped != nil {
		b.loads, b.remark = dumped.Loads(), fmt.Sprintf(missing, path)
	}
	for i, candidate := range append(slices.Clip(in.Binaries), path, filepath.Join(in.Dir, filepath.Base(path))) {
		meant := i >= len(in.Binaries) || filepath.Base(candidate) == filepath.Base(path)
		if dumped == nil && !meant {
			continue
		}
		handle, err := root.Open(candidate)
		if err != nil {
			continue
		}
		if loads, mismatch := compare(handle, dumped); mismatch != "" {
			if handle.Close(); meant && dumped != nil {
				b.remark = fmt.Sprintf("%s is not used, so stacks may end there: %s%s", candidate, mismatch, advice)
			}
		} else if info, err := handle.Stat(); err == nil {
			b.handle, b.inode, b.loads, b.remark = handle, info.Sys().(*syscall.Stat_t).Ino, loads, ""
			if dumped == nil {
				b.remark = fmt.Sprintf("the core lacks the build ID of %s, so nothing shows that it is the file that ran", candidate)
			} else if dumped.BuildID() == "" {
				b.remark = fmt.Sprintf("%s has no build ID, so only its first page shows that it is the file that ran", candidate)
			}
			return
		}
	}
}

// compare says how a file differs from the dumped first page of a module. Any binary passes if that is nil.
func compare(handle *os.File, dumped *elffile.File) (loads []elffile.Prog, mismatch string) {
	f, err := elffile.Map(handle)
	if err != nil {
		return nil, "it is " + err.Error()
	}
	defer f.Close()
	if err := mmap.Guard(func() error {
		switch loads = f.Loads(); {
		case !f.HasCode():
			mismatch = "it holds no code"
		case dumped == nil:
		case f.BuildID() != dumped.BuildID():
			mismatch = fmt.Sprintf("it is of another build: its build ID is %s, and the core's is %s", cmp.Or(f.BuildID(), "none"), cmp.Or(dumped.BuildID(), "none"))
		case (f.BuildID() == "" || f.Rewritten()) && !bytes.HasPrefix(f.Bytes(), dumped.Bytes()[:min(len(dumped.Bytes()), len(f.Bytes()))]):
			mismatch = "it is of another build: its first page differs from the core's"
		}
		return nil
	}); err != nil {
		return nil, err.Error()
	}
	return loads, mismatch
}

func (p *process) close() {
	for _, b := range p.binaries {
		if b.handle != nil {
			b.handle.Close()
		}
	}
}

func (p *process) Mappings() []snapshot.Mapping { return p.mappings }

func (p *process) Root() *objfile.Root { return p.root }

func (p *process) mappingAt(at addr.Runtime) *snapshot.Mapping {
	if i := sort.Search(len(p.mappings), func(i int) bool { return p.mappings[i].Start > at }) - 1; i >= 0 && at < p.mappings[i].End {
		return &p.mappings[i]
	}
	return nil
}

func (p *process) pathAt(at addr.Runtime) string {
	if m := p.mappingAt(at); m != nil {
		return m.Path
	}
	return ""
}

func (p *process) readDumped(at addr.Runtime, into []byte) int {
	s := segmentAt(p.segments, uint64(at))
	if s == nil || uint64(at)-s.Vaddr >= s.Filesz {
		return 0
	}
	skip := uint64(at) - s.Vaddr
	n, _ := p.source.ReadAt(into[:min(uint64(len(into)), s.Filesz-skip)], int64(s.Off+skip)) // a part is an answer too
	return n
}

func (p *process) readFile(at addr.Runtime, into []byte) int {
	m, s := p.mappingAt(at), segmentAt(p.segments, uint64(at))
	if m == nil || p.binaries[m.Path] == nil || p.binaries[m.Path].handle == nil {
		return 0
	}
	// A page that may have been written, and that the core has lost, is not what the file holds.
	if s != nil && uint64(at)-s.Vaddr < s.Filesz && elf.ProgFlag(s.Flags)&elf.PF_W != 0 {
		return 0
	}
	n, _ := p.binaries[m.Path].handle.ReadAt(into[:min(uint64(len(into)), uint64(m.End-at))], int64(m.Offset)+int64(at-m.Start))
	return n
}

func (p *process) ReadMemory(at addr.Runtime, into []byte) (total int) {
	for total < len(into) {
		n := p.readDumped(at, into[total:])
		if n == 0 {
			if n = p.readFile(at, into[total:]); n == 0 {
				break
			}
		}
		total, at = total+n, at+addr.Runtime(n)
	}
	return total
}

func (p *process) Candidates(m *snapshot.Mapping) iter.Seq[*os.File] {
	return func(yield func(*os.File) bool) {
		if b := p.binaries[m.Path]; b != nil && b.handle != nil {
			if f, err := os.Open(objfile.PathOf(b.handle)); err == nil {
				yield(f)
			}
		}
	}
}
