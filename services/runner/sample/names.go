package sample

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

// The kernel's addresses and a JIT's mean nothing elsewhere, so they are named here.

// kernelRefresh is how soon modules and BPF programs that were loaded later get their names.
const kernelRefresh = 10 * time.Minute

type kernelSymbols struct {
	symbols []kernelSymbol
	text    []byte
	readAt  time.Time
}

type kernelSymbol struct {
	start addr.Runtime
	// The name is a part of text. It is empty for a symbol that is not code.
	from, to uint32
}

// maxKernelFunction keeps an address in code that kallsyms lacks from getting the name before it.
const maxKernelFunction = 64 << 10

func (k *kernelSymbols) read() {
	k.symbols, k.text, k.readAt = k.symbols[:0], k.text[:0], time.Now()
	f, err := os.Open("/proc/kallsyms")
	if err != nil {
		return
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	// A line is "ffffffff81000000 T name\t[module]". Under kptr_restrict its address is 0.
	for lines.Scan() {
		line := lines.Bytes()
		if len(line) < 20 || bytes.HasPrefix(line[19:], []byte("__pfx_")) {
			continue
		}
		start, _ := strconv.ParseUint(string(line[:16]), 16, 64)
		if start == 0 {
			continue
		}
		from := len(k.text)
		if name, _, _ := bytes.Cut(line[19:], []byte("\t")); strings.IndexByte("tTwW", line[17]) >= 0 {
			k.text = append(k.text, name...)
		}
		k.symbols = append(k.symbols, kernelSymbol{addr.Runtime(start), uint32(from), uint32(len(k.text))})
	}
	slices.SortStableFunc(k.symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.start, b.start) })
}

func (k *kernelSymbols) names(addresses []addr.Runtime) []string {
	if time.Since(k.readAt) > kernelRefresh {
		k.read()
	}
	names := make([]string, len(addresses))
	for i, at := range addresses {
		if n := sort.Search(len(k.symbols), func(n int) bool { return k.symbols[n].start > at }); n > 0 && at-k.symbols[n-1].start < maxKernelFunction {
			names[i] = string(k.text[k.symbols[n-1].from:k.symbols[n-1].to])
		}
	}
	return names
}

// isGenerated tells the files in which some JITs keep their code, so as to map it twice.
func isGenerated(path string) bool {
	return strings.HasPrefix(path, "/memfd:") || strings.HasPrefix(path, "/dev/zero") || strings.HasPrefix(path, "/anon_hugepage")
}

// maxJITEntries bounds the memory of one map, at 24 MB. Beyond it the older half goes.
const maxJITEntries = 1 << 20

// jitMap follows a /tmp/perf-PID.map, whose lines are "START SIZE name". A later line overrides an earlier one.
type jitMap struct {
	// ownPID is the process's ID in its own namespace, which names the file.
	ownPID  procfs.ID
	owner   uint32
	file    *os.File
	read    int64
	entries []jitEntry
}

type jitEntry struct {
	start addr.Runtime
	// The name stays in the file.
	nameAt         int64
	size, nameSize uint32
}

// open is tried early and again, as the file may come late, and the process and its root may go.
func (j *jitMap) open(process procfs.ID, ms *modules) {
	if status := process.Status(); status.OwnPID != 0 {
		j.ownPID, j.owner = status.OwnPID, status.User
	}
	f, err := ms.openInRoot(process, fmt.Sprintf("/tmp/perf-%d.map", cmp.Or(j.ownPID, process)))
	if err != nil {
		return
	}
	// Anyone may write to /tmp.
	info, err := f.Stat()
	if err != nil || !slices.Contains([]uint32{0, j.owner, uint32(os.Geteuid())}, info.Sys().(*syscall.Stat_t).Uid) {
		f.Close()
		return
	}
	if j.file != nil {
		if old, err := j.file.Stat(); err == nil && os.SameFile(old, info) && info.Size() >= j.read {
			f.Close()
			return
		}
	}
	j.close()
	j.file, j.read, j.entries = f, 0, nil
}

func (j *jitMap) close() {
	if j != nil && j.file != nil {
		j.file.Close()
		j.file = nil
	}
}

func (j *jitMap) readMore() {
	lines := bufio.NewReaderSize(io.NewSectionReader(j.file, j.read, 1<<30), 64<<10)
	for tooLong := false; ; {
		line, err := lines.ReadSlice('\n')
		if err != nil && len(line) < lines.Size() {
			return // its last line may be unfinished
		}
		start, rest, _ := bytes.Cut(bytes.TrimRight(line, "\r\n"), []byte(" "))
		size, name, _ := bytes.Cut(rest, []byte(" "))
		from, fromErr := strconv.ParseUint(strings.TrimPrefix(string(start), "0x"), 16, 64)
		length, lengthErr := strconv.ParseUint(strings.TrimPrefix(string(size), "0x"), 16, 32)
		if !tooLong && fromErr == nil && lengthErr == nil {
			if len(j.entries) == maxJITEntries {
				j.entries = slices.Delete(j.entries, 0, maxJITEntries/2)
			}
			j.entries = append(j.entries, jitEntry{addr.Runtime(from), j.read + int64(len(start)+len(size)+2), uint32(length), uint32(min(len(name), maxName))})
		}
		j.read, tooLong = j.read+int64(len(line)), err != nil
	}
}

// names takes sorted addresses.
func (j *jitMap) names(process procfs.ID, ms *modules, addresses []addr.Runtime) []string {
	if j.open(process, ms); j.file == nil {
		return nil
	}
	j.readMore()
	names, left := make([]string, len(addresses)), len(addresses)
	for n := len(j.entries) - 1; n >= 0 && left > 0; n-- {
		e := &j.entries[n]
		for i, _ := slices.BinarySearch(addresses, e.start); i < len(addresses) && addresses[i]-e.start < addr.Runtime(e.size); i++ {
			if names[i] == "" {
				name := make([]byte, e.nameSize)
				size, _ := j.file.ReadAt(name, e.nameAt) // a file that was cut gives less
				names[i], left = string(name[:size]), left-min(size, 1)
			}
		}
	}
	return names
}
