package reporter

import (
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// A file and a stack that needs it reach the log in either order. A file that
// comes second finds the stack under await/. A stack that comes second finds
// the file under stored/. Either way the stack goes back to the symbolizer,
// and returns as a revision that adds no count.

func (t tracker) noteStored(file *wire.StoredFile) {
	if file.GetEvicted() {
		t.Delete(storedPrefix + file.GetId() + "/" + file.GetContent())
		return
	}
	t.SetBytes(storedPrefix+file.GetId()+"/"+file.GetContent(), nil)
	if file.GetReplaced() {
		t.reviseUsersOf(file.GetId())
	}
	// Also for a file that is known, so that uploading it again mends a revision that failed.
	for name, value := range t.Scan(awaitPrefix + file.GetId() + "/") {
		awaited, sample := &wire.Awaited{}, &events.Occurrence{}
		isNews := t.Decode(value, awaited) && (file.GetReplaced() || !slices.Contains(awaited.GetHeld(), file.GetContent()))
		if isNews && t.Get(samplePrefix+name, sample) {
			t.requestRevision(sample)
		}
	}
}

// reviseUsersOf reads all stacks, as one that a damaged file had named may await nothing. That is rare.
func (t tracker) reviseUsersOf(id string) {
	for name, value := range t.Scan(samplePrefix) {
		sample := &events.Occurrence{}
		if t.Decode(value, sample) && slices.Contains(occurrence.UsedModules(sample), elffile.ID(id)) && !t.has(awaitPrefix+id+"/"+name) {
			t.requestRevision(sample)
		}
	}
}

// isStale reports whether a file has arrived that the symbolizer had not seen.
func (t tracker) isStale(s *wire.Symbolized) bool {
	for _, awaited := range s.GetAwaited() {
		for _, content := range symfile.Contents {
			if !slices.Contains(awaited.GetHeld(), string(content)) && t.has(storedPrefix+awaited.GetId()+"/"+string(content)) {
				return true
			}
		}
	}
	return false
}

func (t tracker) requestRevision(o *events.Occurrence) {
	t.Send(bus.RevisionSubject(o.GetOrigin().GetService()), &wire.CrashBatch{Occurrences: []*events.Occurrence{o}})
}

func (t tracker) revise(s *wire.Symbolized) {
	for _, fingerprint := range fingerprintsOf(s.GetOccurrence()) {
		t.reviseVariants(variantsOf(fingerprint), s)
	}
}

func (t tracker) reviseVariants(stack string, s *wire.Symbolized) {
	for _, generation := range keysUnder(&t.Reader, variantPrefix+stack) {
		name, variant := stack+generation, &VariantRecord{}
		if !t.Get(variantPrefix+name, variant) {
			continue
		}
		if t.reviseKept(name, variant, s) && t.sampleID(name) != s.GetOccurrence().GetId() {
			continue
		}
		// Asking again only after progress keeps a file that was lost from causing a loop.
		if s.GetSymbolRank() > variant.GetSymbolRank() && t.isStale(s) {
			t.requestRevision(s.GetOccurrence())
		}
		t.adopt(name, variant, s)
	}
}

// adopt makes s the variant's sample if its names are better, or as good and it is later.
func (t tracker) adopt(name string, variant *VariantRecord, s *wire.Symbolized) {
	old := variant.GetIssue()
	improved := s.GetSymbolRank() > variant.GetSymbolRank()
	if !improved && (s.GetSymbolRank() < variant.GetSymbolRank() || s.GetOccurrence().GetTime().AsTime().Before(old.GetLastSeen().AsTime())) {
		return
	}
	variant.Traits = traitsOf(s.GetOccurrence()) // before filing sharpens its cause
	filing := file(t.rule, s.GetOccurrence())
	variant.Issue = filing.Issue
	accumulate(variant.Issue, old.GetCount(), old)
	if improved {
		variant.Issue.Id = t.groupFor(name, &filing)
		t.listEvidence(name, variant, variant.Issue.Id, filing.Evidence)
		t.rename(name, variant, namedFacets(filing))
	} else {
		variant.Issue.Id = old.GetId() // only better names regroup
	}
	t.keepSample(name, variant, s)
	t.Set(variantPrefix+name, variant)
	if improved || s.GetRevision() {
		t.requestKeptRevisions(name, s)
	}
	if variant.Issue.Id != old.GetId() {
		t.move(name, variant.Issue, old.GetId())
	} else if improved || s.GetRevision() {
		record := readIssue(&t.Reader, follow(&t.Reader, old.GetId(), joinedPrefix))
		t.terms().add(record.Issue.Id, termsOf(s.GetOccurrence(), variant))
		if improved {
			t.showNames(record, name, variant.Issue)
		}
	}
}

// showNames brings the new names of a variant to the issue that it stays in.
func (t tracker) showNames(record *IssueRecord, name string, variant *events.Issue) {
	title := record.Issue.Title
	record.retitle(variant)
	if record.LatestVariant == name {
		record.add(name, variant, 0)
	}
	if record.LatestVariant == name || record.Issue.Title != title {
		t.report(record, events.Change_CHANGE_UPDATED)
	}
}

// supersede counts a better reading of a file in place of an earlier one: with
// the binary that was missing, or once the log or the core is whole.
func (t tracker) supersede(s *wire.Symbolized) {
	o := s.GetOccurrence()
	earlier := &ReceiptRecord{}
	variant := &VariantRecord{}
	n := max(o.GetCount(), 1)
	if !fold.Receipt(&t.Reader, o.GetId(), earlier) || earlier.GetReadTime() == nil || occurrence.Wholeness(o) <= earlier.GetWholeness() ||
		!t.Get(variantPrefix+earlier.GetVariant(), variant) || variant.Issue.Count-variant.Absorbed < n {
		return
	}
	name := earlier.GetVariant()
	for _, facet := range slices.Concat(earlier.GetFacets(), variant.NamedFacets) {
		t.untally(name, facet, n)
	}
	variant.Issue.Count -= n
	if variant.Issue.Count == 0 {
		t.drop(name, variant)
	} else {
		t.dropKept(name, variant, func(_ slot, kept *KeptRecord) bool { return headOf(kept.Occurrence).GetId() == o.GetId() })
		t.Set(variantPrefix+name, variant)
	}
	from := readIssue(&t.Reader, follow(&t.Reader, variant.Issue.Id, joinedPrefix))
	t.recount(from)
	t.scheduleUpdate(from)
	t.count(s, from)
}

// rename moves a variant's own count to the site and the callers that it has now.
func (t tracker) rename(name string, variant *VariantRecord, facets []string) {
	own := variant.Issue.Count - variant.Absorbed
	for _, facet := range variant.NamedFacets {
		t.untally(name, facet, own)
	}
	for _, facet := range facets {
		t.addTally(name, facet, tallyAt(t.Time, own))
	}
	variant.NamedFacets = facets
}

// sameFiles reports whether s was named from the same files as the variant's sample.
func (v *VariantRecord) sameFiles(s *wire.Symbolized) bool {
	return v.SymbolRank == s.GetSymbolRank() && slices.EqualFunc(v.Awaited, s.GetAwaited(), func(a, b *wire.Awaited) bool {
		return proto.Equal(a, b)
	})
}

func (t tracker) keepSample(name string, variant *VariantRecord, s *wire.Symbolized) {
	o := s.GetOccurrence()
	t.SetBytes(samplePrefix+name, wire.MarshalOccurrence(o))
	variant.Unmarked = false
	if variant.sameFiles(s) {
		return
	}
	for _, awaited := range variant.Awaited {
		t.Delete(awaitPrefix + awaited.GetId() + "/" + name)
	}
	for _, awaited := range s.GetAwaited() {
		t.Set(awaitPrefix+awaited.GetId()+"/"+name, awaited)
	}
	variant.SymbolRank = s.GetSymbolRank()
	variant.Awaited = s.GetAwaited()
	for _, m := range o.GetModules() {
		service := o.GetOrigin().GetService()
		switch {
		case m.GetSymbols() == events.SymbolLevel_SYMBOL_LEVEL_LINES:
			t.Delete(wantedPrefix + m.GetId() + "/" + service)
		case m.GetSymbols() != events.SymbolLevel_SYMBOL_LEVEL_UNSPECIFIED && !strings.HasPrefix(m.GetPath(), "["):
			t.noteWanted(service, &events.ModuleSymbols{
				Id:      m.GetId(),
				BuildId: m.GetBuildId(),
				Name:    filepath.Base(m.GetPath()),
				Symbols: m.GetSymbols(),
			})
		}
	}
}

func (t tracker) noteWanted(service string, m *events.ModuleSymbols) {
	m.WantedBy = []string{service}
	t.Set(wantedPrefix+m.GetId()+"/"+service, &WantedRecord{Module: m, NotedAt: timestamppb.New(t.Time)})
}

// move takes a variant out of one group and into its new one. An issue that is
// left empty has been merged. Neither is `new`: subscribers know of the bug.
func (t tracker) move(name string, variant *events.Issue, fromGroup string) {
	from := readIssue(&t.Reader, follow(&t.Reader, fromGroup, joinedPrefix))
	if from == nil {
		panic("a variant's issue is missing")
	}
	// What a user merged stays together under its new names.
	if t.isUnused(variant.Id) && len(variantsIn(&t.Reader, from.Issue.Id)) > len(keysUnder(&t.Reader, memberPrefix+from.Issue.Id+"/")) {
		t.join(variant.Id, fromGroup)
		from.noteMerged(variant.Id)
	}
	t.Delete(memberPrefix + fromGroup + "/" + name)
	t.moveExamples(name, fromGroup, variant.Id)
	enter := func() {
		t.makeRoom(variant.Id)
		t.SetNumber(memberPrefix+variant.Id+"/"+name, t.Sequence)
	}
	if follow(&t.Reader, variant.Id, joinedPrefix) == from.Issue.Id {
		enter()
		if from.TitleGroup == fromGroup && !hasMembers(&t.Reader, fromGroup) {
			from.TitleGroup = variant.Id
		}
		t.recount(from)
		t.report(from, events.Change_CHANGE_UPDATED)
		return
	}
	into, known := t.openIssue(variant)
	if !known {
		into.inherit(from)
	}
	var regression *events.Regression
	if from.Issue.State == events.State_STATE_OPEN {
		regression = t.regressionBy(into, name, variant)
	}
	enter()
	before := into.Issue.Count
	into.add(name, variant, variant.Count)
	t.terms().rebuild(into.Issue.Id)
	t.recount(from)
	switch {
	case from.Issue.Count == 0:
		t.retire(from, into)
		t.report(into, events.Change_CHANGE_MERGED)
	case before == 0:
		t.scheduleUpdate(from)
		t.report(into, events.Change_CHANGE_UPDATED)
	default:
		t.scheduleUpdate(from)
		t.scheduleUpdate(into)
	}
	if regression != nil {
		t.regress(into, regression)
	}
}
