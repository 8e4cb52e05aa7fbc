package sample

import (
	"cmp"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/process/perfrecord"
	"github.com/stackyard/stackyard/services/runner/profiler/perf"
)

// Samples and the changes to their processes come in separate rings. This file takes them in the order of their times.

// change is a perf.Change with the file that it maps, if any. Or it is a burst, which takes its turn among them.
type change struct {
	perfrecord.Change
	module *module
	burst  *Burst
}

// look reports whether any process has changed.
func (s *Sampler) look() bool {
	s.pending = append(s.pending, s.bursts.take()...)
	changes := s.session.Look()
	slices.SortStableFunc(changes, func(a, b perfrecord.Change) int { return cmp.Compare(a.Time, b.Time) })
	for _, c := range changes {
		if c.Kind == perfrecord.Gap {
			s.session.ForgetPatients()
		} else {
			s.session.SetPatient(c.Process, false) // it may become an interpreter
		}
		s.pending = append(s.pending, change{Change: c, module: s.processes.prepare(&c)})
	}
	slices.SortStableFunc(s.pending, func(a, b change) int { return cmp.Compare(a.Time, b.Time) })
	return len(changes) > 0
}

// read handles all but what is younger than settle.
func (s *Sampler) read(settle time.Duration) (changed bool) {
	changed = s.look()
	s.readSeen(settle)
	return changed
}

// readSeen is read for what the last look has seen.
func (s *Sampler) readSeen(settle time.Duration) {
	wallTime, take := wallClock(), s.sampleTaker()
	applyUpTo := func(t perfrecord.Time) {
		for ; len(s.pending) > 0 && s.pending[0].Time <= t; s.pending = s.pending[1:] {
			if c := &s.pending[0]; c.burst != nil {
				s.branches.addBurst(s.processes.get(c.Process), c.burst, wallTime(c.Time))
			} else {
				s.processes.apply(c)
			}
		}
	}
	until := perf.Now() - perfrecord.Time(settle)
	s.session.ReadSamples(until, &s.lost, func(source perf.Source, sample *perfrecord.Sample) {
		applyUpTo(sample.Time)
		take(source, sample)
	})
	applyUpTo(until)
	s.processes.modules.trim()
}

// sampleTaker returns a function for the samples that are read now.
func (s *Sampler) sampleTaker() func(perf.Source, *perfrecord.Sample) {
	wallTime := wallClock()
	return func(source perf.Source, sample *perfrecord.Sample) {
		s.sampled[source]++
		p := s.processes.get(sample.Process)
		s.collector.add(source, p, sample, wallTime(sample.Time))
		s.session.SetPatient(p.id, s.mayGather() && len(s.pending) == 0 && !p.needsHaste())
	}
}

// wallClock returns a function that converts the times of records, by how the two clocks stand now.
func wallClock() func(perfrecord.Time) time.Time {
	wall, monotonic := time.Now(), perf.Now()
	return func(t perfrecord.Time) time.Time { return wall.Add(time.Duration(t - monotonic)) }
}

// readAtOnce is what an attendant calls.
func (s *Sampler) readAtOnce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.look()
	// A change must come between the samples before it and those after it, so then all are read in order.
	if s.mayGather() && len(s.pending) == 0 {
		s.session.ReadUrgent(s.sampleTaker())
		if !s.session.HasBacklog() {
			return
		}
	}
	s.readSeen(0)
}

// mayGather reports whether the samples of native code may wait while others are read at once. Waits and memory need all in order.
func (s *Sampler) mayGather() bool {
	return !s.isRun && s.profiles != nil && s.profiles.waits == nil && s.profiles.memory == nil
}
