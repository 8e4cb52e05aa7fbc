package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
)

const (
	maxTallyLines = 10
	// chartWidth is how many hours, or else days, a chart shows.
	chartWidth = 48
)

func (p *page) breakdown(issue *events.Issue) {
	b := issue.GetBreakdown()
	if b == nil {
		return
	}
	p.chart(b.GetPeriods())
	p.tallies("Sites", b.GetSites())
	p.tallies("Callers", b.GetCallers())
	p.tallies("Releases", b.GetReleases())
	p.tallies("Nodes", b.GetNodes())
	p.tallies("Labels", b.GetLabels())
	var relatives []*events.Tally
	for _, r := range b.GetRelatives() {
		relatives = append(relatives, &events.Tally{Value: fmt.Sprintf("%s (issue %s)", r.GetService(), r.GetIssueId()), Count: r.GetCount()})
	}
	p.tallies("Other services with this culprit", relatives)
}

func (p *page) tallies(title string, tallies []*events.Tally) {
	if len(tallies) == 0 {
		return
	}
	p.line("")
	p.line("%s:", title)
	for _, t := range tallies[:min(len(tallies), maxTallyLines)] {
		p.line("%8d  %s", t.GetCount(), Clip(cmp.Or(t.GetValue(), unknown), maxPath))
	}
	if len(tallies) > maxTallyLines {
		p.aside("--json has more")
	}
}

func (p *page) chart(periods []*events.Period) {
	if len(periods) == 0 {
		return
	}
	first, last := periods[0].GetStart().AsTime(), periods[len(periods)-1].GetStart().AsTime()
	step, unit := time.Hour, "hour"
	if last.Sub(first) >= chartWidth*step {
		step, unit = 24*time.Hour, "UTC day"
	}
	last = last.Truncate(step)
	counts := make([]uint64, min(chartWidth, int(last.Sub(first.Truncate(step))/step)+1))
	first = last.Add(-time.Duration(len(counts)-1) * step)
	for _, period := range periods {
		if since := period.GetStart().AsTime().Sub(first); since >= 0 {
			counts[since/step] += period.GetCount()
		}
	}
	most, bars := slices.Max(counts), []rune("·▁▂▃▄▅▆▇█")
	var chart strings.Builder
	for _, n := range counts {
		chart.WriteRune(bars[min(n, 1)+uint64(7*float64(n)/float64(max(most, 1)))])
	}
	p.line("")
	p.line("Each %s from %s, up to %d:", unit, p.Time(first), most)
	p.line("  %s", chart.String())
}
