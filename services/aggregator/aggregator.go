// Package aggregator keeps CPU samples and branches by time, and answers with named
// profiles. Each partition's store is a fold over its log, and holds only
// addresses, so symbols that come later name old samples too.
//
// Start with fold.go, which counts a batch, and query.go.
package aggregator

import (
	"context"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/partition/store"
)

// cachePeriod is how often the size of the caches is looked at.
const cachePeriod = 10 * time.Minute

// Service is the aggregator, for fold.Run.
var Service = fold.Service{Partitioned: bus.Profiles, Format: format, Start: start}

type partition struct {
	*fold.Fold
	trees treeCache
}

func start(f *fold.Fold) fold.Work {
	p := &partition{Fold: f}
	number := f.Source.Partition
	samples := &folder{limits: defaultLimits, reporterOf: f.Bus.PartitionOf}
	// The rest is for the IDs of batches, and for the caches.
	samples.limits.bytes = f.StoreLimit() / 2
	if !f.Bus.Fleet {
		samples.limits.bytes = defaultLimits.bytes
	}
	return fold.Work{
		Apply: samples.apply,
		Handlers: map[string]bus.Handler{
			number.ProfileSubject():  bus.Typed(p.profile),
			number.TimelineSubject(): bus.Typed(p.timeline),
			number.BranchSubject():   bus.Typed(p.branches),
			number.SampledSubject():  bus.Typed(p.sampled),
			number.ImportSubject():   bus.Typed(p.imported),
		},
		Background: []func(context.Context) error{p.boundCaches, func(ctx context.Context) error { return f.Tick(ctx, samples.limits.isDue) }},
	}
}

// boundCaches empties a cache that has a sixteenth of the store's limit.
func (p *partition) boundCaches(ctx context.Context) (err error) {
	for err == nil && bus.Sleep(ctx, cachePeriod) == nil {
		err = p.DB.Update(false, func(b *store.Batch) {
			for _, prefix := range []string{layoutPrefix, blocksPrefix} {
				if p.DB.Size(prefix) > p.StoreLimit()/16 {
					b.DeleteBetween(prefix, prefix+"\xff")
				}
			}
		})
	}
	return err
}
