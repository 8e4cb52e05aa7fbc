package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// HeartbeatPeriod makes a consumer that was lost with its server show soon: after two missed heartbeats.
	HeartbeatPeriod = time.Second
	// PullPeriod is how long one request for messages lasts.
	PullPeriod = 5 * time.Second
	// maxPulled is the bytes that may be on their way to one reader. It must be above the largest message.
	maxPulled = 2 << 20
	// readerPatience is how long the server keeps the consumer of a reader that is gone.
	readerPatience = 30 * time.Second
)

// Entry is a message of a stream.
type Entry struct {
	Sequence uint64
	// Time is when the stream took it.
	Time    time.Time
	Subject string
	Data    []byte
	// Last says that no later one was there when it was sent.
	Last bool
}

// ErrInterrupted says that Follow has missed a message, and must be called again.
var ErrInterrupted = errors.New("the reading of a stream was interrupted")

// Follow calls take with a stream's entries from first on, in order, until take returns false or the consumer fails.
func (c *Conn) Follow(ctx context.Context, stream string, first uint64, take func(Entry) bool) error {
	making, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	consumer, err := c.JS.CreateConsumer(making, stream, jetstream.ConsumerConfig{
		Name: rand.Text(), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first, AckPolicy: jetstream.AckNonePolicy,
		Replicas: 1, MemoryStorage: true, InactiveThreshold: readerPatience,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(maxPulled), jetstream.PullExpiry(PullPeriod), jetstream.PullHeartbeat(HeartbeatPeriod))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for delivered := uint64(1); ; delivered++ {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Consumer != delivered {
			return ErrInterrupted
		}
		if meta.Sequence.Stream >= first && !take(Entry{meta.Sequence.Stream, meta.Timestamp, msg.Subject(), msg.Data(), meta.NumPending == 0}) {
			return nil
		}
	}
}

// Each calls take with all that a stream holds.
func (c *Conn) Each(ctx context.Context, name string, take func(Entry)) error {
	stream, err := c.JS.Stream(ctx, name)
	if err != nil || stream.CachedInfo().State.Msgs == 0 {
		return err
	}
	// Should the stream be emptied meanwhile, no message would say that it is the last.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for next, failures := uint64(1), 0; ; failures++ {
		err := c.Follow(ctx, name, next, func(e Entry) bool {
			take(e)
			next = e.Sequence + 1
			return !e.Last && next <= stream.CachedInfo().State.LastSeq+stream.CachedInfo().State.Msgs
		})
		// The cluster may have placed the consumer on a server that is gone.
		if err == nil || ctx.Err() != nil || failures == 2 {
			return err
		}
	}
}
