package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// ReportRetention is how long a report can be read.
	ReportRetention = 30 * 24 * time.Hour
	// QueueShare is how many messages of one service may wait for the symbolizer,
	// so that a flood waits in its own spools, and not in front of others.
	QueueShare = 1024
	// MaxPartitions bounds the streams that each server runs.
	MaxPartitions = 256
	// MinPartitionStorage lets a log hold several of the largest messages.
	MinPartitionStorage = 64 << 20

	// formatVersion is that of the streams, their subjects and their messages.
	formatVersion = 1
	// snippetRetention clears away the batches for a CPU that no runner has any more.
	snippetRetention = time.Hour
	maxMaking        = 8
	memberRetention  = 24 * time.Hour
	// duplicateWindow is the least that NATS allows. Folds remove duplicates, and
	// a server that starts reads all messages within the window again.
	duplicateWindow = 100 * time.Millisecond

	formatKey, partitionsKey, storageKey, fleetKey = "stackyard.format", "stackyard.partitions", "stackyard.storage", "stackyard.fleet"

	errCodeNoStorage jetstream.ErrorCode = 10047
)

var (
	// ErrNoStreams says that no service has run on a bus yet.
	ErrNoStreams = errors.New("the NATS server has none of Stackyard's streams; `stackyard serve reporter` makes them")
	// ErrUnusable says that waiting for a bus will not help.
	ErrUnusable = errors.New("the bus cannot be used")
)

// Layout is what is fixed when the streams are made.
type Layout struct {
	PartitionCount int
	// Storage is the bytes that all streams together may take on each server.
	Storage int64
	// Replicas is how many servers hold each stream.
	Replicas int
	// Fleet says that a partition may move to another disk, and so needs checkpoints.
	Fleet bool
}

// Embedded is the layout of a data directory. Its server reserves nothing.
var Embedded = Layout{PartitionCount: 1, Storage: 100 << 30, Replicas: 1}

func (l Layout) share(hundredths int64) int64 { return l.Storage / 100 * hundredths }

// StoreLimit returns the bytes that one partition's store may have: so many that all can replace their checkpoints at once.
func (l Layout) StoreLimit(k Keeper) uint64 {
	return uint64(l.share(k.checkpointShare)) / 2 / uint64(l.PartitionCount)
}

// Streams returns all but LayoutStream. A full one refuses new messages, which then wait in a spool or an outbox.
func (l Layout) Streams() []jetstream.StreamConfig {
	all := []jetstream.StreamConfig{
		{Name: FileStream, Subjects: []string{FilePrefix + "C.>", FilePrefix + "M.>"}, MaxBytes: l.share(30), AllowRollup: true},
		{Name: events.ReportStream, Subjects: []string{events.Filter{}.Subject()}, MaxBytes: l.share(6), MaxAge: ReportRetention, AllowAtomicPublish: true},
		{Name: SnippetStream, Subjects: []string{events.SnippetQueuePrefix + "*"}, Retention: jetstream.WorkQueuePolicy, MaxBytes: l.share(1), MaxAge: snippetRetention},
		{Name: DeadStream, Subjects: []string{DeadPrefix + "*"}, MaxBytes: l.share(1), MaxAge: ReportRetention, MaxMsgsPerSubject: 1},
		{Name: MemberStream, Subjects: []string{MemberPrefix + "*.*"}, MaxBytes: l.share(1), MaxAge: memberRetention, MaxMsgsPerSubject: 1},
		{
			Name: CrashStream, Subjects: []string{CrashPrefix + "*", RevisionPrefix + "*", events.OccurrencePrefix + "*"}, Retention: jetstream.WorkQueuePolicy,
			MaxBytes: l.share(5), MaxMsgsPerSubject: QueueShare, DiscardNewPerSubject: true,
		},
	}
	for _, k := range []Keeper{Issues, Profiles} {
		for p := range Partition(l.PartitionCount) {
			all = append(all, jetstream.StreamConfig{Name: k.Log(p).Stream(), Subjects: []string{k.Log(p).Subject()}, MaxBytes: l.share(k.logShare) / int64(l.PartitionCount)})
		}
		if l.Fleet {
			all = append(all, jetstream.StreamConfig{Name: k.CheckpointStream(), Subjects: []string{k.CheckpointPrefix() + "*.*"}, MaxBytes: l.share(k.checkpointShare)})
		}
	}
	return all
}

// Open learns how the bus behind nc is laid out.
func Open(ctx context.Context, nc *nats.Conn) (*Conn, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, LayoutStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, ErrNoStreams
	} else if err != nil {
		return nil, fmt.Errorf("looking for Stackyard's streams: %w", err)
	}
	config := stream.CachedInfo().Config
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(config.Metadata[key], 10, 64) // 0 is refused below
		return n
	}
	c := &Conn{NATS: nc, JS: js, Layout: Layout{int(number(partitionsKey)), number(storageKey), config.Replicas, config.Metadata[fleetKey] == "true"}}
	if format := number(formatKey); format > formatVersion {
		return nil, fmt.Errorf("%w: its streams have format %d, and this Stackyard reads up to %d: upgrade it", ErrUnusable, format, formatVersion)
	} else if format < 1 || c.PartitionCount < 1 || c.PartitionCount > MaxPartitions || c.Storage < 1 {
		return nil, fmt.Errorf("%w: the metadata of stream %s is damaged", ErrUnusable, LayoutStream)
	}
	for p := range Partition(c.PartitionCount) {
		c.Partitions = append(c.Partitions, p)
	}
	return c, nil
}

// Provision makes the streams that are missing, and then is like Open. Any
// number of callers may race: the layout of the first holds for all.
func Provision(ctx context.Context, nc *nats.Conn, wanted Layout) (*Conn, error) {
	c, err := Open(ctx, nc)
	if errors.Is(err, ErrNoStreams) {
		c, err = claim(ctx, nc, wanted)
	} else if err == nil && !wanted.Fleet {
		return c, nil // each command comes here, and an unfinished first start is wiped
	}
	if err != nil {
		return nil, err
	}
	// A stream that another service is making is listed at once, but answers only when it has a leader.
	var existing []string
	listing := c.JS.StreamNames(ctx)
	for name := range listing.Name() {
		existing = append(existing, name)
	}
	if err := listing.Err(); err != nil {
		return nil, fmt.Errorf("listing the streams: %w", err)
	}
	var making errgroup.Group
	making.SetLimit(maxMaking)
	for _, config := range c.Streams() {
		if !slices.Contains(existing, config.Name) {
			making.Go(func() error { return c.create(ctx, c.JS, config) })
		}
	}
	return c, making.Wait()
}

func claim(ctx context.Context, nc *nats.Conn, l Layout) (*Conn, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	if err := l.create(ctx, js, jetstream.StreamConfig{Name: LayoutStream, Subjects: []string{"stackyard.layout"}, MaxMsgs: 1, Metadata: map[string]string{
		formatKey: fmt.Sprint(formatVersion), partitionsKey: fmt.Sprint(l.PartitionCount), storageKey: fmt.Sprint(l.Storage), fleetKey: fmt.Sprint(l.Fleet),
	}}); err != nil {
		return nil, err
	}
	return Open(ctx, nc)
}

func (l Layout) create(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	config.Discard, config.Duplicates, config.Replicas = jetstream.DiscardNew, duplicateWindow, l.Replicas
	switch _, err := js.CreateStream(ctx, config); {
	case err == nil, errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
		return nil
	case hasCode(err, errCodeNoStorage):
		return fmt.Errorf("%w: the streams reserve %d MiB on each NATS server, which has less; raise its max_file_store, or delete the streams and give a smaller --storage", ErrUnusable, l.Storage>>20)
	default:
		return fmt.Errorf("making stream %s: %w", config.Name, err)
	}
}
