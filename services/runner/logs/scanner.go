// Package logs finds the reports of sanitizers, language runtimes, signal
// handlers and the kernel in text, as people really keep it.
//
// A line is unwrapped from its record (record.go) and searched for a few
// words (trigger.go), which is all that most lines cost. A line that begins a
// report shows what the log puts before each line (prefix.go). A parser for
// the report's format then takes the lines that it knows, and passes over the rest.
package logs

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/wire"
)

const (
	// maxKeptLine is how much of a line is read: its end. The longest frames of C++ templates take a tenth of it.
	maxKeptLine = 1 << 20
	// MaxLine is where input is refused, as no text.
	MaxLine = 64 << 20
	// maxReportSize is the text of one report that is kept. It bounds the memory of a scan.
	maxReportSize = 2 << 20
	// maxOpen is how many reports may be interleaved.
	maxOpen = 32
	// maxQuiet is how many lines of other output end a report.
	maxQuiet = 1000
	// lookBack is how many lines before a stack dump may hold its reason.
	lookBack = 12
)

// Formats says what is recognised, for people.
const Formats = "reports of ASan, LSan, MSan, TSan, UBSan and ConcurrencySanitizer; Go panics, fatal errors and races; Rust panics; " +
	"stack dumps of LLVM and of backtrace_symbols; and the kernel's `segfault at` and `traps:` lines"

// ErrLongLine refuses input that is no log.
var ErrLongLine = fmt.Errorf("it is no log: it has a line of more than %d MiB", MaxLine>>20)

type openReport struct {
	parser
	stream string
	prefix prefix
	// digest stands for all text up to its first line.
	digest      uint64
	time        time.Time
	size, quiet int
	emitted     int
	confirmed   bool
	place       Place
	nth         int
	// first and last are the stamps of its records.
	first, last string
}

// Scanner is an io.Writer that finds reports in what is written to it, in constant memory.
type Scanner struct {
	// Place is for the caller to set, before it writes each line.
	Place Place
	found func(*Report)

	// partial is the line that the last write left unfinished, of which dropped bytes are gone.
	partial []byte
	dropped int
	afterCR bool
	digest  xxhash.Digest
	records unwrapper
	recent  [lookBack]record
	// lines counts the records. No report has taken any from the one numbered free on.
	lines, free  uint64
	open         []*openReport
	begun, taken uint64
	// begunThere counts the reports that began at lastPlace.
	lastPlace  Place
	begunThere int
}

// NewScanner returns one that calls found with each report, once that has ended.
func NewScanner(found func(*Report)) *Scanner {
	s := &Scanner{found: found}
	s.digest.Reset()
	return s
}

// Write fails only with ErrLongLine, and may be called again after that.
func (s *Scanner) Write(text []byte) (int, error) {
	for rest, newline := text, -1; len(rest) > 0; {
		if s.afterCR && rest[0] == '\n' {
			rest, newline, s.afterCR = rest[1:], -1, false
			continue
		}
		if newline < 0 {
			if newline = bytes.IndexByte(rest, '\n'); newline < 0 {
				newline = len(rest)
			}
		}
		// A carriage return ends a line too, as it does on a terminal.
		end := newline
		if cr := bytes.IndexByte(rest[:end], '\r'); cr >= 0 {
			end = cr
		}
		_, _ = s.digest.Write(rest[:min(end+1, len(rest))]) // it cannot fail
		whole := rest[:end]
		if s.afterCR = end < newline; len(s.partial) > 0 || end == len(rest) || end > maxKeptLine {
			if err := s.keep(whole); err != nil || end == len(rest) {
				return len(text), err
			}
			whole, s.partial, s.dropped = s.partial, s.partial[:0], 0
		}
		s.scanLine(whole[max(0, len(whole)-maxKeptLine):])
		rest, newline = rest[end+1:], newline-end-1
	}
	return len(text), nil
}

func (s *Scanner) keep(part []byte) error {
	if s.dropped+len(s.partial)+len(part) > MaxLine {
		s.partial, s.dropped = s.partial[:0], 0
		return ErrLongLine
	}
	s.partial = append(s.partial, part...)
	if excess := len(s.partial) - maxKeptLine; excess > maxKeptLine {
		s.partial, s.dropped = append(s.partial[:0], s.partial[excess:]...), s.dropped+excess
	}
	return nil
}

func (s *Scanner) scanLine(raw []byte) {
	if r, whole := s.records.unwrap(raw); whole {
		s.scanRecord(r)
	}
}

func (s *Scanner) scanRecord(r record) {
	if formats := triggered(r.body); formats != 0 || len(s.open) > 0 {
		// A record may hold a whole report.
		for text := range strings.SplitSeq(r.text(), "\n") {
			s.dispatch(r, strings.TrimRight(text, "\r \t"), formats)
		}
	}
	s.recent[s.lines%lookBack].remember(r)
	s.lines++
}

func (s *Scanner) dispatch(r record, text string, formats formatSet) {
	candidates := s.route(string(r.stream), text)
	for _, o := range candidates {
		l := o.prefix.strip(text)
		if taken, last := o.take(l); taken {
			s.taken, o.size, o.quiet, o.last = s.taken+1, o.size+len(l.text), 0, r.stamp()
			if s.confirm(o); last || o.size > maxReportSize {
				s.close(o)
			}
			s.age(o)
			return
		}
	}
	var previous parser
	if len(candidates) > 0 {
		previous = candidates[0].parser
	}
	s.begin(r, text, formats, previous)
	for _, o := range candidates {
		if slices.Contains(s.open, o) && !o.pass(o.prefix.strip(text), o.quiet) {
			s.close(o)
		}
	}
	s.age(nil)
}

// route returns the reports that a line may belong to, the latest first: those
// of its source, or else any. One that may be no report hides none before it.
func (s *Scanner) route(stream, text string) (candidates []*openReport) {
	for _, ofSource := range []bool{true, false} {
		for _, o := range slices.Backward(s.open) {
			if o.stream == stream && !slices.Contains(candidates, o) && (!ofSource || len(s.open) == 1 || o.prefix.isSourceOf(text)) {
				if candidates = append(candidates, o); o.isSure() {
					return candidates
				}
			}
		}
	}
	return candidates
}

// confirm ends the earlier reports of a source once this one is sure, as a source prints one at a time.
func (s *Scanner) confirm(o *openReport) {
	if !o.isSure() {
		return
	}
	if s.free = s.lines + 1; o.confirmed {
		return
	}
	o.confirmed = true
	for _, other := range slices.Clone(s.open[:slices.Index(s.open, o)]) {
		if other.stream == o.stream && other.prefix.source == o.prefix.source {
			s.close(other)
		}
	}
}

// age counts a line as other output for all reports but one.
func (s *Scanner) age(but *openReport) {
	for i := len(s.open) - 1; i >= 0; i-- {
		if o := s.open[i]; o != but {
			if o.quiet++; o.quiet > maxQuiet {
				s.close(o)
			}
		}
	}
}

func (s *Scanner) begin(r record, text string, formats formatSet, previous parser) {
	for format := range formats.all() {
		o := &openReport{}
		p, at := format(start{text, func(report *Report) { s.emit(o, report) }, func() []string { return s.earlier(r.stream) }, previous})
		if p == nil {
			continue
		}
		s.begun++ // which tells apart those that one record begins
		*o = openReport{parser: p, stream: string(r.stream), prefix: newPrefix(text[:at]), digest: s.digest.Sum64() + s.begun, time: timeIn(text[:at], r.stamp())}
		if s.begunThere++; s.lastPlace != s.Place {
			s.lastPlace, s.begunThere = s.Place, 1
		}
		o.place, o.nth, o.first, o.last = s.Place, s.begunThere, r.stamp(), r.stamp()
		// Lines that only look like a beginning may be many. The latest of them stands for all.
		if i := slices.IndexFunc(s.open, func(other *openReport) bool {
			return !other.isSure() && !p.isSure() && other.stream == o.stream && other.prefix.source == o.prefix.source
		}); i >= 0 {
			s.close(s.open[i])
		} else if len(s.open) == maxOpen {
			s.close(s.open[max(0, slices.IndexFunc(s.open, func(other *openReport) bool { return !other.isSure() }))])
		}
		s.open = append(s.open, o)
		s.confirm(o)
		return
	}
}

func (s *Scanner) earlier(stream []byte) (lines []string) {
	for n := max(s.free, s.lines-min(s.lines, lookBack)); n < s.lines; n++ {
		if r := &s.recent[n%lookBack]; bytes.Equal(r.stream, stream) {
			lines = append(lines, r.text())
		}
	}
	return lines
}

func (s *Scanner) emit(o *openReport, r *Report) {
	if o.size > maxReportSize {
		r.note("the report is longer than %d MiB, and the rest is left out", maxReportSize>>20)
	}
	r.complete()
	r.Content = wire.Digest(string(wire.Marshal(r.Occurrence)))
	if r.Key == "" {
		r.Key = wire.Digest(strconv.FormatUint(o.digest, 16), strconv.Itoa(o.emitted), r.identity())
	}
	r.Place, r.Nth, r.First, r.Last = o.place, [2]int{o.nth, o.emitted}, timeIn(o.first), timeIn(o.last)
	if o.emitted, o.size = o.emitted+1, 0; !o.time.IsZero() {
		r.Time = timestamppb.New(o.time)
	}
	s.found(r)
}

func (s *Scanner) close(o *openReport) {
	s.open = slices.DeleteFunc(s.open, func(other *openReport) bool { return other == o })
	o.finish()
}
