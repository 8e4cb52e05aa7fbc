// Package runner captures crashes on a node, and hands them to the bus.
package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/snapshot"
	"github.com/stackyard/stackyard/services/runner/trace"
)

// Config is a program to run, and where its crashes go.
type Config struct {
	Args []string
	// Origin's empty fields get their defaults.
	Origin *events.Origin
	Site   *site.Site
	Log    *slog.Logger
	// Counted and Uncounted are told of each crash, one at a time. An uncounted
	// one has no names, and comes after a warning that says why.
	Counted   func(*wire.Receipt)
	Uncounted func(*events.Occurrence)
}

// Run runs the program to its end, and returns its exit status as a shell
// gives it. A program that does not crash costs no connection and no file.
func Run(ctx context.Context, config Config) (int, error) {
	courier := newCourier(config)
	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		courier.run(ctx)
	}()
	status, err := trace.Run(trace.Config{
		Args:    config.Args,
		Warn:    func(message string) { config.Log.Warn(message) },
		Crashed: func(s *snapshot.Snapshot) { courier.take(config.complete(s.Occurrence), s.Files()) },
	})
	close(courier.ended)
	<-delivered
	if trace.PassOnInterrupt(status); status.Signaled() {
		return 128 + int(status.Signal()), err
	}
	return status.ExitStatus(), err
}

func (c *Config) complete(o *events.Occurrence) *events.Occurrence {
	node, _ := os.Hostname() // a node may be nameless
	o.Id, o.Time = rand.Text(), timestamppb.Now()
	o.Origin = &events.Origin{
		// Valid UTF-8 from here on, as the subject and the partition derive from it.
		Service: strings.ToValidUTF8(cmp.Or(c.Origin.GetService(), filepath.Base(c.Args[0])), "?"),
		Release: c.Origin.GetRelease(), Node: node, Labels: maps.Clone(c.Origin.GetLabels()),
	}
	for _, m := range o.GetModules() {
		if m.GetPath() == o.GetProcess().GetExecutable() {
			o.Origin.Release = cmp.Or(o.Origin.Release, m.GetId())
		}
	}
	wire.Fit(o)
	return o
}
