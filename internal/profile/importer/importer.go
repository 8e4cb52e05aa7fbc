// Package importer turns the files of other profilers into batches of samples: pprof, folded stacks and perf.data.
//
// Start with Read. Each format has a file.
package importer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/fileio/input"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/perfdata"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/profile/calltree"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// UsualHz is that of most recipes for flame graphs. Folded stacks do not say theirs.
	UsualHz = 99
	// maxInMemory bounds a file that has to be read whole.
	maxInMemory = 256 << 20
	// maxNodes bounds the memory of a file's call tree, and maxSeries its threads and types.
	maxNodes, maxSeries = 8 << 20, 100_000
	// A deeper stack keeps these at its ends, as a sampled one does.
	keptInner, keptOuter = 768, 256
	maxName, maxPath     = 250, 500
	// maxAge leaves a file a week before the aggregator would drop it.
	maxAge = 23 * 24 * time.Hour
	// snapshotHolds lets those of a service's replicas be seen together, though they were fetched one by one.
	snapshotHolds = time.Minute
)

// ErrNoProfile says that a file is none. It can then be read from its start.
var ErrNoProfile = errors.New("it is neither pprof, nor folded stacks, nor perf.data")

var errTooLarge = fmt.Errorf("it has over %d distinct calls, or over %d threads", maxNodes, maxSeries)

// Options says what a file does not.
type Options struct {
	// Origin's service and release default to those of the profiled program.
	Origin *events.Origin
	// Name is the file's, and may be empty.
	Name    string
	Written time.Time
	// Hz is the rate of folded stacks.
	Hz int
	// Open returns the binary that isSame accepts, or nil. Without Open, addresses are named by what has been uploaded.
	Open func(path, buildID string, isSame func(*objfile.File) bool) *objfile.File
	// TempDir is where a perf.data from a pipe may wait. Without one, it waits in memory.
	TempDir string
}

// Import is a file's content. The same file with the same origin gets the same IDs again, and so counts once.
type Import struct {
	Service string
	Batches []*wire.SampleBatch
	// Binaries are those from Open that its stacks run through.
	Binaries []*objfile.File
	Notes    []string
}

// Read tells the format by the content.
func Read(f *input.File, options Options) (*Import, error) {
	c := &collection{Options: options, tree: calltree.NewBuilder(nil), series: map[seriesKey]*series{}, used: map[*objfile.File]bool{}}
	read := c.readFolded
	if bytes.HasPrefix(f.Head, []byte(perfdata.Magic)) {
		read = c.readPerfData
	} else if isPprof(f.Head) {
		read = c.readPprof
	}
	if err := mmap.Guard(func() error { return read(f) }); err != nil {
		return nil, err
	}
	if len(c.order) == 0 {
		return nil, errors.New("it is a profile without any samples")
	}
	return c.pack()
}

// collection is what a format's reader fills.
type collection struct {
	Options
	Import
	tree   *calltree.Builder
	series map[seriesKey]*series
	order  []*series
	used   map[*objfile.File]bool
	// names has the places that are named here, as the kernel's are.
	names map[calltree.Place]string

	// digest is that of the content.
	digest []byte
	// program and build are the defaults of the service and the release.
	program, build string
	// start is unset where the file has no time, and duration where it covers no known one.
	start    time.Time
	duration time.Duration
	lost     uint64
}

// measure is one type of a file's samples. A count is one of its unit.
type measure struct {
	name       string
	unit       profile.Unit
	grain      uint64
	isSnapshot bool
}

type seriesKey struct {
	*measure
	process, thread string
}

type series struct {
	seriesKey
	counts map[calltree.Node]uint64
}

func (c *collection) add(key seriesKey, stack calltree.Node, amount uint64) error {
	s := c.series[key]
	if s == nil {
		s = &series{key, map[calltree.Node]uint64{}}
		c.series[key] = s
		c.order = append(c.order, s)
	}
	const maxAmount = 1 << 62
	if amount > maxAmount || s.counts[stack] > maxAmount {
		return errors.New("it has a count that is too large to be true")
	}
	s.counts[stack] += amount
	if c.tree.Len() > maxNodes || len(c.order) > maxSeries {
		return errTooLarge
	}
	return nil
}

// stack takes places from the root on.
func (c *collection) stack(places []calltree.Place) (stack calltree.Node) {
	if len(places) == 0 {
		return c.tree.Call(0, c.named(calltree.CodeName{Function: calltree.Truncated}, 0))
	}
	for i, place := range places {
		switch inner := len(places) - i; {
		case i < keptOuter || inner <= keptInner:
			stack = c.tree.Call(stack, place)
		case i == keptOuter:
			stack = c.tree.Call(stack, c.named(calltree.CodeName{Function: calltree.Omitted}, 0))
		}
	}
	return stack
}

func (c *collection) named(code calltree.CodeName, line uint32) calltree.Place {
	code.Function, code.Module, code.File = clean(code.Function, maxName), clean(code.Module, maxName), clean(code.File, maxPath)
	return c.tree.Place(c.tree.Code(code), addr.ELF(line), 0)
}

func clean(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "?")
}

func (c *collection) note(format string, args ...any) {
	c.Notes = append(c.Notes, fmt.Sprintf(format, args...))
}

func (c *collection) origin() (*events.Origin, error) {
	origin := proto.CloneOf(c.Origin)
	if origin.Service == "" {
		name, _, _ := strings.Cut(filepath.Base(c.Name), ".")
		origin.Service = clean(cmp.Or(c.program, name), maxName)
	}
	if origin.Service == "" {
		return nil, errors.New("the profile names no program, so it needs a service")
	}
	origin.Release = cmp.Or(origin.Release, clean(c.build, maxName/2))
	return origin, origin.Check()
}

// span dates a file that would otherwise be dropped as too old, or as from the future.
func (c *collection) span() (first, last time.Time) {
	first = c.start
	if first.IsZero() {
		first = c.Written.Add(-c.duration)
	}
	// A span is filed by its middle.
	length := min(max(c.duration, 0), 24*time.Hour)
	if now := time.Now(); now.Sub(first) > maxAge || first.Add(length/2).After(now.Add(time.Minute)) {
		c.note("it is of %s, and is filed under the present time, as samples are kept for 30 days", first.UTC().Format(time.DateTime+" MST"))
		first = now.Add(-length)
	}
	return first, first.Add(length)
}

func (c *collection) pack() (*Import, error) {
	origin, err := c.origin()
	if err != nil {
		return nil, err
	}
	c.Service = origin.Service
	source := wire.Digest(string(wire.Marshal(origin)))
	packer := &calltree.Packer{From: c.tree.Tree, Names: c.names, Deliver: func(batch *wire.SampleBatch) {
		batch.Id = wire.Digest(string(c.digest), source, fmt.Sprint(len(c.Batches)))
		if len(c.Batches) == 0 {
			batch.ReadTime = time.Now().UnixNano()
		}
		c.Batches = append(c.Batches, batch)
	}}
	first, last := c.span()
	isBegun := map[*measure]bool{}
	for _, s := range c.order {
		tags := &wire.Tags{Origin: origin, Process: clean(s.process, maxName), Thread: clean(s.thread, maxName), Period: 1, Grain: s.grain}
		if tags.Type = profile.StoredType(s.name); tags.Type != "" || s.unit != profile.Nanoseconds {
			tags.Unit = string(s.unit)
		}
		encoded := &wire.Series{First: first.UnixMilli(), Last: last.UnixMilli()}
		switch {
		case s.isSnapshot:
			tags.Sampler = source
			encoded.First, encoded.HoldsUntil = encoded.Last, last.Add(snapshotHolds).UnixMilli()
		case isBegun[s.measure]:
		case c.start.IsZero():
			encoded.RunsBegun, encoded.RunsEnded = 1, 1
		default:
			encoded.ProcessMilliseconds = uint64(max(0, c.duration.Milliseconds()))
		}
		if len(isBegun) == 0 {
			encoded.Lost = c.lost
		}
		isBegun[s.measure] = true
		encoded.Tags = wire.Marshal(tags)
		packer.Add(encoded, s.counts)
	}
	packer.Flush()
	return &c.Import, nil
}

// Reading returns what tells this reading of the file from any other, or nil if it has no samples.
func (i *Import) Reading() *wire.Import {
	if len(i.Batches) == 0 {
		return nil
	}
	return &wire.Import{BatchId: i.Batches[0].GetId(), ReadTime: i.Batches[0].GetReadTime()}
}

// readAll refuses more than maxInMemory.
func readAll(f *input.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(f, maxInMemory+1))
	if len(data) > maxInMemory {
		return nil, fmt.Errorf("it is over %d MiB when it is decompressed", maxInMemory>>20)
	}
	return data, err
}
