package reporter

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxWalked is how many issues are tried in their order. After that, reading all in a row and sorting is faster.
const maxWalked = 500

// issues answers from one snapshot, however large that makes the answer: an issue that is seen again would slip past a later page.
func (p *partition) issues(_ context.Context, q *wire.IssueQuery) (*wire.IssuePage, error) {
	page := &wire.IssuePage{}
	return page, p.DB.View(func(r *store.Reader) {
		page.Losses = fold.Losses(r)
		for record := range candidates(r, q) {
			issue := record.GetIssue()
			if !hasFacets(r, issue, q.GetOrigin()) {
				continue
			}
			if page.More = q.GetLimit() > 0 && len(page.Issues) == int(q.GetLimit()); page.More {
				return
			}
			if !q.GetBrief() {
				issue = withLatest(r, record)
			}
			if q.GetBreakdown() {
				issue.Breakdown = breakdown(r, issue)
			} else if since := q.GetPeriodsSince(); since != nil {
				issue.Breakdown = &events.Breakdown{Periods: periodsSince(r, issue, since.AsTime())}
			}
			page.Issues = append(page.Issues, issue)
		}
	})
}

// candidates yields, in order, the issues after q.After whose own record matches.
func candidates(r *store.Reader, q *wire.IssueQuery) iter.Seq[*IssueRecord] {
	words := strings.Fields(strings.ToLower(q.GetSearch()))
	return func(yield func(*IssueRecord) bool) {
		after := q.GetAfter()
		if q.GetIdPrefix() == "" && q.GetOrder() == wire.Order_ORDER_UNSPECIFIED && q.GetLimit() > 0 {
			walked := 0
			for position := range r.ScanBetween(recentPrefix, after+"\x00", "") {
				if record := readIssue(r, idAt(position)); matches(record.GetIssue(), q, words) && !yield(record) {
					return
				}
				if after, walked = position, walked+1; walked == maxWalked {
					break
				}
			}
			if walked < maxWalked {
				return
			}
		}
		var positions []string
		for issue := range withIDPrefix(r, q.GetIdPrefix()) {
			if !matches(issue, q, words) {
				continue
			}
			if position := q.GetOrder().Position(issue); position > after {
				positions = append(positions, position)
			}
		}
		slices.Sort(positions)
		for _, position := range slices.Compact(positions) {
			if record := readIssue(r, idAt(position)); record == nil || !yield(record) {
				return
			}
		}
	}
}

// withIDPrefix also yields the issues that had such an ID before a merge, and may repeat one.
func withIDPrefix(r *store.Reader, idPrefix string) iter.Seq[*events.Issue] {
	return func(yield func(*events.Issue) bool) {
		for _, value := range r.Scan(issuePrefix + idPrefix) {
			if record := (&IssueRecord{}); !r.Decode(value, record) || !yield(record.GetIssue()) {
				return
			}
		}
		if idPrefix == "" {
			return
		}
		for _, rest := range slices.Concat(keysUnder(r, aliasPrefix+idPrefix), keysUnder(r, joinedPrefix+idPrefix)) {
			if !yield(readIssue(r, issueID(r, idPrefix+rest)).GetIssue()) {
				return
			}
		}
	}
}

func idAt(position string) string {
	_, id, _ := strings.Cut(position, "/")
	return id
}

// matches takes the words of the search in lower case.
func matches(issue *events.Issue, q *wire.IssueQuery, words []string) bool {
	switch service := q.GetOrigin().GetService(); {
	case issue == nil,
		service != "" && service != issue.GetService(),
		q.GetCulprit() != "" && q.GetCulprit() != issue.GetCulprit(),
		q.GetKind() != events.Kind_KIND_UNSPECIFIED && q.GetKind() != issue.GetKind(),
		q.GetState() != events.State_STATE_UNSPECIFIED && q.GetState() != issue.GetState(),
		q.GetSince() != nil && issue.GetLastSeen().AsTime().Before(q.GetSince().AsTime()):
		return false
	case len(words) == 0:
		return true
	}
	text := strings.ToLower(issue.GetTitle() + " " + issue.GetService())
	return !slices.ContainsFunc(words, func(word string) bool {
		return !strings.Contains(text, word) && (len(word) < minSearchedID || !strings.HasPrefix(issue.GetId(), word))
	})
}

// minSearchedID keeps a short word from finding issues by chance.
const minSearchedID = 4

func hasFacets(r *store.Reader, issue *events.Issue, origin *events.Origin) bool {
	missing := originFacets(origin)
	if len(missing) == 0 {
		return true
	}
	for _, variant := range variantsIn(r, issue.GetId()) {
		missing = slices.DeleteFunc(missing, func(facet string) bool { return r.Number(tallyPrefix+variant+"/"+facet) > 0 })
	}
	return len(missing) == 0
}
