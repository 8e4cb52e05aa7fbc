// Package sample turns a perf session into batches of counted stacks, or of counted branches.
// Each type of profile has a file: cpu.go, wait.go and memory.go.
//
// A sample is unwound up to a second after it was taken, when its process may
// have mapped other code, or be gone. So the changes to processes are applied in
// the order of their times, between the samples, and a file is opened as soon as it is mapped.
//
// Start with Sampler.
package sample

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process/kallsyms"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/perfrecord"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/profiler/perf"
)

const (
	// batchPeriod divides a minute, so that no batch lies in two windows.
	batchPeriod = 5 * time.Second
	// settleTime is how long a record may take from its time to its ring.
	settleTime = 2 * time.Millisecond
	// restTime lets the changes of a starting program gather, which would each wake us.
	restTime = time.Millisecond
)

// Config says how to sample, and who gets the result.
type Config struct {
	Hz int
	// Types is for stacks.
	Types []profile.Type
	// Origin has the node. A service or a release that it lacks comes from the programs.
	Origin *events.Origin
	// Pods, if set, names the processes in containers, and confines the search for each one's files to its own root.
	Pods *pods.Table
	// Branches is nil for stacks.
	Branches *Branches
	// Deliver takes a batch, and the binaries that it is the first to need, which it closes. The batch may be nil.
	// Samples wait while it runs.
	Deliver func(*wire.SampleBatch, []Binary)
	// Refreshed is told after each batch why some processor is not sampled, or nil.
	Refreshed func(error)
}

// Binary is a file that ran.
type Binary struct {
	Path string
	// File is nil for the vdso.
	File *os.File
	Size int64
	// Root is where its debug files lie, and Service one that ran it. They are set only with Pods.
	Root    *objfile.Root
	Service string
}

// Sampler is one session. Its targets are added before Run.
type Sampler struct {
	Config
	session *perf.Session
	// stop is an eventfd.
	stop   int
	settle time.Duration
	// isNode says that idle time is counted as the targets', so that it shows nothing. isRun says that they are one run of a program.
	isNode, isRun bool
	cgroups       []string

	// due is when the batch ends.
	due    time.Time
	kernel atomic.Pointer[kallsyms.Table]

	// mu guards the rest, and the session's rings, while those are attended.
	mu        sync.Mutex
	processes *processes
	pending   []change
	bursts    bursts
	collector collector
	// One of these is the collector.
	profiles *profiles
	branches *branchBatch
	// These count by source what the session has come to so far.
	sampled, lost perf.Counts
}

// collector makes batches of stacks, or of branches.
type collector interface {
	add(source perf.Source, p *target, sample *perfrecord.Sample, at time.Time)
	flush(isLast bool)
}

// New returns one that samples nothing yet.
func New(config Config) (*Sampler, error) {
	if slices.Contains(config.Types, profile.Wait) {
		if err := procfs.CheckSchedule(); err != nil {
			return nil, err
		}
	}
	var session *perf.Session
	var err error
	settle := settleTime
	if config.Branches != nil {
		settle = 0 // a tick cannot wait
		session, err = perf.OpenTicks(config.Hz)
	} else {
		session, err = perf.Open(config.Hz, config.faultPeriod())
	}
	if err != nil {
		return nil, err
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		session.Close()
		return nil, err
	}
	s := &Sampler{Config: config, session: session, stop: stop, settle: settle, processes: newProcesses(config.Pods)}
	if s.Refreshed == nil {
		s.Refreshed = func(error) {}
	}
	if config.Branches != nil {
		s.branches = newBranchBatch(&s.Config)
		s.collector = s.branches
	} else {
		s.profiles = newProfiles(s)
		s.collector = s.profiles
	}
	return s, nil
}

// AddChildren samples the programs that the calling thread starts, which must be locked.
func (s *Sampler) AddChildren() error {
	s.isRun, s.processes.firstOwns = true, true
	return s.session.Add(perf.Target{})
}

// AddNode samples everything.
func (s *Sampler) AddNode() error {
	s.isNode, s.processes.forgetsIdle = true, true
	return s.session.Add(perf.Target{Node: true})
}

// AddCgroup samples the processes in a cgroup, and in those below it.
func (s *Sampler) AddCgroup(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	s.processes.forgetsIdle = true
	s.cgroups = append(s.cgroups, path)
	return s.session.Add(perf.Target{Cgroup: dir})
}

// AddProcess samples a process, and what it starts from now on.
func (s *Sampler) AddProcess(id procfs.ID) error {
	if status := id.Status(); status.Process == 0 {
		return errors.New("there is no such process")
	} else if status.Process != id {
		return fmt.Errorf("it is a thread of process %d", status.Process)
	}
	// A thread that one of these makes meanwhile has its events already, and shows that by its fork.
	for covered, more := map[procfs.ID]bool{}, true; more; {
		threads := id.Threads()
		s.look()
		for _, c := range s.pending {
			covered[c.Thread] = covered[c.Thread] || c.Kind == perfrecord.Fork
		}
		more = false
		for _, thread := range threads {
			if !covered[thread] {
				if err := s.session.Add(perf.Target{Thread: int(thread)}); err != nil && !errors.Is(err, unix.ESRCH) {
					return err
				}
				covered[thread], more = true, true
			}
		}
	}
	p := s.processes.get(id)
	p.owner = p
	if len(p.mappings) == 0 {
		return errors.New("its mappings cannot be read: it has ended, or it is another user's, which needs CAP_SYS_PTRACE")
	}
	return nil
}

// NoKernel says why kernel frames are not sampled, or returns nil.
func (s *Sampler) NoKernel() error { return s.session.NoKernel }

// Run samples until Stop, and returns once all has been delivered.
func (s *Sampler) Run() {
	s.due = time.Now().Truncate(batchPeriod).Add(batchPeriod)
	if s.profiles != nil {
		s.profiles.start()
	}
	for last := (round{next: time.Now()}); !s.stopped(); {
		s.session.Wait(s.stop, time.Until(last.next), last.sampled)
		if s.session.IsAttended() && s.NoKernel() == nil && time.Until(s.due) <= 0 {
			s.kernelNames() // reading them under the lock would keep the attendants waiting
		}
		last = s.round()
		if last.needsHaste {
			s.session.Attend(s.readAtOnce)
		} else if last.flushed {
			s.session.StopAttending()
		}
		if last.changed {
			time.Sleep(restTime)
		}
	}
	s.session.StopAttending()
	s.session.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read(0)
	s.collector.flush(true)
}

type round struct {
	changed, sampled, flushed, needsHaste bool
	// next is when another is due.
	next time.Time
}

func (s *Sampler) round() (r round) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.sampled[perf.Clock]
	r.changed = s.read(s.settle)
	r.sampled = s.sampled[perf.Clock] > before || s.session.HasSamples()
	if now := time.Now(); !now.Before(s.due) || s.due.Sub(now) > batchPeriod {
		s.collector.flush(false)
		s.processes.sweep()
		s.Refreshed(s.session.Refresh())
		s.due = now.Truncate(batchPeriod).Add(batchPeriod)
		r.flushed = true
	}
	r.next = s.due
	if s.profiles != nil {
		r.next = s.profiles.poll(s.due)
		// A run is too short to find out first.
		r.needsHaste = s.isRun && s.profiles.cpu != nil || s.processes.needsHaste()
	}
	return r
}

// Exiting is told of a thread whose process ends, while that can still be read. It may be called from any goroutine.
func (s *Sampler) Exiting(thread procfs.ID) {
	if s.profiles == nil || s.profiles.memory == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read(0)
	s.profiles.memory.exiting(thread)
}

func (s *Sampler) stopped() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.stop), Events: unix.POLLIN}}, 0) // after an error it is asked again
	return ready > 0
}

// Stop may be called from any goroutine, until Close.
func (s *Sampler) Stop() {
	_, _ = unix.Write(s.stop, binary.LittleEndian.AppendUint64(nil, 1)) // an eventfd takes that
}

// Close releases all. Run must have returned.
func (s *Sampler) Close() {
	s.session.Close()
	s.processes.close()
	_ = unix.Close(s.stop)
}
