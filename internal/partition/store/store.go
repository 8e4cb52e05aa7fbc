// Package store keeps protobuf records in Pebble.
//
// Start with DB.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

// DB is an open store.
type DB struct {
	pebble   *pebble.DB
	dir      string
	format   Format
	budget   *Budget
	fs       *detachableFS
	watchdog *watchdog
}

// Open opens or makes the store in dir, and migrates it to the newest version of its format.
func Open(dir string, format Format, log *slog.Logger) (*DB, error) {
	own := NewBudget(1)
	defer own.Release()
	return own.Open(dir, format, log)
}

// OpenForReading is several times faster than Open, as it makes and syncs no file. It fails if the store is missing or needs a migration.
func OpenForReading(dir string, format Format, log *slog.Logger) (*DB, error) {
	own := NewBudget(1)
	defer own.Release()
	db, err := own.openPebble(dir, format, log, true)
	if err != nil {
		return nil, err
	}
	var at progress
	err = db.View(func(r *Reader) { at = readProgress(r) })
	if err == nil && at.version != format.Version() {
		err = fmt.Errorf("the store in %s has format %d", dir, at.version)
	}
	if err != nil {
		return nil, cmp.Or(db.Close(), err)
	}
	return db, nil
}

// Open opens a store that takes its memory from the budget.
func (b *Budget) Open(dir string, format Format, log *slog.Logger) (*DB, error) {
	if err := finishRewrite(dir); err != nil {
		return nil, err
	}
	// Pebble would let all users read its files.
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return nil, err
	}
	db, err := b.openPebble(dir, format, log, false)
	if err != nil {
		return nil, err
	}
	if err := db.migrate(); err != nil {
		return nil, cmp.Or(db.Close(), err)
	}
	return db, nil
}

func (b *Budget) openPebble(dir string, format Format, log *slog.Logger, isReadOnly bool) (*DB, error) {
	db := &DB{dir: dir, format: format, budget: b, fs: newDetachableFS(), watchdog: newWatchdog(log)}
	cache := b.takeCache()
	defer cache.Unref()
	options := &pebble.Options{
		// Fixed, so that upgrading the library does not upgrade users' files.
		FormatMajorVersion: pebble.FormatValueSeparation,
		FS:                 db.fs,
		ReadOnly:           isReadOnly,
		Logger:             db.watchdog,
		EventListener:      db.watchdog.listener(),
		Cache:              cache,
		MemTableSize:       uint64(b.memTableSize()),
		// Each command may open and close a store, which leaves one small table. And as keys
		// are digests, each table overlaps all that lies below, which a compaction must rewrite.
		L0CompactionThreshold: 16,
		L0StopWritesThreshold: 64,
	}
	// Each new event's ID is looked for, and not found.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	// One occurrence fills a block of the default size, which then compresses badly.
	options.Levels[0].BlockSize = 16 << 10
	err := checkManifest(dir)
	if err == nil {
		err = db.call(func() (err error) {
			db.pebble, err = pebble.Open(dir, options)
			return err
		})
	}
	if err != nil {
		db.fs.detach()
		if errors.Is(err, syscall.EAGAIN) {
			return nil, fmt.Errorf("%s: %w", dir, ErrInUse)
		}
		return nil, fmt.Errorf("opening %s: %w", dir, classify(err))
	}
	return db, nil
}

// Version returns that of the records.
func (db *DB) Version() uint64 { return db.format.Version() }

// Failure returns why the store has been given up, or nil. It must then be closed, and can be opened again.
func (db *DB) Failure() error { return context.Cause(db.watchdog.usable) }

// Failed is closed when the store is given up.
func (db *DB) Failed() <-chan struct{} { return db.watchdog.usable.Done() }

// call makes a call into Pebble that may wait for its work in the background.
func (db *DB) call(call func() error) error {
	return db.watchdog.guard(db.watchdog.usable, call)
}

// Size estimates what the keys with a prefix take on the disk. It lacks the latest few megabytes.
func (db *DB) Size(prefix string) uint64 {
	return db.measure(func() (uint64, error) {
		return db.pebble.EstimateDiskUsage([]byte(prefix+"\x00"), []byte(prefix+"\xff"))
	})
}

// DiskSize returns what all of its files take.
func (db *DB) DiskSize() uint64 {
	return db.measure(func() (uint64, error) { return db.pebble.Metrics().DiskSpaceUsage(), nil })
}

// measure returns 0 for a store that has been given up.
func (db *DB) measure(measure func() (uint64, error)) uint64 {
	var size uint64
	err := db.call(func() (err error) {
		size, err = measure()
		return err
	})
	if err != nil {
		return 0
	}
	return size
}

// Compact frees the room of what was deleted under a prefix.
func (db *DB) Compact(ctx context.Context, prefix string) error {
	return db.call(func() error { return db.pebble.Compact(ctx, []byte(prefix+"\x00"), []byte(prefix+"\xff"), false) })
}

// Close closes the store. It returns Failure, if there is one.
func (db *DB) Close() error {
	defer db.fs.detach()
	// Closing waits for what is being written, which only a damaged store can still finish.
	until := db.watchdog.usable
	if errors.Is(db.Failure(), ErrDamaged) {
		var cancel context.CancelFunc
		until, cancel = context.WithTimeout(context.Background(), closePatience)
		defer cancel()
	}
	err := db.watchdog.guard(until, db.pebble.Close)
	if err != nil {
		db.budget.Release() // its memtables would keep their room in the cache for good
	}
	return cmp.Or(db.Failure(), err)
}

// View calls read with a snapshot, and returns the first error that it met.
func (db *DB) View(read func(*Reader)) error {
	var snapshot *pebble.Snapshot
	if err := db.call(func() error { snapshot = db.pebble.NewSnapshot(); return nil }); err != nil {
		return err
	}
	defer func() { _ = db.call(snapshot.Close) }() // it fails only with the whole store
	r := &Reader{source: snapshot}
	read(r)
	return db.note(r.err)
}

// note gives the store up if an error is one of damage.
func (db *DB) note(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrDamaged), pebble.IsCorruptionError(err):
		db.watchdog.giveUp(classify(err))
	}
	return cmp.Or(db.Failure(), err)
}

// Update commits all that write does, or nothing if it met an error. With
// durable, the change survives a power cut once Update returns.
func (db *DB) Update(durable bool, write func(*Batch)) error {
	return db.UpdateWith(&Memory{filter: keyFilter{isOff: true}}, durable, write)
}

// UpdateWith is Update for one who alone changes the keys that it reads, and so can remember them.
func (db *DB) UpdateWith(memory *Memory, durable bool, write func(*Batch)) error {
	if err := db.Failure(); err != nil {
		return err
	}
	batch := db.pebble.NewIndexedBatch()
	b := newBatch(batch, memory)
	write(b)
	b.writePending("")
	b.fail(memory.filter.readOn(batch))
	if b.err != nil {
		return errors.Join(db.note(b.err), batch.Close())
	}
	if !batch.Empty() {
		if err := db.call(func() error { return batch.Commit(&pebble.WriteOptions{Sync: durable}) }); err != nil {
			return err // Pebble may still hold the batch
		}
	}
	memory.records = b.pending.records
	return batch.Close()
}
