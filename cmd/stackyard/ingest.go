package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/runner/logs"
)

func ingestCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ingest [flags] FILE...",
		Short: "Take in cores, and the sanitizer reports, panics and stack dumps in logs",
		Long: "Take in cores, and the sanitizer reports, panics and stack dumps in logs. A FILE of - is stdin.\n\nRecognised are ELF cores; " + logs.Formats +
			".\n\nA file may be compressed with zstd, lz4, xz or gzip. What was ingested before is not counted again.",
		Example: `  stackyard ingest core.4711
  stackyard ingest --service api --release 1.4.2 --binary build/api ci.log
  journalctl -k | stackyard ingest -`,
	}
	found := newFailures(cmd.Flags(), os.Stdout)
	binaries := cmd.Flags().StringArray("binary", nil, "a program, library or debug `file` that is not where it ran; may be repeated")
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageError("ingest needs a core or a log, or - for stdin")
		}
		config, err := found.config(o)
		if err != nil {
			return err
		}
		signal.Ignore(syscall.SIGPIPE) // a reader that leaves, such as head, must not end the counting
		err = runner.Ingest(cmd.Context(), config, args, *binaries)
		if found.summarize(); len(found.shownRaw) > 0 {
			err = errors.Join(err, errors.New("not all is known to be counted"))
		}
		if !errors.Is(found.writeErr, syscall.EPIPE) {
			err = errors.Join(err, found.writeErr)
		}
		if err != nil {
			return err
		}
		return found.verdict()
	})
	return cmd
}
