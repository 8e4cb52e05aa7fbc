package sample

import (
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

const (
	// maxRows bounds the unwind rules that are cached, at about 15 MB.
	maxRows = 1 << 15
	// keptUnused is for how many batches a file stays open that no process has.
	keptUnused = 3
	// maxAncestors is how far up a root is looked for.
	maxAncestors = 8
	// maxOpened bounds the descriptors. The frames of further files have no names.
	maxOpened = 8192
)

// moduleKey is what the kernel says of a file: its build ID if it has read that, else its inode.
type moduleKey struct {
	path, buildID string
	inode         uint64
}

// module is a file that some process has mapped.
type module struct {
	moduleKey
	all *modules
	// file is nil until it has been opened, and if it cannot be.
	file *objfile.File
	info os.FileInfo
	// triedBy is the last process through which opening it failed.
	triedBy procfs.ID
	sentAt  time.Time
	// service is that of the container through which it was opened, or "".
	service string
	// skipsAnalysis has at most an entry for each instruction that no unwind table covers.
	skipsAnalysis map[addr.ELF]*bool
	unused        int
}

type modules struct {
	byKey map[moduleKey]*module
	all   []*module
	// parents leads from a process that is gone to one that likely has the same root.
	parents map[procfs.ID]procfs.ID
	// pods is nil unless this is a node's agent.
	pods *pods.Table
	// opened counts those that have a file.
	opened int
}

func newModules(table *pods.Table) *modules {
	return &modules{byKey: map[moduleKey]*module{}, parents: map[procfs.ID]procfs.ID{}, pods: table}
}

func (ms *modules) get(process procfs.ID, key moduleKey) *module {
	m := ms.byKey[key]
	if m == nil || m.wasReplaced(process) {
		m = &module{moduleKey: key, all: ms}
		ms.byKey[key], ms.all = m, append(ms.all, m)
	}
	m.unused = 0
	return m
}

// wasReplaced allows for inodes that are used again, and for llvm-bolt's outputs, which share a build ID.
func (m *module) wasReplaced(process procfs.ID) bool {
	if m.info == nil || m.buildID != "" && !m.file.ELF.Rewritten() {
		return false
	}
	f, err := process.OpenInRoot(m.path)
	if err != nil {
		return false
	}
	defer f.Close()
	now, err := f.Stat()
	return err == nil && (m.inode == 0 || inodeOf(now) == m.inode) && (now.Size() != m.info.Size() || !now.ModTime().Equal(m.info.ModTime()))
}

func inodeOf(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// openInRoot opens a path as a process sees it, or else as its nearest living ancestor does.
func (ms *modules) openInRoot(process procfs.ID, path string) (f *os.File, err error) {
	if ms.pods != nil {
		root := ms.rootOf(process)
		defer root.Close()
		return root.Open(path)
	}
	for range maxAncestors {
		if f, err = process.OpenInRoot(path); err == nil || process.Status().State != 0 && process.Status().State != 'Z' {
			return f, err
		}
		if process = ms.parents[process]; process == 0 {
			process = procfs.ID(os.Getpid())
		}
	}
	return nil, err
}

// open takes only the very file that a process has mapped between two addresses.
func (m *module) open(process procfs.ID, start, end addr.Runtime) {
	if m.file != nil || m.triedBy == process || m.all.opened >= maxOpened {
		return
	}
	if m.triedBy = process; m.path == objfile.VDSO {
		if m.file = procfs.OwnVDSO(); m.file != nil {
			m.all.opened++
		}
		return
	}
	openPath := func() (*os.File, error) { return m.all.openInRoot(process, m.path) }
	root := m.all.rootOf(process)
	if root != nil {
		openPath = func() (*os.File, error) { return root.Open(m.path) }
	}
	for i, open := range []func() (*os.File, error){
		openPath,
		func() (*os.File, error) { return objfile.OpenRegular(process.Path("exe")) },
		func() (*os.File, error) {
			return objfile.OpenRegular(process.Path(fmt.Sprintf("map_files/%x-%x", start, end)))
		},
	} {
		handle, err := open()
		if err != nil {
			continue
		}
		info, err := handle.Stat()
		f, parseErr := objfile.Adopt(m.path, handle)
		if parseErr != nil {
			continue
		}
		var matches bool
		_ = mmap.Guard(func() error { // a file that cannot be read does not match
			// Under overlayfs the kernel names the inode below, which only map_files leads to for certain.
			matches = err == nil && (m.buildID != "" && f.ELF.BuildID() == m.buildID || m.buildID == "" && (inodeOf(info) == m.inode || i == 2))
			return nil
		})
		if matches {
			m.file, m.info, f.Root, m.service = f, info, root, m.all.serviceOf(process)
			m.all.opened++
			return
		}
		f.Close()
	}
	root.Close()
}

// bias returns what turns a mapping's addresses into its file's, and false if that is no code of an ELF file.
func (m *mapping) bias() (addr.Bias, bool) {
	if m.module == nil || m.module.file == nil {
		return 0, false
	}
	for i := range m.module.file.ELF.Progs {
		p := &m.module.file.ELF.Progs[i]
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && m.offset >= p.Offset&^4095 && m.offset < p.Offset+addr.Offset(p.FileSize) {
			return addr.Bias(uint64(m.start) - uint64(m.offset) + uint64(p.Offset) - uint64(p.Addr)), true
		}
	}
	return 0, false
}

// trim keeps the cached unwind rules within their budget.
func (ms *modules) trim() {
	rows := 0
	for _, m := range ms.all {
		if m.file != nil {
			rows += m.file.CachedRows()
		}
	}
	for i := 0; rows > maxRows && i < len(ms.all); i++ {
		if f := ms.all[i].file; f != nil {
			f.ForgetRows()
		}
	}
}

func (ms *modules) sweep(used map[*module]bool) {
	ms.all = slices.DeleteFunc(ms.all, func(m *module) bool {
		if m.unused++; used[m] {
			m.unused = 0
		}
		if m.unused <= keptUnused {
			return false
		}
		if m.close(); ms.byKey[m.moduleKey] == m {
			delete(ms.byKey, m.moduleKey)
		}
		return true
	})
}

func (m *module) close() {
	if m.file != nil {
		m.file.Close()
		m.file.Root.Close()
		m.all.opened--
	}
	m.file, m.info = nil, nil
}

func (ms *modules) close() {
	for _, m := range ms.all {
		m.close()
	}
}
