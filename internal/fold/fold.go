// Package fold keeps a Pebble store equal to a function of a JetStream log,
// and publishes what that function emits exactly once.
//
// Invariants:
//
//  1. The store is the result of applying entries 1 to cursor, in order. One
//     synced batch commits state, seen IDs, outbox and cursor together.
//  2. Apply reads nothing but its entry and the store. So any two folds of one
//     log hold the same state, and post the same letters under the same numbers.
//  3. A letter leaves the outbox only once the bus holds it.
//  4. A report is published only after the one before it in its service, which
//     the server checks. See outbox.go.
//  5. The log is purged only below the committed cursor.
package fold

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
)

const (
	// One commit takes the entries that are waiting, up to this many bytes.
	maxCommitBytes = 8 << 20
	maxWaiting     = 256
	// keptEntries stay in the log behind the cursor, for Entry.
	keptEntries = 1024
	retryDelay  = time.Second
	tickPeriod  = 250 * time.Millisecond
)

// Fold is one owner of one log.
type Fold struct {
	db     *store.DB
	stream jetstream.Stream
	apply  func(tx *Tx, entry []byte)
	log    *slog.Logger
	outbox outbox

	mu sync.Mutex
	// done is the last entry that is committed, and whose letters were offered to the bus.
	done    uint64
	changed chan struct{}
}

// New returns a fold of the named stream into db.
func New(ctx context.Context, conn *bus.Conn, stream string, db *store.DB, log *slog.Logger, apply func(*Tx, []byte)) (*Fold, error) {
	s, err := conn.JS.Stream(ctx, stream)
	if err != nil {
		return nil, fmt.Errorf("opening log %s: %w", stream, err)
	}
	return &Fold{db: db, stream: s, apply: apply, log: log, outbox: outbox{conn: conn, db: db}, changed: make(chan struct{})}, nil
}

// Run folds entries until ctx ends or the store fails.
func (f *Fold) Run(ctx context.Context) error {
	var cursor uint64
	if err := f.db.View(func(r *store.Reader) { cursor = r.Number(cursorKey) }); err != nil {
		return err
	}
	if state := f.stream.CachedInfo().State; cursor > state.LastSeq || cursor+1 < state.FirstSeq {
		return f.mismatch(cursor, fmt.Sprintf("holds entries %d to %d", state.FirstSeq, state.LastSeq))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	entries, err := f.follow(ctx, cursor+1)
	if err != nil {
		return err
	}
	for {
		var retry <-chan time.Time
		if err := f.outbox.flush(ctx); err != nil && ctx.Err() == nil {
			f.log.Warn("reports wait in the outbox", "error", err)
			retry = time.After(retryDelay)
		}
		f.announce(cursor)
		select {
		case <-ctx.Done():
			return nil
		case <-retry:
		case first := <-entries:
			if cursor, err = f.commit(ctx, cursor, takeWaiting(first, entries)); err != nil {
				return err
			}
		}
	}
}

func (f *Fold) mismatch(cursor uint64, found string) error {
	return fmt.Errorf("the store has counted up to entry %d, but its log %s %s: one of the two was lost or replaced, and counts would be wrong",
		cursor, f.stream.CachedInfo().Config.Name, found)
}

type entry struct {
	sequence uint64
	time     time.Time
	data     []byte
}

func (f *Fold) follow(ctx context.Context, first uint64) (<-chan entry, error) {
	consumer, err := f.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first,
	})
	if err != nil {
		return nil, err
	}
	entries := make(chan entry, maxWaiting)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		if meta, err := msg.Metadata(); err == nil {
			select {
			case entries <- entry{meta.Sequence.Stream, meta.Timestamp, msg.Data()}:
			case <-ctx.Done():
			}
		}
	}, jetstream.PullMaxBytes(maxCommitBytes))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, consuming.Stop)
	return entries, nil
}

func takeWaiting(first entry, entries <-chan entry) []entry {
	taken := []entry{first}
	for size := len(first.data); size < maxCommitBytes && len(taken) < maxWaiting && len(entries) > 0; {
		taken = append(taken, <-entries)
		size += len(taken[len(taken)-1].data)
	}
	return taken
}

func (f *Fold) commit(ctx context.Context, cursor uint64, entries []entry) (uint64, error) {
	// An ordered consumer skips what retention removed, without a word.
	for i, e := range entries {
		if e.sequence != cursor+uint64(i)+1 {
			return 0, f.mismatch(cursor+uint64(i), fmt.Sprintf("goes on with entry %d", e.sequence))
		}
	}
	last := cursor + uint64(len(entries))
	err := f.db.Update(true, func(b *store.Batch) {
		// An entry that panics may have left half a change, so the batch begins again without it.
		poisoned := map[uint64]bool{}
		for !f.applyAll(b, entries, poisoned) {
			b.Discard()
		}
		b.SetNumber(cursorKey, last)
	})
	if err != nil {
		return 0, fmt.Errorf("committing to the store: %w", err)
	}
	if last/keptEntries > cursor/keptEntries && last > keptEntries {
		if err := f.stream.Purge(ctx, jetstream.WithPurgeSequence(last-keptEntries)); err != nil && ctx.Err() == nil {
			f.log.Warn("the log could not be trimmed", "error", err)
		}
	}
	return last, nil
}

func (f *Fold) applyAll(b *store.Batch, entries []entry, poisoned map[uint64]bool) (ok bool) {
	var tx Tx
	defer func() {
		if r := recover(); r != nil && !poisoned[tx.Sequence] {
			f.log.Error("a log entry is skipped", "sequence", tx.Sequence, "panic", r)
			poisoned[tx.Sequence] = true
		} else if r != nil {
			panic(r)
		}
	}()
	for _, e := range entries {
		tx = Tx{Batch: b, Sequence: e.sequence, Time: e.time}
		if poisoned[e.sequence] {
			tx.Lose("log entries that could not be processed")
			continue
		}
		if f.apply(&tx, e.data); e.sequence%forgetEvery == 0 {
			tx.forgetExpired()
		}
	}
	return true
}

func (f *Fold) announce(cursor uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.done, f.changed = cursor, make(chan struct{})
}

// Wait calls ready with the last entry that is done, at once and after each
// change, until it returns true.
func (f *Fold) Wait(ctx context.Context, ready func(done uint64) bool) error {
	for {
		f.mu.Lock()
		done, changed := f.done, f.changed
		f.mu.Unlock()
		if ready(done) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// CatchUp waits until the log, as it stands now, is done.
func (f *Fold) CatchUp(ctx context.Context) error {
	// A handle of its own, as asking a shared one for its state writes to it.
	stream, err := f.outbox.conn.JS.Stream(ctx, f.stream.CachedInfo().Config.Name)
	if err != nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	return f.Wait(ctx, func(done uint64) bool { return done >= last })
}

// Tick logs an empty entry whenever due says that time has made work, as apply may not look at a clock.
func (f *Fold) Tick(ctx context.Context, due func(r *store.Reader, now time.Time) bool) error {
	for pause := tickPeriod; bus.Sleep(ctx, pause) == nil; {
		var isDue bool
		if err := f.db.View(func(r *store.Reader) { isDue = due(r, time.Now()) }); err != nil {
			return err
		}
		if pause = tickPeriod; !isDue {
			continue
		}
		sequence, err := f.outbox.conn.PublishMsg(ctx, nats.NewMsg(f.stream.CachedInfo().Config.Subjects[0]))
		if err == nil {
			pause, err = tickPeriod/10, f.Wait(ctx, func(done uint64) bool { return done >= sequence }) // there may be more
		}
		if err != nil && ctx.Err() == nil {
			f.log.Warn("work that is due is delayed", "error", err)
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
