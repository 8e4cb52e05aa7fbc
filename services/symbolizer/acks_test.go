package symbolizer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/testkit/testbus"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func queued(t *testing.T, conn *bus.Conn, count int) (jetstream.Stream, []jetstream.Msg) {
	for i := range count {
		_, err := conn.PublishMsg(t.Context(), &nats.Msg{Subject: bus.CrashSubject("s"), Data: fmt.Append(nil, i)})
		testprog.Check(t, err)
	}
	queue, err := conn.JS.Stream(t.Context(), bus.CrashStream)
	testprog.Check(t, err)
	consumer, err := queue.CreateOrUpdateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: consumerName, MemoryStorage: true})
	testprog.Check(t, err)
	batch, err := consumer.Fetch(count)
	testprog.Check(t, err)
	var messages []jetstream.Msg
	for msg := range batch.Messages() {
		messages = append(messages, msg)
	}
	return queue, messages
}

func holds(t *testing.T, queue jetstream.Stream, msg jetstream.Msg) bool {
	meta, err := msg.Metadata()
	testprog.Check(t, err)
	_, err = queue.GetMsg(t.Context(), meta.Sequence.Stream)
	return err == nil
}

func TestAPurgeEndsAtTheFirstMessageThatIsNotFinished(t *testing.T) {
	conn := testbus.Start(t)
	conn.Fleet = true
	random := rand.New(rand.NewPCG(1, 2))
	for _, fate := range []string{"in progress", "handed back", "another replica's", "finished"} {
		queue, messages := queued(t, conn, 24)
		acks, odd := newAcknowledger(conn), 1+random.IntN(len(messages)-2)
		for _, i := range random.Perm(len(messages)) {
			switch {
			case i != odd, fate == "finished":
				acks.take(messages[i])(true)
			case fate == "handed back":
				acks.take(messages[i])(false)
			case fate == "in progress":
				acks.take(messages[i])
			}
		}
		if canGoOn := acks.purge(t.Context()); canGoOn != (fate == "in progress") {
			t.Errorf("%s: a later purge can go on: %v", fate, canGoOn)
		}
		if fate == "finished" {
			odd = len(messages)
		}
		for i, msg := range messages {
			if isHeld := holds(t, queue, msg); isHeld != (i >= odd) {
				t.Errorf("message %d is %s, and the queue holds message %d: %v", odd, fate, i, isHeld)
			}
		}
		testprog.Check(t, queue.Purge(t.Context()))
	}
}

func TestTicketsOfAnEarlierQueuePurgeNothing(t *testing.T) {
	conn := testbus.Start(t)
	conn.Fleet = true
	acks := newAcknowledger(conn)
	_, earlier := queued(t, conn, 12)
	for _, msg := range earlier {
		acks.take(msg)(true)
	}
	testprog.Check(t, conn.JS.DeleteStream(t.Context(), bus.CrashStream))
	_, err := bus.Provision(t.Context(), conn.NATS, conn.Layout)
	testprog.Check(t, err)
	queue, messages := queued(t, conn, 12)
	isGone := func(msg jetstream.Msg) bool { return !holds(t, queue, msg) }
	acks.purge(t.Context())
	if slices.ContainsFunc(messages, isGone) {
		t.Fatal("a message that was never taken is purged")
	}
	acks.take(messages[0])(true)
	acks.purge(t.Context())
	if !isGone(messages[0]) || slices.ContainsFunc(messages[1:], isGone) {
		t.Error("the purge has not taken just the first message")
	}
}
