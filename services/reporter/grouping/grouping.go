// Package grouping decides which occurrences are the same bug.
//
// The key is the service, a coarse class, and the first function that is
// neither runtime code nor a fatal helper. It holds no line, caller or
// address, so it survives edits, compilers and optimisation levels.
package grouping

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// Version must grow whenever a change here gives some stack another key. A
	// reporter then links the new keys to the issues that it has.
	Version = 1

	// idLength gives 64 bits, so that a million issues collide once in 30 million fleets.
	idLength = 16
	maxLabel = 1024
)

// Filing says where an occurrence belongs.
type Filing struct {
	// Issue has no counts.
	Issue *events.Issue
	// Site is the culprit's line, and for a race the pair of them.
	Site    string
	Callers []string
	// StacklessID is the ID that the same report has where its stack is not printed, or "".
	StacklessID string
}

// File groups an occurrence. It marks its runtime frames and its culprits, and
// sharpens its cause where the names tell more than the runner knew. helpers
// are the patterns of the functions that the user does not want blamed.
func File(o *events.Occurrence, helpers []string) Filing {
	stacks := mark(o, helpers)
	stacks[0] = sharpenCause(o, stacks[0])
	class := classOf(o, stacks[0])
	var parties []party
	for _, frames := range stacks {
		parties = append(parties, newParty(blame(o, class, frames), frames))
	}
	if o.GetKind() == events.Kind_KIND_RACE && len(o.GetStacks()) > 1 && o.GetStacks()[1].GetAccess().GetSameWave() {
		parties[1] = parties[0]
	}
	// A against B is B against A.
	parties = slices.DeleteFunc(parties, func(p party) bool { return len(p.key) == 0 })
	slices.SortFunc(parties, func(a, b party) int { return cmp.Or(slices.Compare(a.key, b.key), cmp.Compare(a.site, b.site)) })

	issue := &events.Issue{Service: o.GetOrigin().GetService(), Kind: o.GetKind(), State: events.State_STATE_OPEN, RuleVersion: Version}
	id := func(parts ...string) string {
		return wire.Digest(append([]string{issue.Service, issue.Kind.Token(), class}, parts...)...)[:idLength]
	}
	filing := Filing{Issue: issue}
	if site := printedSite(o); site != "" && len(parties) == 0 {
		parties = []party{{key: []string{site}, culprit: site, site: site}}
	} else if site != "" && !runtimeSource.MatchString(o.GetPrintedSite().GetFile()) {
		filing.StacklessID = id(site)
	}
	if program := o.GetProcess().GetExecutable(); program != "" && len(parties) == 0 {
		parties = []party{{key: []string{filepath.Base(program)}, culprit: render.Clip(filepath.Base(program), maxLabel)}}
	}
	var key, culprits, sites []string
	for _, p := range parties {
		key, culprits, sites = append(key, p.key...), append(culprits, p.culprit), append(sites, p.site)
		issue.Provisional, issue.Culprit = issue.Provisional || p.unnamed, cmp.Or(issue.Culprit, p.culprit)
		if p.caller != "" && !slices.Contains(filing.Callers, p.caller) {
			filing.Callers = append(filing.Callers, p.caller)
		}
	}
	issue.Id, issue.Title, filing.Site = id(key...), render.Title(o, culprits...), strings.Join(sites, " and ")
	return filing
}

// party is one stack's share in a key. A race has two.
type party struct {
	key                   []string
	culprit, site, caller string
	unnamed               bool
}

func newParty(blamed, frames []frame) (p party) {
	if len(blamed) == 0 {
		return p
	}
	for _, f := range blamed {
		p.key, p.unnamed = append(p.key, f.key()), p.unnamed || f.name == ""
	}
	culprit := blamed[0]
	culprit.Culprit, p.culprit, p.site = true, culprit.label(), culprit.site()
	for _, f := range frames[slices.Index(frames, culprit):] {
		if !f.GetRuntime() && !slices.Contains(p.key, f.key()) {
			p.caller = f.label()
			break
		}
	}
	return p
}

// printedSite keeps as much of the path as is the same in every checkout.
func printedSite(o *events.Occurrence) string {
	site := o.GetPrintedSite()
	if site.GetFile() == "" {
		return ""
	}
	parts, kept := strings.Split(filepath.Clean(site.GetFile()), "/"), 1
	if strings.HasSuffix(site.GetFile(), ".rs") {
		kept = 3 // every crate has a src/lib.rs
	}
	return render.Clip(fmt.Sprintf("%s:%d", filepath.Join(parts[max(0, len(parts)-kept):]...), site.GetLine()), maxLabel)
}

// Classes that have rules of their own.
const (
	memoryClass = "memory"
	abortClass  = "abort"
)

func classOf(o *events.Occurrence, frames []frame) string {
	switch {
	case o.GetKind() == events.Kind_KIND_RACE:
		return "race"
	case o.GetKind() == events.Kind_KIND_SANITIZER:
		return o.GetFinding()
	case o.GetSource() == events.Source_SOURCE_SNIPPET:
		return signals.Name(o.GetSignal().GetNumber())
	case o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW:
		return "stack overflow"
	case o.GetCause() == events.Cause_CAUSE_OUT_OF_MEMORY:
		return "out of memory"
	}
	switch runtime := leadingRuntime(frames); syscall.Signal(o.GetSignal().GetNumber()) {
	case syscall.SIGSEGV, syscall.SIGBUS:
		return memoryClass
	case syscall.SIGABRT, syscall.SIGILL, syscall.SIGTRAP:
		// A core shows only the abort with which Go ends a panic, and not the fault that began it.
		if anyNamed(runtime, goFault) {
			return memoryClass
		}
		// One check aborts in a debug build and traps in a release build.
		return abortClass
	case 0:
		switch {
		case o.GetCause() == events.Cause_CAUSE_STILL_RUNNING:
			return "running"
		case o.GetCause() != events.Cause_CAUSE_UNSPECIFIED, anyNamed(runtime, abortCall), wire.IsMerelyPrinted(o):
			return abortClass
		}
		return memoryClass // what a handler's dump that names no signal nearly always is
	default:
		return signals.Name(o.GetSignal().GetNumber())
	}
}

// blame returns the frames that make the key, the culprit first.
func blame(o *events.Occurrence, class string, frames []frame) []frame {
	own := slices.DeleteFunc(slices.Clone(frames), func(f frame) bool { return f.GetRuntime() })
	if o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW {
		if cycle := recurring(own); len(cycle) > 0 {
			return cycle
		}
		if cycle := recurring(frames); len(cycle) > 0 {
			return cycle
		}
	}
	if len(own) == 0 {
		// All system code, as in a library's own thread. Lumping these together helps nobody.
		i := slices.IndexFunc(frames, func(f frame) bool { return !isAbortMachinery(f) })
		if i < 0 {
			return nil // the stack ends before whoever aborted
		}
		return frames[i:][:1]
	}
	// Of a static program's dump, nothing tells which addresses are the handler's.
	if o.GetStacks()[0].GetSelfPrinted() && !slices.ContainsFunc(own, func(f frame) bool { return f.GetModule() != "" || f.name != "" }) {
		return own
	}
	if class == abortClass {
		return pastHelpers(o, own)
	}
	return own[:1]
}

// recurring returns a frame of each function that recurs, sorted by name. Only
// the inner half counts, and only what recurs about as often as the rest, so
// that neither the way in nor the call that met the guard page has a say.
func recurring(frames []frame) []frame {
	counts, calls, most := map[string]int{}, map[string]frame{}, 0
	for _, f := range frames[:(len(frames)+1)/2] {
		key := f.key()
		// The second frame is a call that recurs. The first may be the fault itself.
		if counts[key]++; counts[key] == 2 {
			calls[key] = f
		}
		most = max(most, counts[key])
	}
	var cycle []frame
	for _, key := range slices.Sorted(maps.Keys(calls)) {
		if counts[key] > most/8 {
			cycle = append(cycle, calls[key])
		}
	}
	// The first is the culprit, so it should have a name if any has.
	slices.SortStableFunc(cycle, func(a, b frame) int { return min(len(b.name), 1) - min(len(a.name), 1) })
	return cycle
}
