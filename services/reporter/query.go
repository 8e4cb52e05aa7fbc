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

func (p *partition) issues(_ context.Context, q *wire.IssueQuery) (*wire.IssuePage, error) {
	page := &wire.IssuePage{}
	return page, p.db.View(func(r *store.Reader) {
		page.Losses = fold.Losses(r)
		var size wire.PageSize
		for record := range candidates(r, q) {
			if !matches(r, record.GetIssue(), q) {
				continue
			}
			issue := record.GetIssue()
			if !q.GetBrief() {
				issue = withLatest(r, record)
			}
			if q.GetBreakdown() {
				issue.Breakdown = breakdown(r, issue)
			}
			if page.More = !size.Admit(issue); page.More {
				return
			}
			page.Issues = append(page.Issues, issue)
		}
	})
}

// candidates yields the issues after q.After, in order, that q's ID may mean.
func candidates(r *store.Reader, q *wire.IssueQuery) iter.Seq[*IssueRecord] {
	return func(yield func(*IssueRecord) bool) {
		if q.GetIdPrefix() == "" {
			for _, value := range r.ScanBetween(issuePrefix, q.GetAfter()+"\x00", "") {
				if record := (&IssueRecord{}); !r.Decode(value, record) || !yield(record) {
					return
				}
			}
			return
		}
		var ids []string
		for _, prefix := range []string{issuePrefix, aliasPrefix, joinedPrefix} {
			for rest := range r.Scan(prefix + q.GetIdPrefix()) {
				ids = append(ids, issueID(r, q.GetIdPrefix()+rest))
			}
		}
		slices.Sort(ids)
		for _, id := range slices.Compact(ids) {
			if record := (&IssueRecord{}); id > q.GetAfter() && r.Get(issuePrefix+id, record) && !yield(record) {
				return
			}
		}
	}
}

func matches(r *store.Reader, issue *events.Issue, q *wire.IssueQuery) bool {
	switch service := q.GetOrigin().GetService(); {
	case service != "" && service != issue.GetService(),
		q.GetCulprit() != "" && q.GetCulprit() != issue.GetCulprit(),
		q.GetState() != events.State_STATE_UNSPECIFIED && q.GetState() != issue.GetState(),
		q.GetSince() != nil && issue.GetLastSeen().AsTime().Before(q.GetSince().AsTime()):
		return false
	}
	missing := originFacets(q.GetOrigin())
	if len(missing) == 0 {
		return true
	}
	for _, variant := range variantsIn(r, issue.GetId()) {
		missing = slices.DeleteFunc(missing, func(facet string) bool { return r.Number(tallyPrefix+variant+"/"+facet) > 0 })
	}
	return len(missing) == 0
}

func (p *partition) wanted(_ context.Context, q *wire.PageRequest) (*wire.ModulePage, error) {
	page := &wire.ModulePage{}
	return page, p.db.View(func(r *store.Reader) {
		var size wire.PageSize
		// "0" is the byte after "/", so this passes all services of the last module.
		for key, value := range r.ScanBetween(wantedPrefix, q.GetAfter()+"0", "") {
			module := &events.ModuleSymbols{}
			r.Decode(value, module)
			fits := size.Admit(module)
			if n := len(page.Modules); n > 0 && strings.HasPrefix(key, page.Modules[n-1].GetId()+"/") {
				page.Modules[n-1].WantedBy = append(page.Modules[n-1].WantedBy, module.GetWantedBy()...)
			} else if page.More = !fits; page.More {
				return
			} else {
				page.Modules = append(page.Modules, module)
			}
		}
	})
}

func (p *partition) progress(ctx context.Context, _ *wire.Progress) (*wire.Progress, error) {
	return &wire.Progress{}, p.fold.CatchUp(ctx)
}

func (p *partition) rule(context.Context, *wire.Rule) (rule *wire.Rule, err error) {
	err = p.db.View(func(r *store.Reader) { rule = readRule(r) })
	return rule, err
}
