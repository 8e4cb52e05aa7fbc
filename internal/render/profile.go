package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxFunctionWidth = 90
	// minUnsampled is the share of CPU time from which what was not sampled is mentioned.
	minUnsampled = 0.02
)

// Profile renders the totals, the quality and the table of functions, and then how good the branches are.
func (s Style) Profile(profile *events.Profile) string {
	var parts []string
	if profile.GetSamples()+profile.GetQuality().GetLost() > 0 {
		parts = append(parts, s.samples(profile))
	}
	for _, b := range profile.GetBranches() {
		parts = append(parts, "Branches of "+s.Branches(b))
	}
	return strings.Join(parts, "\n")
}

func (s Style) samples(profile *events.Profile) string {
	p := page{Style: s}
	fmt.Fprintf(&p, "%s: %.1f s of CPU in %s, from %s to %s\n", s.paint(bold, Clip(cmp.Or(profile.GetService(), "all services"), maxName)),
		profile.GetCpuSeconds(), Count(profile.GetSamples(), "sample"), s.Time(profile.GetStart().AsTime()), s.Time(profile.GetEnd().AsTime()))
	for _, line := range Quality(profile) {
		p.line("%s", line)
	}
	base := profile.GetBase()
	if base != nil && base.GetRelease() == "" {
		p.line("The base has %.1f s in %s, from %s to %s: %s", base.GetCpuSeconds(), Count(base.GetSamples(), "sample"),
			s.Time(base.GetStart().AsTime()), s.Time(base.GetEnd().AsTime()), Quality(&events.Profile{Samples: base.GetSamples(), Quality: base.GetQuality()})[0])
		p.WriteString("\n" + s.changeTable(profile.GetFunctions()) + s.paint(dim, "Shares are of each side's own CPU time. * marks a change beyond noise.") + "\n")
		return p.String()
	}
	p.WriteString("\n" + s.costTable(profile))
	if len(profile.GetRisen()) > 0 {
		fmt.Fprintf(&p, "\n%s in release %s, against %s:\n%s", s.paint(red, "Risen"), Clip(base.GetComparedRelease(), maxName), Clip(base.GetRelease(), maxName), s.changeTable(profile.GetRisen()))
	}
	return p.String()
}

// Quality says what keeps a profile from being whole. There is at least one line.
func Quality(profile *events.Profile) []string {
	q, samples := profile.GetQuality(), float64(max(profile.GetSamples(), 1))
	lines := []string{fmt.Sprintf("%d truncated (%.1f%%), %d lost, %d without a name (%.1f%%)",
		q.GetTruncated(), 100*float64(q.GetTruncated())/samples, q.GetLost(), q.GetUnnamed(), 100*float64(q.GetUnnamed())/samples)}
	if missed := Unsampled(profile); missed != "" {
		lines = append(lines, missed)
	}
	var modules []string
	for _, m := range q.GetMissingSymbols() {
		modules = append(modules, Clip(m.GetName(), 60))
	}
	for _, m := range profile.GetBase().GetQuality().GetMissingSymbols() {
		modules = append(modules, "the base's "+Clip(m.GetName(), 60))
	}
	if len(modules) > 0 {
		lines = append(lines, "Symbols are missing for "+strings.Join(modules, ", ")+": stackyard symbols upload PATH")
	}
	return lines
}

// Unsampled tells of CPU time that no sample stands for, or is empty if there is little.
func Unsampled(profile *events.Profile) string {
	missed := profile.GetQuality().GetUnsampledSeconds()
	if missed <= minUnsampled*profile.GetCpuSeconds() {
		return ""
	}
	return fmt.Sprintf("%.2f s more were not sampled: in short-lived threads (raise --hz), or in the kernel where that is not permitted", missed)
}

func percent(share float64) string { return fmt.Sprintf("%5.1f%%", 100*share) }

func (s Style) costTable(profile *events.Profile) string {
	header, several := "  SELF\t TOTAL\tSELF CPU\tFUNCTION\tMODULE", profile.GetService() == ""
	if several {
		header += "\tSERVICES"
	}
	var rows [][]string
	for _, f := range profile.GetFunctions() {
		row := []string{
			percent(f.GetSelfShare()), percent(f.GetTotalShare()), fmt.Sprintf("%6.2f s", f.GetSelfShare()*profile.GetCpuSeconds()),
			Clip(f.GetFunction(), maxFunctionWidth), Clip(f.GetModule(), 40),
		}
		if several {
			row = append(row, Clip(strings.Join(f.GetServices(), ", "), 60))
		}
		rows = append(rows, row)
	}
	return s.table(header, rows)
}

func (s Style) changeTable(functions []*events.FunctionCost) string {
	var rows [][]string
	for _, f := range functions {
		change := fmt.Sprintf("%+6.1f", 100*(f.GetSelfShare()-f.GetBaseSelfShare()))
		if f.GetSignificant() {
			change += " *"
		}
		rows = append(rows, []string{change, percent(f.GetBaseSelfShare()), percent(f.GetSelfShare()), Clip(f.GetFunction(), maxFunctionWidth), Clip(f.GetModule(), 40)})
	}
	return s.table("POINTS\t  BASE\t  SELF\tFUNCTION\tMODULE", rows)
}
