package main

import (
	"errors"

	"github.com/spf13/cobra"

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
		p := newCrashPrinter(o.json)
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
