package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/runner/snippets"
)

func serveRunnerCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use: "runner", Short: "Sample the CPU time of processes, of cgroups or of the whole node; with --snippets, run snippets", Args: cobra.NoArgs,
		Long: `Sample the CPU time of running processes, of cgroups, or with neither flag of the whole node.

The service defaults to each program's base name, and the release to its build ID.
What a given process starts is sampled too, as part of its service.

With --snippets it samples nothing, and takes the jobs of "stackyard snippet" from the bus.`,
		Example: "  stackyard serve runner --pid 4711\n  sudo stackyard serve runner --cgroup system.slice/nginx.service",
	}
	var targets runner.Targets
	flags := cmd.Flags()
	origin, hz := originFlags(flags, "file samples under"), rateFlag(flags, "hz", "samples", 19)
	branches, bursts := flags.Bool("branches", false, "also record the taken branches of the given processes or cgroups, for \"stackyard bolt\""), rateFlag(flags, "bursts", "branch stacks", defaultBursts)
	flags.StringArrayVar(&targets.BranchServices, "branches-of", nil, "record the branches of the services that match this `pattern`, and of no others; may be repeated")
	flags.IntSliceVar(&targets.PIDs, "pid", nil, "sample the process with this `ID`; may be repeated")
	flags.StringArrayVar(&targets.Cgroups, "cgroup", nil, "sample the cgroup at this `path`, and those below it; may be repeated")
	takesSnippets := flags.Bool("snippets", false, "take jobs of snippets, and do nothing else")
	sandboxes := flags.Uint16("sandboxes", 0, "run so `many` snippets at once (default: one for each processor)")
	cmd.MarkFlagsMutuallyExclusive("pid", "cgroup", "snippets")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		s, err := o.site()
		if err != nil {
			return err
		}
		switch targets.Hz = *hz; {
		case *takesSnippets:
			return untilStopped(cmd, func(ctx context.Context) error { return serveSnippets(ctx, s, int(*sandboxes)) })
		case len(targets.BranchServices) > 0, *branches && len(targets.PIDs)+len(targets.Cgroups) > 0:
			targets.Bursts = *bursts
		case *branches:
			return usageError("recording branches stops threads for a moment, so on a whole node each service must opt in: give --branches-of SERVICE")
		case flags.Changed("bursts"):
			return usageError("--bursts needs --branches or --branches-of")
		}
		return untilStopped(cmd, func(ctx context.Context) error {
			return runner.Serve(ctx, runner.Config{Origin: origin, Site: s, Log: s.Log, Sampled: o.showSampled, Branched: o.showBranches}, targets)
		})
	})
	return cmd
}

func serveSnippets(ctx context.Context, s *site.Site, sandboxes int) error {
	return s.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
		worker, err := snippets.Start(ctx, snippets.Config{Bus: conn, Sandboxes: sandboxes, Log: s.Log})
		if err != nil {
			return err
		}
		defer worker.Stop()
		s.Log.Info("taking snippets on "+worker.Description.GetCpu(), "isolation", render.Isolation(worker.Description))
		<-ctx.Done()
		return ctx.Err()
	})
}
