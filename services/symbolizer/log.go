package symbolizer

import (
	"context"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/wire"
)

// maxJoined bounds an entry that is made of several.
const maxJoined = 512 << 10

// logWriter joins the entries that come while one is on its way, so that they cost the bus one sync.
// Encoded messages in a row decode as one.
type logWriter struct {
	// turn is held while an entry is published.
	turn sync.Mutex
	mu   sync.Mutex
	open *joinedEntry
}

type joinedEntry struct {
	parts [][]byte
	size  int
	done  chan struct{}
	err   error
}

func (w *logWriter) write(ctx context.Context, conn *bus.Conn, p bus.Partition, parts [][]byte) error {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	w.mu.Lock()
	e := w.open
	if e != nil && e.size+size <= maxJoined {
		e.parts = append(e.parts, parts...)
		e.size += size
		w.mu.Unlock()
		<-e.done
		return e.err
	}
	e = &joinedEntry{parts: slices.Clip(parts), size: size, done: make(chan struct{})}
	w.open = e
	w.mu.Unlock()

	defer close(e.done)
	w.turn.Lock()
	defer w.turn.Unlock()
	w.mu.Lock()
	if w.open == e {
		w.open = nil
	}
	w.mu.Unlock()
	_, e.err = conn.PublishMsg(ctx, &nats.Msg{Subject: p.LogSubject(), Data: wire.Pack(e.parts...)})
	return e.err
}

// entryOf cuts an occurrence only if it must, as finding its size costs half as much as encoding it.
func entryOf(s *wire.Symbolized) []byte {
	encode := func() []byte {
		if s.Occurrence != nil {
			s.Fingerprint = occurrence.Fingerprint(s.Occurrence)
		}
		return wire.MarshalEntry(s)
	}
	if entry := encode(); len(entry) <= occurrence.MaxSize {
		return entry
	}
	occurrence.Fit(s.Occurrence)
	return encode()
}

// join shares entries out among as few as may be.
func join(entries [][]byte) (joined [][][]byte) {
	for len(entries) > 0 {
		n := 1
		for size := len(entries[0]); n < len(entries) && size+len(entries[n]) <= maxJoined; n++ {
			size += len(entries[n])
		}
		joined = append(joined, entries[:n])
		entries = entries[n:]
	}
	return joined
}
