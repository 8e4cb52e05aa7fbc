package runner

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/sample"
	"github.com/stackyard/stackyard/services/runner/trace"
)

// maxQueuedBatches lets the sampler go on while a large binary is copied to the spool.
const maxQueuedBatches = 32

// profiler runs a sampler, and spools what it finds.
type profiler struct {
	*sample.Sampler
	courier *courier
	log     *slog.Logger
	queue   chan func()
	running sync.WaitGroup
	// stopper is set in one that records branches.
	stopper *trace.Stopper

	// totals is of all batches so far. dropped counts the samples that the spool could not take, and that no batch has told of yet.
	totals  *events.Profile
	dropped uint64
}

// Rates says how much to record for each busy second of a thread. 0 is nothing.
type Rates struct {
	// Hz is of stacks, and Bursts of branch stacks.
	Hz, Bursts int
	// BranchServices holds patterns of the services whose branches are recorded. If it is empty, all are.
	BranchServices []string

	// pods is set in a node's agent.
	pods *pods.Table
}

// start returns the profilers that the rates ask for, running. target says what each is to sample.
func (r *Rates) start(c *courier, origin *events.Origin, stopper *trace.Stopper, target func(*sample.Sampler) error) (all []*profiler, err error) {
	add := func(p *profiler, failure error) {
		if err = failure; err == nil {
			all, err = append(all, p), target(p.Sampler)
		}
	}
	// This one comes first, as the other's buffers take what locked memory there is.
	if r.Bursts > 0 {
		add(newBranchProfiler(c, r, origin, stopper))
	}
	if r.Hz > 0 && err == nil {
		add(newProfiler(c, sample.Config{Hz: r.Hz, Origin: origin, Pods: r.pods}))
	}
	for _, p := range all {
		if err != nil {
			p.Close()
		} else {
			p.start()
		}
	}
	if err != nil {
		return nil, err
	}
	return all, nil
}

func newProfiler(c *courier, config sample.Config) (p *profiler, err error) {
	p = &profiler{courier: c, log: c.Log, queue: make(chan func(), maxQueuedBatches), totals: &events.Profile{Service: config.Origin.GetService(), Quality: &events.Quality{}}}
	config.Deliver = func(batch *wire.SampleBatch, binaries []sample.Binary) { p.queue <- func() { p.keep(batch, binaries) } }
	p.Sampler, err = sample.New(config)
	return p, err
}

func (p *profiler) start() {
	p.running.Go(func() {
		defer close(p.queue)
		p.Run()
	})
	p.running.Go(func() {
		for job := range p.queue {
			job()
		}
	})
}

// finish returns once all is in the spool.
func (p *profiler) finish() {
	if p.stopper != nil {
		p.stopper.Close()
	}
	p.Stop()
	p.running.Wait()
	p.Close()
}

// tell gives the totals.
func (p *profiler) tell(config *Config) {
	if p.stopper == nil {
		p.totals.CpuSeconds = float64(p.totals.Samples) / float64(p.Hz)
		config.Sampled(p.totals)
		return
	}
	if err := p.stopper.Failure(); err != nil {
		p.log.Warn("the branches of some threads were not recorded", "reason", err)
	}
	slices.SortStableFunc(p.totals.Branches, func(a, b *events.BranchProfile) int { return cmp.Compare(b.Samples, a.Samples) })
	config.Branched(p.totals.Branches)
}

func (p *profiler) keep(batch *wire.SampleBatch, binaries []sample.Binary) {
	for _, b := range binaries {
		if err := p.keepBinary(b); err != nil {
			p.log.Warn(b.Path+" could not be kept for its symbols", "error", err)
		}
	}
	if p.stopper != nil {
		p.keepBranches(batch)
		return
	}
	var samples, truncated, lost uint64
	tree := calltree.Tree{CallTree: batch.GetTree()}
	for _, s := range batch.GetSeries() {
		for n, count := range calltree.Counts(s.GetCounts()) {
			for samples += count; tree.Caller(n) != 0; {
				n = tree.Caller(n)
			}
			if tree.CodeOf(tree.PlaceOf(n)).GetFunction() == calltree.Truncated {
				truncated += count
			}
		}
		lost, p.totals.Quality.UnsampledSeconds = lost+s.GetLost(), p.totals.Quality.UnsampledSeconds+float64(s.GetUnsampled())/float64(p.Hz)
	}
	batch.Series[0].Lost += p.dropped
	p.courier.Status.Lose("samples that came faster than they were read", lost, nil)
	if err := p.courier.takeSamples(batch); err != nil {
		if p.courier.Status.Lose("samples that the spool could not take", samples, err); p.dropped == 0 {
			p.log.Warn("samples are lost until they can be saved again", "error", err)
		}
		p.dropped, p.totals.Quality.Lost = p.dropped+samples+lost, p.totals.Quality.Lost+samples+lost
		return
	}
	p.dropped = 0
	p.courier.Status.Sampled("samples", samples)
	p.totals.Samples, p.totals.Quality.Truncated, p.totals.Quality.Lost = p.totals.Samples+samples, p.totals.Quality.Truncated+truncated, p.totals.Quality.Lost+lost
}

// keepBinary opens the file anew, as the sampler's copy is in use.
func (p *profiler) keepBinary(b sample.Binary) (err error) {
	defer b.Root.Close()
	var f *objfile.File
	if b.File == nil {
		f = procfs.OwnVDSO()
	} else if f, err = objfile.Adopt(b.Path, b.File); err != nil {
		return err
	}
	if f == nil {
		return errors.New("it cannot be read")
	}
	defer f.Close()
	f.Root = b.Root
	return mmap.Guard(func() error {
		f.Prepare()
		return errors.Join(p.courier.keepFiles(cmp.Or(b.Service, p.Origin.GetService()), f.Uploads())...)
	})
}
