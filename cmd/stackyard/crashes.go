package main

import (
	"fmt"
	"os"

	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// crashPrinter shows each issue once, however often a program's children run
// into it. A failure to write to stderr has nowhere to be told.
type crashPrinter struct {
	json  bool
	style render.Style
	// shown is by issue ID, and order lists the same.
	shown map[string]*shownIssue
	order []*shownIssue
	// shownRaw holds the fingerprints of uncounted crashes.
	shownRaw map[string]bool
}

type shownIssue struct {
	*events.Issue
	// Crashes may overtake one another, so any of them may be the one that opened the issue.
	isNew, repeated bool
}

func newCrashPrinter(json bool) *crashPrinter {
	return &crashPrinter{json: json, style: styleFor(os.Stderr), shown: map[string]*shownIssue{}, shownRaw: map[string]bool{}}
}

func (p *crashPrinter) counted(receipt *wire.Receipt) {
	issue, change := receipt.GetIssue(), receipt.GetChange()
	if p.json {
		_ = writeJSON(os.Stderr, &events.Report{
			Id: issue.GetLatest().GetId(), Kind: issue.GetKind(), Service: issue.GetService(), Change: change, Issue: issue,
			Text: render.Style{}.Issue(issue, change), Time: issue.GetLatest().GetTime(),
		})
		return
	}
	shown, again := p.shown[issue.GetId()]
	if !again {
		fmt.Fprint(os.Stderr, p.style.Issue(issue, change))
		shown = &shownIssue{}
		p.shown[issue.GetId()], p.order = shown, append(p.order, shown)
	}
	*shown = shownIssue{issue, shown.isNew || change == events.Change_CHANGE_NEW, again || issue.GetLatest().GetCount() > 1}
}

func (p *crashPrinter) uncounted(o *events.Occurrence) {
	if p.json {
		_ = writeJSON(os.Stderr, o)
	} else if key := wire.Fingerprint(o); !p.shownRaw[key] {
		p.shownRaw[key] = true
		fmt.Fprint(os.Stderr, p.style.Occurrence(o))
	}
}

func (p *crashPrinter) summarize() {
	for _, shown := range p.order {
		if shown.repeated {
			fmt.Fprint(os.Stderr, p.style.Summary(shown.Issue, shown.isNew))
		}
	}
}
