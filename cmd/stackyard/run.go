package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/runner/trace"
)

func runCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG]...",
		Short: "Run a program, and report its crashes and those of its children",
		Long: `Run a program, and report its crashes and those of its children.

The program keeps stdin and stdout, so reports go to stderr, with --json too.
The exit status is the program's, or 128 plus the signal that ended it.
The service defaults to the program's base name, and the release to the build ID.`,
		Example: "  stackyard run -- ./server --port 8080\n  stackyard run --service api --release 1.4.2 --label zone=eu -- ./start.sh",
	}
	cmd.Flags().SetInterspersed(false)
	origin := originFlags(cmd.Flags(), "file crashes under")
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError("run needs a program, as in: stackyard run -- ./program")
		}
		s, err := o.site()
		if err != nil {
			return err
		}
		p := crashPrinter{json: o.json, style: styleFor(os.Stderr), shown: map[string]*events.Issue{}, repeated: map[string]bool{}}
		status, err := runner.Run(cmd.Context(), runner.Config{Args: args, Origin: origin, Site: s, Log: s.Log, Counted: p.counted, Uncounted: p.uncounted})
		if failed, ok := errors.AsType[trace.StartError](err); ok {
			return exitError{failed, failed.Status}
		} else if err != nil {
			return err
		}
		p.summarize()
		return exitError{status: status}
	})
	return cmd
}

// crashPrinter shows each issue once, however often a program's children run into it.
type crashPrinter struct {
	json  bool
	style render.Style
	// shown holds each issue as it last stood, and order their IDs.
	shown    map[string]*events.Issue
	order    []string
	repeated map[string]bool
}

// A failure to write to stderr has nowhere to be told.
func (p *crashPrinter) counted(receipt *wire.Receipt) {
	issue, change := receipt.GetIssue(), receipt.GetChange()
	switch first := p.shown[issue.GetId()]; {
	case p.json:
		_ = writeJSON(os.Stderr, &events.Report{
			Id: issue.GetLatest().GetId(), Kind: issue.GetKind(), Service: issue.GetService(), Change: change, Issue: issue,
			Text: render.Style{}.Issue(issue, change), Time: issue.GetLatest().GetTime(),
		})
	case first == nil:
		fmt.Fprint(os.Stderr, p.style.Issue(issue, change))
		p.order = append(p.order, issue.GetId())
		p.repeated[issue.GetId()] = issue.GetLatest().GetCount() > 1
	default:
		p.repeated[issue.GetId()] = true
	}
	p.shown[issue.GetId()] = issue
}

func (p *crashPrinter) uncounted(o *events.Occurrence) {
	if p.json {
		_ = writeJSON(os.Stderr, o)
	} else if key := wire.Fingerprint(o); p.shown[key] == nil {
		p.shown[key] = &events.Issue{}
		fmt.Fprint(os.Stderr, p.style.Occurrence(o))
	}
}

func (p *crashPrinter) summarize() {
	for _, id := range p.order {
		if p.repeated[id] {
			fmt.Fprint(os.Stderr, p.style.Summary(p.shown[id]))
		}
	}
}
