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
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/symcache"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	formatVersion = 1
	// maxInFlight bounds the messages that are worked on, or wait for an index.
	maxInFlight = 64
	ackWait     = 30 * time.Second
	// How soon a message comes again if its index is being built, or if the bus failed.
	busyDelay    = 200 * time.Millisecond
	failureDelay = time.Second
	// failurePatience is how long a crash waits for files that cannot be read, before it goes on without them.
	failurePatience = 2 * time.Second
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
}

type service struct {
	Config
	files   *fileStore
	modules *modules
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
	if err != nil && os.RemoveAll(config.Dir) == nil {
		config.Log.Warn("the symbolizer's cache is made anew", "error", err)
		db, err = store.Open(config.Dir, formatVersion, config.Log)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := newService(ctx, config, db)
	if err != nil {
		return err
	}
	return s.serve(ctx)
}

func newService(ctx context.Context, config Config, db *store.DB) (*service, error) {
	files, err := openFileStore(ctx, config)
	return &service{Config: config, files: files, modules: newModules(ctx, config, db, files)}, err
}

func (s *service) serve(ctx context.Context) error {
	defer s.modules.close()
	for subject, handler := range map[string]bus.Handler{
		bus.OfferSubject:   bus.Typed(s.files.receive),
		bus.ModulesSubject: bus.Typed(s.files.list),
		bus.NamesSubject:   bus.Typed(s.names),
		bus.BlocksSubject:  bus.Typed(s.blocks),
	} {
		stop, err := s.Bus.Serve(ctx, subject, handler)
		if err != nil {
			return err
		}
		defer stop()
	}
	return s.consume(ctx)
}

func (s *service) consume(ctx context.Context) error {
	consumer, err := s.Bus.JS.CreateOrUpdateConsumer(ctx, bus.CrashStream, jetstream.ConsumerConfig{
		Durable: "symbolizer", AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		// Messages that wait aside for an index must not hold back the others.
		MaxAckPending: -1,
		// The queue keeps all that is unacknowledged. A consumer that dies with an
		// embedded server has that delivered again at once, not after ackWait.
		MemoryStorage: true,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(maxInFlight))
	if err != nil {
		return err
	}
	defer messages.Stop()
	var workers sync.WaitGroup
	defer workers.Wait()
	for slots := make(chan struct{}, maxInFlight); ; {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if ctx.Err() != nil || errors.Is(err, jetstream.ErrMsgIteratorClosed) {
			return err
		} else if err != nil {
			s.Log.Warn("waiting for crashes", "error", err)
			continue
		}
		slots <- struct{}{}
		workers.Go(func() {
			s.handle(ctx, msg)
			<-slots
		})
	}
}

// handle ignores the errors of acknowledging: the message then comes again, and counts once.
func (s *service) handle(ctx context.Context, msg jetstream.Msg) {
	working, done := context.WithCancel(ctx)
	defer done()
	go func() {
		for bus.Sleep(working, ackWait/3) == nil {
			_ = msg.InProgress()
		}
	}()
	switch err := s.process(ctx, msg); {
	case err == nil:
		_ = msg.Ack()
	case errors.Is(err, errBusy):
		_ = msg.NakWithDelay(busyDelay)
	case ctx.Err() == nil:
		s.Log.Warn("a crash waits to be symbolized again", "error", err)
		_ = msg.NakWithDelay(failureDelay)
	}
}

// occurrencesIn returns an empty one for a message that cannot be decoded.
func occurrencesIn(msg jetstream.Msg) []*events.Occurrence {
	batch, published := &wire.CrashBatch{}, &events.Occurrence{}
	if strings.HasPrefix(msg.Subject(), events.OccurrencePrefix) {
		if proto.Unmarshal(msg.Data(), published) == nil {
			locate(published)
			return []*events.Occurrence{published}
		}
	} else if proto.Unmarshal(msg.Data(), batch) == nil {
		return batch.GetOccurrences()
	}
	return []*events.Occurrence{{}}
}

func (s *service) process(ctx context.Context, msg jetstream.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	job := job{revision: strings.HasPrefix(msg.Subject(), bus.RevisionPrefix), overdue: time.Since(meta.Timestamp) > failurePatience && meta.NumDelivered > 1}
	results := map[bus.Partition][]*wire.Symbolized{}
	for _, o := range occurrencesIn(msg) {
		// An empty result has the reporter count the loss, where users look.
		result := &wire.Symbolized{}
		err := wire.Check(o)
		if err != nil {
			s.Log.Warn("an occurrence is dropped", "subject", msg.Subject(), "error", err)
		} else if result, err = s.symbolize(ctx, o, job); err != nil {
			return err
		}
		p := s.Bus.PartitionOf(o.GetOrigin().GetService())
		results[p] = append(results[p], result)
	}
	for p, all := range results {
		for _, some := range wire.Batches(all) {
			if _, err := s.Bus.Publish(ctx, p.LogSubject(), &wire.LogEntry{Occurrences: some}); err != nil {
				return err
			}
		}
	}
	return nil
}
