package fold

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/store"
	"github.com/stackyard/stackyard/internal/testkit/testbus"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

const partition = bus.Partition(0)

var check = testprog.Check

// count takes entries that are IDs, and reports each new one.
func count(tx *Tx, entry []byte) {
	id, at := string(entry), tx.Time
	switch id {
	case "":
		return
	case "ancient":
		at = at.Add(-Horizon - time.Hour)
	case "expired":
		tx.Time = at.Add(-bus.ReportRetention)
	}
	if tx.Admit(id, at) {
		tx.Add("count", 1)
		tx.Report(&events.Report{Id: id, Kind: events.Kind_KIND_CRASH, Service: "s", Change: events.Change(1 + tx.Sequence%2)}, "")
	}
	if id == "poison" {
		panic(id)
	}
}

type testOwner struct {
	*Fold
	t *testing.T
}

func newOwner(t *testing.T, conn *bus.Conn) testOwner {
	db, err := store.Open(t.TempDir(), nil, testbus.Log)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return testOwner{&Fold{Bus: conn, DB: db, Log: testbus.Log, Source: bus.Issues.Log(partition), work: Work{Apply: count}}, t}
}

// again returns the next owner of the same store.
func (o testOwner) again() testOwner {
	return testOwner{&Fold{Bus: o.Bus, DB: o.DB, Log: o.Log, Source: o.Source, work: o.work}, o.t}
}

func (o testOwner) Run(ctx context.Context) error {
	if err := o.prepare(ctx); err != nil {
		return err
	}
	return o.run(ctx)
}

func (o testOwner) result() (n uint64, losses map[string]uint64) {
	check(o.t, o.CatchUp(o.t.Context()))
	check(o.t, o.DB.View(func(r *store.Reader) { n, losses = r.Number("count"), Losses(r) }))
	return n, losses
}

func logEntries(t *testing.T, conn *bus.Conn, ids ...string) {
	for _, id := range ids {
		_, err := conn.PublishMsg(t.Context(), &nats.Msg{Subject: partition.LogSubject(), Data: []byte(id)})
		check(t, err)
	}
}

func reported(t *testing.T, conn *bus.Conn) (ids []string) {
	stream, err := conn.JS.Stream(t.Context(), events.ReportStream)
	check(t, err)
	for state := stream.CachedInfo().State; state.Msgs > 0 && state.FirstSeq <= state.LastSeq; state.FirstSeq++ {
		msg, err := stream.GetMsg(t.Context(), state.FirstSeq)
		report := &events.Report{}
		check(t, errors.Join(err, proto.Unmarshal(msg.Data, report)))
		ids = append(ids, report.Id)
	}
	return ids
}

func TestCompetingOwnersReportOnce(t *testing.T) {
	conn := testbus.Start(t)
	owners := []testOwner{newOwner(t, conn), newOwner(t, conn), newOwner(t, conn)}
	testbus.Go(t, owners[0].Run)
	testbus.Go(t, owners[1].Run)
	var want []string
	for i := range 60 {
		want = append(want, fmt.Sprint(i))
		logEntries(t, conn, want[i], want[i/2])
	}
	// The third replays the whole log, as after a lost disk.
	testbus.Go(t, owners[2].Run)
	for _, o := range owners {
		if n, _ := o.result(); n != 60 {
			t.Errorf("counted %d", n)
		}
	}
	if diff := cmp.Diff(want, reported(t, conn)); diff != "" {
		t.Error(diff)
	}
}

func TestLossesAreCounted(t *testing.T) {
	conn := testbus.Start(t)
	logEntries(t, conn, "a", "poison", "ancient", "expired", "b")
	o := newOwner(t, conn)
	testbus.Go(t, o.Run)
	n, losses := o.result()
	want := map[string]uint64{
		"events older than 90 days": 1, "log entries that could not be processed": 1, "reports that expired before they were published": 1,
	}
	if diff := cmp.Diff(want, losses) + cmp.Diff([]string{"a", "b"}, reported(t, conn)); diff != "" || n != 3 {
		t.Errorf("counted %d\n%s", n, diff)
	}
}

func TestLostEntriesStopAFleet(t *testing.T) {
	for name, lose := range map[string]func(context.Context, jetstream.Stream) error{
		"holds entries 3 to 3": func(ctx context.Context, s jetstream.Stream) error { return s.Purge(ctx, jetstream.WithPurgeKeep(1)) },
		"goes on with entry 3": func(ctx context.Context, s jetstream.Stream) error { return s.DeleteMsg(ctx, 2) },
	} {
		conn := testbus.Start(t)
		conn.Fleet = true
		logEntries(t, conn, "a", "b", "c")
		stream, err := newOwner(t, conn).openLog(t.Context())
		check(t, errors.Join(err, lose(t.Context(), stream)))
		if err := newOwner(t, conn).Run(t.Context()); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("want an error that the log %s, got %v", name, err)
		}
	}
}

func TestIDsAreForgottenAfterTheHorizon(t *testing.T) {
	o, begin := newOwner(t, testbus.Start(t)), time.Now()
	check(t, o.DB.Update(false, func(b *store.Batch) {
		tx := &Tx{Batch: b, Time: begin}
		tx.Admit("id", begin)
		for age, remembered := range []bool{true, false} {
			tx.Time = begin.Add(Horizon - time.Minute + time.Duration(age)*time.Hour)
			tx.forget(100)
			if _, seen := b.Bytes(seenPrefix + "id"); seen != remembered || tx.Admit("id", begin) {
				t.Errorf("at %v: remembered is %v, or it counted again", tx.Time.Sub(begin), seen)
			}
		}
	}))
}

func TestTheOldestIDsMakeRoom(t *testing.T) {
	o, begin := newOwner(t, testbus.Start(t)), time.Now()
	check(t, o.DB.Update(false, func(b *store.Batch) {
		tx := &Tx{Batch: b}
		at := func(i int) time.Time { return begin.Add(time.Duration(i) * time.Second) }
		for i := range 10 {
			tx.Time = at(i)
			tx.Admit(fmt.Sprint(i), at(i))
			tx.forget(4)
		}
		for i := range 10 {
			if tx.Admit(fmt.Sprint(i), at(i)) || tx.Seen(fmt.Sprint(i)) != (i >= 6) {
				t.Errorf("%d counts again, or is remembered wrongly", i)
			}
		}
		if !tx.Admit("late", at(6)) || Losses(&b.Reader)["events older than the IDs that the store has room for"] != 6 {
			t.Errorf("losses: %v", Losses(&b.Reader))
		}
	}))
}

func TestAnotherLogOfTheSameLengthStopsAFleet(t *testing.T) {
	conn, other := testbus.Start(t), testbus.Start(t)
	logEntries(t, conn, "a", "b")
	logEntries(t, other, "a", "c", "d")
	o := newOwner(t, conn)
	stop := testbus.Go(t, o.Run)
	o.result()
	stop()
	o.Bus, other.Fleet = other, true
	if err := o.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "another entry") {
		t.Errorf("got %v", err)
	}
}

// A data directory has nobody to mend it. Its reports must go on too, though its new log numbers them lower.
func TestADataDirectoryOutlastsItsLog(t *testing.T) {
	conn := testbus.Start(t)
	logEntries(t, conn, "a", "b", "c")
	o := newOwner(t, conn)
	stop := testbus.Go(t, o.Run)
	o.result()
	stop()
	check(t, conn.JS.DeleteStream(t.Context(), o.Source.Stream()))
	_, err := bus.Provision(t.Context(), conn.NATS, bus.Embedded)
	check(t, err)
	logEntries(t, conn, "d", "c")
	next := o.again()
	testbus.Go(t, next.Run)
	n, losses := next.result()
	want := map[string]uint64{"breaks in the reporter's log, at which events may have been lost": 1}
	if diff := cmp.Diff(want, losses) + cmp.Diff([]string{"a", "b", "c", "d"}, reported(t, conn)); diff != "" || n != 4 {
		t.Errorf("counted %d\n%s", n, diff)
	}
}

func TestADataDirectoryCountsAGapInItsLog(t *testing.T) {
	conn := testbus.Start(t)
	logEntries(t, conn, "a", "b", "c", "d")
	o := newOwner(t, conn)
	stream, err := o.openLog(t.Context())
	check(t, errors.Join(err, stream.DeleteMsg(t.Context(), 2), stream.DeleteMsg(t.Context(), 4), o.prepare(t.Context())))
	testbus.Go(t, o.run)
	if n, losses := o.result(); n != 2 || losses["entries of the reporter's log that were damaged"] != 2 {
		t.Errorf("counted %d, and lost %v", n, losses)
	}
}

func TestJobsThatAreStuckHoldUpNoReport(t *testing.T) {
	conn := testbus.Start(t)
	o := newOwner(t, conn)
	o.work.Apply = func(tx *Tx, entry []byte) {
		for range bus.QueueShare + 2*maxFlushed {
			tx.Send(bus.RevisionSubject("s"), &events.Occurrence{})
		}
		count(tx, entry)
	}
	logEntries(t, conn, "a")
	testbus.Go(t, o.Run)
	o.result()
	if ids := reported(t, conn); len(ids) != 1 {
		t.Errorf("reported %v", ids)
	}
}

func TestBriefIDsTakeNoRoomFromEvents(t *testing.T) {
	o, begin := newOwner(t, testbus.Start(t)), time.Now()
	check(t, o.DB.Update(false, func(b *store.Batch) {
		tx := &Tx{Batch: b, Time: begin}
		tx.Admit("crash", begin)
		for i := range 10 {
			tx.Time = begin.Add(time.Duration(i) * time.Hour)
			tx.AdmitBriefly(fmt.Sprint(i), 150*time.Minute)
			tx.forgetBrief()
			tx.forget(2)
		}
		if !tx.Seen("crash") || tx.Seen("6") || tx.AdmitBriefly("7", time.Hour) {
			t.Errorf("remembered: the crash %v, 6 %v", tx.Seen("crash"), tx.Seen("6"))
		}
	}))
}

func TestAnIDFromTheFutureRefusesNoLaterEvent(t *testing.T) {
	o, begin := newOwner(t, testbus.Start(t)), time.Now()
	check(t, o.DB.Update(false, func(b *store.Batch) {
		tx := &Tx{Batch: b, Time: begin}
		tx.Admit("future", begin.AddDate(50, 0, 0))
		tx.forget(0)
		if tx.Time = begin.Add(2 * MaxClockLead); !tx.Admit("later", tx.Time) {
			t.Error(Losses(&b.Reader))
		}
	}))
}

func TestAShortLivedHostTrimsTheLog(t *testing.T) {
	for _, service := range []bus.Partitioned{bus.Issues, bus.Profiles} {
		conn := testbus.Start(t)
		o := newOwner(t, conn)
		o.Source = service.Log(partition)
		o.work.Apply = func(*Tx, []byte) {}
		for range 2*keptEntries + 2 {
			_, err := conn.PublishMsg(t.Context(), &nats.Msg{Subject: o.Source.Subject(), Data: make([]byte, 2*minPurged/keptEntries)})
			check(t, err)
		}
		// Neither host lives to see a tick, however slow the machine is: the first only folds, and the next has ended already.
		check(t, o.prepare(t.Context()))
		in := newInbox()
		check(t, conn.Follow(t.Context(), o.Source.Stream(), "", 1, func(e bus.Entry) bool {
			isLast := e.Sequence == 2*keptEntries+2
			in.put(t.Context(), e)
			if len(in.waiting) == 64 || isLast {
				check(t, o.commit(t.Context(), in, <-in.waiting))
			}
			return !isLast
		}))
		next := o.again()
		check(t, next.prepare(t.Context()))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		check(t, next.trimLog(ended))
		stream, err := next.openLog(t.Context())
		check(t, err)
		if stream.CachedInfo().State.Msgs > keptEntries+1 {
			t.Errorf("the log of the %s holds %d entries", service.Name, stream.CachedInfo().State.Msgs)
		}
	}
}

func TestAnOpenBatchKeepsNobodyWaiting(t *testing.T) {
	conn := testbus.Start(t)
	conn.Fleet = true
	o := newOwner(t, conn)
	check(t, o.prepare(t.Context()))
	// Each entry is followed by another, up to five.
	entriesTaken := func(first string) uint64 {
		in, from := newInbox(), o.committed.get()
		o.work.Apply = func(tx *Tx, entry []byte) {
			count(tx, entry)
			if next := tx.Sequence + 1; next <= from+5 {
				in.put(t.Context(), bus.Entry{Sequence: next, Time: tx.Time})
			}
		}
		in.put(t.Context(), bus.Entry{Sequence: from + 1, Time: time.Now(), Data: []byte(first)})
		check(t, o.commit(t.Context(), in, <-in.waiting))
		return o.committed.get() - from
	}
	if n := entriesTaken(""); n < 2 {
		t.Errorf("a batch that only counts has taken %d entries", n)
	}
	if n := entriesTaken("new"); n != 1 {
		t.Errorf("a report has waited for %d entries", n)
	}
	o.waiters.add(1)
	if n := entriesTaken(""); n != 1 {
		t.Errorf("a caller has waited for %d entries", n)
	}
}
