package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/fileio/input"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent/coredir"
	"github.com/stackyard/stackyard/services/runner/agent/dedupe"
	"github.com/stackyard/stackyard/services/runner/capture/corefile"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
	"github.com/stackyard/stackyard/services/runner/pods"
)

const corePeriod = 400 * time.Millisecond

var errUnfinished = errors.New("the core is still being written")

func (a *Agent) watchCores(ctx context.Context, done coredir.Done) {
	watcher := &coredir.Watcher{Boot: a.boot, Done: maps.Clone(done)}
	for going := true; going; going = rest(ctx, corePeriod, false) {
		dirs, pattern := a.coreDirs()
		var failure error
		for f, err := range watcher.Look(dirs, pattern) {
			if err != nil {
				failure = cmp.Or(failure, err)
				continue
			}
			switch err := a.attempt(f.Path, func() error { return a.readCore(ctx, f) }); {
			case ctx.Err() != nil:
				return
			case err != nil && !f.Settled && !a.owns(f) && !errors.Is(err, errDeadly):
				watcher.Postpone(f)
				continue
			case err != nil:
				a.Status.Lose("cores that could not be read", 1, fmt.Errorf("%s: %w", f.Path, err))
			}
			watcher.Finish(f)
			if a.owns(f) {
				a.found <- finding{advance: func(*positions) { _ = os.Remove(f.Path) }} // or the handler's bound holds
			}
		}
		a.Status.Set("cores", failure)
		if !a.isSecond {
			a.Status.Lose("cores that the handler had no room for", coredir.Dropped(a.HostRoot), nil)
		}
		if !maps.Equal(done, watcher.Done) {
			latest := maps.Clone(watcher.Done)
			a.found <- finding{advance: func(p *positions) { p.Cores = latest }}
			done = latest
		}
	}
}

func (a *Agent) owns(f *coredir.File) bool {
	return !a.isSecond && filepath.Dir(f.Path) == coredir.OwnDir(a.HostRoot)
}

// coreDirs returns those to watch, and tells what keeps cores from them. The pattern may change at any time.
func (a *Agent) coreDirs() ([]string, coredir.Pattern) {
	pattern, err := coredir.ReadPattern(a.HostRoot)
	dirs := slices.Clone(a.CoreDirs)
	var missing, inPods error
	for _, dir := range dirs {
		_, err := os.Stat(dir)
		missing = cmp.Or(missing, err)
	}
	if len(dirs) == 0 {
		dirs = pattern.DefaultDirs(a.HostRoot)
	}
	dirs = append(dirs, coredir.OwnDir(a.HostRoot))
	if err == nil {
		err = pattern.Problem(a.HostRoot, dirs)
	}
	if _, noPods := os.Stat(a.PodLogs); err == nil && noPods == nil && pattern.IsFile() {
		inPods = fmt.Errorf("core_pattern is a path, which the kernel follows within each container, "+
			"so only pods that mount the node's %s leave cores", filepath.Dir(string(pattern)))
	}
	a.Status.Set("--core-dir", missing)
	a.Status.Set("cores of pods", inPods)
	a.Status.setCores(err)
	return dirs, pattern
}

// readCore passes over a file that is no core.
func (a *Agent) readCore(ctx context.Context, f *coredir.File) error {
	content, err := input.Open(objfile.PathOf(f.File))
	if err != nil {
		return err
	}
	defer content.Close()
	if !corefile.Is(content.Head) {
		return nil
	}
	var process pods.Process
	var seen, isDoubtful bool
	var borrowed []*objfile.Root
	defer func() {
		for _, root := range borrowed {
			root.Close()
		}
	}()
	dump, err := corefile.Read(corefile.Input{
		File:         content.Plain,
		Stream:       stoppable{ctx, content},
		TempDir:      a.Dir,
		KeepsReserve: true,
		Options:      snapshot.Options{Variables: a.Variables, Scrubber: a.Scrubber},
		RootOf: func(id corefile.Identity) *objfile.Root {
			process, seen = a.processOf(f, id)
			if !process.OnHost || id.Exec != 0 && process.Exec == id.Exec {
				return a.Pods.Root(process)
			}
			// It names a process of the host that ran another program. Pods may write to any directory but these.
			isDoubtful = !a.owns(f) && filepath.Dir(f.Path) != coredir.SystemdDir(a.HostRoot)
			return objfile.NoRoot
		},
		Elsewhere: func(path string, isSame func(*os.File) bool) *objfile.Root {
			if isDoubtful {
				return nil
			}
			root := a.findByBuildID(path, isSame)
			borrowed = append(borrowed, root)
			return root
		},
	})
	if err != nil {
		return err
	}
	defer dump.Close()
	if ctx.Err() != nil || dump.CutShort && !f.Settled && !a.owns(f) {
		return errUnfinished
	}
	o, name := dump.Occurrence, a.Pods.Name(process.Cgroup)
	if place, logged := a.dumpPlaces.Get(f.NamedID); logged && !seen && place.at.Sub(f.At).Abs() < time.Minute {
		process.ID, process.Cgroup, name, seen = f.NamedID, place.cgroup, place.name, true
	}
	a.hand(finding{
		occurrence: o, program: cmp.Or(process.Script, dump.Script, dump.Program),
		cgroup: process.Cgroup, survived: o.Process.ExitSignal == 0,
		sighting: dedupe.Sighting{
			Key:          a.key("core", dump.Key, fmt.Sprint(o.Process.Pid)),
			From:         f.At,
			Placed:       seen,
			Container:    name,
			Process:      process.ID,
			Thread:       f.Thread,
			OwnID:        procfs.ID(o.Process.Pid),
			PC:           addr.Runtime(o.Registers["rip"]),
			SP:           addr.Runtime(o.Registers["rsp"]),
			Programs:     programs(dump.Program, o.Process.Executable),
			Signal:       dedupe.SignalOf(o),
			Exit:         syscall.Signal(o.Process.ExitSignal),
			KilledItself: o.Cause == events.Cause_CAUSE_RAISED_SIGNAL && o.Signal.GetCode() == signals.SIUser,
			Traits:       traitsOfCore(dump),
		},
	}, dump.Uploads())
	return nil
}

// findByBuildID offers each file of the node that may have had a path, until isSame takes one.
// It returns a copy of that one's root, or nil.
func (a *Agent) findByBuildID(path string, isSame func(*os.File) bool) *objfile.Root {
	for root := range a.Pods.AllRoots() {
		if handle, err := root.Open(path); err == nil && isSame(handle) {
			return root.Clone()
		}
	}
	found := false
	for _, handle := range a.Pods.Held(path) {
		if found {
			handle.Close()
		} else {
			found = isSame(handle)
		}
	}
	return nil
}

// processOf goes by the ID in the file's name, and else by the start of the program that the core shows.
func (a *Agent) processOf(f *coredir.File, id corefile.Identity) (p pods.Process, seen bool) {
	if f.EarlierBoot {
		return p, false
	}
	if p, seen = a.Pods.Find(f.Thread, f.At); seen && p.OwnID == id.OwnPID {
		return p, true
	}
	return a.Pods.FindExec(id.Exec, id.OwnPID, f.At)
}

// stoppable keeps a huge compressed core from holding up the agent's end.
type stoppable struct {
	ctx context.Context
	io.Reader
}

func (s stoppable) Read(into []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.Reader.Read(into)
}
