package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

type profileOptions struct {
	*options
	query *wire.ProfileQuery
	// base holds only what differs from the query.
	base           *wire.ProfileQuery
	format, output string
	limit          uint32
	branches       []*events.BranchProfile
}

func profileCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use: "profile", Short: "Show where CPU time went, or how that changed", Args: cobra.NoArgs,
		Long: `Show where CPU time went, in one service or in all, or with a --base flag how that changed.

Samples come from "stackyard run --profile" and "stackyard serve runner".
Besides your own labels, --label takes node, process and thread.`,
		Example: `  stackyard profile --since 1h
  stackyard profile --service api --format folded | flamegraph.pl > api.svg
  stackyard profile --service api --format pprof -o default.pgo
  stackyard profile --service api --release 1.5 --base-release 1.4
  stackyard profile --service api --since 1h --base-since 25h --base-until 24h`,
	}
	flags := cmd.Flags()
	p := &profileOptions{options: o, limit: 30, query: &wire.ProfileQuery{Origin: originFlags(flags, "only samples with")}, base: &wire.ProfileQuery{Origin: &events.Origin{}}}
	for _, f := range []struct {
		name, purpose string
		target        *int64
	}{
		{"since", "only samples since", &p.query.Since}, {"until", "only samples before", &p.query.Until},
		{"base-since", "compare with the samples since", &p.base.Since}, {"base-until", "compare with the samples before", &p.base.Until},
	} {
		timeFlag(flags, f.name, f.purpose, func(t time.Time) { *f.target = max(1, t.UnixMilli()) })
	}
	flags.StringVar(&p.base.Origin.Release, "base-release", "", "compare with the release of this `name`")
	flags.StringVar(&p.format, "format", "top", "`top`, folded or pprof")
	flags.StringVarP(&p.output, "output", "o", "", "write to this `file`, not to stdout")
	countFlag(flags, &p.limit, "limit", "show so `many` functions in a top; 0 is all (default 30)")
	offer(flags, "format", "top", "folded", "pprof")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error { return p.run(cmd.Context()) })
	return cmd
}

func (p *profileOptions) run(ctx context.Context) error {
	baseQuery, err := client.BaseQuery(p.query, p.base)
	switch {
	case errors.Is(err, client.ErrNoRelease):
		return usageError("--base-release needs the --release to compare it with")
	case err != nil:
		return usageError("%w", err)
	case !slices.Contains([]string{"top", "folded", "pprof"}, p.format):
		return usageError("--format is top, folded or pprof, not %q", p.format)
	case p.json && p.format != "top":
		return usageError("--json goes with --format top only")
	case p.format == "pprof" && p.output == "" && term.IsTerminal(int(os.Stdout.Fd())):
		return usageError("pprof is not text; give -o FILE")
	}
	var found, base *profile.Profile
	err = p.options.query(ctx, func(ctx context.Context, conn *bus.Conn) (err error) {
		if found, err = client.Profile(ctx, conn, p.query); err == nil && baseQuery != nil {
			base, err = client.Profile(ctx, conn, baseQuery)
		} else if err == nil && p.format == "top" {
			p.branches, err = client.BranchSummaries(ctx, conn, p.query)
		}
		return err
	})
	if found == nil || found.Empty() && err != nil {
		return err
	}
	sayLosses(found.Losses)
	for _, problem := range found.Problems {
		say("%s", problem)
	}
	switch {
	case len(p.branches) > 0:
	case found.Empty() && p.output != "" && p.output != "-":
		return fmt.Errorf("%s was not written: %s", p.output, noSamples(found))
	case found.Empty():
		say("%s", noSamples(found))
	case base != nil && base.Empty():
		return errors.Join(err, errors.New("no samples match the base"))
	}
	return errors.Join(err, writeFile(p.output, func(out *os.File) error { return p.write(out, found, base) }))
}

func noSamples(found *profile.Profile) string {
	const shown = 5
	var releases []string
	for _, r := range found.Releases[max(0, len(found.Releases)-shown):] {
		releases = append(releases, fmt.Sprintf("%q until %s", r.GetName(), time.UnixMilli(r.GetLast()).UTC().Format(time.RFC3339)))
	}
	if len(releases) > 0 {
		return "no samples match; the service's latest releases have some: " + strings.Join(releases, ", ")
	}
	return "no samples match; they come from `stackyard run --profile -- PROGRAM` and `stackyard serve runner`"
}

func sayLosses(losses map[string]uint64) {
	for _, what := range slices.Sorted(maps.Keys(losses)) {
		say("dropped: %d %s", losses[what], what)
	}
}

func (p *profileOptions) write(out *os.File, found, base *profile.Profile) (err error) {
	summary := found.Summary(int(p.limit))
	if p.format == "top" {
		if base != nil {
			summary = found.Compare(base, int(p.limit))
		}
		if summary.Branches = p.branches; p.json {
			return writeJSON(out, summary)
		}
		_, err = io.WriteString(out, styleFor(out).Profile(summary))
		return err
	}
	// These formats have no place for it.
	if q := summary.GetQuality(); q.GetTruncated()+q.GetLost() > 0 {
		say("%s: %s", render.Count(summary.GetSamples(), "sample"), render.Quality(summary)[0])
	}
	sayUnsampled(summary)
	if p.format == "folded" {
		return found.WriteFolded(out, base)
	}
	return found.WritePprof(out, base)
}

// showBranches says what a runner has recorded, and how to use it.
func (o *options) showBranches(modules []*events.BranchProfile) {
	if o.json {
		return // as for samples
	} else if len(modules) == 0 {
		say("no branches were recorded; a higher --bursts takes more from a short run")
		return
	}
	var counts []string
	for _, m := range modules[:min(len(modules), 3)] {
		counts = append(counts, fmt.Sprintf("%d through %s", m.GetSamples(), m.GetModule()))
	}
	say("branch stacks: %s; see `stackyard bolt BINARY -o FILE`", strings.Join(counts, ", "))
}

// showSampled says what a runner has sampled, and how to see it.
func (o *options) showSampled(totals *events.Profile) {
	if o.json {
		return // a line of another message would break the readers of reports
	}
	q, command := totals.GetQuality(), "stackyard profile"
	if totals.GetService() != "" {
		command += " --service " + shellWord(totals.GetService())
	}
	if totals.GetSamples()+q.GetLost() == 0 {
		say("no samples: too little CPU time was used for one")
		return
	}
	text := fmt.Sprintf("%s of %.1f s of CPU, %d truncated, %d lost", render.Count(totals.GetSamples(), "sample"), totals.GetCpuSeconds(), q.GetTruncated(), q.GetLost())
	say("%s; see `%s`", text, command)
	sayUnsampled(totals)
}

func sayUnsampled(summary *events.Profile) {
	if missed := render.Unsampled(summary); missed != "" {
		say("%s", missed)
	}
}
