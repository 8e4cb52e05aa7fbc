package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// HeartbeatPeriod makes a consumer that was lost with its server show soon: after two missed heartbeats.
	HeartbeatPeriod = time.Second
	// PullPeriod is how long one request for messages lasts.
	PullPeriod = 5 * time.Second
	// These bound what a reader asks for at once. The bytes must be above the largest message. With
	// a bound on those alone, the client library would set 8 MB aside for a million messages.
	maxPulled, maxPulledBytes = 1024, 2 << 20
	// readerPatience is how long the server keeps the consumer of a reader that is gone.
	readerPatience = 30 * time.Second
	dropPatience   = time.Second
	// These are for a reader whose replica is behind its leader.
	catchUpPause, maxCatchUpTries = 200 * time.Millisecond, 50
)

// Entry is a message of a stream.
type Entry struct {
	Sequence uint64
	// Time is when the stream took it.
	Time    time.Time
	Subject string
	Header  nats.Header
	Data    []byte
}

// errInterrupted says that a message was missed.
var errInterrupted = errors.New("the reading of a stream was interrupted")

// Follow calls take with a stream's entries on a subject, or on any for "", from first on, in order, until
// take returns false or the consumer fails.
func (c *Conn) Follow(ctx context.Context, stream, subject string, first uint64, take func(Entry) bool) error {
	consumer, err := c.newReader(ctx, stream, subject, first)
	if err != nil {
		return err
	}
	defer c.dropReader(ctx, consumer)
	return c.read(ctx, consumer, func(e Entry, _ uint64) bool { return e.Sequence < first || take(e) })
}

// Each calls take with all that a stream holds on a subject, or on any for "".
func (c *Conn) Each(ctx context.Context, stream, subject string, take func(Entry)) error {
	if c.Replicas <= 1 {
		return c.eachFrom(ctx, stream, subject, 1, take)
	}
	// The cluster may place a reader on a replica that is still catching up, as after a restore.
	// To that reader the stream ends early, so what it gave is checked against the leader's count.
	next, taken := uint64(1), uint64(0)
	wanted, err := c.countHeld(ctx, stream, subject)
	for try := 1; err == nil; try++ {
		err = c.eachFrom(ctx, stream, subject, next, func(e Entry) {
			take(e)
			next = e.Sequence + 1
			taken++
		})
		// Messages that are damaged are counted, and never come.
		if err != nil || taken >= wanted || try == maxCatchUpTries {
			break
		}
		var held uint64
		held, err = c.countHeld(ctx, stream, subject) // some may have been removed meanwhile
		wanted = min(wanted, held)
		if err == nil && taken < wanted {
			err = Sleep(ctx, catchUpPause)
		}
	}
	return err
}

// countHeld asks a stream's leader how many messages it has on a subject, or on any for "".
func (c *Conn) countHeld(ctx context.Context, name, subject string) (count uint64, err error) {
	stream, err := c.Stream(ctx, name)
	if err != nil {
		return 0, err
	} else if subject == "" {
		return stream.CachedInfo().State.Msgs, nil
	}
	var info *jetstream.StreamInfo
	err = c.persist(ctx, func(ctx context.Context) (err error) {
		info, err = stream.Info(ctx, jetstream.WithSubjectFilter(subject))
		if err != nil {
			return err
		}
		return c.checkLeader(info)
	})
	if err != nil {
		return 0, err
	}
	for _, n := range info.State.Subjects {
		count += n
	}
	return count, nil
}

// eachFrom is Each for the messages from a sequence on that one reader has.
func (c *Conn) eachFrom(ctx context.Context, stream, subject string, next uint64, take func(Entry)) error {
	// The cluster may place a consumer on a server that is gone.
	for failures := 0; ; failures++ {
		consumer, err := c.newReader(ctx, stream, subject, next)
		if err == nil && consumer.CachedInfo().NumPending > 0 {
			// A busy stream has no end, and one that is emptied meanwhile has no last message.
			most := 2 * consumer.CachedInfo().NumPending
			reading, cancel := context.WithTimeout(ctx, time.Minute)
			var taken atomic.Uint64
			reading, end := context.WithCancelCause(reading)
			go c.awaitEnd(reading, consumer.CachedInfo(), &taken, end)
			err = c.read(reading, consumer, func(e Entry, pending uint64) bool {
				take(e)
				taken.Add(1)
				next, most = e.Sequence+1, most-1
				return pending > 0 && most > 0
			})
			if errors.Is(context.Cause(reading), io.EOF) {
				err = nil
			}
			cancel()
		}
		c.dropReader(ctx, consumer)
		if err == nil || ctx.Err() != nil || failures == 2 {
			return err
		}
	}
}

// awaitEnd ends a reading with io.EOF if the messages that were pending have been removed, or are damaged and skipped.
func (c *Conn) awaitEnd(ctx context.Context, reader *jetstream.ConsumerInfo, taken *atomic.Uint64, end context.CancelCauseFunc) {
	for Sleep(ctx, HeartbeatPeriod) == nil {
		consumer, err := c.JS.Consumer(ctx, reader.Stream, reader.Name)
		if err == nil && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().Delivered.Consumer == taken.Load() {
			end(io.EOF)
		}
	}
}

func (c *Conn) newReader(ctx context.Context, stream, subject string, first uint64) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, c.patience())
	defer cancel()
	return c.JS.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{
		Name:              rand.Text(),
		FilterSubject:     subject,
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       first,
		AckPolicy:         jetstream.AckNonePolicy,
		Replicas:          1,
		MemoryStorage:     true,
		InactiveThreshold: readerPatience,
	})
}

// dropReader frees a consumer's place at once, as a stream has only 1,000. It takes nil.
func (c *Conn) dropReader(ctx context.Context, consumer jetstream.Consumer) {
	if consumer == nil || !c.NATS.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropPatience)
	defer cancel()
	info := consumer.CachedInfo()
	_ = c.JS.DeleteConsumer(ctx, info.Stream, info.Name) // else it goes after readerPatience
}

func (c *Conn) read(ctx context.Context, consumer jetstream.Consumer, take func(e Entry, pending uint64) bool) error {
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(maxPulled, maxPulledBytes),
		jetstream.PullExpiry(PullPeriod), jetstream.PullHeartbeat(HeartbeatPeriod))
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
			return errInterrupted
		}
		if !take(Entry{meta.Sequence.Stream, c.TimeOf(meta.Timestamp), msg.Subject(), msg.Headers(), msg.Data()}, meta.NumPending) {
			return nil
		}
	}
}
