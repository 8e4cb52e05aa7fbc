package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/cli/hosting"
	"github.com/stackyard/stackyard/internal/cli/terminal"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/symbols/symcache"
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
	// hasNoSamples is set by a command that neither takes nor reads any.
	hasNoSamples bool
}

func (o *options) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.dataDir, "data-dir", "",
		"keep all data in this `directory` (default $STACKYARD_DATA_DIR, $XDG_DATA_HOME/stackyard or ~/.local/share/stackyard)")
	flags.StringVar(&o.servers, "nats", "", "use the fleet at these NATS `URLs` instead of local data (default $STACKYARD_NATS)")
	flags.StringVar(&o.credentials, "creds", "", "log in to --nats with the key in this `file` (default $STACKYARD_CREDS)")
	flags.StringVar(&o.tlsCA, "tls-ca", "", "verify --nats with the CA certificate in this `file` (default $STACKYARD_TLS_CA)")
	flags.BoolVar(&o.json, "json", false, "write JSON, one object per line")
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
		// systemd gives a service no $HOME.
		if owner, lookupErr := user.Current(); lookupErr == nil && filepath.IsAbs(owner.HomeDir) {
			home, err = owner.HomeDir, nil
		}
	}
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

// backend wires up the services, which run in whichever command hosts the data directory.
func (o *options) backend() (*hosting.Backend, error) {
	dir, err := o.directory()
	if err != nil {
		return nil, err
	}
	cache, err := cacheIn(dir)
	if err != nil {
		return nil, err
	}
	b := &hosting.Backend{
		Dir:         dir,
		Servers:     cmp.Or(o.servers, os.Getenv("STACKYARD_NATS")),
		Credentials: cmp.Or(o.credentials, os.Getenv("STACKYARD_CREDS")),
		TLSCA:       cmp.Or(o.tlsCA, os.Getenv("STACKYARD_TLS_CA")),
		Log:         slog.New(terminal.LogHandler{}),
	}
	b.Drain = func(ctx context.Context, conn *bus.Conn) error { return runner.Drain(ctx, b, conn) }
	partitioned := func(service fold.Service) func(context.Context, bus.Pending) error {
		return func(ctx context.Context, pending bus.Pending) error {
			return fold.Host(ctx, service, pending, fold.Config{Dir: filepath.Join(dir, service.Name), Log: b.Log, WebURL: o.webURL})
		}
	}
	b.Services = []hosting.Service{
		{Run: func(ctx context.Context, pending bus.Pending) error {
			return symbolizer.Host(ctx, pending, symbolizer.Config{
				Dir:               filepath.Join(dir, "symbolizer"),
				Cache:             cache,
				DebuginfodServers: debuginfodServers(),
				Log:               b.Log,
			})
		}},
		{Run: partitioned(reporter.Service)},
		{
			Run:         partitioned(aggregator.Service),
			WithoutIt:   "samples wait uncounted, and crashes are counted as usual",
			IsForGuests: o.hasNoSamples,
		},
	}
	return b, nil
}

func (o *options) query(ctx context.Context, job hosting.Job) error {
	b, err := o.backend()
	if err != nil {
		return err
	}
	return b.Query(ctx, job)
}
