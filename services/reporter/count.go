package reporter

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/reporter/grouping"
)

// tracker applies one log entry. Like all that it calls, it reads no clock and
// asks no service.
type tracker struct{ *fold.Tx }

func apply(tx *fold.Tx, data []byte) {
	t, entry := tracker{tx}, &wire.LogEntry{}
	if proto.Unmarshal(data, entry) != nil {
		t.Lose("log entries that could not be decoded")
		return
	}
	for _, s := range entry.GetOccurrences() {
		if wire.Check(s.GetOccurrence()) != nil {
			t.Lose("occurrences without an ID, a time, a kind or a service")
		} else if s.GetRevision() {
			t.revise(s)
		} else if o := s.GetOccurrence(); t.Admit(o.GetId(), o.GetTime().AsTime()) {
			t.count(s)
		}
	}
	if file := entry.GetStoredFile(); file != nil {
		t.noteStored(file)
	}
	t.sendDueUpdates()
}

// count adds an occurrence to its variant and its issue.
func (t tracker) count(s *wire.Symbolized) {
	o := s.GetOccurrence()
	name, stale := wire.Fingerprint(o), t.isStale(s)
	if stale {
		t.requestRevision(o)
	}
	variant := &VariantRecord{}
	if t.Get(variantPrefix+name, variant) {
		t.adopt(name, variant, s)
	} else {
		variant.Issue = grouping.Issue(o)
		if stale {
			// Its names were overtaken on the way here. It must not reopen what they merged.
			variant.Issue.Id = resolveAlias(&t.Reader, variant.Issue.Id)
		}
		t.keepSample(name, variant, s)
		t.SetBytes(memberPrefix+variant.Issue.Id+"/"+name, nil)
	}
	n := max(o.GetCount(), 1)
	accumulate(variant.Issue, n, o.GetTime(), o.GetTime())
	t.Set(variantPrefix+name, variant)
	for _, facet := range facets(o.GetOrigin()) {
		t.Add(tallyPrefix+name+"/"+facet, n)
	}

	record, existed := t.openIssue(variant.Issue)
	before := record.Issue.Count
	record.add(name, variant.Issue, n)
	switch {
	case !existed:
		t.report(record, events.Change_CHANGE_NEW)
	case magnitude(record.Issue.Count) > magnitude(before):
		t.report(record, events.Change_CHANGE_UPDATED)
	default:
		t.scheduleUpdate(record)
	}
	t.SetReceipt(o.GetId(), &ReceiptRecord{Variant: name, Sequence: t.Sequence, OpenedIssue: !existed})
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

// openIssue returns the record of a variant's issue, or a new one.
func (t tracker) openIssue(variant *events.Issue) (record *IssueRecord, existed bool) {
	record = &IssueRecord{}
	if t.Get(issuePrefix+variant.Id, record) {
		return record, true
	}
	// An ID that was merged away is its own issue again once a stack groups to it.
	if into := resolveAlias(&t.Reader, variant.Id); into != variant.Id && t.Get(issuePrefix+into, record) {
		record.Issue.MergedIds = slices.DeleteFunc(record.Issue.MergedIds, func(id string) bool { return id == variant.Id })
		t.Set(issuePrefix+into, record)
		t.Delete(aliasPrefix + variant.Id)
	}
	return &IssueRecord{Issue: &events.Issue{Id: variant.Id, Service: variant.Service, Kind: variant.Kind, State: variant.State}}, false
}

// resolveAlias follows merges. They cannot loop, as each leads to an issue that then has no alias.
func resolveAlias(r *store.Reader, id string) string {
	for {
		into, merged := r.Bytes(aliasPrefix + id)
		if !merged {
			return id
		}
		id = string(into)
	}
}

// withLatest returns the issue as users see it.
func withLatest(r *store.Reader, record *IssueRecord) *events.Issue {
	issue := proto.CloneOf(record.GetIssue())
	issue.Latest = &events.Occurrence{}
	r.Get(samplePrefix+record.GetLatestVariant(), issue.Latest)
	return issue
}
