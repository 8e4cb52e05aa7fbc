package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/grouping"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/live"
)

const (
	// timedOutStatus is that of timeout(1).
	timedOutStatus = 124
	// maxDumpedProcesses bounds the dump of a process tree.
	maxDumpedProcesses = 256
)

// overrun is what becomes of a program that has outlasted its time-out.
type overrun struct {
	*foreground
	limit time.Duration
	// program names the service.
	program     string
	hasHappened bool
	dumps       []dump
}

// read is called while the processes still run, each after its parent.
func (v *overrun) read(processes []procfs.ID) {
	v.Log.Warn(fmt.Sprintf("the program still runs after %v, and is ended", v.limit))
	if len(processes) > maxDumpedProcesses {
		v.Log.Warn(fmt.Sprintf("of its %d processes, the first %d are dumped", len(processes), maxDumpedProcesses))
	}
	for _, id := range processes[:min(len(processes), maxDumpedProcesses)] {
		d, err := v.takeDump(id, nil, v.program)
		if err == nil {
			v.dumps = append(v.dumps, d)
		} else if !errors.Is(err, live.ErrGone) {
			v.Log.Warn(fmt.Sprintf("process %d is not dumped", id), "error", err)
		}
	}
	v.hasHappened = true
}

// file shows the processes, and files each deadlock or else one hang.
func (v *overrun) file(ctx context.Context) {
	hangs := slices.DeleteFunc(slices.Clone(v.dumps), func(d dump) bool { return !d.isDeadlocked() })
	if len(hangs) == 0 {
		hangs = append(hangs, dump{Occurrence: v.blame()})
	}
	// The report shows those threads anyway.
	if len(v.dumps) > 1 || len(hangs[0].GetStacks()) > len(occurrence.KeyStacks(hangs[0].Occurrence)) {
		v.showDumps(ctx, v.dumps)
	}
	for _, d := range hangs {
		v.take(d.Occurrence)
	}
}

// blame takes the thread that is likeliest to be why the program does not end. Among equals that is the first
// thread, of the process that was started last: a script waits for its latest command, and not for the servers before it.
func (v *overrun) blame() *events.Occurrence {
	var blamed dump
	best := live.AwaitingProcess
	for _, d := range v.dumps {
		activity, isThread := d.activity[d.likeliest().GetThread().GetId()]
		if !isThread {
			activity = d.goActivity()
		}
		if activity >= best {
			blamed, best = d, activity
		}
	}
	o := proto.CloneOf(blamed.Occurrence)
	if o == nil {
		o = unreadHang()
		v.complete(o, v.program)
	} else {
		i := slices.Index(blamed.GetStacks(), blamed.likeliest())
		o.Stacks = slices.Concat(o.Stacks[i:i+1], o.Stacks[:i], o.Stacks[i+1:])
	}
	o.Kind, o.Cause = events.Kind_KIND_HANG, events.Cause_CAUSE_TIMED_OUT
	o.Message = fmt.Sprintf("still running after %v", v.limit)
	return o
}

func unreadHang() *events.Occurrence {
	return &events.Occurrence{
		Id: rand.Text(), Time: timestamppb.Now(), Source: events.Source_SOURCE_PROCESS, Count: 1,
		Diagnostics: []string{"there is no stack, as none of its processes could be read"},
	}
}

// likeliest follows a thread that waits for another to that one.
func (d dump) likeliest() *events.Stack {
	stacks := d.GetStacks()
	running := slices.IndexFunc(stacks, func(s *events.Stack) bool { return d.activity[s.GetThread().GetId()] == live.Running })
	// Go's threads only wait for goroutines to run.
	first := slices.IndexFunc(stacks, func(s *events.Stack) bool { return s.GetThread().GetLabel() == "goroutine 1" })
	if first >= 0 && running < 0 {
		return stacks[first]
	}
	s := awaitedBy(stacks[max(0, running)], stacks)
	if running < 0 && (joinsInLanguage(s) || isEndingJava(s)) {
		s = awaitedBy(youngestInLanguage(stacks), stacks)
	}
	return s
}

// awaitedBy returns the last thread in a chain of waits.
func awaitedBy(s *events.Stack, stacks []*events.Stack) *events.Stack {
	for hops := 0; hops < len(stacks) && s.GetBlocker() != nil; hops++ {
		i := slices.IndexFunc(stacks, func(other *events.Stack) bool { return other.GetThread().GetId() == s.GetBlocker().GetHolder() })
		if i < 0 {
			break
		}
		s = stacks[i]
	}
	return s
}

// goActivity is that of a Go program of which no thread runs. One such as `go test` has a thread that waits for its child.
func (d dump) goActivity() live.Activity { return slices.Min(slices.Collect(maps.Values(d.activity))) }

// joinsInLanguage reports whether a thread waits for another's end in Python or Java, which do not say for whose.
func joinsInLanguage(s *events.Stack) bool {
	return slices.ContainsFunc(s.GetFrames(), func(f *events.Frame) bool {
		isPythons := filepath.Base(f.GetFile()) == "threading.py" && (f.GetFunction() == "join" || f.GetFunction() == "_shutdown")
		return isPythons || strings.HasSuffix(f.GetFunction(), "lang.Thread.join")
	})
}

// isEndingJava reports whether a thread is the one whose main method has returned. The JVM then waits there for the other threads.
func isEndingJava(s *events.Stack) bool {
	isInJVM := slices.ContainsFunc(s.GetFrames(), func(f *events.Frame) bool { return f.GetModule() == "libjvm.so" })
	return isInJVM && !slices.ContainsFunc(s.GetFrames(), func(f *events.Frame) bool { return f.GetLanguage() != "" })
}

// youngestInLanguage returns the last thread that runs the program's own code in a language, or else the first of all.
func youngestInLanguage(stacks []*events.Stack) *events.Stack {
	for _, s := range slices.Backward(stacks) {
		if slices.ContainsFunc(s.GetFrames(), func(f *events.Frame) bool { return f.GetLanguage() != "" && !grouping.IsRuntime(f) }) {
			return s
		}
	}
	return stacks[0]
}
