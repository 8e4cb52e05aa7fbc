// Package aggregator keeps CPU samples and branches by time, and answers with named
// profiles. Each partition's store is a fold over its log, and holds only
// addresses, so symbols that come later name old samples too.
package aggregator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
)

// Config is what an aggregator needs.
type Config struct {
	Bus *bus.Conn
	// Dir holds a store for each partition.
	Dir string
	Log *slog.Logger
}

// Run owns all partitions until ctx ends, or one fails.
func Run(ctx context.Context, config Config) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, number := range config.Bus.Partitions {
		group.Go(func() error {
			p := partition{Config: config, number: number}
			if err := p.run(ctx); err != nil && ctx.Err() == nil {
				return fmt.Errorf("aggregator: %w", err)
			}
			return nil
		})
	}
	return group.Wait()
}

type partition struct {
	Config
	number bus.Partition
	db     *store.DB
	fold   *fold.Fold
}

func (p *partition) run(ctx context.Context) (err error) {
	if p.db, err = store.Open(filepath.Join(p.Dir, fmt.Sprint(p.number)), formatVersion, p.Log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.db.Close()) }()
	f := &folder{limits: defaultLimits, reporterOf: p.Bus.PartitionOf}
	if p.fold, err = fold.New(ctx, p.Bus, p.number.SampleStream(), p.db, p.Log, f.apply); err != nil {
		return err
	}
	for subject, handler := range map[string]bus.Handler{p.number.ProfileSubject(): bus.Typed(p.profile), p.number.BranchSubject(): bus.Typed(p.branches)} {
		stop, err := p.Bus.Serve(ctx, subject, handler)
		if err != nil {
			return err
		}
		defer stop()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.fold.Run(ctx) })
	group.Go(func() error { return p.fold.Tick(ctx, f.limits.isDue) })
	return group.Wait()
}
