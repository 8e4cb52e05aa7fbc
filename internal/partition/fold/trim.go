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
	// A data directory's server reads its log at each start, so that is kept shorter.
	minUnsavedEmbedded = 4 << 20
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

// trimLog keeps the log from filling with what has been counted. Erasing is done here too, as only one may write checkpoints.
func (f *Fold) trimLog(ctx context.Context) error {
	t := &trimmer{Fold: f}
	if start := f.recent.oldest(); !f.Bus.HasCheckpoints(f.Source.Partitioned) {
		// A data directory's hosts may all be gone again before the loop comes round.
		t.purged = start.bytes
		if start.cursor > f.stream.CachedInfo().State.FirstSeq+2*keptEntries {
			leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
			_ = f.stream.Purge(leaving, jetstream.WithPurgeSequence(start.cursor-keptEntries)) // the next host tries again
			cancel()
		}
	}
	for bus.Sleep(ctx, tickPeriod) == nil {
		err := t.eraseIfDue(ctx)
		if errors.Is(err, errRewrite) {
			return err
		}
		cursor := f.committed.get()
		t.isBusy = cursor != t.lastCursor
		t.lastCursor = cursor
		// What keeps text from being erased must not let the log fill.
		if err = errors.Join(err, t.trim(ctx)); err != nil && ctx.Err() == nil {
			if !errors.Is(err, bus.ErrOvertaken) {
				f.Log.Warn("the log is not trimmed yet", "error", err)
			}
			_ = bus.Sleep(ctx, 3*retryDelay) // the loop sees that ctx has ended
		}
	}
	if !f.Bus.Fleet && f.Bus.HasCheckpoints(f.Source.Partitioned) {
		// Likewise, and the next host tries again.
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
		defer cancel()
		t.isBusy = false
		_ = t.trim(leaving)
	}
	return nil
}

type trimmer struct {
	*Fold
	// saved is the latest checkpoint, or nil if that is not known.
	saved *Checkpoint
	// purged is the bytes of all entries up to the last purge.
	purged uint64
	// isBusy says that the fold has come beyond lastCursor since the round before. A checkpoint would soon be outdated.
	isBusy     bool
	lastCursor uint64
}

func (t *trimmer) trim(ctx context.Context) error {
	keep := t.recent.oldest()
	if t.Bus.HasCheckpoints(t.Source.Partitioned) {
		if err := t.saveIfDue(ctx); err != nil {
			t.saved = nil
			return err
		}
		if t.saved.GetCursor() < keep.cursor {
			keep = position{cursor: t.saved.GetCursor(), bytes: t.saved.GetFoldedBytes()}
		}
	}
	if keep.bytes < t.purged+min(minPurged, t.logLimit()/8) || keep.cursor <= max(1, t.stream.CachedInfo().State.FirstSeq) {
		return nil
	}
	if err := t.stream.Purge(ctx, jetstream.WithPurgeSequence(keep.cursor)); err != nil {
		return err
	}
	t.purged = keep.bytes
	return nil
}

func (t *trimmer) saveIfDue(ctx context.Context) error {
	at, err := t.position()
	if err != nil || t.saved != nil && !t.isDue(at) {
		return err
	}
	checkpoints, err := t.openCheckpoints(ctx)
	if err != nil {
		return err
	}
	// Another owner may have saved one meanwhile.
	if t.saved, err = checkpoints.head(ctx); err != nil || !t.isDue(at) {
		return err
	}
	upgrades := t.saved.Format < t.DB.Version()
	if t.saved, err = checkpoints.save(ctx); err != nil || !upgrades || !t.Bus.Fleet {
		return err
	}
	// Without its first entry, a replica of an older release has to read the checkpoint, and refuses it.
	return t.stream.Purge(ctx, jetstream.WithPurgeSequence(2))
}

// isDue waits for as much log as the checkpoint is large, which keeps the cost of copies below that of the log.
func (t *trimmer) isDue(at position) bool {
	least := uint64(minUnsaved)
	logIsWhole := t.stream.CachedInfo().State.FirstSeq <= 1
	if !t.Bus.Fleet && !t.isBusy {
		least = minUnsavedEmbedded
	}
	switch {
	case at.cursor == 0:
		return false
	case t.saved.NumberBase != at.numberBase:
		return true
	case t.saved.Format < t.DB.Version() && (t.Bus.Fleet || !logIsWhole):
		return true
	}
	return at.bytes >= t.saved.FoldedBytes+min(max(least, t.saved.Size), t.logLimit()/4)
}
