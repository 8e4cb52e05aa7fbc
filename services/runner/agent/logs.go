package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/bind"
	"github.com/stackyard/stackyard/services/runner/deaths"
	"github.com/stackyard/stackyard/services/runner/logs"
	"github.com/stackyard/stackyard/services/runner/podlog"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/procfs"
)

const (
	logPeriod = 250 * time.Millisecond
	// maxWords keeps the ledger small.
	maxWords = 1024
)

func (a *Agent) followLogs(ctx context.Context, told podlog.Positions) {
	follower := podlog.New(podlog.Config{Dir: a.PodLogs, HostRoot: a.HostRoot, Found: a.takePrinted, Gap: func(name pods.Name) {
		a.Status.Lose("log files that were removed before they were read to their end", 1, fmt.Errorf("of %s in %s/%s", name.Container, name.Namespace, name.Pod))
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
		if a.Status.Set("logs", err); time.Since(toldAt) > logPeriod {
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
	if _, err := os.Stat(pods.LinksBeside(a.PodLogs)); err != nil && needed {
		problem = fmt.Errorf("without the kubelet's links, a core or a sample has its pod but not its container: %w", err)
	}
	a.Status.Set("containers", problem)
}

func (a *Agent) takePrinted(name pods.Name, r *logs.Report) {
	// A container may well print the kernel's log, but those are not its failures.
	if r.Source == events.Source_SOURCE_KERNEL_LOG {
		return
	}
	f := finding{occurrence: r.Occurrence, program: r.Program, survived: r.Role == logs.Finding, sighting: deaths.Sighting{
		Key:  a.key("log", fmt.Sprint(name, r.Place, r.Nth)),
		From: r.First, Until: r.Last, Placed: true, Container: name, OwnID: procfs.ID(r.Process.Pid), Programs: programs(r.Program),
	}, words: &events.Occurrence{Message: strings.ToValidUTF8(r.Message[:min(len(r.Message), maxWords)], "")}}
	if r.Role == logs.Ending {
		f.sighting.Signal = deaths.Abort
		f.words.Kind, f.words.Cause, f.words.Tool, f.words.Finding, f.words.PrintedSite = r.Kind, r.Cause, r.Tool, r.Finding, r.PrintedSite
	}
	binder := &bind.Binder{Written: r.Last}
	binder.Root, binder.Dir = a.Pods.RootOf(name)
	defer binder.Close()
	a.hand(f, binder.Bind(r))
}
