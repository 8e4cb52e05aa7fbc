// Package client asks the services, and merges the answers of their partitions.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	pageTimeout  = time.Minute
	maxRelatives = 100
)

// NotFoundError says that an ID names no one issue.
type NotFoundError string

func (e NotFoundError) Error() string { return string(e) }

// RefusedError says why a command makes no sense.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

func askPage(ctx context.Context, conn *bus.Conn, subject string, request, page proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return conn.Ask(ctx, subject, request, page)
}

// askAll calls ask for each partition at once. Its error names those that failed.
func askAll(partitions []bus.Partition, ask func(i int, p bus.Partition) error) error {
	errs := make([]error, len(partitions))
	var asking sync.WaitGroup
	for i, p := range partitions {
		asking.Go(func() {
			if err := ask(i, p); err != nil {
				errs[i] = fmt.Errorf("the answer lacks partition %d: %w", p, err)
			}
		})
	}
	asking.Wait()
	return errors.Join(errs...)
}

// Listing is an answer about issues.
type Listing struct {
	// Issues has the most recently seen first.
	Issues []*events.Issue
	// More says that the query's limit left some out.
	More bool
	// Losses counts what could not be counted or reported, by reason.
	Losses map[string]uint64
}

// Issues returns the issues that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func Issues(ctx context.Context, conn *bus.Conn, query *wire.IssueQuery) (Listing, error) {
	partitions := partitionsOf(conn, query.GetOrigin().GetService())
	parts := make([]wire.IssuePage, len(partitions))
	err := askAll(partitions, func(i int, p bus.Partition) error { return askPage(ctx, conn, p.IssuesSubject(), query, &parts[i]) })
	listing, byPosition := Listing{Losses: map[string]uint64{}}, map[string]*events.Issue{}
	for i := range parts {
		part := &parts[i]
		for _, issue := range part.Issues {
			byPosition[query.GetOrder().Position(issue)] = issue
		}
		addAll(listing.Losses, part.Losses)
		listing.More = listing.More || part.More
	}
	for _, position := range slices.Sorted(maps.Keys(byPosition)) {
		listing.Issues = append(listing.Issues, byPosition[position])
	}
	if limit := int(query.GetLimit()); limit > 0 && len(listing.Issues) > limit {
		listing.Issues, listing.More = listing.Issues[:limit], true
	}
	return listing, err
}

// Issue returns the one issue whose ID, now or before a merge, begins with prefix.
func Issue(ctx context.Context, conn *bus.Conn, prefix string) (*events.Issue, error) {
	return onlyIssue(ctx, conn, prefix, &wire.IssueQuery{})
}

// onlyIssue does not tell of partitions that cannot have had the issue.
func onlyIssue(ctx context.Context, conn *bus.Conn, prefix string, query *wire.IssueQuery) (*events.Issue, error) {
	issue, err := oneIssue(ctx, conn, prefix, query)
	if issue == nil {
		return nil, err
	}
	return issue, nil
}

// IssueInFull is Issue with its breakdown. It may return one with an error, and then lacks relatives.
func IssueInFull(ctx context.Context, conn *bus.Conn, prefix string) (*events.Issue, error) {
	issue, err := oneIssue(ctx, conn, prefix, &wire.IssueQuery{Breakdown: true})
	if err != nil || issue.GetCulprit() == "" {
		return issue, err
	}
	listing, err := Issues(ctx, conn, &wire.IssueQuery{Culprit: issue.GetCulprit(), Brief: true, Limit: maxRelatives})
	for _, other := range listing.Issues {
		if other.GetService() != issue.GetService() {
			issue.Breakdown.Relatives = append(issue.Breakdown.Relatives, &events.Relative{Service: other.GetService(), IssueId: other.GetId(), Count: other.GetCount()})
		}
	}
	return issue, err
}

func normalID(prefix string) string { return strings.ToValidUTF8(strings.ToLower(prefix), "?") }

func oneIssue(ctx context.Context, conn *bus.Conn, prefix string, query *wire.IssueQuery) (*events.Issue, error) {
	if query.IdPrefix = normalID(prefix); prefix == "" {
		return nil, NotFoundError("an issue's ID cannot be empty")
	}
	query.Limit = 2
	listing, err := Issues(ctx, conn, query)
	switch found := listing.Issues; {
	case len(found) == 1 && found[0].GetId() == query.IdPrefix: // no partition that is missing can have it too
		return found[0], err
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, NotFoundError(fmt.Sprintf("there is no issue %q; `stackyard issues list` shows the IDs", prefix))
	case len(found) > 1:
		return nil, NotFoundError(fmt.Sprintf("several issues begin with %q, such as %s and %s", prefix, found[0].GetId(), found[1].GetId()))
	}
	return listing.Issues[0], nil
}

// Receipt waits until an occurrence is counted.
func Receipt(ctx context.Context, conn *bus.Conn, service, occurrenceID string) (*wire.Receipt, error) {
	receipt := &wire.Receipt{}
	return receipt, conn.Ask(ctx, conn.PartitionOf(service).ReceiptSubject(), &wire.ReceiptQuery{OccurrenceId: occurrenceID}, receipt)
}

// Modules returns the modules that have files or lack symbols, sorted by name.
func Modules(ctx context.Context, conn *bus.Conn) ([]*events.ModuleSymbols, error) {
	subjects := []string{bus.ModulesSubject}
	for _, p := range conn.Partitions {
		subjects = append(subjects, p.WantedSubject())
	}
	byID := map[string]*events.ModuleSymbols{}
	for _, subject := range subjects {
		for request, more := (&wire.PageRequest{}), true; more; {
			page := &wire.ModulePage{}
			if err := askPage(ctx, conn, subject, request, page); err != nil {
				return nil, err
			}
			for _, m := range page.GetModules() {
				byID[m.GetId()], request.After = mergeModule(byID[m.GetId()], m), m.GetId()
			}
			more = page.GetMore()
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *events.ModuleSymbols) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetId(), b.GetId()))
	}), nil
}

// mergeModule adds what crashes say of a module to what is held of it.
func mergeModule(held, wanted *events.ModuleSymbols) *events.ModuleSymbols {
	if held == nil {
		return wanted
	}
	if held.GetSymbols() < events.SymbolLevel_SYMBOL_LEVEL_LINES {
		held.Name, held.Symbols, held.WantedBy = wanted.GetName(), wanted.GetSymbols(), append(held.WantedBy, wanted.GetWantedBy()...)
	}
	return held
}
