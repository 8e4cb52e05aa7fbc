package sample

import (
	"cmp"
	"crypto/rand"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/unwind"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/perf"
	"github.com/stackyard/stackyard/services/runner/pods"
)

const (
	// maxBatchSize keeps a batch within a message. Its size is reckoned as if each name were maxName long.
	maxBatchSize = 800 << 10
	maxName      = 250
	seriesSize   = 1536
	// resendPeriod is how often a binary that still runs is offered to the spool, which knows whether it is needed.
	resendPeriod = 12 * time.Hour
)

// batch collects samples. Kernel and JIT frames stand in its tree by their runtime addresses, until it is encoded.
type batch struct {
	modules *modules
	tree    *calltree.Builder
	series  map[seriesKey]*series
	// codes holds those of modules, and jits the processes of those of generated code.
	codes map[*module]calltree.Code
	jits  map[calltree.Code]*process
	// toName counts the places that will get a name, and counted the stacks of all series.
	toName, counted int
	space           space
}

type seriesKey struct {
	process, thread string
	// program is that which gives the service and the release their defaults.
	program *module
	owned   bool
	pod     pods.Name
	// kernel is set for a thread that runs no program.
	kernel bool
}

type series struct {
	seriesKey
	counts      map[calltree.Node]uint64
	samples     uint64
	first, last time.Time
}

func newBatch(ms *modules) *batch {
	return &batch{modules: ms, tree: calltree.NewBuilder(nil), series: map[seriesKey]*series{}, codes: map[*module]calltree.Code{}, jits: map[calltree.Code]*process{}}
}

func (b *batch) isEmpty() bool { return len(b.series) == 0 }

func (b *batch) isFull(originSize int) bool {
	return b.tree.Size()+b.toName*maxName+6*b.counted+len(b.series)*(seriesSize+originSize) > maxBatchSize
}

func (b *batch) add(p *process, sample *perf.Sample, at time.Time) {
	var stack calltree.Node
	p.started = p.started || p.find(sample.Registers.PC()) != nil
	b.space = space{process: p, stack: sample.Stack, stackStart: sample.Registers.SP()}
	// A file that is overwritten in place costs the samples in it, and no more.
	if mmap.Guard(func() error { stack = b.addProgram(sample); return nil }) != nil || stack == 0 && len(sample.Kernel) == 0 {
		stack = b.truncated()
	}
	kernel := b.tree.Code("", calltree.Kernel, "")
	for i, pc := range slices.Backward(sample.Kernel) {
		stack = b.tree.Call(stack, b.unnamed(kernel, pc-addr.Runtime(min(i, 1))))
	}

	key := p.seriesKey()
	key.thread, key.kernel = p.threadName(sample.Thread), !sample.InProgram && p.program == nil
	s := b.series[key]
	if s == nil {
		s = &series{seriesKey: key, counts: map[calltree.Node]uint64{}, first: at}
		b.series[key] = s
	}
	if s.counts[stack]++; s.counts[stack] == 1 {
		b.counted++
	}
	s.samples, s.last = s.samples+1, at
}

// seriesKey lacks the thread.
func (p *process) seriesKey() seriesKey {
	key := seriesKey{process: p.name, owned: p.owner != nil, pod: p.place.name}
	if program := cmp.Or(p.owner, p).program; program != nil {
		key.program = program.module
		key.program.open(cmp.Or(p.owner, p).via, program.start, program.end)
	}
	return key
}

func (b *batch) truncated() calltree.Node {
	return b.tree.Call(0, b.tree.Place(b.tree.Code("", "", calltree.Truncated), 0, 0))
}

func (b *batch) unnamed(code calltree.Code, at addr.Runtime) calltree.Place {
	before := len(b.tree.PlaceCodes)
	place := b.tree.Place(code, addr.ELF(at), 0)
	b.toName += len(b.tree.PlaceCodes) - before
	return place
}

func (b *batch) addProgram(sample *perf.Sample) (stack calltree.Node) {
	frames, whole := b.space.walk(sample)
	if !whole {
		stack = b.truncated()
	}
	for i := len(frames) - 1; i >= 0; i-- {
		stack = b.tree.Call(stack, b.place(&frames[i]))
	}
	return stack
}

func (b *batch) place(f *unwind.Frame) calltree.Place {
	s, at := &b.space, f.Site()
	switch {
	case !s.locate(at):
		return b.tree.Place(b.tree.Code("", "[unknown]", ""), 0, 0)
	case s.file != nil:
		code, known := b.codes[s.last.module]
		if !known {
			code = b.tree.Code(string(s.file.ID()), s.file.Name(), "")
			b.codes[s.last.module] = code
		}
		return b.tree.Place(code, s.bias.ELF(at), f.Function)
	case s.last.module != nil && !isGenerated(s.last.module.path):
		return b.tree.Place(b.tree.Code("", filepath.Base(s.last.module.path), ""), 0, 0)
	}
	if s.jit == nil {
		s.jit = &jitMap{}
		s.jit.open(s.id, b.modules)
	}
	code := b.tree.Code(strconv.Itoa(int(s.id)), calltree.JIT, "")
	b.jits[code] = s.process
	return b.unnamed(code, at)
}

// encode names what only this node can. What went missing is shared out among the series, by their samples.
func (b *batch) encode(s *Sampler, lost, unsampled uint64) *wire.SampleBatch {
	tree, names := calltree.NewBuilder(nil), b.names(s)
	graft := tree.Graft(b.tree.Tree)
	graft.Translate = func(p calltree.Place) calltree.Place {
		if module := b.tree.CodeOf(p).GetModule(); module == calltree.Kernel || b.jits[calltree.Code(b.tree.PlaceCodes[p])] != nil {
			return tree.Place(tree.Code("", module, names[p][:min(len(names[p]), maxName)]), 0, 0)
		}
		return graft.Place(p)
	}
	encoded := &wire.SampleBatch{Id: rand.Text(), Tree: tree.CallTree}
	var total, before uint64
	for _, series := range b.series {
		total += series.samples
	}
	var counter calltree.Counter
	for _, series := range b.series {
		for _, stack := range slices.Sorted(maps.Keys(series.counts)) {
			counter.Add(graft.Node(stack), series.counts[stack])
		}
		share := func(amount uint64) uint64 { return amount*(before+series.samples)/total - amount*before/total }
		encoded.Series = append(encoded.Series, &wire.Series{
			Tags:   wire.Marshal(&wire.Tags{Origin: series.origin(s.Origin), Process: series.process, Thread: series.thread, PeriodNanoseconds: uint64(s.session.Period)}),
			Counts: counter.Pack(), First: series.first.UnixMilli(), Last: max(series.first.UnixMilli(), series.last.UnixMilli()), Lost: share(lost), Unsampled: share(unsampled),
		})
		before += series.samples
	}
	return encoded
}

func (b *batch) names(s *Sampler) []string {
	places := map[calltree.Code][]calltree.Place{}
	for p, code := range b.tree.PlaceCodes {
		places[calltree.Code(code)] = append(places[calltree.Code(code)], calltree.Place(p))
	}
	names := make([]string, len(b.tree.PlaceCodes))
	for code, some := range places {
		var addresses []addr.Runtime
		slices.SortFunc(some, func(p, q calltree.Place) int { return cmp.Compare(b.tree.PlaceAddresses[p], b.tree.PlaceAddresses[q]) })
		for _, p := range some {
			addresses = append(addresses, addr.Runtime(b.tree.PlaceAddresses[p]))
		}
		var found []string
		if p := b.jits[code]; p != nil && p.jit != nil {
			found = p.jit.names(p.id, b.modules, addresses)
		} else if b.tree.Codes[code].GetModule() == calltree.Kernel {
			found = s.kernel.names(addresses)
		}
		for i, name := range found {
			names[some[i]] = name
		}
	}
	return names
}

func (k *seriesKey) origin(given *events.Origin) *events.Origin {
	origin := proto.CloneOf(given)
	// A service that the user names may be many programs, of which none gives its release.
	if k.program != nil && origin.Release == "" && (k.owned || origin.Service == "") {
		if origin.Release = k.program.buildID; k.program.file != nil {
			_ = mmap.Guard(func() error { origin.Release = string(k.program.file.Identify()); return nil }) // else the kernel's word stands
		}
	}
	switch {
	case origin.Service != "":
	case k.program != nil:
		origin.Service = filepath.Base(k.program.path)
	case k.kernel:
		origin.Service = "kernel"
	default:
		origin.Service = cmp.Or(k.process, "unknown")
	}
	k.pod.Apply(origin)
	return origin
}

func (b *batch) binaries() (binaries []Binary) {
	for m := range b.codes {
		binaries = m.offer(binaries)
	}
	return binaries
}

// offer adds the module unless it has been handed over lately.
func (m *module) offer(binaries []Binary) []Binary {
	if m.file != nil && time.Since(m.sentAt) > resendPeriod {
		if handle, err := m.file.Reopen(); err == nil {
			m.sentAt, binaries = time.Now(), append(binaries, Binary{m.path, handle, m.file.Root.Clone(), m.service})
		}
	}
	return binaries
}
