// Package client asks the services, and merges the answers of their partitions.
//
// Start with client.go.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const pageTimeout = time.Minute

// NotFoundError says that an ID names no one issue.
type NotFoundError string

func (e NotFoundError) Error() string { return string(e) }

// RefusedError says why a command makes no sense.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

func askPage(ctx context.Context, conn *bus.Conn, subject string, request, page proto.Message) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errors.New("the service has worked on it for a minute"))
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
	// Extent is there if the query asks for it.
	Extent Extent
	// occurrences are those of one of the issues.
	occurrences *wire.OccurrenceList
}

// Extent says where a listing lies among all issues that match.
type Extent struct {
	// Offset is how many come before it.
	Total, Offset uint64
	// AtLeast says that there may be more than Total.
	AtLeast bool
	// Previous is the After of the page before. It is empty if that is the first.
	Previous string
}

func extentOf(parts []wire.IssuePage, limit int) (sum Extent) {
	var preceding []string
	for i := range parts {
		part := parts[i].GetExtent()
		sum.Total += part.GetTotal()
		sum.Offset += part.GetOffset()
		sum.AtLeast = sum.AtLeast || part.GetAtLeast()
		preceding = append(preceding, part.GetPreceding()...)
	}
	if len(preceding) > limit {
		slices.Sort(preceding)
		sum.Previous = preceding[len(preceding)-limit-1]
	}
	return sum
}

// askPartitions returns an empty page for each partition that its error names.
func askPartitions(ctx context.Context, conn *bus.Conn, partitions []bus.Partition, query *wire.IssueQuery) ([]wire.IssuePage, error) {
	parts := make([]wire.IssuePage, len(partitions))
	return parts, askAll(partitions, func(i int, p bus.Partition) error { return askPage(ctx, conn, p.IssuesSubject(), query, &parts[i]) })
}

// Issues returns the issues that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func Issues(ctx context.Context, conn *bus.Conn, query *wire.IssueQuery) (Listing, error) {
	parts, err := askPartitions(ctx, conn, partitionsOf(conn, query.GetOrigin().GetService()), query)
	listing := Listing{Losses: map[string]uint64{}, Extent: extentOf(parts, int(query.GetLimit()))}
	byPosition := map[string]*events.Issue{}
	for i := range parts {
		part := &parts[i]
		for _, issue := range part.Issues {
			byPosition[query.GetOrder().Position(issue)] = issue
		}
		wire.AddAll(listing.Losses, part.Losses)
		listing.More = listing.More || part.More
		listing.occurrences = cmp.Or(listing.occurrences, part.Occurrences)
	}
	for _, position := range slices.Sorted(maps.Keys(byPosition)) {
		listing.Issues = append(listing.Issues, byPosition[position])
	}
	if limit := int(query.GetLimit()); limit > 0 && len(listing.Issues) > limit {
		listing.Issues, listing.More = listing.Issues[:limit], true
	}
	return listing, err
}

// Names returns those of the services and releases that have issues, for a filter. With a service, it has only that one's releases.
func Names(ctx context.Context, conn *bus.Conn, service string, parts *wire.NameQuery) (*wire.FilterNames, error) {
	pages, err := askPartitions(ctx, conn, conn.Partitions, &wire.IssueQuery{Origin: &events.Origin{Service: service}, Names: parts, Limit: 1})
	names := &wire.FilterNames{}
	for i := range pages {
		names.Services = append(names.Services, pages[i].GetNames().GetServices()...)
		for _, release := range pages[i].GetNames().GetReleases() {
			if !slices.Contains(names.Releases, release) {
				names.Releases = append(names.Releases, release)
			}
		}
	}
	slices.Sort(names.Services)
	return names, err
}

// Receipt waits until an occurrence is counted.
func Receipt(ctx context.Context, conn *bus.Conn, service string, query *wire.ReceiptQuery) (*wire.Receipt, error) {
	receipt := &wire.Receipt{}
	return receipt, conn.Ask(ctx, conn.PartitionOf(service).ReceiptSubject(), query, receipt)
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
				byID[m.GetId()] = mergeModule(byID[m.GetId()], m)
				request.After = m.GetId()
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
		held.Name = wanted.GetName()
		held.Symbols = wanted.GetSymbols()
		held.WantedBy = append(held.WantedBy, wanted.GetWantedBy()...)
	}
	return held
}
