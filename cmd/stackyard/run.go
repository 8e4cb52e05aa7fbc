package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/runner/trace"
)

func runCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG]...",
		Short: "Run a program, and report its crashes, panics and sanitizer findings, and those of its children",
		Long: `Run a program, and report its crashes, panics and sanitizer findings, and those of its children.

The program keeps stdin and stdout, so reports go to stderr, with --json too.
The exit status is the program's, or 128 plus the signal that ended it.
The service defaults to the program's base name, and the release to the build ID.`,
		Example: `  stackyard run -- ./server --port 8080
  stackyard run --service api --release 1.4.2 --label zone=eu -- ./start.sh
  stackyard run --profile -- make -j8
  stackyard run --branches --bursts 1000 -- ./server --benchmark
  stackyard run --sanitizer-logs --fail-on-new --known known.json -- ctest -j8`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	found := newFailures(flags, os.Stderr)
	var program runner.Program
	flags.BoolVar(&program.SanitizerLogs, "sanitizer-logs", false, "also take the races and sanitizer findings of processes whose stderr a harness swallows")
	flags.BoolVar(&program.IgnoreStderr, "ignore-stderr", false, "report only deaths by a signal, and do not watch writes to stderr")
	profile, hz := flags.Bool("profile", false, "also sample where the CPU time goes, for \"stackyard profile\""), rateFlag(flags, "hz", "samples", 99)
	branches, bursts := flags.Bool("branches", false, "also record taken branches, for \"stackyard bolt\""), rateFlag(flags, "bursts", "branch stacks", defaultBursts)
	cmd.MarkFlagsMutuallyExclusive("sanitizer-logs", "ignore-stderr")
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		if program.Args = args; len(args) == 0 {
			return usageError("run needs a program, as in: stackyard run -- ./program")
		}
		if *profile {
			program.Hz = *hz
		} else if flags.Changed("hz") {
			return usageError("--hz needs --profile")
		}
		if *branches {
			program.Bursts = *bursts
		} else if flags.Changed("bursts") {
			return usageError("--bursts needs --branches")
		}
		config, err := found.config(o)
		if err != nil {
			return err
		}
		status, err := runner.Run(cmd.Context(), config, program)
		if failed, ok := errors.AsType[trace.StartError](err); ok {
			return exitError{failed, failed.Status}
		} else if err != nil {
			return err
		}
		if found.summarize(); status == 0 {
			return found.verdict()
		}
		return exitError{status: status}
	})
	return cmd
}
