// Package store keeps protobuf records in Pebble.
package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"google.golang.org/protobuf/proto"
)

const versionKey = "format-version"

// ErrInUse says that a store is locked.
var ErrInUse = errors.New("another process has this store open; each replica needs a --data-dir of its own")

// DB is an open store.
type DB struct {
	pebble *pebble.DB
	*logger
	version uint64
}

// Open opens or makes the store in dir. version is that of the caller's records.
func Open(dir string, version uint64, log *slog.Logger) (*DB, error) {
	db := &DB{logger: newLogger(log), version: version}
	options := &pebble.Options{
		// Fixed, so that upgrading the library does not upgrade users' files.
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             db.logger,
		// Two memtables of 4 MiB take their room from this, and would leave none of the default.
		CacheSize: 16 << 20,
		// Each command may open and close a store, which leaves one small table.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 64,
	}
	// Each new event's ID is looked for, and not found.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	err := db.unlessFatal(func() (err error) {
		db.pebble, err = pebble.Open(dir, options)
		return err
	})
	if errors.Is(err, syscall.EAGAIN) {
		return nil, fmt.Errorf("%s: %w", dir, ErrInUse)
	} else if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	err = db.Update(true, func(b *Batch) {
		if stored := b.Number(versionKey); stored == 0 {
			b.SetNumber(versionKey, version)
		} else if stored > version {
			b.fail(fmt.Errorf("the store in %s has format %d, and this Stackyard reads up to %d: upgrade it", dir, stored, version))
		}
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Version returns the format that Open was given.
func (db *DB) Version() uint64 { return db.version }

// Failure returns why the store has been given up, or nil.
func (db *DB) Failure() error { return context.Cause(db.alive) }

// Size estimates what the keys with a prefix take on the disk. It lacks the latest few megabytes.
func (db *DB) Size(prefix string) uint64 {
	size, _ := db.pebble.EstimateDiskUsage([]byte(prefix+"\x00"), []byte(prefix+"\xff")) // it fails only for swapped bounds
	return size
}

// DiskSize returns what all of its files take.
func (db *DB) DiskSize() uint64 { return db.pebble.Metrics().DiskSpaceUsage() }

// Compact frees the room of what was deleted under a prefix.
func (db *DB) Compact(ctx context.Context, prefix string) error {
	return db.unlessFatal(func() error { return db.pebble.Compact(ctx, []byte(prefix+"\x00"), []byte(prefix+"\xff"), false) })
}

// Close closes the store.
func (db *DB) Close() error { return db.unlessFatal(db.pebble.Close) }

// View calls read with a snapshot, and returns the first error that it met.
func (db *DB) View(read func(*Reader)) error {
	if err := context.Cause(db.alive); err != nil {
		return err
	}
	snapshot := db.pebble.NewSnapshot()
	r := &Reader{source: snapshot}
	defer snapshot.Close()
	read(r)
	return r.err
}

// Update commits all that write does, or nothing if it met an error. With
// durable, the change survives a power cut once Update returns.
func (db *DB) Update(durable bool, write func(*Batch)) error {
	return db.UpdateWith(&Memory{}, durable, write)
}

// UpdateWith is Update for one who alone changes the keys that it reads, and so can remember them.
func (db *DB) UpdateWith(memory *Memory, durable bool, write func(*Batch)) error {
	batch := db.pebble.NewIndexedBatch()
	b := newBatch(batch, memory)
	write(b)
	if b.writePending(""); b.err == nil && !batch.Empty() {
		if err := db.unlessFatal(func() error { return batch.Commit(&pebble.WriteOptions{Sync: durable}) }); err != nil {
			return err // Pebble may still hold the batch
		}
	}
	if b.err == nil {
		memory.records = b.pending.records
	}
	return errors.Join(b.err, batch.Close())
}

// Reader reads records. After an error, which View or Update returns, a record reads as missing.
type Reader struct {
	source pebble.Reader
	err    error
	// pending is set in a Batch.
	pending *pending
}

func (r *Reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// Bytes returns the value of a key, which must not be changed, and whether there is one.
func (r *Reader) Bytes(key string) ([]byte, bool) {
	if r.pending == nil {
		return r.read(key)
	}
	known := r.pending.records[key]
	if known == nil {
		known = &record{}
		if known.value, known.exists = r.read(key); len(known.value) <= maxRememberedValue {
			r.pending.records[key] = known
		}
	}
	known.wasRead = true
	return known.value, known.exists
}

func (r *Reader) read(key string) ([]byte, bool) {
	value, closer, err := r.source.Get([]byte(key))
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			r.fail(err)
		}
		return nil, false
	}
	defer closer.Close()
	return append([]byte{}, value...), true
}

// Get decodes the record of a key into m, and reports whether there is one.
func (r *Reader) Get(key string, m proto.Message) bool {
	value, ok := r.Bytes(key)
	return ok && r.Decode(value, m)
}

// Decode decodes a value that Scan gave.
func (r *Reader) Decode(value []byte, m proto.Message) bool {
	if err := proto.Unmarshal(value, m); err != nil {
		r.fail(fmt.Errorf("a stored record is damaged: %w", err))
		return false
	}
	return true
}

// Number returns what SetNumber stored, or 0.
func (r *Reader) Number(key string) uint64 {
	value, _ := r.Bytes(key)
	return r.DecodeNumber(value)
}

// DecodeNumber decodes a number that Scan gave.
func (*Reader) DecodeNumber(value []byte) uint64 {
	n, _ := binary.Uvarint(value)
	return n
}

// Scan yields, in order, the keys that begin with prefix, without it, and their
// values. A value is valid until the next one. Changes made meanwhile are not seen.
func (r *Reader) Scan(prefix string) iter.Seq2[string, []byte] { return r.ScanBetween(prefix, "", "") }

// ScanBetween is Scan for the keys from prefix+start up to prefix+end. An empty end is no bound.
func (r *Reader) ScanBetween(prefix, start, end string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		r.writePending(prefix)
		// Keys are UTF-8, in which 0xff never occurs, and not empty. Under the race detector, Pebble panics on an empty bound.
		it, err := r.source.NewIter(&pebble.IterOptions{LowerBound: []byte(cmp.Or(prefix+start, "\x00")), UpperBound: []byte(prefix + cmp.Or(end, "\xff"))})
		if err != nil {
			r.fail(err)
			return
		}
		defer func() { r.fail(it.Close()) }()
		for ok := it.First(); ok && yield(string(it.Key()[len(prefix):]), it.Value()); {
			ok = it.Next()
		}
	}
}

// LastKeys returns the n highest keys that begin with prefix, without it.
func (r *Reader) LastKeys(prefix string, n int) (keys []string) {
	r.writePending(prefix)
	it, err := r.source.NewIter(&pebble.IterOptions{LowerBound: []byte(prefix), UpperBound: []byte(prefix + "\xff")})
	if err != nil {
		r.fail(err)
		return nil
	}
	for ok := it.Last(); ok && len(keys) < n; ok = it.Prev() {
		keys = append(keys, string(it.Key()[len(prefix):]))
	}
	r.fail(it.Close())
	return keys
}
