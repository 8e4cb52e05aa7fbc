// Package sample turns a perf session into batches of counted stacks, or of counted branches.
//
// A sample is unwound up to a second after it was taken, when its process may
// have mapped other code, or be gone. So the changes to processes are applied in
// the order of their times, between the samples, and a file is opened as soon as it is mapped.
package sample

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/branch"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/perf"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/procfs"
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
	// Origin has the node. A service or a release that it lacks comes from the programs.
	Origin *events.Origin
	// Pods, if set, names the processes in containers, and confines the search for each one's files to its own root.
	Pods *pods.Table
	// Branches is nil for stacks.
	Branches *Branches
	// Deliver takes a batch, and the binaries that it is the first to need, which it closes. Samples wait while it runs.
	Deliver func(*wire.SampleBatch, []Binary)
}

// Binary is a file that ran.
type Binary struct {
	Path string
	// File is nil for the vdso.
	File *os.File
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
	// isNode says that idle time is counted as the targets', so that it shows nothing.
	isNode bool

	processes *processes
	pending   []change
	bursts    bursts
	batch     collector
	kernel    kernelSymbols
	// What the session has come to so far.
	sampled, lost, lostTold, unsampledTold uint64
}

// collector is a batch of either kind.
type collector interface {
	add(p *process, sample *perf.Sample, at time.Time)
	isEmpty() bool
	isFull(originSize int) bool
	encode(s *Sampler, lost, unsampled uint64) *wire.SampleBatch
	binaries() []Binary
}

func (s *Sampler) newBatch() collector {
	if s.Branches != nil {
		return newBranchBatch(&s.Config)
	}
	return newBatch(s.processes.modules)
}

// New returns one that samples nothing yet.
func New(config Config) (*Sampler, error) {
	open, settle := perf.Open, settleTime
	if config.Branches != nil {
		open, settle = perf.OpenTicks, 0 // a tick cannot wait
	}
	session, err := open(config.Hz)
	if err != nil {
		return nil, err
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		session.Close()
		return nil, err
	}
	s := &Sampler{Config: config, session: session, stop: stop, settle: settle, processes: newProcesses(config.Pods)}
	s.batch = s.newBatch()
	return s, nil
}

// AddChildren samples the programs that the calling thread starts, which must be locked.
func (s *Sampler) AddChildren() error {
	s.processes.firstOwns = true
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
	defer dir.Close()
	s.processes.forgetsIdle = true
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
			covered[c.Thread] = covered[c.Thread] || c.Kind == perf.Fork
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
	if p.owner = p; len(p.mappings) == 0 {
		return errors.New("its mappings cannot be read: it has ended, or it is another user's, which needs CAP_SYS_PTRACE")
	}
	return nil
}

// NoKernel says why kernel frames are not sampled, or returns nil.
func (s *Sampler) NoKernel() error { return s.session.NoKernel }

// Run samples until Stop, and returns once all has been delivered.
func (s *Sampler) Run() {
	for due := time.Now().Truncate(batchPeriod).Add(batchPeriod); !s.stopped(); {
		s.session.Wait(s.stop, time.Until(due))
		if changed := s.read(s.settle); changed {
			time.Sleep(restTime)
		}
		if now := time.Now(); !now.Before(due) || due.Sub(now) > batchPeriod {
			s.flush()
			s.processes.sweep()
			due = now.Truncate(batchPeriod).Add(batchPeriod)
		}
	}
	s.session.Stop()
	s.read(0)
	s.flush()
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

// change is a perf.Change with the file that it maps, if any. Or it is a burst, which takes its turn among them.
type change struct {
	perf.Change
	module *module
	burst  branch.Stack
}

// look reports whether any process has changed.
func (s *Sampler) look() bool {
	s.pending = append(s.pending, s.bursts.take()...)
	changes := s.session.Look()
	slices.SortStableFunc(changes, func(a, b perf.Change) int { return cmp.Compare(a.Time, b.Time) })
	for _, c := range changes {
		s.pending = append(s.pending, change{Change: c, module: s.processes.prepare(&c)})
	}
	slices.SortStableFunc(s.pending, func(a, b change) int { return cmp.Compare(a.Time, b.Time) })
	return len(changes) > 0
}

// read handles all but what is younger than settle.
func (s *Sampler) read(settle time.Duration) (changed bool) {
	changed = s.look()
	wall, monotonic, originSize := time.Now(), perf.Now(), proto.Size(s.Origin)
	add := func(sample *perf.Sample) {
		if s.batch.add(s.processes.get(sample.Process), sample, wall.Add(time.Duration(sample.Time-monotonic))); s.batch.isFull(originSize) {
			s.deliver(0, 0)
		}
	}
	applyUpTo := func(t perf.Time) {
		for ; len(s.pending) > 0 && s.pending[0].Time <= t; s.pending = s.pending[1:] {
			if c := &s.pending[0]; c.burst != nil {
				add(&perf.Sample{Time: c.Time, Process: c.Process, Branches: c.burst})
			} else {
				s.processes.apply(c)
			}
		}
	}
	until := monotonic - perf.Time(settle)
	s.lost += s.session.ReadSamples(until, func(sample *perf.Sample) {
		applyUpTo(sample.Time)
		s.sampled++
		add(sample)
	})
	applyUpTo(until)
	s.processes.modules.trim()
	return changed
}

// flush sends the batch with what has gone missing since the last. That waits for a batch that has some series to blame.
func (s *Sampler) flush() {
	if s.batch.isEmpty() {
		return
	}
	cpu, lost := s.session.Totals()
	lost = max(lost, s.lost)
	unsampled := s.unsampledTold
	if expected := uint64(cpu / s.session.Period); !s.isNode && expected > s.sampled+lost {
		unsampled = max(unsampled, expected-s.sampled-lost)
	}
	s.deliver(lost-s.lostTold, unsampled-s.unsampledTold)
	s.lostTold, s.unsampledTold = lost, unsampled
}

func (s *Sampler) deliver(lost, unsampled uint64) {
	done := s.batch
	s.batch = s.newBatch()
	s.Deliver(done.encode(s, lost, unsampled), done.binaries())
}
