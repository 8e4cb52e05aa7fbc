package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/wire"
)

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
		if r.pending.filter.rulesOut(key) {
			return nil, false
		}
		known = &record{}
		known.value, known.exists = r.read(key)
		if !known.exists {
			r.pending.filter.misses++
		}
		if len(known.value) <= maxRememberedValue {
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
	if err := wire.Unmarshal(value, m); err != nil {
		r.fail(fmt.Errorf("%w: a record cannot be decoded: %w", ErrDamaged, err))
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
		if r.pending != nil && strings.HasSuffix(prefix, "/") && r.pending.filter.rulesOut(prefix) {
			return
		}
		r.writePending(prefix)
		// Keys are UTF-8, in which 0xff never occurs, and not empty. Under the race detector, Pebble panics on an empty bound.
		it, err := r.source.NewIter(&pebble.IterOptions{
			LowerBound: []byte(cmp.Or(prefix+start, "\x00")),
			UpperBound: []byte(prefix + cmp.Or(end, "\xff")),
		})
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
