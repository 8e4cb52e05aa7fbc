package reporter

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/partition/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// tracker applies one log entry. Like all that it calls, it reads no clock and
// asks no service.
type tracker struct {
	*fold.Tx
	rule *wire.Rule
}

func apply(tx *fold.Tx, data []byte) {
	t := tracker{tx, readRule(&tx.Reader)}
	entry, arrivals, err := decodeEntry(data)
	if err != nil {
		t.Reject("log entries that could not be decoded")
		return
	}
	t.upgradeRule()
	// Early, so that an occurrence finds a mute ended that has run out.
	t.sendDue()
	if slices.ContainsFunc(arrivals, t.wasDeleted) {
		t.Erase(&Deletion{})
	}
	for _, a := range arrivals {
		t.receive(a)
	}
	if file := entry.GetStoredFile(); file != nil {
		t.noteStored(file)
	}
	if w := entry.GetWindow(); w != nil {
		t.noteWindow(w, entry.GetSummary())
	}
	if loss := entry.GetLoss(); loss != nil && t.Admit(loss.GetId(), t.Time) {
		t.LoseMany(loss.GetReason().Describe(), loss.GetCount())
	}
	t.sweep(entry)
	t.forgetIssues(int(entry.GetForgetIssues()))
	if c := entry.GetCommand(); c != nil && t.Admit(c.GetId(), t.Time) {
		t.SetReceipt(c.GetId(), &ReceiptRecord{Sequence: t.Sequence, Outcome: withoutText(t.obey(c))})
	}
}

func (t tracker) receive(a arrival) {
	o := a.Occurrence
	if occurrence.Check(o) != nil {
		t.Lose("occurrences without an ID, a time, a kind or a service")
		return
	}
	if isFuture(o.GetTime(), t.Time) && proto.Unmarshal(a.encoded, o) == nil {
		bringToPresent(o, t.Time)
		a.encoded = wire.Marshal(o)
	}
	switch variant := t.repeated(a); {
	case variant != nil:
		if t.Admit(o.GetId(), occurrence.Taken(o)) {
			t.countRepeat(a, variant)
		}
	case wire.UnmarshalOccurrence(a.encoded, o) != nil:
		t.Reject("occurrences that could not be decoded")
	case a.GetRevision():
		t.revise(a.Symbolized)
	case t.wasCountedShorter(o):
		t.supersede(a.Symbolized)
	case t.Admit(o.GetId(), occurrence.Taken(o)):
		t.count(a.Symbolized, nil)
	case o.GetReadTime() != nil:
		t.supersede(a.Symbolized)
	}
}

// wasCountedShorter reports whether an occurrence was counted before its log grew, and then gives its new ID that receipt.
func (t tracker) wasCountedShorter(o *events.Occurrence) bool {
	ids := o.GetEarlierIds()
	o.EarlierIds = nil
	if t.Seen(o.GetId()) {
		return false
	}
	// A shorter reading is the beginning of only one longer one. Any other is of another log.
	const grown = math.MaxUint32
	for _, id := range slices.Backward(ids) {
		earlier := &ReceiptRecord{}
		if !fold.Receipt(&t.Reader, id, earlier) || earlier.GetWholeness() == grown {
			continue
		}
		if t.Admit(o.GetId(), occurrence.Taken(o)) {
			t.SetReceipt(o.GetId(), earlier)
			earlier.Wholeness = grown
			t.SetReceipt(id, earlier)
		}
		return true
	}
	return false
}

// maxLead is how far ahead of the bus's clock an occurrence's time is believed.
// A later one would stay its issue's latest until that time.
const maxLead = time.Minute

func isFuture(t *timestamppb.Timestamp, now time.Time) bool { return t.AsTime().Sub(now) > maxLead }

func bringToPresent(o *events.Occurrence, now time.Time) {
	claimed := o.GetTime().AsTime().Format(time.RFC3339)
	o.Diagnostics = append(o.Diagnostics, "its time is when it arrived, as its own lay in the future: "+claimed)
	o.Time = timestamppb.New(now)
}

// count adds an occurrence to its variant and its issue. from is the issue that it has just been taken out of, or nil.
func (t tracker) count(s *wire.Symbolized, from *IssueRecord) {
	o := s.GetOccurrence()
	name := variantName(occurrence.Fingerprint(o), t.rule)
	stale := t.isStale(s)
	if stale {
		t.requestRevision(o)
	}
	variant := &VariantRecord{}
	if t.Get(variantPrefix+name, variant) {
		t.keepIfNotable(name, variant, s, func() []byte { return wire.MarshalOccurrence(o) })
		t.adopt(name, variant, s)
	} else {
		variant.Traits = traitsOf(o)
		filing := file(t.rule, o)
		variant.Issue = filing.Issue
		variant.NamedFacets = namedFacets(filing)
		group := t.groupFor(name, &filing)
		variant.Issue.Id = group
		if stale {
			// Its names were overtaken on the way here. It must not reopen what they merged.
			variant.Issue.Id = follow(&t.Reader, group, aliasPrefix)
		}
		if variant.Issue.Id == group {
			t.listEvidence(name, variant, group, filing.Evidence)
		}
		t.keepSample(name, variant, s)
		t.linkStackless(&filing, variant.Issue.Id)
		t.makeRoom(variant.Issue.Id)
		t.SetNumber(memberPrefix+variant.Issue.Id+"/"+name, t.Sequence)
	}
	t.tally(o, name, variant, from, termsOf(o, variant))
}

// tally is the rest of count, once the variant has its sample. terms are those that the issue may lack.
func (t tracker) tally(o *events.Occurrence, name string, variant *VariantRecord, from *IssueRecord, terms []term) {
	release := o.GetOrigin().GetRelease()
	record, known := t.openIssue(variant.Issue)
	if !known && from != nil {
		record.inherit(from)
	}
	regressed := from == nil && record.Issue.State == events.State_STATE_RESOLVED &&
		(!t.hasSeen(record, release) || variant.Issue.Count == 0 && t.runsNewLibrary(record, name, o))

	n, before := max(o.GetCount(), 1), record.Issue.Count
	accumulate(variant.Issue, n, &events.Issue{FirstSeen: o.GetTime(), LastSeen: o.GetTime(), FirstRelease: release})
	t.Set(variantPrefix+name, variant)
	for _, facet := range slices.Concat(occurrenceFacets(o), variant.NamedFacets) {
		more := tallyAt(t.Time, n)
		if facet == releaseFacet+release {
			more.seen = spanAt(o.GetTime().AsTime())
		}
		if t.addTally(name, facet, more) && more.seen != nil {
			terms = append(terms, releaseTerm(record.Issue.Service, release))
		}
	}
	t.terms().add(record.Issue.Id, terms)
	record.add(name, variant.Issue, n)
	// All of a log without times would seem to have happened at once.
	spiked := from == nil && !o.GetTimeOfFile() && record.noteRate(o.GetTime().AsTime(), n, t.Time)

	receipt := &ReceiptRecord{
		Variant:  name,
		Group:    variant.Issue.Id,
		Sequence: t.Sequence,
		Change:   events.Change_CHANGE_UPDATED,
		ReadTime: o.GetReadTime(),
	}
	if o.GetReadTime() != nil {
		receipt.Wholeness = occurrence.Wholeness(o)
		receipt.Facets = occurrenceFacets(o)
	}
	switch {
	case from != nil && from.Issue.Count == 0 && from.Issue.Id != record.Issue.Id && t.has(issuePrefix+from.Issue.Id):
		t.retire(from, record)
		t.report(record, events.Change_CHANGE_MERGED)
	case !known && from == nil:
		receipt.Change = events.Change_CHANGE_NEW
		t.reportNew(record, o)
	case regressed:
		receipt.Change = events.Change_CHANGE_REGRESSED
		t.regress(record, &events.Regression{Time: o.GetTime(), Release: release})
	case spiked:
		t.report(record, events.Change_CHANGE_SPIKING)
	case before == 0, magnitude(record.Issue.Count) > magnitude(before):
		t.report(record, events.Change_CHANGE_UPDATED)
	default:
		t.scheduleUpdate(record)
	}
	t.SetReceipt(o.GetId(), receipt)
}

// openIssue returns the record of a variant's issue, or a new one. known says
// whether subscribers have been told of its bug.
func (t tracker) openIssue(variant *events.Issue) (record *IssueRecord, known bool) {
	id := follow(&t.Reader, variant.Id, joinedPrefix)
	if record = readIssue(&t.Reader, id); record != nil {
		return record, true
	}
	// An ID that was merged away is its own issue again once a stack groups to it.
	t.Delete(aliasPrefix + id)
	record = &IssueRecord{
		Issue: &events.Issue{Id: id, Service: variant.Service, Kind: variant.Kind, State: variant.State, RuleVersion: variant.RuleVersion},
	}
	if earlier, ok := t.Bytes(heirPrefix + id); ok {
		t.Delete(heirPrefix + id)
		if from := readIssue(&t.Reader, issueID(&t.Reader, string(earlier))); from != nil {
			record.inherit(from)
			return record, true
		}
	}
	return record, false
}

// readIssue returns nil if there is none.
func readIssue(r *store.Reader, id string) *IssueRecord {
	if record := (&IssueRecord{}); r.Get(issuePrefix+id, record) {
		return record
	}
	return nil
}
