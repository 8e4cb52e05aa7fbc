package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/monitor"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/services/aggregator"
	"github.com/stackyard/stackyard/services/reporter"
	"github.com/stackyard/stackyard/services/reporter/web"
	"github.com/stackyard/stackyard/services/symbolizer"
)

func serveCommand(o *options) *cobra.Command {
	return group("serve", "Run one service until stopped", serveRunnerCommand(o), serveSymbolizerCommand(o),
		serveKeeperCommand(o, "aggregator", "Keep CPU samples and branches, and answer with profiles", func(ctx context.Context, config fold.Config, _ *member) error {
			return aggregator.Run(ctx, config)
		}), serveReporterCommand(o))
}

func serveReporterCommand(o *options) *cobra.Command {
	var public string
	cmd := serveKeeperCommand(o, "reporter", "Count occurrences in issues, tell subscribers, and serve the web pages", func(ctx context.Context, config fold.Config, m *member) error {
		if config.WebURL = public; public == "" && m.server.IsLocal() {
			config.WebURL = m.server.URL()
		}
		m.server.Mount(web.API(config.Bus), web.Pages())
		return reporter.Run(ctx, config)
	})
	cmd.Flags().Func("url", "the `URL` at which people reach the web pages, for the links in reports (default: that of --listen, on loopback)", func(text string) error {
		u, err := url.Parse(text)
		if public = strings.TrimSuffix(text, "/"); err != nil || u.Scheme != "http" && u.Scheme != "https" || public != u.Scheme+"://"+u.Host || u.Host == "" {
			return errors.New("want a scheme and a host, such as https://stackyard.example.com")
		}
		return nil
	})
	return cmd
}

// serviceCommand returns one that makes the streams if it is the first, and then calls run.
// check, which may be nil, comes before the bus is reached.
func serviceCommand(o *options, role, short string, check func(*member) error, run func(context.Context, *site.Site, *bus.Conn, *member) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: role, Short: short, Args: cobra.NoArgs,
		Example: fmt.Sprintf("  stackyard serve %[1]s --nats tls://bus-0,tls://bus-1,tls://bus-2 --creds %[1]s.nk --tls-ca ca.pem", role),
	}
	flags, layout := cmd.Flags(), &bus.Layout{Storage: 8 << 30, Fleet: true}
	m := memberFlags(flags)
	flags.IntVar(&layout.PartitionCount, "partitions", 4, "if it makes the streams: for so `many` partitions")
	flags.Func("storage", "if it makes the streams: of this `size` in all, on each NATS server (default 8GiB)", func(text string) (err error) {
		layout.Storage, err = parseSize(text)
		return err
	})
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		s, err := o.site()
		switch {
		case err != nil:
			return err
		case s.Embedded():
			return usageError("the %s of a fleet needs --nats; `stackyard up` runs all services in one process", role)
		case layout.PartitionCount < 1 || layout.PartitionCount > bus.MaxPartitions:
			return usageError("--partitions is from 1 to %d", bus.MaxPartitions)
		case layout.Storage/int64(layout.PartitionCount) < bus.MinPartitionStorage:
			return usageError("--storage needs %d MiB for each partition", bus.MinPartitionStorage>>20)
		case check != nil && check(m) != nil:
			return check(m)
		}
		m.health.Set(monitor.Startup, errStarting)
		return m.run(cmd, s, role, func(ctx context.Context) error {
			return s.Serve(ctx, layout, func(err error) {
				if m.health.Set(monitor.Startup, err) {
					s.Log.Warn("waiting for the streams", "error", err)
				}
			}, func(ctx context.Context, conn *bus.Conn) error {
				if flags.Changed("partitions") && conn.PartitionCount != layout.PartitionCount || flags.Changed("storage") && conn.Storage != layout.Storage {
					s.Log.Warn("the streams exist, so --partitions and --storage stay as they were", "partitions", conn.PartitionCount, "storage", conn.Storage)
				}
				s.Log.Info("connected", "partitions", conn.PartitionCount, "stream_replicas", conn.Replicas)
				return run(ctx, s, conn, m)
			})
		})
	})
	return cmd
}

// fleetDir keeps a fleet's stores apart from the embedded ones, which a restore would overwrite.
func fleetDir(s *site.Site, role string) string { return filepath.Join(s.Dir, "fleet", role) }

func serveSymbolizerCommand(o *options) *cobra.Command {
	return serviceCommand(o, "symbolizer", "Name the addresses of crashes and samples, and store binaries", nil, func(ctx context.Context, s *site.Site, conn *bus.Conn, m *member) error {
		// Its heap is small, and nearly all of it is garbage soon.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(300)
		}
		cache, err := cacheIn(s.Dir)
		if err != nil {
			return err
		}
		return symbolizer.Run(ctx, symbolizer.Config{Bus: conn, Dir: fleetDir(s, "symbolizer"), Cache: cache, DebuginfodServers: debuginfodServers(), Log: s.Log, Health: &m.health})
	})
}

func serveKeeperCommand(o *options, role, short string, run func(context.Context, fold.Config, *member) error) *cobra.Command {
	var config fold.Config
	check := func(m *member) error {
		if host, _ := os.Hostname(); config.Replicas > 1 && !strings.HasSuffix(host, fmt.Sprint("-", config.Ordinal)) {
			m.replica = fmt.Sprintf(" (replica %d)", config.Ordinal)
		}
		if config.Replicas < 1 || config.Ordinal >= config.Replicas {
			return usageError("--ordinal is %d, and must be below --replicas, which is %d", config.Ordinal, config.Replicas)
		}
		return nil
	}
	cmd := serviceCommand(o, role, short, check, func(ctx context.Context, s *site.Site, conn *bus.Conn, m *member) error {
		config.Bus, config.Dir, config.Log, config.Health = conn, fleetDir(s, role), s.Log, &m.health
		return run(ctx, config, m)
	})
	cmd.Flags().IntVar(&config.Replicas, "replicas", 1, "how `many` replicas share the partitions")
	cmd.Flags().Func("ordinal", "which of them this is: a `number` from 0, or a pod's name that ends in one (default 0)", func(text string) error {
		n, err := strconv.ParseUint(text[strings.LastIndex(text, "-")+1:], 10, 16)
		if config.Ordinal = int(n); err != nil || strings.HasPrefix(text, "-") {
			return errors.New("want a number from 0, or a name such as reporter-2")
		}
		return nil
	})
	return cmd
}

var sizeText = regexp.MustCompile(`^(\d{1,6}) ?([MGT])(i?)B?$`)

func parseSize(text string) (int64, error) {
	found := sizeText.FindStringSubmatch(text)
	if found == nil {
		return 0, errors.New("want a size, such as 512MiB or 200GiB")
	}
	size, _ := strconv.ParseInt(found[1], 10, 64) // it is six digits
	for range strings.Index("..MGT", found[2]) {
		size *= map[string]int64{"": 1000, "i": 1024}[found[3]]
	}
	return size, nil
}
