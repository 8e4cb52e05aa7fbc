// Package symbolizer names the addresses of occurrences, and alone decides what
// enters the store of binaries and debug files. All that it keeps beside that
// store is a cache, so any number of replicas may compete for its work.
package symbolizer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/monitor"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/symcache"
)

const formatVersion = 1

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
	files   *fileStore
	modules *modules
	logs    []logWriter
	warning rate.Sometimes
}

// Run works until ctx ends.
func Run(ctx context.Context, config Config) error {
	if err := run(ctx, config); err != nil && ctx.Err() == nil {
		return fmt.Errorf("symbolizer: %w", err)
	}
	return nil
}

func run(ctx context.Context, config Config) (err error) {
	db, err := store.Open(config.Dir, formatVersion, config.Log)
	if err != nil && !errors.Is(err, store.ErrInUse) && os.RemoveAll(config.Dir) == nil {
		config.Log.Warn("the symbolizer's cache is made anew", "error", err)
		db, err = store.Open(config.Dir, formatVersion, config.Log)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	// Loads go on while it drains.
	loading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	s, err := newService(loading, config, db)
	for err != nil && config.Bus.Fleet && bus.Sleep(ctx, failureDelay) == nil {
		s, err = newService(loading, config, db)
	}
	if err != nil {
		return err
	}
	return s.serve(ctx)
}

func newService(ctx context.Context, config Config, db *store.DB) (*service, error) {
	files, err := openFileStore(ctx, config)
	return &service{Config: config, files: files, warning: rate.Sometimes{Interval: 10 * time.Second}, logs: make([]logWriter, len(config.Bus.Partitions)), modules: newModules(ctx, config, db, files)}, err
}

func (s *service) serve(ctx context.Context) error {
	defer s.modules.close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return s.Bus.ServeAll(ctx, map[string]bus.Handler{
			bus.OfferSubject:   bus.Typed(s.files.receive),
			bus.ModulesSubject: bus.Typed(s.files.list),
			bus.NamesSubject:   bus.Typed(s.names),
			bus.BlocksSubject:  bus.Typed(s.blocks),
		})
	})
	group.Go(func() error { return s.consume(ctx) })
	group.Go(func() error { return s.files.keepRoom(ctx) })
	return group.Wait()
}
