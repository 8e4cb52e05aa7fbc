package symbolizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/scrub"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	consumerName = "symbolizer"
	// maxInFlight bounds the messages that are worked on, or wait for an index.
	maxInFlight = 256
	// ackWait is how soon the messages of a replica that has died go to another.
	ackWait = 6 * time.Second
	// How soon a message comes again if its index is being built, or if the bus failed.
	busyDelay    = 200 * time.Millisecond
	failureDelay = time.Second
	// failurePatience is how long a crash waits for files that cannot be read, before it goes on without them.
	failurePatience = 2 * time.Second
	// drainTime is how long a fleet's replica that is told to stop may go on with what it has taken.
	drainTime = 10 * time.Second
)

// consume works on the queue until ctx ends. A fleet's replica outlasts the failures of its bus.
func (s *service) consume(ctx context.Context) error {
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	acks := newAcknowledger(s.Bus)
	acking, stopAcking := context.WithCancel(context.WithoutCancel(ctx))
	var acker, workers sync.WaitGroup
	acker.Go(func() { acks.run(acking) })
	defer acker.Wait()
	defer stopAcking()
	defer workers.Wait()
	defer func() {
		if s.Bus.Fleet {
			time.AfterFunc(drainTime, stop)
		} else {
			stop()
		}
	}()
	for slots := make(chan struct{}, maxInFlight); ; {
		err := s.pull(ctx, func(msg jetstream.Msg) {
			select {
			case slots <- struct{}{}:
				end := acks.take(msg)
				workers.Go(func() {
					end(s.handle(working, msg))
					<-slots
				})
			case <-ctx.Done():
				_ = msg.Nak() // else it comes again after ackWait
			}
		})
		if ctx.Err() != nil || !s.Bus.Fleet {
			return err
		}
		if s.Health.Set(monitor.Startup, err) {
			s.Log.Warn("waiting for the queue", "error", err)
		}
		_ = bus.Sleep(ctx, busyDelay) // the next round sees that ctx has ended
	}
}

func (s *service) pull(ctx context.Context, take func(jetstream.Msg)) error {
	consumer, err := s.Bus.JS.CreateOrUpdateConsumer(ctx, bus.CrashStream, jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		// Messages that wait aside for an index must not hold back the others.
		MaxAckPending: -1,
		// The queue keeps all that is unacknowledged. A consumer that dies with an
		// embedded server has that delivered again at once, not after ackWait.
		MemoryStorage: true,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(maxInFlight), jetstream.PullExpiry(bus.PullPeriod),
		jetstream.PullHeartbeat(bus.HeartbeatPeriod))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for s.Health.Set(monitor.Startup, nil); ; {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err == nil {
			take(msg)
		} else if !errors.Is(err, jetstream.ErrNoHeartbeat) || s.Bus.Fleet {
			return err
		}
	}
}

// handle ignores the errors of handing a message back: it then comes again after ackWait.
func (s *service) handle(ctx context.Context, msg jetstream.Msg) (isFinished bool) {
	working, done := context.WithCancel(ctx)
	defer done()
	go func() {
		for bus.Sleep(working, ackWait/3) == nil {
			_ = msg.InProgress()
		}
	}()
	switch err := s.process(ctx, msg); {
	case err == nil:
		return true
	case errors.Is(err, errBusy):
		_ = msg.NakWithDelay(busyDelay)
	case ctx.Err() == nil:
		s.warning.Do(func() { s.Log.Warn("crashes wait to be symbolized again", "error", err) })
		_ = msg.NakWithDelay(failureDelay)
	}
	return false
}

func occurrencesIn(msg jetstream.Msg) ([]*events.Occurrence, error) {
	if strings.HasPrefix(msg.Subject(), events.OccurrencePrefix) {
		published := &events.Occurrence{}
		err := wire.UnmarshalOccurrence(msg.Data(), published)
		locate(published)
		return []*events.Occurrence{published}, err
	}
	return wire.UnmarshalCrashes(msg.Data())
}

func (s *service) process(ctx context.Context, msg jetstream.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	queueSeconds.Set(max(0, time.Since(meta.Timestamp).Seconds()))
	queueMessages.Set(float64(meta.NumPending))
	if msg.Subject() == bus.LossSubject {
		return s.passOnLoss(ctx, msg)
	}
	job := job{
		revision: strings.HasPrefix(msg.Subject(), bus.RevisionPrefix),
		overdue:  time.Since(meta.Timestamp) > failurePatience && meta.NumDelivered > 1,
	}
	occurrences, flaw := occurrencesIn(msg)
	if flaw != nil {
		occurrences = []*events.Occurrence{{}}
		flaw = fmt.Errorf("it cannot be decoded: %w", flaw)
	}
	results := map[bus.Partition][][]byte{}
	for _, o := range occurrences {
		// An empty result has the reporter count the loss, where users look.
		result := &wire.Symbolized{}
		// A runner has done this already, but an older one, or a producer, has not.
		scrub.Scrubber{}.Occurrence(o)
		if err := occurrence.Check(o); err != nil {
			flaw = cmp.Or(flaw, err)
		} else if result, err = s.symbolize(ctx, o, job); err != nil {
			return err
		}
		p := s.Bus.PartitionOf(o.GetOrigin().GetService())
		results[p] = append(results[p], entryOf(result))
	}
	for p, all := range results {
		for _, parts := range join(all) {
			if err := s.logs[p].write(ctx, s.Bus, p, parts); errors.Is(err, nats.ErrMaxPayload) {
				flaw = cmp.Or(flaw, errors.New("it is too large for the reporter's log"))
			} else if err != nil {
				return err
			}
		}
	}
	symbolized.Add(float64(len(occurrences)))
	if flaw != nil {
		return s.setAside(ctx, msg, flaw)
	}
	return nil
}

func (s *service) passOnLoss(ctx context.Context, msg jetstream.Msg) error {
	loss := &wire.Loss{}
	if err := proto.Unmarshal(msg.Data(), loss); err != nil || loss.GetId() == "" || len(loss.GetId()) > events.MaxName {
		return s.setAside(ctx, msg, errors.New("it is no record of a loss"))
	}
	_, err := s.Bus.Publish(ctx, s.Bus.PartitionOf(loss.GetId()).LogSubject(), &wire.LogEntry{Loss: loss})
	return err
}

// setAside keeps the whole message. Its sound occurrences have gone on, and count once if it is replayed.
func (s *service) setAside(ctx context.Context, msg jetstream.Msg, flaw error) error {
	subject, letter := bus.DeadLetter(msg.Subject(), msg.Data(), flaw.Error())
	switch _, err := s.Bus.Publish(ctx, subject, letter); {
	case errors.Is(err, bus.ErrFull):
		s.Log.Warn("an occurrence is dropped, as the stream of dead letters is full", "subject", msg.Subject(), "error", flaw)
	case err != nil:
		return err
	default:
		s.Log.Warn("an occurrence is set aside as a dead letter", "subject", msg.Subject(), "error", flaw)
	}
	rejected.Inc()
	return nil
}
