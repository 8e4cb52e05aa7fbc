package fold

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/internal/partition/store"
)

// Config is what one replica of a service needs.
type Config struct {
	Bus *bus.Conn
	// Dir holds a store for each partition.
	Dir string
	Log *slog.Logger
	// It owns the partitions whose number, modulo Replicas, is its Ordinal. With no Replicas it owns all.
	Replicas, Ordinal int
	Health            *monitor.Health
	// WebURL is where people reach the web pages, if anywhere.
	WebURL string
}

// Service is what is particular to the aggregator, or to the reporter.
type Service struct {
	bus.Partitioned
	// Format is that of its records.
	Format store.Format
	// Start is called anew whenever the store may have been replaced.
	Start func(*Fold) Work
}

// Work is what one partition does.
type Work struct {
	Apply func(tx *Tx, entry []byte)
	// Handlers answer requests, by subject.
	Handlers map[string]bus.Handler
	// Background run beside the fold until their context ends.
	Background []func(context.Context) error
	// Erase removes from the bus what Tx.Erase was given. It may be called again.
	Erase func(context.Context, Erasure) error
}

// Run runs a replica's partitions until ctx ends, or one fails for good.
func Run(ctx context.Context, service Service, config Config) error {
	replicas := max(config.Replicas, 1)
	budget := store.NewBudget((len(config.Bus.Partitions) + replicas - 1) / replicas)
	defer budget.Release()
	return run(ctx, service, config, budget, nil)
}

// Host is Run for a data directory whose bus is still starting. It opens the store of its one partition meanwhile.
func Host(ctx context.Context, service Service, pending bus.Pending, config Config) (err error) {
	budget := store.NewBudget(1)
	defer budget.Release()
	first := &openedStore{}
	first.db, first.err = budget.Open(config.storeDir(0), service.Format, config.Log)
	if config.Bus, err = pending(); err == nil {
		return run(ctx, service, config, budget, first)
	}
	if first.err == nil {
		err = errors.Join(err, first.db.Close())
	}
	return err
}

func (c Config) storeDir(p bus.Partition) string { return filepath.Join(c.Dir, fmt.Sprint(p)) }

// run takes over the first partition's store, unless that is nil.
func run(ctx context.Context, service Service, config Config, budget *store.Budget, first *openedStore) error {
	group, ctx := errgroup.WithContext(ctx)
	replicas := max(config.Replicas, 1)
	for _, p := range config.Bus.Partitions {
		o := &owner{Config: config, service: service, budget: budget, source: service.Log(p), name: fmt.Sprint("partition ", p)}
		o.Dir = config.storeDir(p)
		if p == 0 {
			o.opened = first
		}
		if config.Bus.Fleet {
			o.Log = o.Log.With("partition", int(p))
		}
		if int(p)%replicas != config.Ordinal {
			o.dropStore()
			continue
		}
		config.Health.Set(o.name, errCatchingUp)
		group.Go(func() error { return o.keep(ctx) })
	}
	config.Health.Set(monitor.Startup, nil)
	// A replica beyond the number of partitions has none, and stays.
	<-ctx.Done()
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", service.Name, err)
	}
	return nil
}
