package reporter

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
)

// maxVariants bounds the occurrences that a group stores: one for each variant.
const maxVariants = 100

// makeRoom drops a variant from a group that is full. The oldest takes over its
// counts, so all totals stay exact. The dropped stack can no longer be named
// again: should symbols split the group, its counts go where the oldest goes.
func (t tracker) makeRoom(group string) {
	type member struct {
		name  string
		since uint64
	}
	var members []member
	for name, value := range t.Scan(memberPrefix + group + "/") {
		members = append(members, member{name, t.DecodeNumber(value)})
	}
	if len(members) < maxVariants {
		return
	}
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.since, b.since) })
	latest := readIssue(&t.Reader, follow(&t.Reader, group, joinedPrefix)).GetLatestVariant()
	members = slices.DeleteFunc(members, func(m member) bool { return m.name == latest })
	t.absorb(members[0].name, members[1].name)
}

func (t tracker) absorb(keptName, droppedName string) {
	kept, dropped := &VariantRecord{}, &VariantRecord{}
	if !t.Get(variantPrefix+keptName, kept) || !t.Get(variantPrefix+droppedName, dropped) {
		panic("a group's variant is missing")
	}
	accumulate(kept.Issue, dropped.Issue.Count, dropped.Issue.FirstSeen, dropped.Issue.LastSeen)
	kept.Absorbed += dropped.Issue.Count
	t.Set(variantPrefix+keptName, kept)
	for facet, value := range t.Scan(tallyPrefix + droppedName + "/") {
		t.Add(tallyPrefix+keptName+"/"+facet, t.DecodeNumber(value))
		t.Delete(tallyPrefix + droppedName + "/" + facet)
	}
	t.drop(droppedName, dropped)
}

// drop removes a variant whose tallies are gone.
func (t tracker) drop(name string, variant *VariantRecord) {
	for _, awaited := range variant.Awaited {
		t.Delete(awaitPrefix + awaited.GetId() + "/" + name)
	}
	for _, prefix := range []string{variantPrefix, samplePrefix, memberPrefix + variant.Issue.Id + "/"} {
		t.Delete(prefix + name)
	}
}

const (
	sizePeriod = 10 * time.Second
	// maxForgotten bounds one entry's work.
	maxForgotten = 1000
)

// keepWithinLimit has a tenth of the issues forgotten whenever they take too much
// room. Sizes differ between replicas, so the decision goes through the log.
func (p *partition) keepWithinLimit(ctx context.Context) error {
	for bus.Sleep(ctx, sizePeriod) == nil {
		if err := p.shrinkTo(ctx, p.StoreLimit()); err != nil && ctx.Err() == nil {
			p.Log.Warn("the store is over its limit", "error", err)
		}
	}
	return nil
}

func (p *partition) shrinkTo(ctx context.Context, limit uint64) error {
	if p.DB.Size("") <= limit {
		return nil
	}
	// Records that were overwritten count until then.
	if err := p.DB.Compact(ctx, ""); err != nil || p.DB.Size("") < limit/10*9 {
		return err
	}
	var issues int
	err := p.DB.View(func(r *store.Reader) {
		for range r.Scan(recentPrefix) {
			issues++
		}
	})
	for left := (issues + 9) / 10; left > 0 && err == nil; left -= maxForgotten {
		err = p.Append(ctx, wire.Marshal(&wire.LogEntry{ForgetIssues: uint32(min(left, maxForgotten))}))
	}
	return err
}

// forgetIssues removes those that were seen least recently. One that comes again is new.
func (t tracker) forgetIssues(n int) {
	if n == 0 {
		return
	}
	for _, position := range t.LastKeys(recentPrefix, min(n, maxForgotten)) {
		record := readIssue(&t.Reader, idAt(position))
		for _, name := range variantsIn(&t.Reader, record.Issue.Id) {
			variant := &VariantRecord{}
			t.Get(variantPrefix+name, variant)
			for facet := range t.Scan(tallyPrefix + name + "/") {
				t.Delete(tallyPrefix + name + "/" + facet)
			}
			t.drop(name, variant)
		}
		for _, group := range groupsIn(&t.Reader, record.Issue.Id) {
			t.leave(group)
			t.Delete(apartPrefix + group)
		}
		for _, id := range record.Issue.MergedIds {
			if follow(&t.Reader, id, aliasPrefix) == record.Issue.Id {
				t.Delete(aliasPrefix + id)
			}
		}
		t.clearDue(record)
		t.unlist(record)
		t.Delete(issuePrefix + record.Issue.Id)
		t.Lose("issues that were seen least recently, to stay within the store's size")
	}
}
