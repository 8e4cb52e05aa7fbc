package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/internal/symcache"
	"github.com/stackyard/stackyard/services/aggregator"
	"github.com/stackyard/stackyard/services/reporter"
	"github.com/stackyard/stackyard/services/runner"
	"github.com/stackyard/stackyard/services/symbolizer"
)

// options are the flags of every command.
type options struct {
	dataDir, servers, credentials, tlsCA string
	json                                 bool
	// webURL is set by a command that serves the web pages.
	webURL string
}

func (o *options) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.dataDir, "data-dir", "", "`directory` of all state and caches (default $STACKYARD_DATA_DIR, or $XDG_DATA_HOME/stackyard)")
	flags.StringVar(&o.servers, "nats", "", "`URLs` of NATS servers (default $STACKYARD_NATS, or the data directory's own)")
	flags.StringVar(&o.credentials, "creds", "", "`file` with the credentials for --nats (default $STACKYARD_CREDS)")
	flags.StringVar(&o.tlsCA, "tls-ca", "", "`file` with the certificate authority for --nats (default $STACKYARD_TLS_CA)")
	flags.BoolVar(&o.json, "json", false, "write JSON Lines")
}

func (o *options) directory() (string, error) {
	if dir := cmp.Or(o.dataDir, os.Getenv("STACKYARD_DATA_DIR")); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "stackyard"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home directory for the data; give --data-dir")
	}
	return filepath.Join(home, ".local", "share", "stackyard"), nil
}

func cacheIn(dataDir string) (*symcache.Cache, error) {
	cache := &symcache.Cache{Dir: filepath.Join(dataDir, "cache"), Limit: symcache.DefaultLimit}
	if text := os.Getenv("STACKYARD_CACHE_MB"); text != "" {
		megabytes, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, usageError("STACKYARD_CACHE_MB is %q, not a number of megabytes", text)
		}
		cache.Limit = int64(megabytes) << 20
	}
	return cache, nil
}

func debuginfodServers() []string { return symcache.Servers(os.Getenv("DEBUGINFOD_URLS")) }

// site wires up the services, which run in whichever command hosts the data directory.
func (o *options) site() (*site.Site, error) {
	dir, err := o.directory()
	if err != nil {
		return nil, err
	}
	cache, err := cacheIn(dir)
	if err != nil {
		return nil, err
	}
	s := &site.Site{
		Dir: dir, Servers: cmp.Or(o.servers, os.Getenv("STACKYARD_NATS")),
		Credentials: cmp.Or(o.credentials, os.Getenv("STACKYARD_CREDS")), TLSCA: cmp.Or(o.tlsCA, os.Getenv("STACKYARD_TLS_CA")),
		Log: slog.New(messageHandler{}),
	}
	s.Services = func(ctx context.Context, conn *bus.Conn) error {
		services, ctx := errgroup.WithContext(ctx)
		services.Go(func() error {
			return symbolizer.Run(ctx, symbolizer.Config{
				Bus: conn, Dir: filepath.Join(dir, "symbolizer"), Cache: cache, DebuginfodServers: debuginfodServers(), Log: s.Log,
			})
		})
		services.Go(func() error {
			return reporter.Run(ctx, fold.Config{Bus: conn, Dir: filepath.Join(dir, "reporter"), Log: s.Log, WebURL: o.webURL})
		})
		services.Go(func() error {
			return aggregator.Run(ctx, fold.Config{Bus: conn, Dir: filepath.Join(dir, "aggregator"), Log: s.Log})
		})
		runner.KeepDraining(ctx, s, conn)
		return services.Wait()
	}
	return s, nil
}

// slowQuery is when to say why the user is waiting.
const slowQuery = 5 * time.Second

// query runs a job once all that earlier commands left undone is counted.
func (o *options) query(ctx context.Context, job site.Job) error {
	s, err := o.site()
	if err != nil {
		return err
	}
	return s.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
		slow := time.AfterFunc(slowQuery, func() { say("waiting for earlier crashes to be counted") })
		defer slow.Stop()
		if err := runner.Drain(ctx, s, conn); err != nil && ctx.Err() == nil {
			s.Log.Warn("the spool is not delivered", "error", err)
		}
		if err := settle(ctx, s, conn); err != nil {
			return err
		}
		slow.Stop()
		return job(ctx, conn)
	})
}

// settle waits for the embedded pipeline. A fleet's is never idle, and is not waited for.
func settle(ctx context.Context, s *site.Site, conn *bus.Conn) error {
	if !s.Embedded() {
		return nil
	}
	return conn.Settle(ctx)
}
