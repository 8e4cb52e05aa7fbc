package perf

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/process/perfrecord"
)

// Now returns the present time, by the clock of a session's records.
func Now() perfrecord.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // that clock always exists
	return perfrecord.Time(now.Nano())
}

// Look fixes which samples ReadSamples may take, and returns all changes up to
// now. So each of those samples finds the changes that came before it.
func (s *Session) Look() (changes []perfrecord.Change) {
	for _, p := range s.processors {
		for _, source := range s.sources() {
			p.samples[source].look()
		}
	}
	format := perfrecord.FormatOf(new(s.changeAttr()))
	for _, p := range s.processors {
		r := p.changes
		for r.look(); r.tail < r.head; r.skip() {
			// Another profiler may have asked for build IDs, which leaves their flag set in our records.
			header := r.header()
			header.Misc &^= perfrecord.MiscBuildID
			if c, ok := format.DecodeChange(header, r.body()); ok {
				changes = append(changes, c)
			}
		}
	}
	return changes
}

// ReadSamples hands over, in the order of their times, those that Look saw and that were taken
// up to a time. A sample is valid while it is handled. It adds to lost what the rings say that they lost.
func (s *Session) ReadSamples(until perfrecord.Time, lost *Counts, handle func(Source, *perfrecord.Sample)) {
	var formats [sourceCount]perfrecord.Format
	var filled []sourceRing
	for _, source := range s.sources() {
		formats[source] = perfrecord.FormatOf(new(s.sampleAttr(source)))
		for _, p := range s.processors {
			if r := (sourceRing{p.samples[source], source}); r.advance(until, lost) {
				filled = append(filled, r)
			}
		}
	}
	var sample perfrecord.Sample
	for len(filled) > 0 {
		next := 0
		for i := 1; i < len(filled); i++ {
			if filled[i].time() < filled[next].time() {
				next = i
			}
		}
		r := filled[next]
		formats[r.source].DecodeSample(r.body(), &sample)
		handle(r.source, &sample)
		r.skip()
		if !r.advance(until, lost) {
			filled = slices.Delete(filled, next, next+1)
		}
	}
}

// These are offsets in a sample's record, and in that of a loss.
const processAt, timeAt, lostAt = 8, 16, 16

type sourceRing struct {
	*ring
	source Source
}

// advance goes to the next sample, and reports whether there is one up to a time.
func (r sourceRing) advance(until perfrecord.Time, lost *Counts) bool {
	for ; r.tail < r.head; r.skip() {
		switch r.header().Type {
		case unix.PERF_RECORD_SAMPLE:
			if !slices.Contains(r.readEarly, r.tail) {
				return r.time() <= until
			}
		case unix.PERF_RECORD_LOST:
			lost[r.source] += r.wordAt(r.tail + lostAt)
		}
	}
	return false
}

// HasSamples reports whether Look saw any of the clock's that have not been read.
func (s *Session) HasSamples() bool {
	return slices.ContainsFunc(s.processors, func(p *processor) bool { return p.samples[Clock].tail < p.samples[Clock].head })
}
