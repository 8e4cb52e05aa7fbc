package agent

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/services/runner/bind"
	"github.com/stackyard/stackyard/services/runner/deaths"
	"github.com/stackyard/stackyard/services/runner/kmsg"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/pods"
)

const (
	kernelPart   = "kernel log"
	kernelPeriod = 100 * time.Millisecond
	reopenPeriod = 2 * time.Second
)

func (a *Agent) followKernel(ctx context.Context, told kmsg.Position) {
	follower, err := kmsg.Open(a.KernelLog, told)
	for ; err != nil; follower, err = kmsg.Open(a.KernelLog, told) {
		if a.Status.Set(kernelPart, err); !rest(ctx, reopenPeriod, false) {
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
	f := finding{occurrence: d.Occurrence, program: d.Program, cgroup: process.Cgroup, sighting: deaths.Sighting{
		Key: a.key("kernel", a.boot, d.Key), From: d.At, Placed: seen, Process: process.ID, Thread: d.Thread, OwnID: process.OwnID,
		SP: d.StackPointer, Programs: programs(d.Program), Signal: deaths.SignalOf(d.Occurrence),
	}}
	// The kernel names a thread, and cuts its name. A process may have been seen only before its exec.
	if name := filepath.Base(process.Executable); process.Executable != "" && (strings.HasPrefix(name, d.Program) || process.ID != d.Thread) {
		f.program, f.sighting.Programs = name, programs(d.Program, name)
	}
	frames := wire.FaultingFrames(d.Occurrence)
	if len(frames) == 0 {
		a.hand(f, nil)
		return
	}
	f.sighting.PC, d.Process.Pid = addr.Runtime(frames[0].RuntimeAddress), int32(cmp.Or(process.OwnID, d.Thread))
	binder := &bind.Binder{Root: a.Pods.Root(process), Written: d.At}
	defer binder.Close()
	if module := frames[0].Module; module == filepath.Base(process.Executable) {
		if program := openOlder(binder.Root, process.Executable, d.At); program != nil {
			defer program.Close()
			binder.Given = append(binder.Given, program)
		}
	} else if module != "" && !process.OnHost {
		binder.Dir = dirWith(binder.Root, module, filepath.Dir(process.Executable))
	}
	a.hand(f, binder.Bind(d.Report))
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

var usualDirs = []string{"/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib", "/lib", "/usr/local/bin", "/usr/bin", "/bin"}

// dirWith finds a file of which the kernel gives only the name, or returns "". The binder then checks its code.
func dirWith(root *objfile.Root, name, first string) string {
	for _, dir := range append([]string{first}, usualDirs...) {
		if _, err := root.Resolve(filepath.Join(dir, name)); err == nil {
			return dir
		}
	}
	return ""
}
