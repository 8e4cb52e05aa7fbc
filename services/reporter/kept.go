package reporter

import (
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/partition/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// A variant's sample is its latest occurrence. Beside that it keeps its first one, and as examples
// the first from each further release and node, as far as its group has room for those.

// slot says why an occurrence is kept. It is firstSlot, or the facet of which it is an example.
type slot string

const firstSlot slot = "first"

// These bound a group's examples. Nodes are many, and must leave room for releases.
const maxExamples, maxExamplesForNodes = 32, 16

func (s slot) key(variant string) string { return keptPrefix + variant + "/" + string(s) }

func keptOf(r *store.Reader, variant string) iter.Seq2[slot, *KeptRecord] {
	return func(yield func(slot, *KeptRecord) bool) {
		for key, value := range r.Scan(keptPrefix + variant + "/") {
			if kept := (&KeptRecord{}); !r.Decode(value, kept) || !yield(slot(key), kept) {
				return
			}
		}
	}
}

// headOf decodes of a stored occurrence only what a list shows.
func headOf(encoded []byte) *events.Occurrence {
	o := &events.Occurrence{}
	_, _ = wire.UnmarshalWithout(encoded, firstBulkField, lastBulkField, o) // it was decoded so before it was stored
	return &events.Occurrence{Id: o.Id, Time: o.Time, Count: o.Count, Origin: o.Origin, Message: o.Message}
}

func (t tracker) sampleID(name string) string {
	sample, _ := t.Bytes(samplePrefix + name)
	return headOf(sample).GetId()
}

// keepIfNotable comes before a further occurrence of a variant is counted, and before that replaces the sample.
func (t tracker) keepIfNotable(name string, variant *VariantRecord, s *wire.Symbolized, encode func() []byte) {
	if !variant.KeepsFirst {
		// Most stacks come only once, and so far the sample has been the first too.
		sample, _ := t.Bytes(samplePrefix + name)
		t.Set(firstSlot.key(name), &KeptRecord{Occurrence: sample, SymbolRank: variant.SymbolRank})
		variant.KeepsFirst = true
	}
	o := s.GetOccurrence()
	var to slot
	if o.GetTime().AsTime().Before(variant.Issue.FirstSeen.AsTime()) {
		t.demoteFirst(name, variant, o.GetOrigin())
		to = firstSlot
	} else {
		to = t.claimSlot(name, variant, o.GetOrigin(), func(facet string) bool { return !t.has(tallyKey(name, facet)) })
	}
	if to == "" {
		return
	}
	t.Set(to.key(name), &KeptRecord{Occurrence: encode(), SymbolRank: s.GetSymbolRank()})
	// It has overtaken the news of a file, which will find nothing here that awaits it.
	if s.GetSymbolRank() < variant.SymbolRank && !t.isStale(s) {
		t.requestRevision(o)
	}
}

// demoteFirst makes an example of the first occurrence, when an earlier one comes from elsewhere.
func (t tracker) demoteFirst(name string, variant *VariantRecord, earlier *events.Origin) {
	former := &KeptRecord{}
	t.Get(firstSlot.key(name), former)
	lacksExample := func(facet string) bool {
		return facet != releaseFacet+earlier.GetRelease() && facet != nodeFacet+earlier.GetNode()
	}
	if to := t.claimSlot(name, variant, headOf(former.Occurrence).GetOrigin(), lacksExample); to != "" {
		t.Set(to.key(name), former)
	}
}

// claimSlot returns "" if an origin needs no example, or there is no room for it.
func (t tracker) claimSlot(name string, variant *VariantRecord, origin *events.Origin, lacksExample func(facet string) bool) slot {
	counter := examplesPrefix + variant.Issue.Id
	examples := t.Number(counter)
	var claimed slot
	switch release, node := releaseFacet+origin.GetRelease(), nodeFacet+origin.GetNode(); {
	case examples < maxExamples && lacksExample(release) && !t.has(slot(release).key(name)):
		claimed = slot(release)
	case examples < maxExamplesForNodes && node != nodeFacet && lacksExample(node) && !t.has(slot(node).key(name)):
		claimed = slot(node)
	default:
		return ""
	}
	t.Add(counter, 1)
	return claimed
}

func (t tracker) uncountExample(group string) {
	if examples := t.Number(examplesPrefix + group); examples > 1 {
		t.SetNumber(examplesPrefix+group, examples-1)
	} else {
		t.Delete(examplesPrefix + group)
	}
}

// dropKept leaves it to the caller to save the variant.
func (t tracker) dropKept(name string, variant *VariantRecord, goes func(slot, *KeptRecord) bool) {
	for s, kept := range keptOf(&t.Reader, name) {
		if !goes(s, kept) {
			continue
		}
		t.Delete(s.key(name))
		if s == firstSlot {
			variant.KeepsFirst = false
		} else {
			t.uncountExample(variant.Issue.Id)
		}
	}
}

func (t tracker) moveExamples(name, fromGroup, toGroup string) {
	for s := range keptOf(&t.Reader, name) {
		if s != firstSlot {
			t.uncountExample(fromGroup)
			t.Add(examplesPrefix+toGroup, 1)
		}
	}
}

// sweepExamples drops those whose tallies have gone, or with tight those of all nodes.
func (t tracker) sweepExamples(name string, variant *VariantRecord, tight bool) {
	t.dropKept(name, variant, func(s slot, _ *KeptRecord) bool {
		if tight && strings.HasPrefix(string(s), nodeFacet) {
			t.Lose("stored examples of nodes, to stay within the store's size")
			return true
		}
		return s != firstSlot && !t.has(tallyKey(name, string(s)))
	})
}

// requestKeptRevisions has a variant's other occurrences follow its sample, which has got new names.
func (t tracker) requestKeptRevisions(name string, sample *wire.Symbolized) {
	for _, kept := range keptOf(&t.Reader, name) {
		if o := (&events.Occurrence{}); proto.Unmarshal(kept.Occurrence, o) == nil && o.GetId() != sample.GetOccurrence().GetId() {
			t.requestRevision(o)
		}
	}
}

// reviseKept reports whether a revision is of an occurrence that the variant keeps.
func (t tracker) reviseKept(name string, variant *VariantRecord, revision *wire.Symbolized) (isKept bool) {
	o := revision.GetOccurrence()
	for s, kept := range keptOf(&t.Reader, name) {
		if headOf(kept.Occurrence).GetId() != o.GetId() {
			continue
		}
		isKept = true
		if revision.GetSymbolRank() >= kept.SymbolRank {
			t.Set(s.key(name), &KeptRecord{Occurrence: wire.Marshal(o), SymbolRank: revision.GetSymbolRank()})
			t.terms().add(follow(&t.Reader, variant.Issue.Id, joinedPrefix), termsOf(o, variant))
		}
	}
	return isKept
}
