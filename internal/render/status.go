package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
)

// maxNamed is how many nodes are named for one problem. JSON has all.
const maxNamed = 20

// Status renders a fleet in a few lines, and then all that is wrong with it.
func (s Style) Status(status *events.Status, now time.Time) string {
	var text strings.Builder
	text.WriteString(s.table("ROLE\tUP\tSILENT\tPARTITIONS\tWAITING\tSTORED", roleRows(status)))
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&text, "\n%s\n  %s\n", s.paint(bold, title), strings.Join(lines, "\n  "))
		}
	}
	cores, problems := map[string][]string{}, map[string][]string{}
	for _, m := range status.GetMembers() {
		if m.GetSilent() {
			what := m.GetRole() + ": it has gone silent"
			problems[what] = append(problems[what], fmt.Sprintf("%s (%s)", m.GetNode(), ago(now.Sub(m.GetTime().AsTime()))))
			continue
		}
		if why := m.GetCoresProblem(); why != "" {
			cores[why] = append(cores[why], m.GetNode())
		}
		for _, what := range m.GetProblems() {
			problems[m.GetRole()+": "+what] = append(problems[m.GetRole()+": "+what], m.GetNode())
		}
	}
	for _, stream := range status.GetStreams() {
		if what := stream.GetProblem(); what != "" {
			problems["stream: "+what] = append(problems["stream: "+what], stream.GetName())
		}
	}
	section("Nodes that cannot capture cores", named(cores))
	section("Problems", named(problems))
	var losses []string
	for _, what := range slices.Sorted(maps.Keys(status.GetLosses())) {
		losses = append(losses, fmt.Sprintf("%d %s", status.GetLosses()[what], Escape(what)))
	}
	if n := status.GetDeadLetters(); n > 0 {
		losses = append(losses, Count(n, "dead letter")+" to look at: stackyard dead-letters list")
	}
	if section("Losses", losses); len(losses) == 0 {
		text.WriteString("\nNo losses are reported.\n")
	}
	return text.String()
}

func named(byReason map[string][]string) (lines []string) {
	for _, why := range slices.Sorted(maps.Keys(byReason)) {
		names, rest := byReason[why], ""
		if len(names) > maxNamed {
			names, rest = names[:maxNamed], fmt.Sprintf(" and %d more", len(names)-maxNamed)
		}
		lines = append(lines, Escape(why), "  "+Escape(strings.Join(names, ", "))+rest)
	}
	return lines
}

func roleRows(status *events.Status) (rows [][]string) {
	for _, role := range []string{"runner", "snippets", "symbolizer", "aggregator", "reporter"} {
		members, spooled := map[bool]int{}, uint64(0)
		for _, m := range status.GetMembers() {
			if m.GetRole() == role {
				members[m.GetSilent()]++
				spooled += m.GetSpooledBytes()
			}
		}
		row := []string{role, fmt.Sprint(members[false]), fmt.Sprint(members[true]), "", "", ""}
		switch role {
		case "runner":
			row[4] = Size(spooled) + " in spools"
		case "snippets":
			if len(members) == 0 {
				continue
			}
		case "symbolizer":
			row[4] = Count(status.GetQueued(), "message")
			if streams := status.GetStreams(); len(streams) > 0 {
				row[5] = Size(streams[0].GetBytes()) + " of files"
			}
		default:
			row[3], row[4], row[5] = partitionCells(status.GetPartitions(), role)
		}
		rows = append(rows, row)
	}
	return rows
}

func partitionCells(partitions []*events.PartitionStatus, service string) (answering, waiting, stored string) {
	var sum events.PartitionStatus
	missing := map[bool]int{}
	for _, p := range partitions {
		if p.GetService() == service {
			missing[p.GetMissing()]++
			sum.Lag, sum.LagSeconds, sum.StoreBytes = sum.Lag+p.GetLag(), max(sum.LagSeconds, p.GetLagSeconds()), sum.StoreBytes+p.GetStoreBytes()
		}
	}
	if answering = fmt.Sprintf("%d of %d", missing[false], missing[false]+missing[true]); missing[false] == 0 {
		return answering, "unknown", "unknown"
	}
	if waiting = Count(sum.Lag, "message"); sum.Lag > 0 {
		waiting += fmt.Sprintf(", for up to %.1f s", sum.LagSeconds)
	}
	return answering, waiting, Size(sum.StoreBytes)
}

// DeadLetterTable renders one on each line.
func (s Style) DeadLetterTable(letters []*events.DeadLetter, now time.Time) string {
	var rows [][]string
	for _, l := range letters {
		rows = append(rows, []string{Escape(l.GetId()), ago(now.Sub(l.GetTime().AsTime())), Clip(l.GetSubject(), 60), Clip(cmp.Or(l.GetReason(), "unknown"), maxName)})
	}
	return s.table("ID\tSET ASIDE\tSUBJECT\tREASON", rows)
}

// CheckTable renders one on each line.
func (s Style) CheckTable(checks []*events.Check) string {
	var rows [][]string
	for _, c := range checks {
		rows = append(rows, []string{c.GetName(), map[bool]string{true: "yes", false: "NO"}[c.GetOk()], Escape(c.GetDetail())})
	}
	return s.table("WHAT\tWORKS\t", rows)
}
