package symbolizer

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
)

// NATS removes each acknowledged message from the queue with a sync of its own, which takes as long as storing it did.
// That halves what a queue can take in. A purge removes all messages up to a sequence with one sync. So a busy replica
// purges as far as it has itself finished every message, from the queue's first on, and acknowledges only the others.

const (
	// ackPeriod is how long finished messages are gathered while more keep coming.
	ackPeriod = 50 * time.Millisecond
	// maxAckDelay is how long a finished message waits for an earlier one. With the pause between signs of life, it is below ackWait.
	maxAckDelay = time.Second
	// minPurged is the fewest messages that are worth a look at the queue.
	minPurged = 8
	// ticketLife is how long a ticket counts towards a purge. A queue that is restored from a backup gives
	// out the same sequences again, and restoring one takes longer than this.
	ticketLife = 3 * time.Second
)

// queueSequence is a message's place in the queue.
type queueSequence uint64

// ticket follows a message from when it is taken until the queue has lost it.
type ticket struct {
	// stored is the queue's time of the message. finished is zero while it is worked on.
	stored, taken, finished time.Time
	// msg is nil once it is acknowledged. NATS may remove it much later, and meanwhile a purge may pass over it.
	msg jetstream.Msg
}

func (t *ticket) awaitsAck() bool { return t.msg != nil && !t.finished.IsZero() }

func (t *ticket) isExpired() bool { return time.Since(t.taken) > ticketLife }

// acknowledger removes finished messages from the queue. It ignores errors: such a message comes again, and counts once.
type acknowledger struct {
	conn *bus.Conn
	wake chan struct{}

	mu      sync.Mutex
	tickets map[queueSequence]*ticket
}

func newAcknowledger(conn *bus.Conn) *acknowledger {
	return &acknowledger{conn: conn, wake: make(chan struct{}, 1), tickets: map[queueSequence]*ticket{}}
}

// take notes a message that is being worked on. The function that it returns must be called when that ends.
func (a *acknowledger) take(msg jetstream.Msg) (end func(isFinished bool)) {
	meta, err := msg.Metadata()
	// A data directory's queue is short, and its host may be about to leave.
	if err != nil || !a.conn.Fleet {
		return func(isFinished bool) {
			if isFinished {
				_ = msg.Ack()
			}
		}
	}
	sequence, t := queueSequence(meta.Sequence.Stream), &ticket{stored: meta.Timestamp, taken: time.Now(), msg: msg}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tickets[sequence] = t
	return func(isFinished bool) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !isFinished {
			delete(a.tickets, sequence)
			return
		}
		t.finished = time.Now()
		a.tickets[sequence] = t
		a.askForRound()
	}
}

func (a *acknowledger) askForRound() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// run works until ctx ends, and then acknowledges all that is finished.
func (a *acknowledger) run(ctx context.Context) {
	defer func() { a.acknowledge(time.Now()) }()
	for {
		select {
		case <-a.wake:
		case <-ctx.Done():
			return
		}
		a.round(ctx)
		_ = bus.Sleep(ctx, ackPeriod) // the next round sees that ctx has ended
	}
}

func (a *acknowledger) round(ctx context.Context) {
	if a.countUnacknowledged() >= minPurged && a.purge(ctx) {
		a.acknowledge(time.Now().Add(-maxAckDelay))
		a.askForRound()
	} else {
		a.acknowledge(time.Now())
	}
}

func (a *acknowledger) countUnacknowledged() (n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tickets {
		if t.awaitsAck() {
			n++
		}
	}
	return n
}

// purge reports whether this replica is working on the message that is the first afterwards, so that a later purge can go on.
func (a *acknowledger) purge(ctx context.Context) (canGoOn bool) {
	ctx, cancel := context.WithTimeout(ctx, maxAckDelay)
	defer cancel()
	queue, err := a.conn.Stream(ctx, bus.CrashStream)
	if err != nil {
		return false
	}
	state := queue.CachedInfo().State
	first := queueSequence(state.FirstSeq)
	end, isEndOurs := a.endOfRun(first, state.FirstTime)
	if end > first && queue.Purge(ctx, jetstream.WithPurgeSequence(uint64(end))) != nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.tickets, func(sequence queueSequence, t *ticket) bool {
		return sequence < end && (sequence >= first || t.msg == nil)
	})
	return isEndOurs
}

// endOfRun returns the first message of the queue that this replica has not finished.
func (a *acknowledger) endOfRun(first queueSequence, stored time.Time) (end queueSequence, isOurs bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := a.tickets[first]; t == nil || !t.stored.Equal(stored) {
		return first, false
	}
	for end = first; ; end++ {
		t := a.tickets[end]
		// A queue's times never fall, so a ticket whose time does is of an earlier queue.
		if t == nil || t.isExpired() || t.stored.Before(stored) {
			return end, false
		} else if t.finished.IsZero() {
			return end, true
		}
		stored = t.stored
	}
}

// acknowledge does so for the messages that were finished by a time.
func (a *acknowledger) acknowledge(by time.Time) {
	var due []jetstream.Msg
	a.mu.Lock()
	maps.DeleteFunc(a.tickets, func(_ queueSequence, t *ticket) bool { return t.msg == nil && t.isExpired() })
	for _, t := range a.tickets {
		if t.awaitsAck() && !t.finished.After(by) {
			due = append(due, t.msg)
			t.msg = nil
		}
	}
	a.mu.Unlock()
	for _, msg := range due {
		_ = msg.Ack()
	}
}
