package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/procfs"
	"github.com/stackyard/stackyard/services/runner/sample"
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

	// totals is of all batches so far. dropped counts the samples that the spool could not take, and that no batch has told of yet.
	totals  *events.Profile
	dropped uint64
}

func newProfiler(c *courier, hz int, origin *events.Origin) (p *profiler, err error) {
	p = &profiler{courier: c, log: c.Log, queue: make(chan func(), maxQueuedBatches), totals: &events.Profile{Service: origin.GetService(), Quality: &events.Quality{}}}
	p.Sampler, err = sample.New(sample.Config{Hz: hz, Origin: origin, Deliver: func(batch *wire.SampleBatch, binaries []sample.Binary) {
		p.queue <- func() { p.keep(batch, binaries) }
	}})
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

// finish returns the totals once all is in the spool.
func (p *profiler) finish() *events.Profile {
	p.Stop()
	p.running.Wait()
	p.Close()
	p.totals.CpuSeconds = float64(p.totals.Samples) / float64(p.Hz)
	return p.totals
}

func (p *profiler) keep(batch *wire.SampleBatch, binaries []sample.Binary) {
	for _, b := range binaries {
		if err := p.keepBinary(b); err != nil {
			p.log.Warn(b.Path+" could not be kept for its symbols", "error", err)
		}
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
	if err := p.courier.takeSamples(batch); err != nil {
		if p.dropped == 0 {
			p.log.Warn("samples are lost until they can be saved again", "error", err)
		}
		p.dropped, p.totals.Quality.Lost = p.dropped+samples+lost, p.totals.Quality.Lost+samples+lost
		return
	}
	p.dropped = 0
	p.totals.Samples, p.totals.Quality.Truncated, p.totals.Quality.Lost = p.totals.Samples+samples, p.totals.Quality.Truncated+truncated, p.totals.Quality.Lost+lost
}

// keepBinary opens the file anew, as the sampler's copy is in use.
func (p *profiler) keepBinary(b sample.Binary) (err error) {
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
	return mmap.Guard(func() error {
		f.Prepare()
		return errors.Join(p.courier.keepFiles(f.Uploads())...)
	})
}

// Targets is what `serve runner` samples. With none, it is the whole node.
type Targets struct {
	PIDs    []int
	Cgroups []string
	Hz      int
}

// livenessPeriod is how soon the end of the last given process is noticed.
const livenessPeriod = 500 * time.Millisecond

// Serve samples until ctx ends, or until all of the given processes have.
func Serve(ctx context.Context, config Config, targets Targets) error {
	// What is in the spool when the signal comes is still delivered.
	courier := startCourier(context.WithoutCancel(ctx), config, true)
	defer courier.finish()
	p, err := newProfiler(courier, targets.Hz, config.origin(""))
	if err != nil {
		return err
	}
	if err := targets.addTo(p.Sampler); err != nil {
		p.Close()
		return err
	}
	if err := p.NoKernel(); err != nil {
		config.Log.Info("time in the kernel is not sampled", "reason", err)
	}
	p.start()
	config.Log.Info(fmt.Sprintf("sampling at %d Hz", targets.Hz))
	for alive := slices.Clone(targets.PIDs); bus.Sleep(ctx, livenessPeriod) == nil; {
		alive = slices.DeleteFunc(alive, func(pid int) bool {
			status := procfs.ID(pid).Status()
			return status.Process == 0 || status.State == 'Z' && status.Threads <= 1
		})
		if len(alive) == 0 && len(targets.PIDs) > 0 {
			config.Log.Info("all given processes have ended")
			break
		}
	}
	config.Sampled(p.finish())
	return nil
}

func (t *Targets) addTo(s *sample.Sampler) error {
	if len(t.PIDs)+len(t.Cgroups) == 0 {
		return s.AddNode()
	}
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(t.PIDs))) {
		if err := s.AddProcess(procfs.ID(pid)); err != nil {
			return fmt.Errorf("--pid %d: %w", pid, err)
		}
	}
	var paths []string
	for _, given := range t.Cgroups {
		path, err := cgroupPath(given)
		if err != nil {
			return fmt.Errorf("--cgroup: %w", err)
		}
		paths = append(paths, path+"/")
	}
	slices.Sort(paths)
	// One that lies in another would be sampled twice.
	for last := "\x00"; len(paths) > 0; paths = paths[1:] {
		if strings.HasPrefix(paths[0], last) {
			continue
		}
		last = paths[0]
		if err := s.AddCgroup(last); err != nil {
			return fmt.Errorf("--cgroup %s: %w", filepath.Clean(last), err)
		}
	}
	return nil
}

// cgroupPath takes a directory, or a path as /proc/PID/cgroup gives it.
func cgroupPath(given string) (path string, err error) {
	for _, root := range []string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup", ""} {
		if path, err = filepath.EvalSymlinks(filepath.Join(root, given)); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", err
}
