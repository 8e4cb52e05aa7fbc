// Package fold keeps a Pebble store equal to a function of a JetStream log,
// and publishes what that function emits exactly once.
//
// Invariants:
//
//  1. The store is the result of applying entries 1 to cursor, in order. One
//     batch commits state, seen IDs, outbox and cursor together.
//  2. Apply reads nothing but its entry and the store. So any two folds of one
//     log hold the same state, and post the same messages under the same numbers.
//  3. A message leaves the outbox only once the bus holds it.
//  4. A report is published only after the one before it in its service, which
//     the server checks. See outbox.go.
//  5. The log is purged only below the committed cursor and, where there are
//     checkpoints, below a whole one. So a store that is lost can be rebuilt.
//
// A fleet waits for an operator rather than break the first. A data directory has
// none, so it counts the break as a loss and goes on: see prepare.go.
//
// Start with Run, and then Tx.
package fold

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/store"
)

const (
	retryDelay = time.Second
	tickPeriod = 250 * time.Millisecond
)

// Fold is one owner of one log.
type Fold struct {
	Bus *bus.Conn
	DB  *store.DB
	Log *slog.Logger
	// Source is the log that it folds.
	Source bus.Log

	webURL string
	stream jetstream.Stream
	work   Work
	// restored says that the store came from a checkpoint, and broken that it could not be fitted to the log without a loss.
	restored bool
	broken   atomic.Bool
	// beganAnew says that a broken store was empty.
	beganAnew bool
	// committed is the cursor. done is the last entry whose messages were offered to the bus too.
	committed, done gauge
	// lastPoster is the last entry that has posted a message. It is set before that entry is committed.
	lastPoster atomic.Uint64
	// lastTaken is the last entry of the open batch, or of the one before.
	lastTaken atomic.Uint64
	// waiters counts those for whom no batch is kept open.
	waiters headcount
	recent  recentEntries
	memory  store.Memory
}

func (f *Fold) openLog(ctx context.Context) (jetstream.Stream, error) {
	stream, err := f.Bus.Stream(ctx, f.Source.Stream())
	if err != nil {
		return nil, fmt.Errorf("opening log %s: %w", f.Source.Stream(), err)
	}
	return stream, nil
}

// run folds entries until ctx ends, the store fails, or the log has a gap.
func (f *Fold) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	in := newInbox()
	group.Go(func() error { return f.follow(ctx, in) })
	group.Go(func() error { return f.sendOutbox(ctx) })
	group.Go(func() error { return f.trimLog(ctx) })
	group.Go(func() error { return f.commitAll(ctx, in) })
	return group.Wait()
}

func (f *Fold) follow(ctx context.Context, in inbox) error {
	for next := f.committed.get() + 1; ; {
		var gap error
		err := f.Bus.Follow(ctx, f.Source.Stream(), "", next, func(e bus.Entry) bool {
			// A consumer skips what retention removed, without a word.
			if e.Sequence != next && f.Bus.Fleet {
				gap = f.mismatch(next-1, fmt.Sprintf("goes on with entry %d", e.Sequence))
				return false
			}
			if in.put(ctx, e) {
				next = e.Sequence + 1
			}
			return ctx.Err() == nil
		})
		if gap != nil || bus.Sleep(ctx, retryDelay/10) != nil {
			return gap
		}
		f.Log.Debug("the log is opened again", "error", err)
		// A consumer beyond the end of a log that was replaced would wait for ever.
		if stream, err := f.openLog(ctx); errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		} else if err == nil && stream.CachedInfo().State.LastSeq+1 < next {
			return f.mismatch(next-1, "ends before that")
		}
	}
}

// StoreLimit returns the bytes that the store may have.
func (f *Fold) StoreLimit() uint64 { return f.Bus.StoreLimit(f.Source.Partitioned) }

// Done returns the last entry that is counted, and whose messages have been offered to the bus.
func (f *Fold) Done() uint64 { return f.done.get() }

// Wait calls ready with the last entry that is done, at once and after each
// change, until it returns true.
func (f *Fold) Wait(ctx context.Context, ready func(done uint64) bool) error {
	f.waiters.add(1)
	defer f.waiters.add(-1)
	return f.Watch(ctx, ready)
}

// Watch is Wait for one who is in no hurry, and so lets a batch stay open.
func (f *Fold) Watch(ctx context.Context, ready func(done uint64) bool) error {
	return f.done.wait(ctx, ready)
}

// CatchUp waits until the log, as it stands now, is done.
func (f *Fold) CatchUp(ctx context.Context) error {
	// A handle of its own, as asking a shared one for its state writes to it.
	stream, err := f.openLog(ctx)
	if err != nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	return f.Wait(ctx, func(done uint64) bool { return done >= last })
}

// Append logs an entry, and waits until it is done.
func (f *Fold) Append(ctx context.Context, entry []byte) error {
	sequence, err := f.Bus.PublishMsg(ctx, &nats.Msg{Subject: f.Source.Subject(), Data: entry})
	if err != nil {
		return err
	}
	return f.Wait(ctx, func(done uint64) bool { return done >= sequence })
}

// Tick logs an empty entry whenever due says that time has made work, as apply may not look at a clock.
func (f *Fold) Tick(ctx context.Context, due func(r *store.Reader, now time.Time) bool) error {
	for pause := tickPeriod; bus.Sleep(ctx, pause) == nil; {
		var isDue bool
		if err := f.DB.View(func(r *store.Reader) { isDue = due(r, f.Bus.Now()) }); err != nil {
			return err
		}
		pause = tickPeriod
		if !isDue {
			continue
		}
		if err := f.Append(ctx, nil); err == nil {
			pause = tickPeriod / 10 // there may be more
		} else {
			pause = 5 * retryDelay
			if ctx.Err() == nil {
				f.Log.Warn("work that is due is delayed", "error", err)
			}
		}
	}
	return nil
}

// Entry returns a recent entry of the log.
func (f *Fold) Entry(ctx context.Context, sequence uint64) ([]byte, error) {
	msg, err := f.stream.GetMsg(ctx, sequence)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}
