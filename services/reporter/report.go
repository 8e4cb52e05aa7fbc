package reporter

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// A crash loop must neither flood subscribers nor leave them with a wrong
// count. So `updated` is sent when the count reaches a power of ten, and when
// the crashes pause. The pause that it takes doubles with each such report.
const (
	firstPause = 2 * time.Second
	// maxSilence is the longest that subscribers stay behind. An issue that was
	// quiet for so long starts over at firstPause.
	maxSilence = time.Hour
	// maxDuePerEntry bounds one entry's work. The next entry goes on.
	maxDuePerEntry = 256
)

// magnitude returns the number of decimal digits.
func magnitude(n uint64) int { return len(strconv.FormatUint(n, 10)) }

// report saves the issue and tells subscribers.
func (t tracker) report(record *IssueRecord, change events.Change) {
	record.ReportedAt = timestamppb.New(t.Time)
	t.setDue(record, nil)
	issue := withLatest(&t.Reader, record)
	t.Report(&events.Report{
		Id:   wire.Digest(issue.Id, change.Token(), issue.Latest.GetId(), strconv.FormatUint(issue.Count, 10), strconv.FormatUint(t.Sequence, 10)),
		Kind: issue.Kind, Service: issue.Service, Change: change, Issue: issue,
		Text: render.Style{}.Issue(issue, change), Time: record.ReportedAt,
	})
}

// scheduleUpdate saves the issue, and has subscribers told when its crashes pause.
func (t tracker) scheduleUpdate(record *IssueRecord) {
	deadline := record.GetReportedAt().AsTime().Add(maxSilence)
	if record.Due == nil && t.Time.After(deadline) {
		record.Updates, record.ReportedAt = 0, timestamppb.New(t.Time)
		deadline = t.Time.Add(maxSilence)
	}
	due := t.Time.Add(firstPause << min(record.Updates, 11))
	if due.After(deadline) {
		due = deadline
	}
	t.setDue(record, timestamppb.New(due))
}

// setDue saves the issue with the time of its next update, or with none.
func (t tracker) setDue(record *IssueRecord, due *timestamppb.Timestamp) {
	key := func() string { return duePrefix + fold.TimeKey(record.Due.AsTime()) + "/" + record.Issue.Id }
	if record.Due != nil {
		t.Delete(key())
	}
	if record.Due = due; due != nil {
		t.SetBytes(key(), nil)
	}
	t.Set(issuePrefix+record.Issue.Id, record)
}

func (t tracker) sendDueUpdates() {
	for _, id := range dueIssues(&t.Reader, t.Time) {
		if record := (&IssueRecord{}); t.Get(issuePrefix+id, record) {
			record.Updates++
			t.report(record, events.Change_CHANGE_UPDATED)
		}
	}
}

func dueIssues(r *store.Reader, now time.Time) []string {
	var ids []string
	for key := range r.ScanBetween(duePrefix, "", fold.TimeKey(now)) {
		_, id, _ := strings.Cut(key, "/")
		if ids = append(ids, id); len(ids) == maxDuePerEntry {
			break
		}
	}
	return ids
}
