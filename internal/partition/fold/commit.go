package fold

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/store"
)

// Most of a fleet's entries only add to counts, and each of them changes the same
// few records again. Pebble would have to log, sort and compact every version. So
// the batch stays open for a moment, and each record is written once for all entries
// of that time. Nobody is kept waiting by that: the batch is committed at once when
// an entry posts a message, when a request comes, or when someone waits for the fold.

const (
	// maxOpen is how long a batch may stay open.
	maxOpen = time.Second
	// These bound the entries that wait, and the bytes of all that are not committed yet.
	maxWaiting, maxHeld = 256, 1 << 20
	// entryOverhead is about what a stream adds to an entry.
	entryOverhead = 64
)

// inbox holds the entries that are read from the log, until they are committed.
type inbox struct {
	waiting chan bus.Entry
	room    *semaphore.Weighted
}

func newInbox() inbox {
	return inbox{waiting: make(chan bus.Entry, maxWaiting), room: semaphore.NewWeighted(maxHeld)}
}

func weight(e bus.Entry) int64 { return min(int64(len(e.Data)), maxHeld) }

// put waits for room. It reports false if ctx has ended first.
func (in inbox) put(ctx context.Context, e bus.Entry) bool {
	if in.room.Acquire(ctx, weight(e)) != nil {
		return false
	}
	select {
	case in.waiting <- e:
		return true
	case <-ctx.Done():
		return false
	}
}

func (f *Fold) commitAll(ctx context.Context, in inbox) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case first := <-in.waiting:
			if err := f.commit(ctx, in, first); err != nil {
				return fmt.Errorf("committing to the store: %w", err)
			}
		}
	}
}

// openBatch is a batch that may still take entries.
type openBatch struct {
	*Fold
	batch   *store.Batch
	began   time.Time
	entries []bus.Entry
	// applied is how many of the entries the batch has, and held is the weight of all.
	applied int
	held    int64
	// poisoned holds the panics of entries, by their sequence.
	poisoned map[uint64]any
}

func (f *Fold) commit(ctx context.Context, in inbox, first bus.Entry) error {
	b := &openBatch{Fold: f, began: time.Now(), poisoned: map[uint64]any{}}
	b.take(first)
	// What a power cut takes from a fleet's store is folded again, from the log or a checkpoint.
	err := f.DB.UpdateWith(&f.memory, !f.Bus.Fleet, func(batch *store.Batch) {
		b.batch = batch
		b.applyWaiting(ctx, in)
		for b.mayStayOpen() && b.awaitEntry(ctx, in) {
			b.applyWaiting(ctx, in)
		}
		b.storePosition()
	})
	if err != nil {
		return err
	}
	f.committed.set(b.last().Sequence)
	in.room.Release(b.held)
	return nil
}

func (b *openBatch) take(e bus.Entry) {
	b.entries = append(b.entries, e)
	b.held += weight(e)
	b.lastTaken.Store(e.Sequence)
}

func (b *openBatch) last() bus.Entry { return b.entries[len(b.entries)-1] }

func (b *openBatch) mayStayOpen() bool {
	hasPosted := b.lastPoster.Load() >= b.entries[0].Sequence
	return b.Bus.Fleet && !hasPosted && b.waiters.isZero() && b.held < maxHeld/2 && time.Since(b.began) < maxOpen
}

// awaitEntry takes one more, unless the batch is to be committed first.
func (b *openBatch) awaitEntry(ctx context.Context, in inbox) (isTaken bool) {
	select {
	case e := <-in.waiting:
		b.take(e)
		return true
	case <-b.waiters.any():
	case <-time.After(maxOpen - time.Since(b.began)):
	case <-ctx.Done():
	}
	return false
}

func (b *openBatch) applyWaiting(ctx context.Context, in inbox) {
	endTurn := b.DB.TakeTurn(ctx)
	defer endTurn()
	for range len(in.waiting) {
		b.take(<-in.waiting)
	}
	for b.applied < len(b.entries) {
		if b.apply(b.entries[b.applied]) {
			b.applied++
		} else {
			// An entry that panics may have left half a change, so the batch begins again without it.
			b.batch.Discard()
			b.applied = 0
		}
	}
}

func (b *openBatch) apply(e bus.Entry) (ok bool) {
	why := b.poisoned[e.Sequence]
	defer func() {
		if r := recover(); r != nil && why == nil {
			b.Log.Error("a log entry is set aside", "sequence", e.Sequence, "panic", r)
			b.poisoned[e.Sequence] = r
		} else if r != nil {
			panic(r)
		}
	}()
	tx := &Tx{Batch: b.batch, Sequence: e.Sequence, Time: e.Time, subject: b.Source.Subject(), entry: e.Data}
	if why != nil {
		tx.reject("log entries that could not be processed", fmt.Sprint("the ", b.Source.Name, " failed on it: ", why))
	} else {
		b.work.Apply(tx, e.Data)
	}
	if why == nil && e.Sequence%forgetEvery == 0 {
		tx.forgetBrief()
		tx.forget(b.StoreLimit() / idBytes)
	}
	if tx.messages > 0 && e.Sequence > b.lastPoster.Load() {
		b.lastPoster.Store(e.Sequence)
	}
	return true
}

func (b *openBatch) storePosition() {
	last := b.last()
	if skipped := last.Sequence - b.batch.Number(cursorKey) - uint64(len(b.entries)); skipped > 0 {
		b.broken.Store(true)
		b.batch.Add(lossPrefix+"entries of the "+b.Source.Name+"'s log that were damaged", skipped)
	}
	folded := b.batch.Number(bytesKey)
	for _, e := range b.entries {
		folded += uint64(len(e.Data) + entryOverhead)
		b.recent.add(e.Sequence, folded, b.logLimit()/8)
	}
	b.batch.SetNumber(cursorKey, last.Sequence)
	b.batch.SetNumber(bytesKey, folded)
	b.batch.SetNumber(timeKey, uint64(last.Time.UnixNano()))
}

// awaitOpenBatch returns once the store has all that the fold has taken so far.
func (f *Fold) awaitOpenBatch(ctx context.Context) error {
	f.waiters.add(1)
	defer f.waiters.add(-1)
	taken := f.lastTaken.Load()
	return f.committed.wait(ctx, func(cursor uint64) bool { return cursor >= taken })
}
