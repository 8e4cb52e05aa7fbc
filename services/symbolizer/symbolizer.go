// Package symbolizer names the addresses of occurrences, and alone decides what
// enters the store of binaries and debug files. All that it keeps beside that
// store is a cache, so any number of replicas may compete for its work.
//
// Start with Run, and then queue.go.
package symbolizer

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/internal/symbols/symcache"
)

// Config is what a symbolizer needs.
type Config struct {
	Bus *bus.Conn
	// Dir holds its Pebble store.
	Dir   string
	Cache *symcache.Cache
	// DebuginfodServers are asked for the debug files that nobody uploaded.
	DebuginfodServers []string
	Log               *slog.Logger
	Health            *monitor.Health
}

type service struct {
	Config
	files      *fileStore
	modules    *modules
	statements statements
	inspector  *inspector
	logs       []logWriter
	warning    rate.Sometimes
}

// Run works until ctx ends.
func Run(ctx context.Context, config Config) error {
	return Host(ctx, func() (*bus.Conn, error) { return config.Bus, nil }, config)
}

// Host is Run for a bus that is still starting. It opens its store meanwhile.
func Host(ctx context.Context, pending bus.Pending, config Config) error {
	if err := run(ctx, pending, config); err != nil && ctx.Err() == nil {
		return fmt.Errorf("symbolizer: %w", err)
	}
	return nil
}

func run(ctx context.Context, pending bus.Pending, config Config) error {
	catalogue, err := openCatalogue(config.Dir, config.Log)
	if err != nil {
		return err
	}
	defer catalogue.close()
	if config.Bus, err = pending(); err != nil {
		return err
	}
	// Loads go on while it drains.
	loading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	s, err := newService(loading, config, catalogue)
	for err != nil && config.Bus.Fleet && bus.Sleep(ctx, failureDelay) == nil {
		s, err = newService(loading, config, catalogue)
	}
	if err != nil {
		return err
	}
	return s.serve(ctx)
}

func newService(ctx context.Context, config Config, catalogue *catalogue) (*service, error) {
	files, err := openFileStore(ctx, config, catalogue)
	return &service{
		Config:     config,
		files:      files,
		modules:    newModules(ctx, config, catalogue, files),
		statements: newStatements(),
		inspector:  newInspector(),
		logs:       make([]logWriter, len(config.Bus.Partitions)),
		warning:    rate.Sometimes{Interval: 10 * time.Second},
	}, err
}

func (s *service) serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return s.Bus.ServeAll(ctx, map[string]bus.Handler{
			bus.OfferSubject:   bus.Typed(s.files.receiver(false)),
			bus.ReplaceSubject: bus.Typed(s.files.receiver(true)),
			bus.ModulesSubject: bus.Typed(s.files.list),
			bus.NamesSubject:   bus.Typed(s.names),
			bus.BlocksSubject:  bus.Typed(s.blocks),
			bus.StacksSubject:  bus.Typed(s.nameStacks),
			bus.SourceSubject:  bus.Typed(s.excerpt),
		})
	})
	group.Go(func() error { return s.consume(ctx) })
	group.Go(func() error { return s.files.keepRoom(ctx) })
	group.Go(func() error { return s.sweepQueue(ctx) })
	return group.Wait()
}
