package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/stackyard/stackyard/internal/gate"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner"
)

// failures shows what `run` or `ingest` finds, each issue once however often it comes, and keeps the gate.
type failures struct {
	origin    *events.Origin
	failOnNew bool
	knownPath string

	out   *os.File
	json  bool
	known gate.Known
	// shown is by issue ID, and order lists the same.
	shown map[string]*shownIssue
	order []*shownIssue
	// shownRaw holds the fingerprints of those that were not counted.
	shownRaw               map[string]bool
	counted, countedBefore int
	writeErr               error
}

type shownIssue struct {
	*events.Issue
	// change and verdict are those of any of its occurrences, which may overtake one another.
	change, verdict events.Change
	repeated        bool
}

func newFailures(flags *pflag.FlagSet, out *os.File) *failures {
	f := &failures{origin: originFlags(flags, "file failures under"), out: out, shown: map[string]*shownIssue{}, shownRaw: map[string]bool{}}
	flags.BoolVar(&f.failOnNew, "fail-on-new", false, "exit with 3, not 0, if an issue is new or has regressed")
	flags.StringVar(&f.knownPath, "known", "", "for --fail-on-new, the `file` of known issues, saved from \"issues list --json\" (default: those in the data directory)")
	return f
}

func (f *failures) config(o *options) (config runner.Config, err error) {
	if f.json = o.json; f.knownPath != "" {
		if !f.failOnNew {
			return config, usageError("--known needs --fail-on-new")
		}
		if f.known, err = gate.ReadKnown(f.knownPath); err != nil {
			return config, fmt.Errorf("--known: %w", err)
		}
	}
	s, err := o.site()
	if err != nil {
		return config, err
	}
	return runner.Config{Origin: f.origin, Site: s, Log: s.Log, Counted: f.showCounted, Uncounted: f.showUncounted, Sampled: o.showSampled, Branched: o.showBranches}, nil
}

func (f *failures) print(text string) {
	if _, err := fmt.Fprint(f.out, text); err != nil {
		f.writeErr = err
	}
}

func (f *failures) showCounted(receipt *wire.Receipt, before bool) {
	if f.counted++; before {
		f.countedBefore, receipt.Change = f.countedBefore+1, events.Change_CHANGE_UPDATED
	}
	issue, change := receipt.GetIssue(), receipt.GetChange()
	shown, again := f.shown[issue.GetId()]
	if !again {
		shown = &shownIssue{}
		f.shown[issue.GetId()], f.order = shown, append(f.order, shown)
	}
	switch {
	case f.json && !before:
		if err := writeJSON(f.out, &events.Report{
			Id: issue.GetLatest().GetId(), Kind: issue.GetKind(), Service: issue.GetService(), Change: change, Issue: issue,
			Text: render.Style{}.Issue(issue, change), Time: issue.GetLatest().GetTime(),
		}); err != nil {
			f.writeErr = err
		}
	case !f.json && !again && !before:
		if len(f.order) > 1 {
			f.print("\n")
		}
		f.print(styleFor(f.out).Issue(issue, change))
	}
	if change != events.Change_CHANGE_UPDATED {
		shown.change = change
	}
	shown.verdict, shown.repeated = max(shown.verdict, f.known.Verdict(receipt)), again || before || issue.GetLatest().GetCount() > 1
	shown.Issue, issue.Latest = issue, nil
}

func (f *failures) showUncounted(o *events.Occurrence) {
	key := wire.Fingerprint(o)
	if f.json {
		f.writeErr = errors.Join(f.writeErr, writeJSON(f.out, o))
	} else if !f.shownRaw[key] {
		f.print(styleFor(f.out).Occurrence(o))
	}
	f.shownRaw[key] = true
}

func (f *failures) summarize() {
	for _, shown := range f.order {
		if shown.repeated && !f.json {
			f.print(styleFor(f.out).Summary(shown.Issue, shown.change))
		}
	}
	if f.countedBefore == f.counted && f.counted > 0 {
		say("this was ingested before, and is counted already")
	} else if f.countedBefore > 0 {
		say("%d of %s were ingested before, and are counted already", f.countedBefore, render.Count(f.counted, "report"))
	}
}

// verdict returns how a command ends that would otherwise exit with 0.
func (f *failures) verdict() error {
	if !f.failOnNew {
		return nil
	}
	var reasons []error
	for _, shown := range f.order {
		if shown.verdict != events.Change_CHANGE_UNSPECIFIED {
			reasons = append(reasons, fmt.Errorf("  %s %s: %s", shown.verdict.Token(), shown.GetId(), render.Clip(shown.GetTitle(), 200)))
		}
	}
	switch {
	case len(reasons) > 0:
		return exitError{fmt.Errorf("--fail-on-new fails for %s:\n%w", render.Count(len(reasons), "issue"), errors.Join(reasons...)), exitNewIssue}
	case len(f.shownRaw) > 0:
		return errors.New("--fail-on-new cannot tell whether a failure is new, as it is not known to be counted")
	}
	return nil
}
