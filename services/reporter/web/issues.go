package web

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/phrase"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	usualPage, maxPage = 25, 200
	maxMerged          = 200
)

var position = regexp.MustCompile(`^[0-9a-f]{16}/[0-9a-f]+$`)

var orders = map[string]wire.Order{"last_seen": wire.Order_ORDER_UNSPECIFIED, "first_seen": wire.Order_ORDER_NEWEST, "count": wire.Order_ORDER_MOST_OFTEN}

func (a api) issues(ctx context.Context, r *http.Request) (any, error) {
	p := paramsOf(r)
	q := &wire.IssueQuery{
		Origin: p.origin(), Search: p.text("search"), Kind: token[events.Kind](p, "kind", events.Kind_name), State: token[events.State](p, "state", events.State_name),
		Order: orders[p.choice("sort", "last_seen", "first_seen", "count")], After: p.text("after"), Limit: uint32(p.number("limit", usualPage, maxPage)), Brief: true,
	}
	for name, field := range map[string]**timestamppb.Timestamp{"since": &q.Since, "periods_since": &q.PeriodsSince} {
		if ms := p.millis(name); ms != 0 {
			*field = timestamppb.New(time.UnixMilli(ms))
		}
	}
	if q.After != "" && !position.MatchString(q.After) {
		p.note("after", errors.New("want the next of an earlier page"))
	}
	if err := p.done(); err != nil {
		return nil, err
	}
	listing, err := client.Issues(ctx, a.Conn, q)
	if err != nil && len(listing.Issues) == 0 {
		return nil, err // an empty list would say that there are none
	}
	var next string
	if listing.More {
		next = q.Order.Position(listing.Issues[len(listing.Issues)-1])
	}
	return object{"issues": messages(listing.Issues), "next": next, "losses": listing.Losses, "missing": missing(err)}, nil
}

func (a api) issue(ctx context.Context, r *http.Request) (any, error) {
	if err := paramsOf(r).done(); err != nil {
		return nil, err
	}
	issue, err := client.IssueInFull(ctx, a.Conn, r.PathValue("id"))
	if issue == nil {
		return nil, err
	}
	o, stacks := issue.GetLatest(), []object{}
	for i, s := range o.GetStacks() {
		stacks = append(stacks, object{"heading": render.Heading(o, i), "early_end": render.EarlyEnd(s), "key": i < len(wire.KeyStacks(o))})
	}
	return object{
		"issue": message{issue}, "meaning": render.Meaning(o), "cause": list(render.Cause(o)), "stacks": stacks, "why_provisional": list(render.WhyProvisional(issue)),
		"text": render.Style{Full: true}.Issue(issue, events.Change_CHANGE_UNSPECIFIED), "missing": missing(err),
	}, nil
}

var actions = map[string]wire.Action{
	"resolve": wire.Action_ACTION_RESOLVE, "mute": wire.Action_ACTION_MUTE, "reopen": wire.Action_ACTION_REOPEN, "merge": wire.Action_ACTION_MERGE, "unmerge": wire.Action_ACTION_UNMERGE,
}

func (a api) triage(ctx context.Context, r *http.Request) (any, error) {
	command := &wire.Command{Id: rand.Text(), Action: actions[r.PathValue("action")], IssueId: r.PathValue("id")}
	if command.Action == wire.Action_ACTION_UNSPECIFIED {
		return nil, statusError{errors.New("the action is resolve, mute, reopen, merge or unmerge"), http.StatusNotFound}
	}
	if err := errors.Join(paramsOf(r).done(), readDetails(r, command)); err != nil {
		return nil, badRequest(err)
	}
	outcome, err := client.Change(ctx, a.Conn, command)
	return object{"issues": messages(outcome.GetIssues()), "unchanged": outcome.GetUnchanged()}, err
}

func readDetails(r *http.Request, command *wire.Command) error {
	var body struct {
		For string   `json:"for"`
		IDs []string `json:"ids"`
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&body); {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("reading the body as JSON: %w", err)
	case (command.Action == wire.Action_ACTION_MERGE) != (len(body.IDs) > 0) || len(body.IDs) > maxMerged:
		return fmt.Errorf(`merge, and only merge, takes 1 to %d "ids"`, maxMerged)
	case body.For == "":
		command.OtherIds = body.IDs
		return nil
	}
	d, err := phrase.Duration(body.For)
	if err != nil || d == 0 || command.Action != wire.Action_ACTION_MUTE {
		return errors.New(`"for" is a length of time above zero, such as 12h or 7d, and goes only with mute`)
	}
	command.Until = timestamppb.New(time.Now().Add(d))
	return nil
}
