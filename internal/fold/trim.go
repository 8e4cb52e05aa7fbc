package fold

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
)

const (
	// keptEntries stay in the log behind the cursor, for Entry, unless they are large.
	keptEntries = 1024
	// The least of the log that is worth a checkpoint, and a purge. Folding the first again takes a second or two.
	minUnsaved, minPurged = 64 << 20, 4 << 20
)

// recentEntries holds the last entries that were folded, each with the bytes of the log up to it.
type recentEntries struct {
	mu      sync.Mutex
	entries []position
}

func (r *recentEntries) add(sequence, bytes, maxBytes uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, position{cursor: sequence, bytes: bytes})
	for len(r.entries) > keptEntries || bytes-r.entries[0].bytes > maxBytes {
		r.entries = r.entries[1:]
	}
}

func (r *recentEntries) oldest() position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[0]
}

func (f *Fold) logLimit() uint64 { return uint64(f.stream.CachedInfo().Config.MaxBytes) }

// trimLog keeps the log from filling with what has been counted.
func (f *Fold) trimLog(ctx context.Context) error {
	var saved *Checkpoint
	var purged uint64
	if start := f.recent.oldest(); !f.Bus.Fleet {
		// A data directory's hosts may all be gone again before the loop comes round.
		if purged = start.bytes; start.cursor > f.stream.CachedInfo().State.FirstSeq+2*keptEntries {
			_ = f.stream.Purge(ctx, jetstream.WithPurgeSequence(start.cursor-keptEntries)) // the next host tries again
		}
	}
	for bus.Sleep(ctx, tickPeriod) == nil {
		keep, err := f.recent.oldest(), error(nil)
		if f.Bus.Fleet {
			if saved, err = f.saveIfDue(ctx, saved); saved.GetCursor() < keep.cursor {
				keep = position{cursor: saved.GetCursor(), bytes: saved.GetFoldedBytes()}
			}
		}
		if err == nil && keep.bytes >= purged+min(minPurged, f.logLimit()/8) {
			if err = f.stream.Purge(ctx, jetstream.WithPurgeSequence(keep.cursor)); err == nil {
				purged = keep.bytes
			}
		}
		if err != nil && ctx.Err() == nil {
			if !errors.Is(err, bus.ErrOvertaken) {
				f.Log.Warn("the log is not trimmed yet", "error", err)
			}
			_ = bus.Sleep(ctx, 3*retryDelay) // the loop sees that ctx has ended
		}
	}
	return nil
}

// saveIfDue takes and returns the latest checkpoint, or nil if that is not known. Waiting
// for as much log as the checkpoint is large keeps the cost of copies below that of the log.
func (f *Fold) saveIfDue(ctx context.Context, saved *Checkpoint) (*Checkpoint, error) {
	at, err := f.position()
	if err != nil || saved != nil && at.bytes < saved.FoldedBytes+min(max(minUnsaved, saved.Size), f.logLimit()/4) {
		return saved, err
	}
	shelf, err := f.openShelf(ctx)
	if err != nil {
		return nil, err
	} else if saved == nil {
		return shelf.head(ctx)
	}
	return shelf.save(ctx)
}
