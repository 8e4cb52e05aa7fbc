package runner

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent/coredir"
	"github.com/stackyard/stackyard/services/runner/profiler/sample"
	"github.com/stackyard/stackyard/services/runner/supervise/failures"
	"github.com/stackyard/stackyard/services/runner/supervise/stderrtap"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
)

// Program is one to run.
type Program struct {
	Args []string
	// SanitizerLogs has UBSan print stacks.
	SanitizerLogs bool
	// Follow stays with the descendants that outlive it.
	Follow bool
	// IgnoreStderr takes nothing that is printed, and leaves writes to stderr alone.
	IgnoreStderr bool
	// Timeout, unless it is 0, is after how long it is dumped and ended.
	Timeout time.Duration
	Rates
}

// Ending is how a program has ended.
type Ending struct {
	// Status is its exit status, as a shell gives it.
	Status int
	exit   tracer.Exit
}

// PassOnInterrupt does not return if Ctrl-C has ended the program. It must come last.
func (e Ending) PassOnInterrupt() { e.exit.PassOnInterrupt() }

// Run runs the program to its end. One that does not fail costs no connection and no file.
func Run(ctx context.Context, config Config, program Program) (Ending, error) {
	config.profilesMemory = program.profilesMemory()
	foreground := startForeground(ctx, config, program.Hz+program.Bursts > 0)
	late := &overrun{foreground: foreground, limit: program.Timeout, program: filepath.Base(program.Args[0])}
	// The tracing thread is tapped too, so its warnings are written by another.
	warn := func(message string) {
		var written sync.WaitGroup
		written.Go(func() { config.Log.Warn(message) })
		written.Wait()
	}
	blind := func(why string) {
		warn(why)
		config.Blind(why)
	}
	listener := failures.New(func(o *events.Occurrence, files []objfile.Upload) {
		foreground.keepFilesOf(o, files)
		o.Id = rand.Text()
		config.complete(o, filepath.Base(program.Args[0]))
		foreground.take(o)
	}, blind)
	unwatched := isUnwatched(warn, blind)
	var stderr *stderrtap.Tap
	var profilers []*profiler
	var stopper *tracer.Stopper
	if program.Bursts > 0 {
		stopper = &tracer.Stopper{}
	}
	lender := &tracer.Lender{}
	prepare := func() (tapped bool) {
		var err error
		origin := config.origin(filepath.Base(program.Args[0]))
		if profilers, err = program.start(&foreground.spooler, origin, stopper, (*sample.Sampler).AddChildren); err != nil {
			warn("the program runs, but is not profiled: " + err.Error())
		}
		if program.IgnoreStderr || unwatched {
			return false
		}
		if stderr, err = stderrtap.Install(listener, lender); err != nil {
			blind("panics and sanitizer reports are not seen; `stackyard ingest` reads them from a log: " + err.Error())
		}
		return stderr != nil
	}
	status, err := tracer.Run(tracer.Config{
		Args:      program.Args,
		Env:       program.environment(),
		Follow:    program.Follow,
		Unwatched: unwatched,
		Gated:     config.Gated,
		Prepare:   prepare,
		Forked: func() {
			if stderr != nil {
				_ = stderr.StartHelper() // Close tells of a failure, if that matters
			}
		},
		Exiting: func(thread procfs.ID, status unix.WaitStatus) {
			listener.Exiting(thread, status.ExitStatus())
			for _, p := range profilers {
				p.Exiting(thread)
			}
		},
		Crashing:  foreground.expectCrash,
		Ended:     listener.Ended,
		Timeout:   program.Timeout,
		TimedOut:  late.read,
		Snapshots: config.snapshotOptions(),
		Warn:      warn,
		Blind:     blind,
		Stopper:   stopper,
		Lender:    lender,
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
	if late.hasHappened {
		late.file(ctx)
	}
	foreground.finish()
	for _, p := range profilers {
		if err == nil {
			p.tell(&config)
		}
	}
	switch {
	case late.hasHappened:
		return Ending{Status: timedOutStatus}, err
	case status.Signaled():
		return Ending{Status: 128 + int(status.Signal()), exit: status}, err
	}
	return Ending{Status: status.ExitStatus()}, err
}

var reportsToStdout = lazy.Regexp(`^[A-Z]+SAN_OPTIONS=(.*[:, ])?log_path=stdout\b`)

// isUnwatched tells the user what cannot be seen here, and reports whether that is all.
func isUnwatched(warn, blind func(message string)) bool {
	if err := procfs.CheckNamespace(); err != nil {
		blind("the program's failures are not seen: " + err.Error())
		return true
	}
	if outer, gated := tracer.Outer(); outer != 0 {
		message := fmt.Sprintf("this runs inside another `stackyard run` (%d), which reports the program's failures by its own flags", outer)
		if gated {
			warn(message)
		} else {
			blind(message)
		}
		return true
	}
	if slices.ContainsFunc(os.Environ(), reportsToStdout().MatchString) {
		blind("the reports that log_path sends to stdout are not seen; leave that option out, or give it a file")
	}
	return false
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
	tracer.ServeAsHelper()
	stderrtap.ServeAsHelper()
	coredir.ServeAsHandler()
}
