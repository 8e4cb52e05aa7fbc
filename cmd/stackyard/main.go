// Command stackyard reports where programs crash, race, hang, and spend their time and memory.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/plaintext"
	"github.com/stackyard/stackyard/services/runner"
)

const (
	exitFailure  = 1
	exitUsage    = 2
	exitNewIssue = 3
)

func main() {
	runner.ServeAsHelper()
	args := os.Args[1:]
	if len(args) > 0 && args[0] == "bolt" {
		delayFirstCollection(boltHeapMiB)
	} else {
		delayFirstCollection(usualHeapMiB)
	}
	// Sanitizers start a symbolizer only under such a name.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "llvm-symbolizer") {
		args = append([]string{"symbolize"}, args...)
	}
	os.Exit(execute(args))
}

// Most commands have ended before their heap is this large. `bolt` keeps nearly all that it allocates.
const usualHeapMiB, boltHeapMiB = 32, 64

// delayFirstCollection lets the heap reach a size, and not only 4 MiB, before garbage is first collected.
func delayFirstCollection(heapMiB int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	initial := 100 * heapMiB / 4
	restore := func(usual int) {
		if chosen := debug.SetGCPercent(usual); chosen != initial {
			debug.SetGCPercent(chosen) // the command has set its own
		}
	}
	runtime.AddCleanup(new([64]byte), restore, debug.SetGCPercent(initial))
}

// exitError ends a command with a status. Its error, if any, is printed.
type exitError struct {
	error
	status int
}

func usageError(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

// action marks what a command returns as a failure. Any other error is cobra's, about usage.
func action(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, marked := errors.AsType[exitError](err); err == nil || marked {
			return err
		}
		return exitError{err, exitFailure}
	}
}

// needs takes from least to most arguments, and otherwise shows how the command is used.
func needs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments; the usage is: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// group returns a command that only holds others.
func group(use, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        use,
		Short:                      short,
		Example:                    example,
		Args:                       onlySubcommands,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(os.Stderr)
			return exitError{cmd.Help(), exitUsage}
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func execute(args []string) int {
	var o options
	bolt := boltCommand(&o)
	root := group("stackyard", "Stackyard reports where programs crash, race, hang, and spend their time and memory",
		`  stackyard run -- ./your-program    # run it, and report each crash
  stackyard issues list              # list the bugs found so far
  stackyard up                       # serve the web pages`)
	cobra.EnableCommandSorting = false
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Collect crashes and profiles:", []*cobra.Command{runCommand(&o), dumpCommand(&o), ingestCommand(&o), symbolsCommand(&o)}},
		{"View the results:", []*cobra.Command{upCommand(&o), issuesCommand(&o), profileCommand(&o), watchCommand(&o)}},
		{"Tools:", []*cobra.Command{bolt, snippetCommand(&o), symbolizeCommand(&o)}},
		{"Watch many machines:", []*cobra.Command{serveCommand(&o), statusCommand(&o), deadLettersCommand(&o), credentialsCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(doctorCommand(&o))
	root.SilenceErrors, root.SilenceUsage, root.Args = true, true, nil
	o.register(root.PersistentFlags())
	addCompletions(root)
	addVersion(root)
	if found, _, _ := root.Find(args); found == bolt {
		args = withLongFlags(args)
	}
	root.SetArgs(args)
	cmd, err := executeWithStrictHelp(root)
	if err == nil {
		return 0
	}
	if unknown, ok := errors.AsType[unknownCommandError](err); ok {
		cmd = unknown.parent
	}
	exit, marked := errors.AsType[exitError](err)
	if !marked {
		exit = exitError{err, exitUsage}
	}
	if exit.error == nil {
		return exit.status
	}
	fmt.Fprint(os.Stderr, "stackyard: ")
	for line := range strings.Lines(exit.Error()) {
		fmt.Fprintln(os.Stderr, plaintext.Escape(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
	if exit.status == exitUsage {
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", cmd.CommandPath())
	}
	return exit.status
}
