package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/snippets"
)

const upGreeting = `Stackyard is up, with its data in %[1]s

  NATS         %[2]s
  Credentials  %[3]s

Subscribe to reports with any of:

  stackyard watch --nats %[2]s --creds %[3]s
  nats subscribe --server %[2]s --nkey %[3]s 'stackyard.reports.>'
  go run ./examples/subscriber %[2]s %[3]s
`

func upCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "up", Short: "Run the whole system in one process, on loopback, until stopped", Args: cobra.NoArgs}
	port := cmd.Flags().Uint16("port", 0, "the NATS `port` (default: the one that the data directory had last, or any free one)")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		s, err := o.site()
		if err != nil {
			return err
		}
		if !s.Embedded() {
			return usageError("up runs a server of its own, so it takes neither --nats nor STACKYARD_NATS")
		}
		return untilStopped(cmd, func(ctx context.Context) error {
			return s.Stay(ctx, int(*port), func(ctx context.Context, conn *bus.Conn, address site.Address) error {
				if worker, err := snippets.Start(ctx, snippets.Config{Bus: conn, Log: s.Log}); err != nil {
					say("%v", err)
				} else {
					defer worker.Stop()
				}
				if o.json {
					_ = writeJSON(os.Stdout, &events.Endpoint{Url: address.URL, Credentials: address.Credentials}) // it serves on regardless
				} else {
					fmt.Printf(upGreeting, render.Escape(s.Dir), address.URL, shellWord(address.Credentials))
				}
				<-ctx.Done()
				return ctx.Err()
			})
		})
	})
	return cmd
}

var plainWord = regexp.MustCompile(`^[\w./@%+=:,-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(render.Escape(s), "'", `'\''`) + "'"
}
