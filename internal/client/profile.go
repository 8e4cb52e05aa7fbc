package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/wire"
)

// profileTimeout allows for the indexing of a large debug file.
const profileTimeout = 10 * time.Minute

// Profile returns the samples that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func Profile(ctx context.Context, conn *bus.Conn, query *wire.ProfileQuery) (*profile.Profile, error) {
	whole := &profile.Profile{}
	err := askAggregators(ctx, conn, bus.Partition.ProfileSubject, query, whole.Add)
	whole.Finish(query)
	return whole, err
}

// askAggregators asks all partitions at once, and adds their answers in order.
func askAggregators[Part any, P interface {
	*Part
	proto.Message
}](ctx context.Context, conn *bus.Conn, subject func(bus.Partition) string, query proto.Message, add func(P) error) error {
	ctx, cancel := context.WithTimeout(ctx, profileTimeout)
	defer cancel()
	parts := make([]P, len(conn.Partitions))
	err := askAll(conn.Partitions, func(i int, p bus.Partition) error {
		part := P(new(Part))
		err := conn.Ask(ctx, subject(p), query, part)
		if err == nil {
			parts[i] = part
		}
		return err
	})
	for i, part := range parts {
		if part == nil {
			continue
		}
		if failure := add(part); failure != nil {
			err = errors.Join(err, fmt.Errorf("the answer lacks partition %d: %w", i, failure))
		}
	}
	return err
}

// Timeline is like Profile.
func Timeline(ctx context.Context, conn *bus.Conn, query *wire.TimelineQuery) (*wire.Timeline, error) {
	sum := &wire.Timeline{
		Services: map[string]float64{},
		Releases: map[string]float64{},
		Labels:   map[string]*wire.Amounts{},
		Units:    map[string]string{},
	}
	err := askAggregators(ctx, conn, bus.Partition.TimelineSubject, query, func(part *wire.Timeline) error {
		sum.Steps = append(sum.Steps, make([]float64, max(0, len(part.Steps)-len(sum.Steps)))...)
		for i, amount := range part.Steps {
			sum.Steps[i] += amount
		}
		wire.AddAll(sum.Services, part.Services)
		wire.AddAll(sum.Releases, part.Releases)
		for label, amounts := range part.Labels {
			sum.Labels[label] = cmp.Or(sum.Labels[label], &wire.Amounts{ByName: map[string]float64{}})
			wire.AddAll(sum.Labels[label].ByName, amounts.GetByName())
		}
		maps.Copy(sum.Units, part.Units)
		sum.AllServices = append(sum.AllServices, part.AllServices...)
		sum.AllReleases = profile.MergeReleases(sum.AllReleases, part.AllReleases)
		sum.OfSnapshots = sum.OfSnapshots || part.OfSnapshots
		return nil
	})
	slices.Sort(sum.AllServices)
	sum.AllServices = slices.Compact(sum.AllServices)
	return sum, err
}

// importTimeout is short, as the answer is only for a remark.
const importTimeout = 10 * time.Second

// ImportedBefore is the remark on a profile for which WasImportedBefore is true.
const ImportedBefore = "this profile was ingested before, and is counted already"

// WasImportedBefore reports whether a file, whose first batch the bus has taken from a node, was counted from an earlier copy.
func WasImportedBefore(ctx context.Context, conn *bus.Conn, node string, ours *wire.Import) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	counted := &wire.Import{}
	err := conn.Ask(ctx, conn.PartitionOf(node).ImportSubject(), ours, counted)
	return counted.GetReadTime() != 0 && counted.GetReadTime() != ours.GetReadTime(), err
}

// SampledServices returns those that have samples of any time.
func SampledServices(ctx context.Context, conn *bus.Conn) ([]string, error) {
	instant := &wire.ProfileQuery{Since: 1, Until: 2}
	timeline, err := Timeline(ctx, conn, &wire.TimelineQuery{Query: instant, Step: 1})
	return timeline.GetAllServices(), err
}

// ErrNoRelease says that a base names a release, and the other side neither one nor another time.
var ErrNoRelease = errors.New("a base's release needs the release to compare it with")

// BaseQuery checks a query, and returns that of its base, given what differs there. It is nil if nothing does.
func BaseQuery(query, differs *wire.ProfileQuery) (base *wire.ProfileQuery, err error) {
	byTime := differs.GetSince()+differs.GetUntil() != 0
	release := differs.GetOrigin().GetRelease()
	if release != "" && !byTime && query.GetOrigin().GetRelease() == "" {
		return nil, ErrNoRelease
	} else if byTime || release != "" {
		base = proto.CloneOf(query)
		base.Origin.Release = cmp.Or(release, base.Origin.Release)
	}
	if byTime {
		// A base that is given no end runs up to the other side's beginning.
		base.Since, base.Until = differs.Since, differs.Until
		if base.Until == 0 && query.Since > base.Since {
			base.Until = query.Since
		}
	}
	for _, q := range []*wire.ProfileQuery{query, base} {
		if q.GetUntil() != 0 && q.Until <= q.Since {
			return nil, errors.New("the span of time ends before it begins")
		}
	}
	return base, nil
}
