package runner

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/coredir"
	"github.com/stackyard/stackyard/services/runner/listen"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/sample"
	"github.com/stackyard/stackyard/services/runner/tap"
	"github.com/stackyard/stackyard/services/runner/trace"
)

// Program is one to run.
type Program struct {
	Args []string
	// SanitizerLogs also takes the findings of processes whose stderr is not ours.
	SanitizerLogs bool
	// IgnoreStderr takes nothing that is printed, and leaves writes to stderr alone.
	IgnoreStderr bool
	Rates
}

// Run runs the program to its end, and returns its exit status as a shell
// gives it. A program that does not fail costs no connection and no file.
func Run(ctx context.Context, config Config, program Program) (int, error) {
	courier := startCourier(ctx, config, program.Hz+program.Bursts > 0)
	listener := listen.New(program.SanitizerLogs, func(o *events.Occurrence, files []objfile.Upload) {
		courier.keepFilesOf(o, files)
		o.Id = rand.Text()
		config.complete(o, filepath.Base(program.Args[0]))
		courier.take(o)
	})
	// The tracing thread is tapped too, so its warnings are written by another.
	warn := func(message string) {
		var written sync.WaitGroup
		written.Go(func() { config.Log.Warn(message) })
		written.Wait()
	}
	var stderr *tap.Tap
	var profilers []*profiler
	var stopper *trace.Stopper
	if program.Bursts > 0 {
		stopper = &trace.Stopper{}
	}
	status, err := trace.Run(trace.Config{
		Args: program.Args, Env: program.environment(), Warn: warn, Ended: listener.Ended, Stopper: stopper,
		Prepare: func() (tapped bool) {
			var err error
			if profilers, err = program.start(courier, config.origin(filepath.Base(program.Args[0])), stopper, (*sample.Sampler).AddChildren); err != nil {
				warn("the program runs, but is not profiled: " + err.Error())
			}
			if program.IgnoreStderr {
				return false
			}
			if stderr, err = tap.Install(listener); err != nil {
				warn("panics and sanitizer reports are not seen; `stackyard ingest` reads them from a log: " + err.Error())
			}
			return stderr != nil
		},
	})
	if stderr != nil {
		if err := stderr.Close(); err != nil {
			config.Log.Warn("processes that live on can no longer write to stderr", "error", err)
		}
	}
	listener.Close()
	for _, p := range profilers {
		p.finish()
	}
	courier.finish()
	for _, p := range profilers {
		if err == nil {
			p.tell(&config)
		}
	}
	if trace.PassOnInterrupt(status); status.Signaled() {
		return 128 + int(status.Signal()), err
	}
	return status.ExitStatus(), err
}

func (p *Program) environment() []string {
	if !p.SanitizerLogs {
		return os.Environ()
	}
	// UBSan prints no stack unless it is asked to. The user's own options come later, and win.
	const name = "UBSAN_OPTIONS"
	others := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, name+"=") })
	return append(others, strings.TrimSuffix(name+"=print_stacktrace=1:"+os.Getenv(name), ":"))
}

// ServeAsHelper does not return if Run started this process as a helper of its own, or the kernel as the agent's.
func ServeAsHelper() {
	trace.ServeAsHelper()
	tap.ServeAsHelper()
	coredir.ServeAsHandler()
}
