package pods

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

const (
	// PollPeriod is how long a process must live to be seen for certain.
	PollPeriod = 50 * time.Millisecond
	// scanPeriod is how often all processes are read, and not just the new ones.
	scanPeriod = 10 * time.Second
	// youth is how long a new process is read again and again, as it may yet enter a container and exec.
	youth    = 2 * time.Second
	maxYoung = 32
	// maxNewIDs is where a scan costs less than trying each ID.
	maxNewIDs = 2048
	// remembered allows for a large core, which takes minutes to write.
	remembered = 10 * time.Minute

	// Beyond these, what has ended is forgotten early, and then what is new stays unknown.
	maxProcesses  = 1 << 15
	maxThreads    = 1 << 18
	maxContainers = 1 << 11
	maxHostDirs   = 16
)

func (t *Table) path(id procfs.ID, name string) string {
	return filepath.Join(t.proc, strconv.Itoa(int(id)), name)
}

// Problem says why processes cannot be told apart or read, or returns nil.
func (t *Table) Problem() error {
	if t.foreignIDs {
		return errors.New("the agent is not in the node's PID namespace, so the kernel's lines and the names of cores cannot be tied to containers; it needs hostPID")
	}
	if _, err := os.Stat(t.path(1, "root")); errors.Is(err, fs.ErrPermission) && !mayTrace() {
		return errors.New("the roots of other users' processes cannot be read, so their crashes lack names; it needs CAP_SYS_PTRACE")
	}
	return nil
}

// mayTrace tells a missing capability from a first process that nobody may look into.
func mayTrace() bool {
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
}

// Poll notes what has started since the last call. Only one goroutine may call it.
//
// The kernel hands out IDs in order and shows the last in /proc/loadavg, so a quiet node costs one read.
func (t *Table) Poll() {
	text, _ := os.ReadFile(filepath.Join(t.proc, "loadavg")) // without it, only the scans see anything
	last, _ := strconv.Atoi(string(bytes.TrimSpace(text[bytes.LastIndexByte(text, ' ')+1:])))
	from := t.lastID
	t.lastID = procfs.ID(last)
	for id, born := range t.young {
		if !t.observe(id) || time.Since(born) > youth {
			delete(t.young, id)
		}
	}
	skipped := t.lastID < from || t.lastID-from > maxNewIDs
	for id := from + 1; !skipped && id <= t.lastID; id++ {
		if t.observe(id) && len(t.young) < maxYoung {
			t.young[id] = time.Now()
		}
	}
	if skipped || time.Since(t.scannedAt) > scanPeriod {
		t.scan()
	}
}

func listIDs(dir string) (ids []procfs.ID) {
	entries, _ := os.ReadDir(dir) // a process that is gone has none
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, procfs.ID(id))
		}
	}
	return ids
}

func (t *Table) scan() {
	t.scannedAt = time.Now()
	listed := map[procfs.ID]bool{}
	for _, id := range listIDs(t.proc) {
		if listed[id] = true; t.observe(id) {
			t.noteThreads(id, listIDs(t.path(id, "task"))...)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, p := range t.processes {
		if !listed[id] && p.Gone.IsZero() {
			p.Gone = time.Now()
		}
	}
	t.forget()
}

// forget goes by age, and sooner while a table is more than half full.
func (t *Table) forget() {
	oldest := func(size, limit int) time.Time {
		if size > limit/2 {
			return t.scannedAt.Add(-3 * scanPeriod)
		}
		return t.scannedAt.Add(-remembered)
	}
	processes, threads, containers := oldest(len(t.processes), maxProcesses), oldest(len(t.threads), maxThreads), oldest(len(t.containers), maxContainers)
	maps.DeleteFunc(t.processes, func(_ procfs.ID, p *Process) bool { return !p.Gone.IsZero() && p.Gone.Before(processes) })
	maps.DeleteFunc(t.threads, func(_ procfs.ID, th thread) bool { return th.seen.Before(threads) })
	for cgroup, c := range t.containers {
		if c.seen.Before(containers) {
			c.root.Close()
			delete(t.containers, cgroup)
		}
	}
}

func (t *Table) noteThreads(process procfs.ID, threads ...procfs.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range threads {
		if _, known := t.threads[id]; id != process && (known || len(t.threads) < maxThreads) {
			t.threads[id] = thread{process, time.Now()}
		}
	}
}

// observe notes a thread or a process, and reports whether it is a living process.
func (t *Table) observe(id procfs.ID) bool {
	status := procfs.ReadStatus(t.path(id, "status"))
	if status.Process != 0 && status.Process != id {
		t.noteThreads(status.Process, id)
		return false
	}
	var p *Process
	var root *objfile.Root
	if status.Process != 0 {
		p, root = t.read(id, status)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.processes[id]
	if p == nil {
		if known != nil && known.Gone.IsZero() && status.Process == 0 {
			known.Gone = time.Now()
		}
		return false
	}
	if known != nil || len(t.processes) < maxProcesses {
		t.processes[id] = p
	}
	delete(t.threads, id)
	t.noteContainer(p, root)
	return true
}

// read returns nil for a kernel thread, and for a process that is ending. The root is nil unless it is a container's.
func (t *Table) read(id procfs.ID, status procfs.Status) (*Process, *objfile.Root) {
	vector, _ := os.ReadFile(t.path(id, "auxv")) // without the right to read these, the cgroup still names it
	executable, exeErr := os.Readlink(t.path(id, "exe"))
	root, _ := objfile.OpenRoot(t.path(id, "root"))
	// This comes after the root: a process enters its cgroup first, so a container's root never passes for the host's process.
	cgroups, _ := os.ReadFile(t.path(id, "cgroup"))
	started, alive := t.startOf(id)
	if !alive || len(cgroups) == 0 || errors.Is(exeErr, fs.ErrNotExist) {
		root.Close()
		return nil, nil
	}
	p := &Process{
		ID: id, OwnID: status.OwnPID, Cgroup: parseCgroups(string(cgroups)), Started: started,
		Exec: procfs.ExecOf(vector), Executable: strings.TrimSuffix(executable, " (deleted)"),
	}
	if root == nil {
		return p, nil
	}
	info, err := root.Stat()
	if err != nil || p.Cgroup.Container == "" || t.isHosts(info, status.Parent) {
		host, hostErr := t.host.Stat()
		p.OnHost = p.Cgroup == Cgroup{} && err == nil && hostErr == nil && os.SameFile(host, info)
		root.Close()
		return p, nil
	}
	return p, root
}

// isHosts reports whether the root of a process in a container's cgroup is still that of the node or of its
// runtime, as it is for a moment. A runtime that has a root of its own shows that as the process's parent.
func (t *Table) isHosts(root os.FileInfo, parent procfs.ID) bool {
	inherited := false
	if theirs, err := os.Stat(t.path(parent, "root")); err == nil && os.SameFile(theirs, root) {
		cgroups, err := os.ReadFile(t.path(parent, "cgroup"))
		inherited = err == nil && parseCgroups(string(cgroups)).Container == ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known := slices.ContainsFunc(t.hostDirs, func(dir os.FileInfo) bool { return os.SameFile(dir, root) })
	if inherited && !known && len(t.hostDirs) < maxHostDirs {
		t.hostDirs = append(t.hostDirs, root)
	}
	return known || inherited
}

func (t *Table) startOf(id procfs.ID) (started Ticks, ok bool) {
	// Its name, the second field, may hold anything. starttime is the 22nd.
	const startField = 22 - 3
	text, _ := os.ReadFile(t.path(id, "stat"))
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) <= startField {
		return 0, false
	}
	_, err := fmt.Sscan(string(fields[startField]), &started)
	return started, err == nil
}

func (t Ticks) time() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // that clock always exists
	return time.Now().Add(time.Duration(t)*10*time.Millisecond - time.Duration(uptime.Nano()))
}

// noteContainer takes over the root, which may be nil.
func (t *Table) noteContainer(p *Process, root *objfile.Root) {
	c := t.containers[p.Cgroup]
	if c == nil && p.Cgroup.Container != "" && len(t.containers) < maxContainers {
		c = &container{}
		t.containers[p.Cgroup] = c
	}
	if c != nil {
		if c.seen = time.Now(); c.name.Container == "" && p.Cgroup.Pod != "" {
			c.name = t.directory.name(p.Cgroup)
		}
		if root != nil && (c.root == nil || p.Started < c.rootSince) {
			c.root, c.rootSince, root = root, p.Started, c.root
		}
		if p.Started == c.rootSince {
			c.programDir = filepath.Dir(p.Executable)
		}
	}
	root.Close()
}
