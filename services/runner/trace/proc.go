package trace

import (
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/services/runner/snapshot"
)

// threadID is a kernel thread ID. A process's ID is that of its first thread.
type threadID int

func (t threadID) procPath(name string) string { return fmt.Sprintf("/proc/%d/%s", t, name) }

// signalSet has bit n-1 for signal n.
type signalSet uint64

func setOf(signals ...syscall.Signal) (set signalSet) {
	for _, sig := range signals {
		set |= 1 << (sig - 1)
	}
	return set
}

func (s signalSet) has(sig syscall.Signal) bool { return s&setOf(sig) != 0 }

// procStatus is /proc/TID/status. It is zero if the thread is gone.
type procStatus struct {
	state           byte
	process, parent threadID
	// ownPID is the process's ID in its own PID namespace.
	ownPID                            threadID
	pending, blocked, ignored, caught signalSet
}

func (t threadID) status() (s procStatus) {
	text, _ := os.ReadFile(t.procPath("status"))
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		set, _ := strconv.ParseUint(value, 16, 64)
		id, _ := strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
		switch key {
		case "State":
			s.state = value[0]
		case "Tgid":
			s.process, s.ownPID = threadID(id), threadID(id)
		case "PPid":
			s.parent = threadID(id)
		case "NStgid":
			s.ownPID = threadID(id)
		case "SigPnd", "ShdPnd":
			s.pending |= signalSet(set)
		case "SigBlk":
			s.blocked = signalSet(set)
		case "SigIgn":
			s.ignored = signalSet(set)
		case "SigCgt":
			s.caught = signalSet(set)
		}
	}
	return s
}

func (t threadID) name() string {
	name, _ := os.ReadFile(t.procPath("comm"))
	return strings.TrimSuffix(string(name), "\n")
}

const deletedSuffix = " (deleted)"

func (t threadID) executable() string {
	path, _ := os.Readlink(t.procPath("exe"))
	return strings.TrimSuffix(path, deletedSuffix)
}

// liveProcess reads a stopped process through /proc. It is a snapshot.Process.
type liveProcess struct {
	thread   threadID
	memory   *os.File
	mappings []snapshot.Mapping
}

func openProcess(t threadID) (*liveProcess, error) {
	maps, err := os.ReadFile(t.procPath("maps"))
	if err != nil {
		return nil, err
	}
	p := &liveProcess{thread: t}
	for line := range strings.Lines(string(maps)) {
		if m, ok := parseMapping(strings.TrimSuffix(line, "\n")); ok {
			p.mappings = append(p.mappings, m)
		}
	}
	p.memory, err = os.Open(t.procPath("mem"))
	return p, err
}

func parseMapping(line string) (m snapshot.Mapping, ok bool) {
	fields := strings.SplitN(line, " ", 6)
	if len(fields) < 5 || len(fields[1]) < 3 {
		return m, false
	}
	hex := func(s string) uint64 {
		n, _ := strconv.ParseUint(s, 16, 64)
		return n
	}
	start, end, _ := strings.Cut(fields[0], "-")
	m.Start, m.End, m.Permissions, m.Offset = addr.Runtime(hex(start)), addr.Runtime(hex(end)), fields[1][:3], addr.Offset(hex(fields[2]))
	m.Inode, _ = strconv.ParseUint(fields[4], 10, 64)
	if len(fields) == 6 {
		m.Path, m.Deleted = strings.CutSuffix(strings.ReplaceAll(strings.TrimLeft(fields[5], " "), `\012`, "\n"), deletedSuffix)
	}
	return m, true
}

func (p *liveProcess) Mappings() []snapshot.Mapping { return p.mappings }

func (p *liveProcess) ReadMemory(at addr.Runtime, into []byte) int {
	n, _ := p.memory.ReadAt(into, int64(at))
	return n
}

// Candidates offers the executable even if it was deleted. The same for a
// library, through map_files, takes privileges.
func (p *liveProcess) Candidates(m *snapshot.Mapping) iter.Seq[*os.File] {
	paths := []string{p.thread.procPath("root") + m.Path, m.Path, p.thread.procPath(fmt.Sprintf("map_files/%x-%x", m.Start, m.End)), p.thread.procPath("exe")}
	return func(yield func(*os.File) bool) {
		for _, path := range paths {
			if info, err := os.Stat(path); m.Inode == 0 || err != nil || !info.Mode().IsRegular() {
				continue
			}
			if f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil && !yield(f) {
				return
			}
		}
	}
}
