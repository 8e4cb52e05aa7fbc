package reporter

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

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
