package reporter

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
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
	for _, a := range arrivals {
		t.receive(a)
	}
	if file := entry.GetStoredFile(); file != nil {
		t.noteStored(file)
	}
	if w := entry.GetWindow(); w != nil {
		t.noteWindow(w, entry.GetSummary())
	}
	t.forgetIssues(int(entry.GetForgetIssues()))
	if c := entry.GetCommand(); c != nil && t.Admit(c.GetId(), t.Time) {
		t.SetReceipt(c.GetId(), &ReceiptRecord{Sequence: t.Sequence, Outcome: t.obey(c)})
	}
}

func (t tracker) receive(a arrival) {
	o := a.Occurrence
	if wire.Check(o) != nil {
		t.Lose("occurrences without an ID, a time, a kind or a service")
		return
	}
	switch variant := t.repeated(a); {
	case variant != nil:
		if t.Admit(o.GetId(), wire.Taken(o)) {
			t.countRepeat(a, variant)
		}
	case proto.Unmarshal(a.encoded, o) != nil:
		t.Reject("occurrences that could not be decoded")
	case a.GetRevision():
		t.revise(a.Symbolized)
	case t.Admit(o.GetId(), wire.Taken(o)):
		t.count(a.Symbolized, nil)
	case o.GetReadTime() != nil:
		t.supersede(a.Symbolized)
	}
}

// count adds an occurrence to its variant and its issue. from is the issue that it has just been taken out of, or nil.
func (t tracker) count(s *wire.Symbolized, from *IssueRecord) {
	o := s.GetOccurrence()
	name, stale := variantName(wire.Fingerprint(o), t.rule), t.isStale(s)
	if stale {
		t.requestRevision(o)
	}
	variant, stackless := &VariantRecord{}, ""
	if t.Get(variantPrefix+name, variant) {
		t.adopt(name, variant, s)
	} else {
		variant.Traits = traitsOf(o)
		filing := file(t.rule, o)
		variant.Issue, variant.NamedFacets, stackless = filing.Issue, namedFacets(filing), filing.StacklessID
		if stale {
			// Its names were overtaken on the way here. It must not reopen what they merged.
			variant.Issue.Id = follow(&t.Reader, variant.Issue.Id, aliasPrefix)
		}
		t.keepSample(name, variant, s)
		t.linkStackless(stackless, variant.Issue.Id)
		t.makeRoom(variant.Issue.Id)
		t.SetNumber(memberPrefix+variant.Issue.Id+"/"+name, t.Sequence)
	}
	t.tally(o, name, variant, stackless, from)
}

// tally is the rest of count, once the variant has its sample. stackless is set for one that is new.
func (t tracker) tally(o *events.Occurrence, name string, variant *VariantRecord, stackless string, from *IssueRecord) {
	record, known := t.openIssue(variant.Issue)
	if !known && from != nil {
		record.inherit(from)
	}
	if stackless != "" {
		record.noteMerged(stackless) // by which a data directory that saw no stack knows it
	}
	regressed := from == nil && record.Issue.State == events.State_STATE_RESOLVED && !t.hasSeen(record, o.GetOrigin().GetRelease())

	n, before := max(o.GetCount(), 1), record.Issue.Count
	accumulate(variant.Issue, n, o.GetTime(), o.GetTime())
	t.Set(variantPrefix+name, variant)
	for _, facet := range slices.Concat(occurrenceFacets(o), variant.NamedFacets) {
		t.Add(tallyPrefix+name+"/"+facet, n)
	}
	record.add(name, variant.Issue, n)
	// All of a log without times would seem to have happened at once.
	spiked := from == nil && !o.GetTimeOfFile() && record.noteRate(o.GetTime().AsTime(), n, t.Time)

	receipt := &ReceiptRecord{Variant: name, Group: variant.Issue.Id, Sequence: t.Sequence, Change: events.Change_CHANGE_UPDATED, ReadTime: o.GetReadTime()}
	if o.GetReadTime() != nil {
		receipt.Wholeness, receipt.Facets = wire.Wholeness(o), occurrenceFacets(o)
	}
	switch {
	case from != nil && from.Issue.Count == 0 && from.Issue.Id != record.Issue.Id && t.has(issuePrefix+from.Issue.Id):
		t.retire(from, record)
		t.report(record, events.Change_CHANGE_MERGED)
	case !known && from == nil:
		receipt.Change = events.Change_CHANGE_NEW
		t.report(record, receipt.Change)
	case regressed:
		receipt.Change = events.Change_CHANGE_REGRESSED
		t.reopen(record, receipt.Change)
	case spiked:
		t.report(record, events.Change_CHANGE_SPIKING)
	case before == 0, magnitude(record.Issue.Count) > magnitude(before):
		t.report(record, events.Change_CHANGE_UPDATED)
	default:
		t.scheduleUpdate(record)
	}
	t.SetReceipt(o.GetId(), receipt)
}

func accumulate(issue *events.Issue, n uint64, first, last *timestamppb.Timestamp) {
	if issue.Count == 0 || first.AsTime().Before(issue.FirstSeen.AsTime()) {
		issue.FirstSeen = first
	}
	if issue.Count == 0 || last.AsTime().After(issue.LastSeen.AsTime()) {
		issue.LastSeen = last
	}
	issue.Count += n
}

// add counts n occurrences of a variant. The issue takes its title from the latest.
func (r *IssueRecord) add(name string, variant *events.Issue, n uint64) {
	issue := r.Issue
	if issue.Count == 0 || !variant.LastSeen.AsTime().Before(issue.LastSeen.AsTime()) {
		r.LatestVariant, issue.Title, issue.Culprit, issue.Provisional = name, variant.Title, variant.Culprit, variant.Provisional
	}
	accumulate(issue, n, variant.FirstSeen, variant.LastSeen)
}

// recount sums an issue's variants anew.
func (t tracker) recount(record *IssueRecord) {
	record.Issue.Count = 0
	for _, name := range variantsIn(&t.Reader, record.Issue.Id) {
		if variant := (&VariantRecord{}); t.Get(variantPrefix+name, variant) {
			record.add(name, variant.Issue, variant.Issue.Count)
		}
	}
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
	record = &IssueRecord{Issue: &events.Issue{Id: id, Service: variant.Service, Kind: variant.Kind, State: variant.State, RuleVersion: variant.RuleVersion}}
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

// withLatest returns the issue as users see it.
func withLatest(r *store.Reader, record *IssueRecord) *events.Issue {
	issue := proto.CloneOf(record.GetIssue())
	// An ID that was merged away may have become another issue's since.
	issue.MergedIds = slices.DeleteFunc(issue.MergedIds, func(id string) bool { return id == issue.Id || issueID(r, id) != issue.Id })
	issue.Latest = &events.Occurrence{}
	name, variant, rule := record.GetLatestVariant(), &VariantRecord{}, &wire.Rule{}
	if r.Get(samplePrefix+name, issue.Latest) && r.Get(variantPrefix+name, variant) && variant.GetUnmarked() {
		_, generation, _ := strings.Cut(name, "@")
		r.Get(rulesPrefix+generation, rule)
		file(rule, issue.Latest)
	}
	return issue
}
