package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/webhook"
	"github.com/stackyard/stackyard/pkg/events"
)

// untilStopped runs a command that ends, without failing, when it is told to.
func untilStopped(cmd *cobra.Command, run func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

const maxDurableName = 64

func watchCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use: "watch", Short: "Print reports as they are published", Args: cobra.NoArgs,
		Example: "  stackyard watch --change new\n  stackyard watch --from-start --json | jq -r .text\n  stackyard watch --durable team --webhook \"$SLACK_WEBHOOK_URL\"",
	}
	var subscription events.Subscription
	flags := cmd.Flags()
	flags.StringVar(&subscription.Filter.Service, "service", "", "only reports of this service `name`")
	enumFlag(flags, &subscription.Filter.Kind, "kind", "only reports of", events.Kind_name)
	enumFlag(flags, &subscription.Filter.Change, "change", "only reports of", events.Change_name)
	flags.BoolVar(&subscription.FromStart, "from-start", false, "begin with the stored reports, of the last 30 days")
	flags.Func("durable", "remember under this `name` what was delivered, and go on from there next time", func(name string) error {
		if subscription.Durable = name; name == "" || len(name) > maxDurableName {
			return fmt.Errorf("want a name of 1 to %d bytes", maxDurableName)
		}
		return nil
	})
	// Not a flags.Func, whose errors would print the URL, which is a secret.
	hookURL := flags.String("webhook", "", "also post each report to this `URL`, as JSON that Slack-compatible hooks take")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		hook, err := webhook.New(*hookURL, slog.New(messageHandler{}))
		if err != nil && flags.Changed("webhook") {
			return usageError("--webhook: %w", err)
		}
		s, err := o.site()
		if err != nil {
			return err
		}
		if decorated(os.Stderr) {
			say("watching %s; Ctrl-C ends it", subscription.Filter.Subject())
		}
		return untilStopped(cmd, func(ctx context.Context) error {
			return s.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
				for {
					err := subscription.Receive(ctx, conn.NATS, func(r *events.Report) error {
						if hook != nil {
							if err := hook.Post(ctx, r); err != nil {
								return err
							}
						}
						return o.printReport(r)
					})
					if !errors.Is(err, events.ErrNoReport) {
						return err
					}
					say("%v", err)
				}
			})
		})
	})
	return cmd
}

func (o *options) printReport(r *events.Report) error {
	if o.json {
		return writeJSON(os.Stdout, r)
	}
	style := styleFor(os.Stdout)
	text := style.Issue(r.GetIssue(), r.GetChange())
	if r.GetProfile() != nil {
		text = style.Profile(r.GetProfile())
	} else if render.IsBrief(r.GetChange()) {
		text = style.Summary(r.GetIssue(), r.GetChange())
	}
	_, err := fmt.Printf("[%s] %s\n", r.GetChange().Token(), text)
	return err
}
