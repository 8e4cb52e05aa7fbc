package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

func issuesCommand(o *options) *cobra.Command {
	return group("issues", "List, show and triage issues", slices.Concat([]*cobra.Command{issuesListCommand(o), issuesShowCommand(o)}, triageCommands(o), []*cobra.Command{helpersCommand(o)})...)
}

func issuesListCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List issues, the most recently seen first", Args: cobra.NoArgs,
		Example: "  stackyard issues list --service api --since 24h\n  stackyard issues list --json | jq -r '[.count, .culprit] | @tsv'",
	}
	query := &wire.IssueQuery{Origin: originFlags(cmd.Flags(), "only issues seen with")}
	enumFlag(cmd.Flags(), &query.State, "state", "only issues in", events.State_name)
	timeFlag(cmd.Flags(), "since", "only issues seen since", func(t time.Time) { query.Since = timestamppb.New(t) })
	enumFlag(cmd.Flags(), &query.Kind, "kind", "only issues of", events.Kind_name)
	cmd.Flags().StringVar(&query.Search, "search", "", "only issues with all these `words` in their title or service")
	countFlag(cmd.Flags(), &query.Limit, "limit", "list only so `many` (default: all)")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		var listing client.Listing
		query.Brief = !o.json
		err := o.query(cmd.Context(), func(ctx context.Context, conn *bus.Conn) (err error) {
			listing, err = client.Issues(ctx, conn, query)
			return err
		})
		sayLosses(listing.Losses)
		switch {
		case o.json:
			return errors.Join(err, writeJSON(os.Stdout, listing.Issues...))
		case len(listing.Issues) > 0:
			_, writeErr := fmt.Print(styleFor(os.Stdout).IssueTable(listing.Issues, time.Now()))
			return errors.Join(err, writeErr)
		case err == nil:
			say("no issues match; they come from `stackyard run -- PROGRAM` and `stackyard ingest FILE`")
		}
		return err
	})
	return cmd
}

func issuesShowCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use: "show ID", Short: "Show an issue's latest occurrence in full, and its counts by time, site, caller, release, node and label",
		Example: "  stackyard issues show 3fa9    # the beginning of an ID is enough", ValidArgsFunction: o.completeIssues,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return usageError("show needs the ID of one issue")
			}
			var issue *events.Issue
			err := o.query(cmd.Context(), func(ctx context.Context, conn *bus.Conn) (err error) {
				issue, err = client.IssueInFull(ctx, conn, args[0])
				return err
			})
			if issue == nil {
				return err
			} else if o.json {
				return errors.Join(err, writeJSON(os.Stdout, issue))
			}
			style := styleFor(os.Stdout)
			style.Full = true
			_, writeErr := fmt.Print(style.Issue(issue, events.Change_CHANGE_UNSPECIFIED))
			return errors.Join(err, writeErr)
		}),
	}
}
