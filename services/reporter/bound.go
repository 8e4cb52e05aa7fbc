package reporter

import (
	"cmp"
	"slices"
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
