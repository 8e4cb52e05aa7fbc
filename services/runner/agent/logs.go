package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent/dedupe"
	"github.com/stackyard/stackyard/services/runner/agent/podlog"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/textreport"
	"github.com/stackyard/stackyard/services/runner/textreport/binaries"
)

const (
	logPeriod = 250 * time.Millisecond
	// maxWords keeps the ledger small.
	maxWords = 1024
)

func (a *Agent) followLogs(ctx context.Context, told podlog.Positions) {
	follower := podlog.New(podlog.Config{Dir: a.PodLogs, HostRoot: a.HostRoot, Found: a.takePrinted, Gap: func(name pods.Name) {
		a.Status.Lose("log files that were removed before they were read to their end", 1,
			fmt.Errorf("of %s in %s/%s", name.Container, name.Namespace, name.Pod))
	}}, told)
	tell := func() {
		if latest := follower.Positions(); !maps.Equal(latest, told) {
			a.found <- finding{advance: func(p *positions) { p.Logs = latest }}
			told = latest
		}
	}
	defer tell()
	for toldAt := (time.Time{}); ; {
		more, err := follower.Round(ctx)
		if errors.Is(err, fs.ErrNotExist) && !a.expectsPods && len(told) == 0 {
			err = nil // it is no node of Kubernetes
		}
		a.Status.Set("logs", err)
		if time.Since(toldAt) > logPeriod {
			tell()
			toldAt = time.Now()
			a.checkLinks(len(told) > 0)
		}
		if !rest(ctx, logPeriod, more) {
			return
		}
	}
}

func (a *Agent) checkLinks(needed bool) {
	var problem error
	dirs := pods.LinkDirs(a.HostRoot, a.PodLogs)
	if needed && !slices.ContainsFunc(dirs, func(dir string) bool { _, err := os.Stat(dir); return err == nil }) {
		problem = fmt.Errorf("without the kubelet's links in %s, a core or a sample may have its pod but not its container", dirs[0])
	}
	a.Status.Set("containers", problem)
}

func (a *Agent) takePrinted(name pods.Name, r *textreport.Report) {
	// A container may well print the kernel's log, but those are not its failures.
	if r.Source == events.Source_SOURCE_KERNEL_LOG || a.wasSurvived(r, func() []pods.Process { return a.Pods.ScriptsOf(name, r.First) }) {
		return
	}
	f := a.printedFinding(name, a.key("log", fmt.Sprint(name.Run(), r.Place, r.Nth)), r)
	root, paths := a.Pods.RootOf(name)
	binder := &binaries.Binder{Written: r.Last, Root: root}
	defer binder.Close()
	if root != objfile.NoRoot {
		binder.Dir = filepath.Dir(cmp.Or(append(paths, "/")...))
	}
	binder.Programs = func(yield func(*objfile.File) bool) {
		if filepath.IsAbs(r.Process.Executable) {
			paths = append(paths, r.Process.Executable)
		}
		for f := range openPrograms(root, paths, cmp.Or(r.Last, time.Now())) {
			if !yield(f) {
				return
			}
		}
		// A program that dies at once is never seen to run.
		if binaries.NamesItsProgram(r) {
			openPrograms(root, largePrograms(root), cmp.Or(r.Last, time.Now()))(yield)
		}
	}
	a.hand(f, binder.Bind(r))
}

// maxShutdown is how long Python may take from its last traceback to its end.
const maxShutdown = 3 * time.Second

// wasSurvived reports whether a report is a traceback that was only logged. writers returns the processes that may have printed it.
func (a *Agent) wasSurvived(r *textreport.Report, writers func() []pods.Process) bool {
	if !r.IsTraceback() {
		return false
	}
	known := writers()
	if len(known) == 0 {
		return r.Survived
	}
	for deadline := time.Now().Add(min(maxShutdown, maxShutdown-time.Since(r.First))); ; time.Sleep(logPeriod) {
		if slices.ContainsFunc(known, a.Pods.HasEnded) {
			return r.Survived
		} else if time.Now().After(deadline) {
			return true
		}
	}
}

// largePrograms returns the paths of the files in a root that may be programs in Go or Rust.
func largePrograms(root *objfile.Root) (paths []string) {
	const minSize, most = 200 << 10, 64
	budget := searchBudget
	for path := range root.Walk(&budget) {
		if filepath.Ext(path) != "" && strings.Contains(path, "/lib") {
			continue
		}
		if f, err := root.Open(path); err == nil {
			if info, err := f.Stat(); err == nil && info.Mode()&0o111 != 0 && info.Size() >= minSize {
				paths = append(paths, path)
			}
			f.Close()
		}
		if len(paths) == most {
			break
		}
	}
	return paths
}

func (a *Agent) printedFinding(name pods.Name, key dedupe.Key, r *textreport.Report) finding {
	words := a.Scrubber.Text(r.Message)
	f := finding{occurrence: r.Occurrence, program: r.Program, survived: r.Role == textreport.Finding, sighting: dedupe.Sighting{
		Key:  key,
		From: r.First, Until: r.Last, Placed: true, Container: name, OwnID: procfs.ID(r.Process.Pid), Programs: programs(r.Program),
		Traits: traitsOfReport(r),
	}, words: &events.Occurrence{Message: strings.ToValidUTF8(words[:min(len(words), maxWords)], "")}}
	if r.Role == textreport.Ending || r.IsTraceback() {
		f.sighting.Signal = dedupe.Abort
	}
	if r.Role == textreport.Ending {
		f.words.Kind, f.words.Cause, f.words.Tool, f.words.Finding, f.words.PrintedSite = r.Kind, r.Cause, r.Tool, r.Finding, r.PrintedSite
	}
	return f
}
