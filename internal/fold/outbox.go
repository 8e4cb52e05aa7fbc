package fold

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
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
	maxFlushed   = 256
	// maxLanes is how many services' reports are published at once.
	maxLanes = 4
	// minBatch is how many reports take longer one by one than as a batch.
	minBatch = 10
	// The rest after a flush is a multiple of the time that it took.
	lingerFactor, maxLinger = 2, 100 * time.Millisecond
	// maxFences bounds the cache of fences.
	maxFences = 4096
)

type outbox struct {
	*Fold
	// flushed is the number of the last letter that left. Starting after it
	// spares a scan of the deleted ones.
	flushed string

	mu     sync.Mutex
	fences map[string]fence
}

// fence is a service's last report.
type fence struct {
	sequence uint64
	number   string
}

// parcel is a letter on its way.
type parcel struct {
	*Letter
	number string
	left   bool
	// lost says why it left without being published.
	lost string
}

// sendLetters works beside the fold, so that a slow bus holds up no count.
func (f *Fold) sendLetters(ctx context.Context) error {
	o := &outbox{Fold: f, fences: map[string]fence{}}
	for warned := (time.Time{}); ctx.Err() == nil; {
		cursor, flushed, begin := f.committed.get(), o.flushed, time.Now()
		err := o.flush(ctx, cursor)
		if f.done.set(cursor); err == nil {
			// All partitions share the stream of reports. While that is slow, fewer and larger batches get more through.
			if f.Bus.Fleet && o.flushed != flushed {
				_ = bus.Sleep(ctx, min(maxLinger, lingerFactor*time.Since(begin)))
			}
			_ = f.committed.wait(ctx, func(now uint64) bool { return now > cursor }) // the loop sees that ctx has ended
		} else if bus.Sleep(ctx, retryDelay/4) == nil && time.Since(warned) > time.Minute {
			f.Log.Warn("reports wait in the outbox", "error", err)
			warned = time.Now()
		}
	}
	return nil
}

// flush sends the letters of the entries up to cursor.
func (o *outbox) flush(ctx context.Context, cursor uint64) error {
	for {
		var parcels []*parcel
		err := o.DB.View(func(r *store.Reader) {
			for number, value := range r.ScanBetween(outboxPrefix, o.flushed, letterNumber(cursor+1, 0)) {
				p := &parcel{Letter: &Letter{}, number: number}
				if len(parcels) == maxFlushed || !r.Decode(value, p.Letter) {
					break
				}
				parcels = append(parcels, p)
			}
		})
		if err != nil || len(parcels) == 0 {
			return err
		}
		// If this is lost, the letters are only offered again.
		if err := errors.Join(o.deliverAll(ctx, parcels), o.DB.Update(false, func(b *store.Batch) {
			for _, p := range parcels {
				if p.left {
					b.Delete(outboxPrefix + p.number)
				}
				if p.lost != "" {
					b.Add(outboxLossPrefix+p.lost, 1)
				}
			}
		})); err != nil {
			return err
		}
		o.flushed = parcels[len(parcels)-1].number
	}
}

// deliverAll keeps the order only of letters that share a fence.
func (o *outbox) deliverAll(ctx context.Context, parcels []*parcel) error {
	lanes := map[string][]*parcel{}
	for _, p := range parcels {
		lanes[cmp.Or(p.GetFence(), p.GetSubject())] = append(lanes[cmp.Or(p.GetFence(), p.GetSubject())], p)
	}
	var group errgroup.Group
	group.SetLimit(maxLanes)
	for _, lane := range lanes {
		group.Go(func() error { return o.deliverLane(ctx, lane) })
	}
	return group.Wait()
}

func (o *outbox) deliverLane(ctx context.Context, lane []*parcel) error {
	// A server that syncs each message takes a few hundred a second when it is busy. Whatever keeps
	// a batch from going is found out for each letter below.
	if len(lane) >= minBatch && lane[0].GetFence() != "" && !lane[0].hasExpired() && o.publishFenced(ctx, lane...) == nil {
		for _, p := range lane {
			p.left = true
		}
		return nil
	}
	for _, p := range lane {
		if err := o.deliver(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (p *parcel) hasExpired() bool {
	return time.Since(p.GetTime().AsTime()) > bus.ReportRetention-expiryMargin
}

func (o *outbox) message(p *parcel) *nats.Msg {
	msg := &nats.Msg{Subject: p.GetSubject(), Data: p.GetBody()}
	if p.GetFence() != "" {
		msg.Header = nats.Header{numberHeader: {p.number}}
	}
	if o.webURL != "" && p.GetPage() != "" {
		msg.Data = slices.Concat(msg.Data, wire.Marshal(&events.Report{Url: o.webURL + p.GetPage()})) // messages in a row decode as one
	}
	return msg
}

func (o *outbox) deliver(ctx context.Context, p *parcel) (err error) {
	switch {
	case p.GetFence() == "":
		_, err = o.Bus.PublishMsg(ctx, o.message(p))
	case p.hasExpired():
		p.lost = "reports that expired before they were published"
	default:
		err = o.publishFenced(ctx, p)
	}
	switch full := errors.Is(err, bus.ErrFull); {
	case errors.Is(err, nats.ErrMaxPayload):
		p.lost = "reports too large to publish"
	case full && strings.HasPrefix(p.GetSubject(), bus.DeadPrefix):
		p.lost = "dead letters, as their stream was full"
	case full && o.DB.Size(outboxPrefix) > o.StoreLimit()/4:
		p.lost = "reports, as their stream and the outbox were full"
	case err != nil:
		return err
	}
	p.left = true
	return nil
}

// publishFenced publishes those of one service's reports that are not published yet.
func (o *outbox) publishFenced(ctx context.Context, reports ...*parcel) (err error) {
	subjects, final := reports[0].GetFence(), reports[len(reports)-1].number
	o.mu.Lock()
	last, known := o.fences[subjects]
	delete(o.fences, subjects)
	o.mu.Unlock()
	for ; !known || last.number < final; known = err == nil {
		if !known {
			last, err = o.readFence(ctx, subjects)
		} else {
			var due []*nats.Msg
			for _, p := range reports {
				if p.number > last.number {
					due = append(due, o.message(p))
				}
			}
			last.number = final
			last.sequence, err = o.Bus.PublishAll(ctx, due, subjects, last.sequence)
		}
		if err != nil && !errors.Is(err, bus.ErrOvertaken) {
			return err
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.fences) == maxFences {
		clear(o.fences)
	}
	o.fences[subjects] = last
	return nil
}

func (o *outbox) readFence(ctx context.Context, subjects string) (fence, error) {
	stream, err := o.Bus.Stream(ctx, events.ReportStream)
	if err != nil {
		return fence{}, err
	}
	report, last, err := bus.Latest(ctx, stream, subjects, numberHeader)
	if report == nil {
		return fence{sequence: last}, err
	}
	return fence{last, report.Header.Get(numberHeader)}, nil
}
