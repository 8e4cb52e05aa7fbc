package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/reporter/web"
	"github.com/stackyard/stackyard/services/runner/snippets"
)

const upGreeting = `Stackyard is up, with its data in %[1]s

  Web pages    %[4]s
  NATS         %[2]s
  Credentials  %[3]s

Subscribe to reports with any of:

  stackyard watch --nats %[2]s --creds %[3]s
  nats subscribe --server %[2]s --nkey %[3]s 'stackyard.reports.>'
  go run ./examples/subscriber %[2]s %[3]s
`

const usualAddress = "127.0.0.1:7878"

func upCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "up", Short: "Run the whole system in one process, with its web pages, until stopped", Args: cobra.NoArgs}
	cmd.Example = "  stackyard up &\n  stackyard run -- ./your-program    # and see it appear in the browser"
	m := memberFlags(cmd.Flags())
	cmd.Flags().Lookup("listen").Usage = "serve the web pages at this `address` (default " + usualAddress + ", or a free port)"
	port := cmd.Flags().Uint16("port", 0, "the NATS `port` (default: the one that the data directory had last, or any free one)")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		s, err := o.site()
		if err != nil {
			return err
		}
		if !s.Embedded() {
			return usageError("up runs a server of its own, so it takes neither --nats nor STACKYARD_NATS")
		}
		chosen := m.listen != ""
		m.listen = cmp.Or(m.listen, usualAddress)
		if err = m.open(); !chosen && errors.Is(err, syscall.EADDRINUSE) {
			m.listen = "127.0.0.1:0"
			err = m.open()
		}
		if err != nil {
			return err
		}
		if m.server.IsLocal() {
			o.webURL = m.server.URL() // under any other address, it is not known how people reach it
		}
		return untilStopped(cmd, func(ctx context.Context) error {
			return s.Stay(ctx, int(*port), func(ctx context.Context, conn *bus.Conn, address site.Address) error {
				if worker, err := snippets.Start(ctx, snippets.Config{Bus: conn, Log: s.Log}); err != nil {
					say("%v", err)
				} else {
					defer worker.Stop()
				}
				m.server.Mount(web.API(conn), web.Pages())
				go m.serveHTTP(ctx, s.Log)
				if o.json {
					_ = writeJSON(os.Stdout, &events.Endpoint{Url: address.URL, Credentials: address.Credentials, WebUrl: m.server.URL()}) // it serves on regardless
				} else {
					fmt.Printf(upGreeting, render.Escape(s.Dir), address.URL, shellWord(address.Credentials), m.server.URL())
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
