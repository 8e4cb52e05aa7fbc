package snapshot

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"
	"syscall"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/services/runner/objfile"
)

// maxImageSize bounds what is copied of a module whose file is gone.
const maxImageSize = 1 << 30

type module struct {
	objfile.Loaded
	// first is the mapping of its ELF header.
	first         *Mapping
	badEntryNoted bool
}

// Modules returns those of a process. The caller closes them.
func Modules(p Process) (modules []objfile.Loaded) {
	for _, m := range newImage(p).modules {
		modules = append(modules, m.Loaded)
	}
	return modules
}

func (im *image) findModules() {
	hasCode := map[string]bool{}
	for _, mapping := range im.mappings {
		hasCode[mapping.Path] = hasCode[mapping.Path] || mapping.allows('x') && (mapping.Inode != 0 || mapping.Path == objfile.VDSO)
	}
	for i := range im.mappings {
		// With lld, several of a module's segments may begin in its file's first page.
		if first := &im.mappings[i]; first.Offset == 0 && hasCode[first.Path] && !im.inModuleOfSameFile(first) {
			im.addModule(first)
		}
	}
	slices.SortFunc(im.segments, func(a, b segment) int { return cmp.Compare(a.start, b.start) })
}

func (im *image) inModuleOfSameFile(mapping *Mapping) bool {
	return slices.ContainsFunc(im.segments, func(s segment) bool {
		return s.module.first.Inode == mapping.Inode && s.start < mapping.End && mapping.Start < s.end
	})
}

func (im *image) addModule(first *Mapping) {
	size := pageSize
	if first.Path == objfile.VDSO {
		size = int(first.End - first.Start)
	}
	header, err := elffile.Parse(im.Read(first.Start, make([]byte, size)))
	if err != nil {
		return
	}
	m := &module{Loaded: objfile.Loaded{File: openFile(im.process, first, header)}, first: first}
	m.Root = im.process.Root()
	loads := m.ELF.Loads()
	if len(loads) > 0 {
		m.Bias = addr.Bias(uint64(first.Start) - uint64(loads[0].Addr) + uint64(loads[0].Offset))
	}
	if len(loads) == 0 || !im.isLoaded(m, loads) {
		m.Close()
		return
	}
	im.modules = append(im.modules, m)
	for _, p := range loads {
		im.segments = append(im.segments, segment{m.Bias.Runtime(p.Addr), m.Bias.Runtime(p.Addr + addr.ELF(p.MemSize)), m})
	}
}

// openFile takes only the very file that is mapped, or one of the same build.
func openFile(p Process, first *Mapping, header *elffile.File) *objfile.File {
	for handle := range p.Candidates(first) {
		f, err := objfile.Adopt(first.Path, handle)
		if err != nil {
			continue
		}
		info, err := f.Stat()
		if id := header.BuildID(); err == nil && info.Sys().(*syscall.Stat_t).Ino == first.Inode || id != "" && id == f.ELF.BuildID() && !f.ELF.Rewritten() {
			return f
		}
		f.Close()
	}
	return objfile.InMemory(first.Path, header)
}

// isLoaded tells a module from a file that was merely mapped to be read: its
// code lies where its headers say, executable. Programs may move code to huge
// pages, which belong to no file.
func (im *image) isLoaded(m *module, loads []elffile.Prog) bool {
	return !slices.ContainsFunc(loads, func(p elffile.Prog) bool {
		if p.Flags&elf.PF_X == 0 || p.FileSize == 0 {
			return false
		}
		at := m.Bias.Runtime(p.Addr)
		mapping := im.mapping(at)
		return !mapping.allows('x') || mapping.Inode == m.first.Inode && mapping.Offset+addr.Offset(at-mapping.Start) != p.Offset
	})
}

// prepare is put off until a module is used, as most are not.
func (im *image) prepare(m *module) {
	if m.Prepared() {
		return
	}
	switch {
	case m.first.Remark != "":
		im.note("%s", m.first.Remark)
	case !m.IsWhole():
		im.note("%s was deleted or replaced, or cannot be read; it has names only if its symbols are held already", m.Path)
	case m.first.Deleted && !strings.HasPrefix(m.Path, "/memfd:"):
		im.note("%s was deleted or replaced while it ran; the copy that ran is used", m.Path)
	}
	if !m.IsWhole() {
		m.ELF = im.copyFromMemory(m)
	}
	im.notes = append(im.notes, m.Prepare()...)
}

// copyFromMemory lays the read-only segments out as their file, for the unwind table among them.
func (im *image) copyFromMemory(m *module) *elffile.File {
	var data []byte
	readable := func(at addr.ELF) bool { return im.process.ReadMemory(m.Bias.Runtime(at), make([]byte, 1)) == 1 }
	for _, p := range m.ELF.Loads() {
		// A core has at most the first page of these, and the rest is not worth its memory.
		if !readable(p.Addr) {
			continue
		} else if !readable(p.Addr + addr.ELF(p.FileSize) - 1) {
			p.FileSize = min(p.FileSize, pageSize)
		}
		if end := uint64(p.Offset) + p.FileSize; p.Flags&elf.PF_W == 0 && p.FileSize <= end && end <= maxImageSize {
			data = append(data, make([]byte, max(0, int(end)-len(data)))...)
			im.process.ReadMemory(m.Bias.Runtime(p.Addr), data[p.Offset:end])
		}
	}
	if copied, err := elffile.Parse(data); err == nil {
		copied.Sections = nil // their headers are not loaded
		return copied
	}
	return m.ELF
}
