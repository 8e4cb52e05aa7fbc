package fold

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/monitor"
	"github.com/stackyard/stackyard/internal/store"
)

// drainTime is how long a replica that is told to stop may go on to count what has been logged.
const drainTime = 5 * time.Second

var errCatchingUp = errors.New("it is catching up with its log")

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
	bus.Keeper
	// FormatVersion is that of its records.
	FormatVersion uint64
	// Start is called anew whenever the store may have been replaced.
	Start func(*Fold) Work
}

// Work is what one partition does.
type Work struct {
	Apply func(tx *Tx, entry []byte)
	// Handlers answer requests, by subject.
	Handlers map[string]bus.Handler
	// Chores run beside the fold until their context ends.
	Chores []func(context.Context) error
}

// Own runs a replica's partitions until ctx ends, or one fails for good.
func Own(ctx context.Context, config Config, service Service) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range config.Bus.Partitions {
		if int(p)%max(config.Replicas, 1) == config.Ordinal {
			o := &owner{Config: config, service: service, source: service.Log(p), name: fmt.Sprint("partition ", p)}
			if config.Health.Set(o.name, errCatchingUp); config.Bus.Fleet {
				o.Log = o.Log.With("partition", int(p))
			}
			group.Go(func() error { return o.keep(ctx) })
		}
	}
	config.Health.Set(monitor.Startup, nil)
	// A replica beyond the number of partitions has none, and stays.
	<-ctx.Done()
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", service.Service, err)
	}
	return nil
}

type owner struct {
	Config
	service Service
	source  bus.Log
	name    string
}

// keep outlasts the failures of a fleet's bus, so that one partition's do not stop the others.
func (o *owner) keep(ctx context.Context) (err error) {
	db, err := store.Open(filepath.Join(o.Dir, fmt.Sprint(o.source.Partition)), o.service.FormatVersion, o.Log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for {
		err := o.work(ctx, &Fold{Bus: o.Bus, DB: db, Log: o.Log, Source: o.source, webURL: o.WebURL})
		if ctx.Err() != nil {
			return nil
		} else if !o.Bus.Fleet || db.Failure() != nil || errors.Is(err, bus.ErrUnusable) {
			return err
		}
		if o.Health.Set(o.name, err) {
			o.Log.Warn("the partition starts again", "error", err)
		}
		_ = bus.Sleep(ctx, retryDelay) // the next round sees that ctx has ended
	}
}

func (o *owner) work(ctx context.Context, f *Fold) error {
	if err := f.prepare(ctx); err != nil {
		return err
	}
	work := o.service.Start(f)
	f.apply = work.Apply
	folding, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stop()
		return f.run(folding)
	})
	group.Go(func() error {
		defer stop()
		if <-ctx.Done(); o.Bus.Fleet {
			draining, cancel := context.WithTimeout(folding, drainTime)
			defer cancel()
			_ = f.CatchUp(draining) // the next owner does what is left
		}
		return nil
	})
	group.Go(func() error { return f.keepMetrics(ctx) })
	group.Go(func() error {
		return o.Bus.ServeAll(ctx, map[string]bus.Handler{o.source.StatusSubject(): bus.Typed(f.status)})
	})
	group.Go(func() error {
		// A store that is being rebuilt would give counts that are too low.
		if o.Bus.Fleet {
			if err := f.CatchUp(ctx); err != nil {
				return err
			}
		}
		for _, chore := range work.Chores {
			group.Go(func() error { return chore(ctx) })
		}
		o.Health.Set(o.name, nil)
		return o.Bus.ServeAll(ctx, work.Handlers)
	})
	return group.Wait()
}
