package agent

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/services/runner/agent/dedupe"
	"github.com/stackyard/stackyard/services/runner/agent/kmsg"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/textreport/binaries"
)

const (
	kernelPart   = "kernel log"
	kernelPeriod = 100 * time.Millisecond
	reopenPeriod = 2 * time.Second
)

func (a *Agent) followKernel(ctx context.Context, told kmsg.Position) {
	follower, err := kmsg.Open(a.KernelLog, told)
	for ; err != nil; follower, err = kmsg.Open(a.KernelLog, told) {
		a.Status.Set(kernelPart, err)
		if !rest(ctx, reopenPeriod, false) {
			return
		}
	}
	defer follower.Close()
	a.Status.Set(kernelPart, nil)
	for {
		batch, err := follower.Read()
		if err != nil || batch.Position != told {
			a.Status.Set(kernelPart, err)
		}
		if batch.Overrun {
			a.Status.Lose("times that the kernel's log was overwritten before it was read", 1, nil)
		}
		a.Status.Lose("messages that the kernel's rate limit kept out of its log; a fault among them counts only by its core",
			batch.Suppressed, nil)
		for _, d := range batch.Deaths {
			a.takeLogged(d)
		}
		if batch.Position != told {
			a.found <- finding{advance: func(p *positions) { p.Kernel = batch.Position }}
			told = batch.Position
		}
		if !rest(ctx, kernelPeriod, batch.More) {
			return
		}
	}
}

func (a *Agent) takeLogged(d kmsg.Death) {
	process, seen := a.Pods.Find(d.Thread, d.At)
	if cgroup := pods.ParseCgroup(d.Cgroup); d.Cgroup != "" && (cgroup.Container != "" || !seen) {
		process.Cgroup, seen = cgroup, true
	}
	f := finding{occurrence: d.Occurrence, program: d.Program, cgroup: process.Cgroup, sighting: dedupe.Sighting{
		Key: a.key("kernel", a.boot, d.Key), From: d.At, Placed: seen, Process: process.ID, Thread: d.Thread, OwnID: process.OwnID,
		SP: d.StackPointer, Programs: programs(d.Program), Signal: dedupe.SignalOf(d.Occurrence), Traits: traitsOfKernelLine(d.Occurrence),
	}}
	// The kernel names a thread, and cuts its name. A process may have been seen only before its exec.
	if name := filepath.Base(process.Executable); process.Executable != "" && (strings.HasPrefix(name, d.Program) || process.ID != d.Thread) {
		f.program = name
		f.sighting.Programs = programs(d.Program, name)
	}
	f.program = cmp.Or(process.Script, f.program)
	frames := occurrence.FaultingFrames(d.Occurrence)
	if len(frames) == 0 {
		a.hand(f, nil)
		return
	}
	f.sighting.PC = addr.Runtime(frames[0].RuntimeAddress)
	d.Process.Pid = int32(cmp.Or(process.OwnID, d.Thread))
	binder := &binaries.Binder{Written: d.At}
	if file := a.findLogged(d, process, frames[0].Module); file != nil {
		defer file.Root.Close()
		defer file.Close()
		binder.Given = append(binder.Given, file)
	}
	a.hand(f, binder.Bind(d.Report))
}

// searchBudget is how many names of files are looked at for one report.
const searchBudget = 20000

var usualDirs = []string{
	"/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib", "/lib", "/usr/local/bin",
	"/usr/bin", "/bin", "/usr/sbin", "/app", "/",
}

// findLogged opens the file of which the kernel gives only the name, or returns nil. The caller closes it, and its root.
func (a *Agent) findLogged(d kmsg.Death, process pods.Process, name string) *objfile.File {
	if name == "" {
		return nil
	}
	own := a.Pods.Root(process)
	if file := a.Pods.Mapped(process.ID, name); file != nil {
		file.Root = own.Clone()
		return file
	}
	// Only a segfault's line has the code, which proves a file wherever it is. Else it must lie in the process's own root.
	hasCode := d.Mapping != nil && len(d.Mapping.Code) > 0
	open := func(root *objfile.Root, path string) *objfile.File {
		file := openOlder(root, path, d.At)
		if file != nil && hasCode && !binaries.HasKernelsCode(file, d.Report) {
			file.Close()
			return nil
		} else if file != nil {
			file.Root = root.Clone()
		}
		return file
	}
	roots := func(yield func(*objfile.Root) bool) {
		if yield(own) && hasCode {
			a.Pods.AllRoots()(yield)
		}
	}
	programDir := filepath.Dir(process.Executable)
	for root := range roots {
		for _, dir := range append([]string{programDir, programDir + "/../lib"}, usualDirs...) {
			if file := open(root, filepath.Join(dir, name)); file != nil {
				return file
			}
		}
	}
	budget := 4 * searchBudget
	for root := range roots {
		share := min(budget, searchBudget)
		budget -= share
		for path := range root.Walk(&share) {
			if filepath.Base(path) == name {
				if file := open(root, path); file != nil {
					return file
				}
			}
		}
		budget += share
	}
	return nil
}

// openOlder returns nil unless the file was there at some time.
func openOlder(root *objfile.Root, path string, at time.Time) *objfile.File {
	f, err := objfile.OpenIn(root, path)
	if err != nil {
		return nil
	}
	if info, err := f.Stat(); err != nil || info.ModTime().After(at) {
		f.Close()
		return nil
	}
	return f
}
