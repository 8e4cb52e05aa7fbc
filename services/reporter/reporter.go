// Package reporter groups occurrences into issues, tells subscribers, and
// answers queries. Each partition's store is a fold over its log.
package reporter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
)

// Config is what a reporter needs.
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
				return fmt.Errorf("reporter: %w", err)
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

	lastDecoded atomic.Pointer[decodedEntry]
}

func (p *partition) run(ctx context.Context) (err error) {
	if p.db, err = store.Open(filepath.Join(p.Dir, fmt.Sprint(p.number)), formatVersion, p.Log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.db.Close()) }()
	if p.fold, err = fold.New(ctx, p.Bus, p.number.LogStream(), p.db, p.Log, apply); err != nil {
		return err
	}
	for subject, handler := range map[string]bus.Handler{
		p.number.IssuesSubject():   bus.Typed(p.issues),
		p.number.WantedSubject():   bus.Typed(p.wanted),
		p.number.ReceiptSubject():  bus.Typed(p.receipt),
		p.number.ProgressSubject(): bus.Typed(p.progress),
		p.number.CommandSubject():  bus.Typed(p.command),
		p.number.RuleSubject():     bus.Typed(p.rule),
	} {
		stop, err := p.Bus.Serve(ctx, subject, handler)
		if err != nil {
			return err
		}
		defer stop()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.fold.Run(ctx) })
	group.Go(func() error {
		return p.fold.Tick(ctx, func(r *store.Reader, now time.Time) bool { return len(dueIssues(r, now)) > 0 })
	})
	group.Go(func() error { return p.summarizeWindows(ctx) })
	return group.Wait()
}
