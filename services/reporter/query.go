package reporter

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// issues answers from one snapshot, however large that makes the answer: an issue that is seen again would slip past a later page.
func (p *partition) issues(_ context.Context, q *wire.IssueQuery) (*wire.IssuePage, error) {
	page := &wire.IssuePage{}
	return page, p.DB.View(func(r *store.Reader) {
		page.Losses = fold.Losses(r)
		for record := range candidates(r, q) {
			if !matches(r, record.GetIssue(), q) {
				continue
			}
			if page.More = q.GetLimit() > 0 && len(page.Issues) == int(q.GetLimit()); page.More {
				return
			}
			issue := record.GetIssue()
			if !q.GetBrief() {
				issue = withLatest(r, record)
			}
			if q.GetBreakdown() {
				issue.Breakdown = breakdown(r, issue)
			}
			page.Issues = append(page.Issues, issue)
		}
	})
}

// candidates yields the issues after q.After, in order, that q's ID may mean.
func candidates(r *store.Reader, q *wire.IssueQuery) iter.Seq[*IssueRecord] {
	return func(yield func(*IssueRecord) bool) {
		if q.GetIdPrefix() == "" {
			var end string
			if q.GetSince() != nil {
				end = wire.Position(&events.Issue{LastSeen: q.GetSince(), Id: "\xfe"})
			}
			for position := range r.ScanBetween(recentPrefix, q.GetAfter()+"\x00", end) {
				if record := readIssue(r, idAt(position)); record != nil && !yield(record) {
					return
				}
			}
			return
		}
		byPosition := map[string]*IssueRecord{}
		for _, prefix := range []string{issuePrefix, aliasPrefix, joinedPrefix} {
			for rest := range r.Scan(prefix + q.GetIdPrefix()) {
				if record := readIssue(r, issueID(r, q.GetIdPrefix()+rest)); record.GetPosition() > q.GetAfter() {
					byPosition[record.Position] = record
				}
			}
		}
		for _, position := range slices.Sorted(maps.Keys(byPosition)) {
			if !yield(byPosition[position]) {
				return
			}
		}
	}
}

func idAt(position string) string {
	_, id, _ := strings.Cut(position, "/")
	return id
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
	return page, p.DB.View(func(r *store.Reader) {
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

// needed answers with the files that the stacks of unresolved issues were named from.
func (p *partition) needed(ctx context.Context, _ *wire.Needed) (*wire.Needed, error) {
	if err := p.CatchUp(ctx); err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	err := p.DB.View(func(r *store.Reader) {
		for name, value := range r.Scan(variantPrefix) {
			variant, sample := &VariantRecord{}, &events.Occurrence{}
			r.Decode(value, variant)
			if readIssue(r, follow(r, variant.GetIssue().GetId(), joinedPrefix)).GetIssue().GetState() != events.State_STATE_RESOLVED && r.Get(samplePrefix+name, sample) {
				for _, id := range wire.UsedModules(sample) {
					ids[string(id)] = true
				}
			}
		}
	})
	return &wire.Needed{Ids: slices.Collect(maps.Keys(ids))}, err
}

func (p *partition) progress(ctx context.Context, _ *wire.Progress) (*wire.Progress, error) {
	return &wire.Progress{}, p.CatchUp(ctx)
}

func (p *partition) rule(context.Context, *wire.Rule) (rule *wire.Rule, err error) {
	err = p.DB.View(func(r *store.Reader) { rule = readRule(r) })
	return rule, err
}
