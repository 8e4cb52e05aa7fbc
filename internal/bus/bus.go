// Package bus defines the streams and subjects between services, and the two
// ways of using them: a durable publish, and a request with an answer.
package bus

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Streams, and the subjects that name no partition.
const (
	// CrashStream is the symbolizer's work queue.
	CrashStream = "STACKYARD_CRASHES"
	// SnippetStream is the work queue of the runners that take snippets.
	SnippetStream = "STACKYARD_SNIPPETS"
	// FileBucket is the object store of binaries and debug files.
	FileBucket = "STACKYARD_FILES"

	OfferSubject   = "stackyard.symbols.offer"
	ModulesSubject = "stackyard.symbols.list"
	NamesSubject   = "stackyard.symbols.names"
	BlocksSubject  = "stackyard.symbols.blocks"
	// ChunkPrefix begins the subjects on which an offered file is asked for.
	ChunkPrefix = "stackyard.chunks."
	// RevisionPrefix begins the subjects of stacks to be symbolized again.
	RevisionPrefix = "stackyard.revisions."
	crashPrefix    = "stackyard.crashes."
)

const (
	// ReportRetention is how long a report can be read.
	ReportRetention = 30 * 24 * time.Hour
	// snippetRetention clears away the batches for a CPU that no runner has any more.
	snippetRetention = time.Hour
	// A full stream refuses new messages, which then wait in a spool or an outbox.
	maxQueueBytes  = 1 << 30
	maxLogBytes    = 4 << 30
	maxReportBytes = 4 << 30

	// duplicateWindow is the least that NATS allows. Folds remove duplicates, and
	// a server that starts reads all messages within the window again.
	duplicateWindow = 100 * time.Millisecond

	partitionsKey = "stackyard.partitions"
	// publishTimeout allows for a slow disk under a server that syncs each message.
	publishTimeout = 30 * time.Second
)

// Partition is one share of the reporter's work, and one of the aggregator's.
type Partition int

// LogStream names the stream that is the partition's log. With a stream to
// itself a log's sequence numbers have no gaps, so a lost entry shows.
func (p Partition) LogStream() string { return fmt.Sprintf("STACKYARD_LOG_%d", p) }

// LogSubject is where its entries are published.
func (p Partition) LogSubject() string { return fmt.Sprintf("stackyard.log.%d", p) }

// IssuesSubject answers a wire.IssueQuery.
func (p Partition) IssuesSubject() string { return fmt.Sprintf("stackyard.query.%d.issues", p) }

// ReceiptSubject answers a wire.ReceiptQuery.
func (p Partition) ReceiptSubject() string { return fmt.Sprintf("stackyard.query.%d.receipt", p) }

// WantedSubject answers a wire.PageRequest with the modules that lack symbols.
func (p Partition) WantedSubject() string { return fmt.Sprintf("stackyard.query.%d.wanted", p) }

// ProgressSubject answers with a wire.Progress, once the log as it stands is folded.
func (p Partition) ProgressSubject() string { return fmt.Sprintf("stackyard.query.%d.progress", p) }

// CommandSubject answers a wire.Command with its wire.Outcome.
func (p Partition) CommandSubject() string { return fmt.Sprintf("stackyard.command.%d", p) }

// RuleSubject answers with the wire.Rule.
func (p Partition) RuleSubject() string { return fmt.Sprintf("stackyard.query.%d.rule", p) }

// SampleStream names the log of the aggregator's partition.
func (p Partition) SampleStream() string { return fmt.Sprintf("STACKYARD_SAMPLES_%d", p) }

// SampleSubject is where its entries, each a wire.SampleBatch, are published.
func (p Partition) SampleSubject() string { return fmt.Sprintf("stackyard.samples.%d", p) }

// ProfileSubject answers a wire.ProfileQuery.
func (p Partition) ProfileSubject() string { return fmt.Sprintf("stackyard.query.%d.profile", p) }

// BranchSubject answers a wire.BranchQuery.
func (p Partition) BranchSubject() string { return fmt.Sprintf("stackyard.query.%d.branches", p) }

// CrashSubject is where a service's raw occurrences are published.
func CrashSubject(service string) string { return crashPrefix + events.ServiceToken(service) }

// RevisionSubject is where a service's stacks are sent to be symbolized again.
func RevisionSubject(service string) string { return RevisionPrefix + events.ServiceToken(service) }

// Conn is a connection to a provisioned bus.
type Conn struct {
	NATS *nats.Conn
	JS   jetstream.JetStream
	// Partitions lists them all. Their number is fixed when the streams are made.
	Partitions []Partition
}

// Open learns how the bus behind nc is laid out.
func Open(ctx context.Context, nc *nats.Conn) (*Conn, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, CrashStream)
	if err != nil {
		return nil, fmt.Errorf("looking for Stackyard's streams: %w", err)
	}
	count, err := strconv.Atoi(stream.CachedInfo().Config.Metadata[partitionsKey])
	if err != nil || count < 1 {
		return nil, fmt.Errorf("stream %s does not say how many partitions there are", CrashStream)
	}
	c := &Conn{NATS: nc, JS: js}
	for p := range Partition(count) {
		c.Partitions = append(c.Partitions, p)
	}
	return c, nil
}

// Provision makes the streams unless they exist, and then is like Open.
func Provision(ctx context.Context, nc *nats.Conn, partitions int) (*Conn, error) {
	if c, err := Open(ctx, nc); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return c, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	if _, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: FileBucket}); err != nil {
		return nil, fmt.Errorf("making the object store: %w", err)
	}
	files, err := js.Stream(ctx, "OBJ_"+FileBucket)
	if err != nil {
		return nil, err
	}
	configs := []jetstream.StreamConfig{
		files.CachedInfo().Config,
		{Name: events.ReportStream, Subjects: []string{events.Filter{}.Subject()}, MaxBytes: maxReportBytes, MaxAge: ReportRetention},
		{Name: SnippetStream, Subjects: []string{events.SnippetQueuePrefix + "*"}, Retention: jetstream.WorkQueuePolicy, MaxBytes: maxQueueBytes, MaxAge: snippetRetention},
	}
	for p := range Partition(partitions) {
		configs = append(configs,
			jetstream.StreamConfig{Name: p.LogStream(), Subjects: []string{p.LogSubject()}, MaxBytes: maxLogBytes},
			jetstream.StreamConfig{Name: p.SampleStream(), Subjects: []string{p.SampleSubject()}, MaxBytes: maxLogBytes})
	}
	// This one comes last, as Open takes it to mean that all exist.
	configs = append(configs, jetstream.StreamConfig{
		Name: CrashStream, Subjects: []string{crashPrefix + "*", RevisionPrefix + "*", events.OccurrencePrefix + "*"}, Retention: jetstream.WorkQueuePolicy,
		MaxBytes: maxQueueBytes, Metadata: map[string]string{partitionsKey: strconv.Itoa(partitions)},
	})
	for _, config := range configs {
		config.Discard, config.Duplicates = jetstream.DiscardNew, duplicateWindow
		if _, err := js.CreateOrUpdateStream(ctx, config); err != nil {
			return nil, fmt.Errorf("making stream %s: %w", config.Name, err)
		}
	}
	return Open(ctx, nc)
}

// PartitionOf returns the partition that keeps a service's issues, or a node's samples.
func (c *Conn) PartitionOf(name string) Partition {
	h := fnv.New32a()
	h.Write([]byte(name))
	return Partition(h.Sum32() % uint32(len(c.Partitions)))
}

// Publish stores m in the stream of a subject, and returns its sequence there.
func (c *Conn) Publish(ctx context.Context, subject string, m proto.Message) (uint64, error) {
	return c.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: wire.Marshal(m)})
}

// PublishMsg is Publish for a message that is already encoded.
func (c *Conn) PublishMsg(ctx context.Context, msg *nats.Msg, options ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	ack, err := c.JS.PublishMsg(ctx, msg, options...)
	if err != nil {
		return 0, fmt.Errorf("publishing to %s: %w", msg.Subject, err)
	}
	return ack.Sequence, nil
}

// Sleep waits for d, and returns an error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
