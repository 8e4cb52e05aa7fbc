package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/pkg/events"
)

// These keep a report's text well inside a message, whatever the program did.
const (
	maxName         = 200
	maxPath         = 300
	maxMessageLines = 20
	maxDiagnostics  = 20
)

// Issue renders an issue by its latest occurrence. change is why it is shown, if anything.
func (s Style) Issue(issue *events.Issue, change events.Change) string {
	p := page{Style: s}
	p.occurrence(issue.GetLatest(), issue.GetTitle())
	p.line("")
	p.line("Issue %s: %s", Escape(issue.GetId()), p.standing(issue, change))
	if merged := issue.GetMergedIds(); len(merged) > 0 && (s.Full || change == events.Change_CHANGE_MERGED) {
		p.line("It now includes %s.", Escape(strings.Join(merged, ", ")))
	}
	if issue.GetProvisional() {
		p.line("It is grouped by address until its symbols arrive: stackyard symbols upload PATH")
		if _, m := culpritOf(issue.GetLatest()); m != nil && m.GetBuildId() == "" {
			p.line("Without a build ID, only the file in its .gnu_debuglink can match. Link with -Wl,--build-id.")
		}
	}
	return p.String()
}

// Occurrence renders one that belongs to no issue yet.
func (s Style) Occurrence(o *events.Occurrence) string {
	p := page{Style: s}
	p.occurrence(o, Title(o, ""))
	return p.String()
}

// Summary renders an issue in one line, with its count.
func (s Style) Summary(issue *events.Issue, isNew bool) string {
	standing := s.standing(issue, events.Change_CHANGE_UPDATED)
	if isNew {
		standing = s.paint(red, "new") + ", " + standing
	}
	return fmt.Sprintf("%s: %s (issue %s, %s)\n", Clip(issue.GetService(), maxName), Clip(issue.GetTitle(), 2*maxName),
		Escape(issue.GetId()), standing)
}

func (s Style) standing(issue *events.Issue, change events.Change) string {
	since := s.Time(issue.GetFirstSeen().AsTime())
	switch {
	case change == events.Change_CHANGE_NEW:
		return s.paint(red, "new")
	case issue.GetCount() == 1:
		return "seen once, at " + since
	case s.Full:
		return fmt.Sprintf("seen %d times since %s, last at %s", issue.GetCount(), since, s.Time(issue.GetLastSeen().AsTime()))
	}
	return fmt.Sprintf("seen %d times since %s", issue.GetCount(), since)
}

func (p *page) occurrence(o *events.Occurrence, title string) {
	fmt.Fprintf(p, "%s: %s\n", p.paint(bold, Clip(o.GetOrigin().GetService(), maxName)), p.paint(red, Clip(title, 2*maxName)))
	p.line("%s", signalText(o))
	if text, ok := explanations[o.GetCause()]; ok {
		p.line("%s", text)
	}
	if o.GetExceptionType() != "" && o.GetCause() != events.Cause_CAUSE_UNCAUGHT_EXCEPTION {
		p.line("While handling %s", Clip(o.GetExceptionType(), maxName))
	}
	lines := strings.FieldsFunc(o.GetMessage(), func(r rune) bool { return r == '\n' })
	for _, line := range lines[:min(len(lines), maxMessageLines)] {
		p.line("> %s", p.paint(yellow, Clip(line, 1000)))
	}
	p.culprit(o)
	p.stacks(o)
	if p.Full {
		p.details(o)
	}
	for i, text := range o.GetDiagnostics()[:min(len(o.GetDiagnostics()), maxDiagnostics)] {
		if i == 0 {
			p.line("")
		}
		p.line("%s %s", p.paint(yellow, "Note:"), Clip(text, 1000))
	}
}

func (p *page) details(o *events.Occurrence) {
	if names := slices.Sorted(maps.Keys(o.GetRegisters())); len(names) > 0 {
		p.line("")
		p.line("Registers:")
		for row := range slices.Chunk(names, 3) {
			var text string
			for _, name := range row {
				text += fmt.Sprintf("  %-8s%016x", Escape(name), o.GetRegisters()[name])
			}
			p.line("%s", text)
		}
	}
	if len(o.GetModules()) > 0 {
		p.line("")
		p.line("Modules:")
	}
	for _, m := range o.GetModules() {
		p.line("  %012x  %s  %s", m.GetLoadBias(), Escape(m.GetPath()), p.paint(dim, Escape(m.GetId())))
	}
	origin := o.GetOrigin()
	p.line("")
	p.line("Node %s, release %s, at %s", Escape(origin.GetNode()), Escape(origin.GetRelease()), p.Time(o.GetTime().AsTime()))
	for _, key := range slices.Sorted(maps.Keys(origin.GetLabels())) {
		p.line("Label %s=%s", Escape(key), Escape(origin.GetLabels()[key]))
	}
}
