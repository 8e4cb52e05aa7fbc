package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/internal/cli/hosting"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/runner/agent"
	"github.com/stackyard/stackyard/services/runner/pods"
	"github.com/stackyard/stackyard/services/runner/snippets"
)

func serveRunnerCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "runner",
		Short: "Run the node agent, profile running processes, or execute snippets",
		Args:  cobra.NoArgs,
		Long: `Run the node agent, profile running processes, or execute snippets.

By default this is the node agent, which watches a whole machine. It reads core dumps, the journal,
container logs and the kernel log, and samples CPU time. A process in a pod is recorded under the
service NAMESPACE/WORKLOAD/CONTAINER.

With --pid or --cgroup, it only profiles those processes and the ones that they start. The service
defaults to the program's base name, and the release to its build ID.

With --snippets, it only executes the jobs that "stackyard snippet" submits.`,
		Example: "  sudo stackyard serve runner\n  stackyard serve runner --pid 4711\n" +
			"  sudo stackyard serve runner --cgroup system.slice/nginx.service",
	}
	flags := cmd.Flags()
	targets := runner.Targets{Rates: runner.Rates{Hz: defaultNodeHz}}
	m := memberFlags(flags)
	node := nodeFlags(flags)
	origin := originFlags(flags, "record the results under")
	scrubbing := newScrubFlag(flags)
	variables := variablesFlag(flags)
	flags.StringVar(&origin.Node, "node", "", "report this `name` for the node (default: the host name)")
	flags.Func("hz", fmt.Sprintf("take `N` samples per second of a thread's CPU time; 0 turns the node agent's sampling off (default %d)",
		defaultNodeHz), func(text string) (err error) {
		if targets.Hz, err = strconv.Atoi(text); err != nil || targets.Hz < 0 || targets.Hz > maxRate {
			return fmt.Errorf("want a whole number from 0 to %d", maxRate)
		}
		return nil
	})
	types := typesFlag(flags)
	branches := flags.Bool("branches", false, "also record the taken branches of the given processes or cgroups, for \"stackyard bolt\"")
	bursts := rateFlag(flags, "bursts", "branch stacks", defaultBursts)
	flags.StringArrayVar(&targets.BranchServices, "branches-of", nil,
		"record the branches of the services that match this `pattern`, and of no others; may be repeated")
	flags.IntSliceVar(&targets.PIDs, "pid", nil, "sample the process with this `ID`; may be repeated")
	flags.StringArrayVar(&targets.Cgroups, "cgroup", nil, "sample the cgroup at this `path`, and those below it; may be repeated")
	takesSnippets := flags.Bool("snippets", false, "execute snippet jobs, and do nothing else")
	sandboxes := flags.Uint16("sandboxes", 0, "run `N` snippets at once (default: one for each processor)")
	cmd.MarkFlagsMutuallyExclusive("pid", "cgroup", "snippets")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		s, err := o.backend()
		if err != nil {
			return err
		}
		host, _ := os.Hostname() // a node may be nameless
		origin.Node = cmp.Or(origin.Node, host)
		m.node = origin.Node
		targets.Types = *types
		given := len(targets.PIDs)+len(targets.Cgroups) > 0
		if err := checkNodeFlags(flags, origin, !given && !*takesSnippets); err != nil {
			return err
		}
		switch {
		case *takesSnippets:
			m.health.Set(monitor.Startup, errStarting)
			return m.run(cmd, s, "snippets", func(ctx context.Context) error { return serveSnippets(ctx, s, int(*sandboxes), &m.health) })
		case given && targets.Hz == 0:
			return usageError("--pid and --cgroup need an --hz of 1 or more")
		case flags.Changed("types") && targets.Hz == 0:
			return usageError("--types needs an --hz of 1 or more")
		case len(targets.BranchServices) > 0, *branches && given:
			targets.Bursts = *bursts
		case *branches:
			return usageError("recording branches stops threads for a moment, " +
				"so on a whole node each service must opt in: give --branches-of SERVICE")
		case flags.Changed("bursts"):
			return usageError("--bursts needs --branches or --branches-of")
		}
		scrubber, err := scrubbing.get()
		if err != nil {
			return err
		}
		agent.ExportMetrics()
		status := &agent.Status{}
		m.describe = status.Describe
		return m.run(cmd, s, "runner", func(ctx context.Context) error {
			status.Log = s.Log
			config := runner.Config{
				Origin: origin, Backend: s, Log: s.Log, Scrubber: scrubber, Variables: *variables, Status: status,
				Sampled: o.showSampled, Branched: o.showBranches,
			}
			if given {
				return runner.Serve(ctx, config, targets)
			}
			if s.Embedded() {
				config.Beat = func(ctx context.Context, conn *bus.Conn) {
					monitor.Beat(ctx, conn, s.Dir, func() *events.Member { return m.self("runner") })
				}
			}
			return runner.ServeNode(ctx, config, *node, targets)
		})
	})
	return cmd
}

const defaultNodeHz = 19

func nodeFlags(flags *pflag.FlagSet) *agent.Node {
	node := &agent.Node{}
	flags.StringVar(&node.HostRoot, "host-root", "/", "the `directory` where the node's file system is mounted")
	flags.StringArrayVar(&node.CoreDirs, "core-dir", nil, "watch this `directory` for cores; "+
		"may be repeated (default systemd-coredump's store, var/crash and that of core_pattern, below --host-root)")
	flags.StringVar(&node.PodLogs, "pod-logs", "", "read pod logs from this `directory` (default var/log/pods below --host-root)")
	flags.StringVar(&node.KernelLog, "kernel-log", "", "read the kernel log from this `file` (default dev/kmsg below --host-root)")
	flags.BoolVar(&node.TakeCorePattern, "take-core-pattern", false,
		"set core_pattern so that all core dumps go to the agent, and restore it on exit")
	flags.BoolVar(&node.AllowDumps, "allow-dumps", false,
		"answer \"stackyard dump --pod\" and \"--service\", which stop the node's processes for a moment")
	return node
}

// checkNodeFlags also gives an agent's origin the label of its node.
func checkNodeFlags(flags *pflag.FlagSet, origin *events.Origin, isAgent bool) error {
	for _, name := range []string{"host-root", "core-dir", "pod-logs", "kernel-log", "take-core-pattern", "allow-dumps", "variables"} {
		if flags.Changed(name) && !isAgent {
			return usageError("--%s is for the node agent, which has none of --pid, --cgroup and --snippets", name)
		}
	}
	fullest := &events.Origin{Node: origin.Node}
	if isAgent {
		origin.Labels["node"] = origin.Node
		fullest.Labels = maps.Clone(origin.Labels)
		pods.Name{Namespace: "n", Pod: "p", Container: "c"}.Apply(fullest)
	}
	if err := fullest.Check(); err != nil {
		return usageError("with the node's name and a pod's labels: %w", err)
	}
	return nil
}

func serveSnippets(ctx context.Context, s *hosting.Backend, sandboxes int, health *monitor.Health) error {
	job := func(ctx context.Context, conn *bus.Conn) error {
		config := snippets.Config{Bus: conn, Sandboxes: sandboxes, Log: s.Log}
		worker, err := snippets.Start(ctx, config)
		for conn.Fleet && errors.Is(err, snippets.ErrNoQueue) && bus.Sleep(ctx, time.Second) == nil {
			health.Set(monitor.Startup, err)
			worker, err = snippets.Start(ctx, config)
		}
		if err != nil {
			return err
		}
		defer worker.Stop()
		health.Set(monitor.Startup, nil)
		s.Log.Info("taking snippets on "+worker.Description.GetCpu(), "isolation", render.Isolation(worker.Description))
		<-ctx.Done()
		return ctx.Err()
	}
	if s.Embedded() {
		return s.Keep(ctx, job)
	}
	return s.Serve(ctx, nil, func(err error) { health.Set(monitor.Startup, err) }, job)
}
