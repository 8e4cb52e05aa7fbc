// Package corefile reads ELF core dumps, the kernel's and gdb's.
//
// It reads the notes, and then only the pages that unwinding asks for, so
// its memory does not grow with the heap. Nor does its time, unless the core comes as a stream.
//
// Start with Read.
package corefile

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
)

// headSize is how much of a file Is needs.
const headSize = 18

// maxSegments is the highest vm.max_map_count that distributions set.
const maxSegments = 1 << 20

// Is reports whether a file that begins so is a core, of whatever machine.
func Is(head []byte) bool {
	return len(head) >= headSize && bytes.HasPrefix(head, []byte(elf.ELFMAG)) && elf.Type(head[16]|head[17]) == elf.ET_CORE
}

// Input is a core, and where to look for its binaries.
type Input struct {
	// File is the core, if it is a plain file. Else it comes from Stream, and waits in TempDir.
	File    *os.File
	Stream  io.Reader
	TempDir string
	// KeepsReserve fails rather than leave less than disk.ReservedPercent of that directory's disk free.
	KeepsReserve bool
	// Binaries are tried first, then the paths in the core, and then their base names in Dir.
	Binaries []string
	Dir      string
	// RootOf, if set, says which file system the paths in the core belong to. No other is read then.
	RootOf func(Identity) *objfile.Root
	// Elsewhere, if set, is asked for a file with a build ID that is not found there. It offers files until isSame,
	// which closes the others, takes one. It returns the root in which that lies, or nil.
	Elsewhere func(path string, isSame func(*os.File) bool) *objfile.Root
	Options   snapshot.Options
}

// Identity is what a core says of which process it is.
type Identity struct {
	// OwnPID is the process's ID in its own PID namespace.
	OwnPID procfs.ID
	Exec   procfs.Exec
}

// Dump is what a core holds.
type Dump struct {
	*snapshot.Snapshot
	// Key is the same for each copy of the core, compressed or truncated too.
	Key string
	// Program is the name by which the program was started.
	Program string
	// Script is what it runs, if it is an interpreter.
	Script string
	// CutShort says that the core lacks its end.
	CutShort bool
}

// Read unwinds all threads. The caller closes the dump.
func Read(in Input) (*Dump, error) {
	source, err := openSource(in)
	if err != nil {
		return nil, err
	}
	defer source.close()
	segments, err := readSegments(source)
	if err != nil {
		return nil, cmp.Or(source.failure(), err)
	}
	n, err := readNotes(source, segments)
	if err != nil {
		return nil, cmp.Or(source.failure(), err)
	}
	var whole int64
	for _, s := range segments {
		whole = max(whole, int64(s.Off+s.Filesz))
	}
	size := source.settle(needed(segments, n), whole)
	if err := source.failure(); err != nil {
		return nil, err
	}
	var root *objfile.Root
	if in.RootOf != nil {
		root = cmp.Or(in.RootOf(Identity{procfs.ID(n.pid), n.exec}), objfile.NoRoot)
	}
	p := newProcess(source, segments, n, in, root)
	defer p.close()
	d := &Dump{Snapshot: unwindAll(p, n, in.Options), Key: n.key, Program: p.program(n), Script: n.script, CutShort: size < whole}
	if d.CutShort {
		d.Note("the core is cut short, at %s of %s, so its stacks may be too; check ulimit -c, or ProcessSizeMax for systemd-coredump",
			humanize.Bytes(uint64(size)), humanize.Bytes(uint64(whole)))
	}
	if source.missed() {
		d.Note("the disk of %s had no room for all of the core's heap, so a message or some frames may be missing", in.TempDir)
	}
	if len(n.files) == 0 {
		d.Note("the core does not list its files, so its frames have no names")
	}
	d.Finish()
	return d, nil
}

func readSegments(source source) ([]elf.Prog64, error) {
	var header elf.Header64
	if binary.Read(io.NewSectionReader(source, 0, 64), binary.LittleEndian, &header) != nil {
		return nil, errors.New("the core is cut short inside its ELF header")
	}
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Machine(header.Machine) != elf.EM_X86_64 {
		return nil, errors.New("it is a core of another machine than x86-64")
	}
	// Beyond 65,534 the count stands at the core's end, which may be lost. The headers end where the data begins.
	const manySegments, entrySize, maxFileSize = 0xffff, 56, 1 << 56
	var segments []elf.Prog64
	if header.Phoff > maxFileSize {
		return nil, errors.New("the core's ELF header is damaged")
	}
	entries := bufio.NewReader(io.NewSectionReader(source, int64(header.Phoff), (maxSegments+1)*entrySize))
	for data := uint64(maxFileSize); len(segments) < int(header.Phnum) ||
		header.Phnum == manySegments && header.Phoff+uint64(len(segments)+1)*entrySize <= data; {
		var s elf.Prog64
		switch err := binary.Read(entries, binary.LittleEndian, &s); {
		case err != nil:
			return nil, errors.New("the core is cut short inside its program headers")
		case len(segments) == maxSegments:
			return nil, fmt.Errorf("the core has more than %d segments", maxSegments)
		case s.Off > maxFileSize, s.Filesz > maxFileSize, s.Vaddr+s.Memsz < s.Vaddr:
			return nil, errors.New("the core's program headers are damaged")
		case s.Filesz > 0:
			data = min(data, s.Off)
		}
		segments = append(segments, s)
	}
	slices.SortStableFunc(segments, func(a, b elf.Prog64) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	return segments, nil
}

func unwindAll(p *dumpedProcess, n *notes, options snapshot.Options) *snapshot.Snapshot {
	described := &events.Process{Pid: n.pid, Executable: cmp.Or(p.pathAt(addr.Runtime(n.auxv[atEntry])), n.name)}
	crashed := signals.IsCrash(syscall.Signal(n.signal.GetNumber()))
	if crashed {
		described.ExitSignal = n.signal.GetNumber()
	}
	p.pid, p.user = n.pid, n.user
	s := snapshot.New(described, nil)
	s.Guard(func() { s = snapshot.New(described, p) })
	s.Options = options
	s.Occurrence.Source = events.Source_SOURCE_CORE
	if !crashed {
		s.Occurrence.Signal, s.Occurrence.Cause = nil, events.Cause_CAUSE_STILL_RUNNING
	}
	for i := range n.threads {
		t := &n.threads[i]
		// A core has only the first thread's name.
		t.OwnPID = n.pid
		if t.ID == n.pid {
			t.Name = n.name
		}
		s.Guard(func() {
			if i == 0 && crashed {
				s.AddDumpedFault(t, n.signal)
			} else {
				s.AddThread(t)
			}
		})
	}
	return s
}

// program prefers the name that was typed, as `run` does. That of a link or a script is not its executable's.
func (p *dumpedProcess) program(n *notes) string {
	path := make([]byte, 4096)
	path, _, ended := bytes.Cut(path[:p.ReadMemory(addr.Runtime(n.auxv[atExecFn]), path)], []byte{0})
	if ended && len(path) > 0 && !bytes.HasPrefix(path, []byte("/proc/")) && !bytes.HasPrefix(path, []byte("/dev/fd/")) {
		return filepath.Base(string(path))
	}
	if typed := filepath.Base(n.firstArgument); n.name != "" && strings.HasPrefix(typed, n.name) {
		return typed
	}
	if path := p.pathAt(addr.Runtime(n.auxv[atEntry])); path != "" {
		return filepath.Base(path)
	}
	return n.name
}
