// Package branch holds what was recorded of one binary's taken branches, and
// reads that from the files of perf and BOLT.
//
// Start with Counts.
package branch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/bytesio"
	"github.com/stackyard/stackyard/internal/wire"
)

// Addresses that are none.
const (
	// Outside stands for any in another module.
	Outside addr.ELF = 0
	// NoRun is the End of a trace that has only a branch.
	NoRun = ^addr.ELF(0)
)

// Kind says what is known of a trace's branch. Stores keep these numbers.
type Kind uint8

// The kinds. From Run on, a trace has only a run, and its branch may be in another.
const (
	Any Kind = iota
	Return
	Run
	RunFromOutside
	RunAfterReturn
)

// Trace is a taken branch, and the straight run after it up to the next.
type Trace struct {
	From, To, End addr.ELF
	Kind          Kind
}

// Count is how often a trace was seen.
type Count struct{ Taken, Mispredicted uint64 }

// Counts is a profile. Its size follows the distinct traces.
type Counts struct {
	Traces map[Trace]Count
	// ShortBursts counts the emulated stacks that ended early, by the address at which each began.
	ShortBursts map[addr.ELF]uint64
	// Samples holds plain ones, and Events the names of what caused them.
	Samples map[addr.ELF]uint64
	Events  []string
	// Taken counts all branch stacks or samples, and Ignored those of processes without the binary.
	Taken, Ignored uint64
	// IgnoredTraces counts the traces of those. They are among the ones that lie outside, as are such samples.
	IgnoredTraces uint64
	// Warnings says what could not be read.
	Warnings []string
}

// New returns empty ones.
func New() *Counts {
	return &Counts{Traces: map[Trace]Count{}, ShortBursts: map[addr.ELF]uint64{}, Samples: map[addr.ELF]uint64{}}
}

// Add counts a trace.
func (c *Counts) Add(t Trace, n Count) {
	before := c.Traces[t]
	c.Traces[t] = Count{before.Taken + n.Taken, before.Mispredicted + n.Mispredicted}
}

func (c *Counts) addEvent(name string) {
	const most = 16
	if name != "" && len(c.Events) < most && !slices.Contains(c.Events, name) {
		c.Events = append(c.Events, name)
	}
}

// Counted is a trace with its count.
type Counted struct {
	Trace
	Count
}

// BySource returns the traces in the order of their sources alone, which is quicker than Sorted.
func (c *Counts) BySource() []Counted {
	all := make([]Counted, 0, len(c.Traces))
	for t, n := range c.Traces {
		all = append(all, Counted{t, n})
	}
	addr.Sort(all, func(t *Counted) addr.ELF { return t.From })
	return all
}

// Sorted returns the traces by address.
func (c *Counts) Sorted() []Counted {
	all := c.BySource()
	slices.SortFunc(all, func(a, b Counted) int {
		if a.From != b.From {
			return cmp.Compare(a.From, b.From)
		}
		return cmp.Or(cmp.Compare(a.To, b.To), cmp.Compare(a.End, b.End), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}

// Addresses returns, sorted, all that the traces and the short bursts have.
func (c *Counts) Addresses() []addr.ELF {
	all := slices.Collect(maps.Keys(c.ShortBursts))
	for t := range c.Traces {
		all = append(all, t.From, t.To, t.End)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(a addr.ELF) bool { return a == Outside || a == NoRun })
}

// Flags in the first byte of a packed trace, above its kind.
const (
	packedKind            = 7
	hasRun, hasMispredict = 8, 16
)

// Pack returns the traces in a few bytes each: flags, and varints of each address's distance from the one before and of the counts.
func (c *Counts) Pack() (packed []byte) {
	var last addr.ELF
	for _, t := range c.Sorted() {
		n, flags := t.Count, len(packed)
		packed = binary.AppendVarint(binary.AppendUvarint(append(packed, byte(t.Kind)), uint64(t.From-last)), int64(t.To-t.From))
		last = t.From
		if t.End != NoRun {
			packed[flags] |= hasRun
			packed = binary.AppendVarint(packed, int64(t.End-t.To))
		}
		packed = binary.AppendUvarint(packed, n.Taken)
		if n.Mispredicted > 0 {
			packed[flags] |= hasMispredict
			packed = binary.AppendUvarint(packed, n.Mispredicted)
		}
	}
	return packed
}

// AddPacked counts what Pack returned.
func (c *Counts) AddPacked(packed []byte) error {
	var t Trace
	for r := bytesio.At(packed, 0); r.Len() > 0; {
		signed := func() addr.ELF { zigzag := r.ULEB(); return addr.ELF(zigzag>>1 ^ -(zigzag & 1)) }
		flags := r.U8()
		t = Trace{From: t.From + addr.ELF(r.ULEB()), End: NoRun, Kind: Kind(flags & packedKind)}
		t.To = t.From + signed()
		if flags&hasRun != 0 {
			t.End = t.To + signed()
		}
		n := Count{Taken: r.ULEB()}
		if flags&hasMispredict != 0 {
			n.Mispredicted = r.ULEB()
		}
		if r.Failed || t.Kind > RunAfterReturn {
			return errors.New("its branches are malformed")
		}
		c.Add(t, n)
	}
	return nil
}

// PackShortBursts returns varints of each address's distance from the one before, and of its count.
func (c *Counts) PackShortBursts() (packed []byte) {
	var last addr.ELF
	for _, at := range slices.Sorted(maps.Keys(c.ShortBursts)) {
		packed = binary.AppendUvarint(packed, uint64(at-last))
		packed = binary.AppendUvarint(packed, c.ShortBursts[at])
		last = at
	}
	return packed
}

// AddSeries counts the traces and the short bursts of one.
func (c *Counts) AddSeries(s *wire.BranchSeries) error {
	var at addr.ELF
	for r := bytesio.At(s.GetShortBursts(), 0); r.Len() > 0; {
		at += addr.ELF(r.ULEB())
		n := r.ULEB()
		if r.Failed {
			return errors.New("its short bursts are malformed")
		}
		c.ShortBursts[at] += n
	}
	return c.AddPacked(s.GetTraces())
}
