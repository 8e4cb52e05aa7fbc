// Package procfs reads running processes through /proc.
package procfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/services/runner/objfile"
)

// ID is a kernel thread ID. A process's ID is that of its first thread.
type ID int

// Path returns that of one of the thread's files.
func (t ID) Path(name string) string { return fmt.Sprintf("/proc/%d/%s", t, name) }

// Status is /proc/TID/status. It is zero if the thread is gone.
type Status struct {
	State           byte
	Process, Parent ID
	// OwnPID is the process's ID in its own PID namespace.
	OwnPID                            ID
	User                              uint32
	Threads                           int
	DumpingCore                       bool
	Pending, Blocked, Ignored, Caught signals.Set
}

// Status reads it.
func (t ID) Status() Status { return ReadStatus(t.Path("status")) }

// ReadStatus reads the file at a path.
func ReadStatus(path string) (s Status) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		set, _ := strconv.ParseUint(value, 16, 64)
		id, _ := strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
		switch key {
		case "State":
			s.State = value[0]
		case "Tgid":
			s.Process, s.OwnPID = ID(id), ID(id)
		case "PPid":
			s.Parent = ID(id)
		case "NStgid":
			s.OwnPID = ID(id)
		case "Uid":
			s.User = uint32(id) // the last is the one that files are made with
		case "Threads":
			s.Threads = id
		case "CoreDumping":
			s.DumpingCore = id != 0
		case "SigPnd", "ShdPnd":
			s.Pending |= signals.Set(set)
		case "SigBlk":
			s.Blocked = signals.Set(set)
		case "SigIgn":
			s.Ignored = signals.Set(set)
		case "SigCgt":
			s.Caught = signals.Set(set)
		}
	}
	return s
}

// Threads returns those of its process, or none if that is gone.
func (t ID) Threads() (threads []ID) {
	entries, _ := os.ReadDir(t.Path("task"))
	for _, entry := range entries {
		thread, _ := strconv.Atoi(entry.Name()) // the kernel writes numbers
		threads = append(threads, ID(thread))
	}
	return threads
}

// Name returns the thread's name.
func (t ID) Name() string {
	name, _ := os.ReadFile(t.Path("comm"))
	return strings.TrimSuffix(string(name), "\n")
}

const deletedSuffix = " (deleted)"

// Executable returns the path that its program was started from.
func (t ID) Executable() string {
	path, _ := os.Readlink(t.Path("exe"))
	return strings.TrimSuffix(path, deletedSuffix)
}

// OpenInRoot opens a regular file as the thread sees it. No link leads out of its root.
func (t ID) OpenInRoot(path string) (*os.File, error) {
	root, err := objfile.OpenRoot(t.Path("root"))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.Open(path)
}

// Written returns how many bytes the thread has written, to whatever.
func (t ID) Written() (n uint64, known bool) {
	text, _ := os.ReadFile(t.Path(fmt.Sprintf("task/%d/io", t)))
	_, err := fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", &n, &n)
	return n, err == nil
}
