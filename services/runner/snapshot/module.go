package snapshot

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/cfi"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/pclntab"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	vdsoPath = "[vdso]"
	// maxImageSize bounds what is copied of a module whose file is gone.
	maxImageSize = 1 << 30
)

type module struct {
	// first is the mapping of its ELF header.
	first *Mapping
	bias  addr.Bias
	// file is nil if the module is known only from memory.
	file *os.File
	elf  *elffile.File

	// Set by prepare, for the modules that are used.
	stored        symfile.Name
	files         *symfile.Set
	table         *cfi.Table
	goTable       *pclntab.Table
	badEntryNoted bool
}

func (m *module) name() string { return filepath.Base(m.first.Path) }

func (im *image) findModules() {
	hasCode := map[string]bool{}
	for _, mapping := range im.mappings {
		hasCode[mapping.Path] = hasCode[mapping.Path] || mapping.allows('x') && (mapping.Inode != 0 || mapping.Path == vdsoPath)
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
	if first.Path == vdsoPath {
		size = int(first.End - first.Start)
	}
	header, err := elffile.Parse(im.Read(first.Start, make([]byte, size)))
	if err != nil {
		return
	}
	m := &module{first: first, elf: header}
	m.openFile(im.process)
	loads := m.elf.Loads()
	if len(loads) > 0 {
		m.bias = addr.Bias(uint64(first.Start) - uint64(loads[0].Addr) + uint64(loads[0].Offset))
	}
	if len(loads) == 0 || !im.isLoaded(m, loads) {
		m.close()
		return
	}
	im.modules = append(im.modules, m)
	for _, p := range loads {
		im.segments = append(im.segments, segment{m.bias.Runtime(p.Addr), m.bias.Runtime(p.Addr + addr.ELF(p.MemSize)), m})
	}
}

// openFile takes only the very file that is mapped, or one of the same build.
func (m *module) openFile(p Process) {
	for f := range p.Candidates(m.first) {
		info, err := f.Stat()
		if err != nil {
			f.Close()
			continue
		}
		if parsed, err := elffile.Map(f); err == nil {
			id := m.elf.BuildID()
			if info.Sys().(*syscall.Stat_t).Ino == m.first.Inode || id != "" && id == parsed.BuildID() && !parsed.Rewritten() {
				m.file, m.elf = f, parsed
				return
			}
			parsed.Close()
		}
		f.Close()
	}
}

// isLoaded tells a module from a file that was merely mapped to be read: its
// code lies where its headers say, executable. Programs may move code to huge
// pages, which belong to no file.
func (im *image) isLoaded(m *module, loads []elffile.Prog) bool {
	return !slices.ContainsFunc(loads, func(p elffile.Prog) bool {
		if p.Flags&elf.PF_X == 0 || p.FileSize == 0 {
			return false
		}
		at := m.bias.Runtime(p.Addr)
		mapping := im.mapping(at)
		return !mapping.allows('x') || mapping.Inode == m.first.Inode && mapping.Offset+addr.Offset(at-mapping.Start) != p.Offset
	})
}

// prepare identifies a module, and finds its unwind tables and debug files.
func (im *image) prepare(m *module) {
	if m.table != nil {
		return
	}
	var known []symfile.File
	switch {
	case m.file != nil || m.first.Path == vdsoPath:
		m.stored, _ = symfile.Identify(m.elf) // what was loaded is an executable or a library
		if m.file != nil {
			known = append(known, symfile.File{Name: m.stored, Path: fmt.Sprintf("/proc/self/fd/%d", m.file.Fd())})
		}
		if m.first.Deleted && !strings.HasPrefix(m.first.Path, "/memfd:") {
			im.note("%s was deleted or replaced while it ran; the copy that ran is used", m.first.Path)
		}
		if m.elf.Damage != "" {
			im.note("%s is %s", m.first.Path, m.elf.Damage)
		}
	default:
		m.stored.ID, m.elf = elffile.ID(m.elf.BuildID()), im.copyFromMemory(m)
		im.note("%s was deleted or replaced, or cannot be read; it has names only if its symbols are held already", m.first.Path)
	}
	m.goTable, _ = pclntab.Open(m.elf) // most modules have none
	var disk symfile.Disk
	m.table, m.files = cfi.New(m.elf), symfile.Gather(m.stored.ID, m.first.Path, disk.Find, known...)
	if m.files.Debug != nil && m.files.Debug != m.files.Binary {
		m.table.AddDebugFrame(m.files.Debug)
	}
	im.notes = append(im.notes, disk.Refused...)
}

// copyFromMemory lays the read-only segments out as their file, for the unwind table among them.
func (im *image) copyFromMemory(m *module) *elffile.File {
	var data []byte
	for _, p := range m.elf.Loads() {
		if end := uint64(p.Offset) + p.FileSize; p.Flags&elf.PF_W == 0 && p.FileSize <= end && end <= maxImageSize {
			data = append(data, make([]byte, max(0, int(end)-len(data)))...)
			im.process.ReadMemory(m.bias.Runtime(p.Addr), data[p.Offset:end])
		}
	}
	if copied, err := elffile.Parse(data); err == nil {
		copied.Sections = nil // their headers are not loaded
		return copied
	}
	return m.elf
}

func (m *module) describe() *events.Module {
	described := &events.Module{
		Id: cmp.Or(string(m.stored.ID), m.elf.BuildID()), BuildId: m.elf.BuildID(), Path: m.first.Path,
		LoadBias: uint64(m.bias), Segments: wire.Segments(m.elf.Loads()), Static: m.elf.Static(),
	}
	if info, err := m.file.Stat(); err == nil {
		described.Modified = timestamppb.New(info.ModTime())
	}
	return described
}

func (m *module) close() {
	if m.files != nil {
		m.files.Close()
	}
	if m.file != nil {
		m.file.Close()
	}
	m.elf.Close()
}
