package fold

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/pkg/events"
)

// Each report carries its letter's number. An owner publishes a letter only if
// its number is above that of the service's last report, and only on condition
// that this report is still the last. So neither a restart nor a stale owner
// publishes one twice.
//
// Once a service's reports have all expired there is no last one. But then all
// that were published are older than the retention, and so are their entries.
// Letters that old are never published, which lets the fence outlive expiry.

const (
	numberHeader = "Stackyard-Letter"
	// expiryMargin allows for the difference between this clock and the server's.
	expiryMargin = 24 * time.Hour
	maxFlushed   = 64
	// maxFences bounds the cache of fences.
	maxFences = 4096
)

type outbox struct {
	conn   *bus.Conn
	db     *store.DB
	fences map[string]fence
	// flushed is the number of the last letter that left. Starting after it
	// spares a scan of the deleted ones.
	flushed string
}

// fence is a service's last report.
type fence struct {
	sequence uint64
	number   string
}

func (o *outbox) flush(ctx context.Context) error {
	for {
		var numbers []string
		var letters []*Letter
		err := o.db.View(func(r *store.Reader) {
			for number, value := range r.ScanBetween(outboxPrefix, o.flushed, "") {
				letter := &Letter{}
				if !r.Decode(value, letter) || len(letters) == maxFlushed {
					break
				}
				numbers, letters = append(numbers, number), append(letters, letter)
			}
		})
		if err != nil || len(letters) == 0 {
			return err
		}
		for i, letter := range letters {
			if err := o.deliver(ctx, numbers[i], letter); err != nil {
				return err
			}
		}
	}
}

func (o *outbox) deliver(ctx context.Context, number string, letter *Letter) error {
	msg := nats.NewMsg(letter.GetSubject())
	msg.Data = letter.GetBody()
	var lost string
	var err error
	switch {
	case letter.GetFence() == "":
		_, err = o.conn.PublishMsg(ctx, msg)
	case time.Since(letter.GetTime().AsTime()) > bus.ReportRetention-expiryMargin:
		lost = "reports that expired before they were published"
	default:
		err = o.publishFenced(ctx, msg, letter.GetFence(), number)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		lost = "reports too large to publish"
	} else if err != nil {
		return err
	}
	o.flushed = number
	// If this is lost, the letter is only offered again.
	return o.db.Update(false, func(b *store.Batch) {
		if b.Delete(outboxPrefix + number); lost != "" {
			b.Add(lossPrefix+lost, 1)
		}
	})
}

func (o *outbox) publishFenced(ctx context.Context, msg *nats.Msg, subjects, number string) error {
	if o.fences == nil || len(o.fences) == maxFences {
		o.fences = map[string]fence{}
	}
	msg.Header.Set(numberHeader, number)
	for {
		last, known := o.fences[subjects]
		if !known {
			var err error
			if last, err = o.readFence(ctx, subjects); err != nil {
				return err
			}
		}
		if o.fences[subjects] = last; last.number >= number {
			return nil
		}
		sequence, err := o.conn.PublishMsg(ctx, msg, jetstream.WithExpectLastSequenceForSubject(last.sequence, subjects))
		if err == nil {
			o.fences[subjects] = fence{sequence, number}
			return nil
		}
		delete(o.fences, subjects)
		if apiErr, ok := errors.AsType[*jetstream.APIError](err); !ok || apiErr.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence {
			return err
		}
	}
}

func (o *outbox) readFence(ctx context.Context, subjects string) (fence, error) {
	stream, err := o.conn.JS.Stream(ctx, events.ReportStream)
	if err != nil {
		return fence{}, err
	}
	last, err := stream.GetLastMsgForSubject(ctx, subjects)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return fence{}, nil
	}
	if err != nil {
		return fence{}, err
	}
	return fence{last.Sequence, last.Header.Get(numberHeader)}, nil
}
