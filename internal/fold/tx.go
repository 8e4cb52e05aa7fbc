package fold

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Horizon is how long an event's ID is remembered. An older event is refused,
// as it can no longer be told from a duplicate.
const Horizon = 90 * 24 * time.Hour

// The fold's own keys. Its user must keep clear of "fold/".
const (
	cursorKey    = "fold/cursor"
	seenPrefix   = "fold/seen/"
	expiryPrefix = "fold/expiry/"
	outboxPrefix = "fold/outbox/"
	lossPrefix   = "fold/lost/"
)

// forgetEvery is the period, in entries, of removing expired IDs.
const forgetEvery = 256

// Tx is the change that one log entry makes.
type Tx struct {
	*store.Batch
	// Sequence is the entry's place in the log.
	Sequence uint64
	// Time is when the log took the entry.
	Time time.Time

	letters int
}

// TimeKey spells a time so that keys sort by it.
func TimeKey(t time.Time) string { return fmt.Sprintf("%015d", max(0, t.UnixMilli())) }

// Seen reports whether an ID has been admitted.
func (tx *Tx) Seen(id string) bool {
	_, seen := tx.Bytes(seenPrefix + id)
	return seen
}

// Admit reports whether an event is to be counted: whether it is new, and
// within the horizon. The caller then stores a receipt for it.
func (tx *Tx) Admit(id string, at time.Time) bool {
	if tx.Seen(id) {
		return false
	}
	if tx.Time.Sub(at) > Horizon {
		tx.Lose("events older than 90 days")
		return false
	}
	if at.Before(tx.Time) {
		at = tx.Time
	}
	tx.SetBytes(seenPrefix+id, nil)
	tx.SetBytes(expiryPrefix+TimeKey(at)+id, []byte(id))
	return true
}

// SetReceipt keeps a record with an admitted ID, until the horizon.
func (tx *Tx) SetReceipt(id string, receipt proto.Message) { tx.Set(seenPrefix+id, receipt) }

// Receipt reads that record, and reports whether the event has been counted.
func Receipt(r *store.Reader, id string, receipt proto.Message) bool {
	return r.Get(seenPrefix+id, receipt)
}

func (tx *Tx) forgetExpired() {
	for key, id := range tx.ScanBetween(expiryPrefix, "", TimeKey(tx.Time.Add(-Horizon))) {
		tx.Delete(expiryPrefix + key)
		tx.Delete(seenPrefix + string(id))
	}
}

// Lose counts something that had to be dropped.
func (tx *Tx) Lose(what string) { tx.Add(lossPrefix+what, 1) }

// Losses returns those counts.
func Losses(r *store.Reader) map[string]uint64 {
	losses := map[string]uint64{}
	for what := range r.Scan(lossPrefix) {
		losses[what] = r.Number(lossPrefix + what)
	}
	return losses
}

// Report publishes a report exactly once, after the change is committed.
func (tx *Tx) Report(r *events.Report) {
	subject := events.Filter{Kind: r.GetKind(), Service: r.GetService(), Change: r.GetChange()}.Subject()
	tx.post(&Letter{Subject: subject, Body: wire.Marshal(r), Fence: events.Filter{Service: r.GetService()}.Subject()})
}

// Send publishes a job at least once, after the change is committed.
func (tx *Tx) Send(subject string, job proto.Message) {
	tx.post(&Letter{Subject: subject, Body: wire.Marshal(job)})
}

// post numbers letters by their entry, so every fold of one log numbers them alike.
func (tx *Tx) post(letter *Letter) {
	letter.Time = timestamppb.New(tx.Time)
	tx.letters++
	tx.Set(fmt.Sprintf("%s%020d.%08d", outboxPrefix, tx.Sequence, tx.letters), letter)
}
