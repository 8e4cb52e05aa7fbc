package tracer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
)

// A SIGKILL does not say who sent it. But the kernel counts each kill for lack of memory just before it sends
// the signal, for the machine and for the victim's cgroup. A kill is of that kind if both counts have just grown.

const (
	machineCounter counterPath = "/proc/vmstat"
	// forgetPeriod is how long, at least, a kill that was counted may take to reach us. After twice that it was another process's.
	forgetPeriod = 2 * time.Second
	// maxNotices keeps a harness that kills thousands of children from filling the terminal.
	maxNotices = 20
)

// counterPath is that of a file with a line "oom_kill N".
type counterPath string

func (p counterPath) read() (count uint64, ok bool) {
	text, _ := os.ReadFile(string(p))
	for line := range strings.Lines(string(text)) {
		if number, found := strings.CutPrefix(line, "oom_kill "); found {
			count, err := strconv.ParseUint(strings.TrimSpace(number), 10, 64)
			return count, err == nil
		}
	}
	return 0, false
}

// cgroupCounter prefers the first version's controller, as a machine that has it keeps memory out of the second.
func (t threadID) cgroupCounter() (path counterPath) {
	text, _ := os.ReadFile(t.procPath("cgroup"))
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSuffix(line, "\n")
		if _, cgroup, found := strings.Cut(line, ":memory:"); found {
			return counterPath(filepath.Join("/sys/fs/cgroup/memory", cgroup, "memory.oom_control"))
		}
		if cgroup, found := strings.CutPrefix(line, "0::"); found {
			path = counterPath(filepath.Join("/sys/fs/cgroup", cgroup, "memory.events"))
		}
	}
	return path
}

// oomWatch is safe for concurrent use.
type oomWatch struct {
	mu sync.Mutex
	// explained holds how much of each count is of earlier kills.
	explained map[counterPath]uint64
}

func (w *oomWatch) run(stop <-chan struct{}) {
	paths := []counterPath{machineCounter, threadID(os.Getpid()).cgroupCounter()}
	readAll := func() map[counterPath]uint64 {
		counts := map[counterPath]uint64{}
		for _, path := range paths {
			counts[path], _ = path.read()
		}
		return counts
	}
	counts := readAll()
	w.explain(counts)
	for {
		select {
		case <-stop:
			return
		case <-time.After(forgetPeriod):
		}
		w.explain(counts)
		counts = readAll()
	}
}

// explain takes the kills up to these counts for earlier ones.
func (w *oomWatch) explain(counts map[counterPath]uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for path, count := range counts {
		w.explained[path] = max(w.explained[path], count)
	}
}

// claim reports whether there is a kill that nothing explains yet, and takes it.
func (w *oomWatch) claim(cgroup counterPath) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	earlier, begun := w.explained[machineCounter]
	onMachine, _ := machineCounter.read()
	inCgroup, known := cgroup.read()
	if !begun || onMachine <= earlier || known && inCgroup <= w.explained[cgroup] {
		return false
	}
	w.explained[machineCounter]++
	w.explained[cgroup]++
	return true
}

// victim is a process whose threads are exiting of a SIGKILL.
type victim struct {
	name, executable string
	outOfMemory      bool
}

func (s *supervisor) noteVictim(id, process threadID) {
	if s.victims[process] == nil {
		s.victims[process] = &victim{process.describe(), id.executable(), s.oomKills.claim(id.cgroupCounter())}
	}
}

// killed is told that a thread has ended of a SIGKILL. Of its process, the first thread is reported last.
func (s *supervisor) killed(id threadID) {
	v := s.victims[id]
	delete(s.victims, id)
	if v == nil && id == s.main {
		v = &victim{executable: s.executable, outOfMemory: s.oomKills.claim(threadID(os.Getpid()).cgroupCounter())}
	}
	switch {
	case v == nil:
	case v.outOfMemory:
		died := &events.Process{Pid: int32(id), Executable: cmp.Or(v.executable, v.name), ExitSignal: int32(unix.SIGKILL)}
		d := &death{Snapshot: snapshot.New(died, nil), began: time.Now()}
		d.Occurrence.Cause = events.Cause_CAUSE_OUT_OF_MEMORY
		d.Occurrence.Signal.Code = signals.SIKernel
		s.dying[id] = d
	case id != s.main && !s.isTimedOut: // the program's own shows in the exit status
		s.notice(v.name + " was killed by SIGKILL")
	}
}

// notice tells of something that ended a process or a thread, and is no failure of it.
func (s *supervisor) notice(text string) {
	s.notices++
	if s.notices <= maxNotices {
		s.Warn(text)
	}
}

func (s *supervisor) tellOfFurtherNotices() {
	if s.notices > maxNotices {
		s.Warn(fmt.Sprintf("%d more processes or threads were killed", s.notices-maxNotices))
	}
}
