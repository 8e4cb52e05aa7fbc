package reporter

import (
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/reporter/grouping"
)

// A file and a stack that needs it reach the log in either order. A file that
// comes second finds the stack under await/. A stack that comes second finds
// the file under stored/. Either way the stack goes back to the symbolizer,
// and returns as a revision that adds no count.

// maxMergedIDs bounds the list in an issue. Older IDs still resolve.
const maxMergedIDs = 100

func (t tracker) noteStored(file *wire.StoredFile) {
	t.SetBytes(storedPrefix+file.GetId()+"/"+file.GetContent(), nil)
	// Also for a file that is known, so that uploading it again mends a revision that failed.
	for name, value := range t.Scan(awaitPrefix + file.GetId() + "/") {
		awaited, sample := &wire.Awaited{}, &events.Occurrence{}
		if t.Decode(value, awaited) && !slices.Contains(awaited.GetHeld(), file.GetContent()) && t.Get(samplePrefix+name, sample) {
			t.requestRevision(sample)
		}
	}
}

// isStale reports whether a file has arrived that the symbolizer had not seen.
func (t tracker) isStale(s *wire.Symbolized) bool {
	for _, awaited := range s.GetAwaited() {
		for content := range t.Scan(storedPrefix + awaited.GetId() + "/") {
			if !slices.Contains(awaited.GetHeld(), content) {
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
	name, variant := wire.Fingerprint(s.GetOccurrence()), &VariantRecord{}
	if !t.Get(variantPrefix+name, variant) {
		return
	}
	// Asking again only after progress keeps a file that was lost from causing a loop.
	if s.GetSymbolRank() > variant.GetSymbolRank() && t.isStale(s) {
		t.requestRevision(s.GetOccurrence())
	}
	t.adopt(name, variant, s)
}

// adopt makes s the variant's sample if its names are better, or as good and it is later.
func (t tracker) adopt(name string, variant *VariantRecord, s *wire.Symbolized) {
	old, improved := variant.GetIssue(), s.GetSymbolRank() > variant.GetSymbolRank()
	if !improved && (s.GetSymbolRank() < variant.GetSymbolRank() || s.GetOccurrence().GetTime().AsTime().Before(old.GetLastSeen().AsTime())) {
		return
	}
	variant.Issue = grouping.Issue(s.GetOccurrence())
	accumulate(variant.Issue, old.GetCount(), old.GetFirstSeen(), old.GetLastSeen())
	if !improved {
		variant.Issue.Id = old.GetId() // only better names regroup
	}
	t.keepSample(name, variant, s)
	t.Set(variantPrefix+name, variant)
	switch record := (&IssueRecord{}); {
	case variant.Issue.Id != old.GetId():
		t.move(name, variant.Issue, old.GetId())
	case improved && t.Get(issuePrefix+old.GetId(), record) && record.GetLatestVariant() == name:
		record.add(name, variant.Issue, 0)
		t.report(record, events.Change_CHANGE_UPDATED)
	}
}

// sameFiles reports whether s was named from the same files as the variant's sample.
func (v *VariantRecord) sameFiles(s *wire.Symbolized) bool {
	return v.SymbolRank == s.GetSymbolRank() && slices.EqualFunc(v.Awaited, s.GetAwaited(), func(a, b *wire.Awaited) bool { return proto.Equal(a, b) })
}

func (t tracker) keepSample(name string, variant *VariantRecord, s *wire.Symbolized) {
	o := s.GetOccurrence()
	t.Set(samplePrefix+name, o)
	if variant.sameFiles(s) {
		return
	}
	for _, awaited := range variant.Awaited {
		t.Delete(awaitPrefix + awaited.GetId() + "/" + name)
	}
	for _, awaited := range s.GetAwaited() {
		t.Set(awaitPrefix+awaited.GetId()+"/"+name, awaited)
	}
	variant.SymbolRank, variant.Awaited = s.GetSymbolRank(), s.GetAwaited()
	for _, m := range o.GetModules() {
		service := o.GetOrigin().GetService()
		switch key := wantedPrefix + m.GetId() + "/" + service; {
		case m.GetSymbols() == events.SymbolLevel_SYMBOL_LEVEL_LINES:
			t.Delete(key)
		case m.GetSymbols() != events.SymbolLevel_SYMBOL_LEVEL_UNSPECIFIED && !strings.HasPrefix(m.GetPath(), "["):
			t.Set(key, &events.ModuleSymbols{
				Id: m.GetId(), BuildId: m.GetBuildId(), Name: filepath.Base(m.GetPath()), Symbols: m.GetSymbols(), WantedBy: []string{service},
			})
		}
	}
}

// move takes a variant out of one issue and into its new one. An issue that is
// left empty has been merged. Neither is `new`: subscribers know of the bug.
func (t tracker) move(name string, variant *events.Issue, fromID string) {
	t.Delete(memberPrefix + fromID + "/" + name)
	t.SetBytes(memberPrefix+variant.Id+"/"+name, nil)
	into, existed := t.openIssue(variant)
	into.add(name, variant, variant.Count)

	from := &IssueRecord{}
	if !t.Get(issuePrefix+fromID, from) {
		panic("a variant's issue is missing")
	}
	// Only a variant that gave the issue one of its ends makes the others be read.
	if from.Issue.Count -= variant.Count; from.LatestVariant == name || proto.Equal(from.Issue.FirstSeen, variant.FirstSeen) {
		t.recount(from)
	}
	if from.Issue.Count > 0 {
		if t.scheduleUpdate(from); existed {
			t.scheduleUpdate(into)
		} else {
			t.report(into, events.Change_CHANGE_UPDATED)
		}
		return
	}
	t.setDue(from, nil)
	t.Delete(issuePrefix + fromID)
	t.SetBytes(aliasPrefix+fromID, []byte(variant.Id))
	merged := slices.Concat(into.Issue.MergedIds, from.Issue.MergedIds, []string{fromID})
	into.Issue.MergedIds = merged[max(0, len(merged)-maxMergedIDs):]
	t.report(into, events.Change_CHANGE_MERGED)
}

// recount sums an issue's variants anew.
func (t tracker) recount(record *IssueRecord) {
	record.Issue.Count = 0
	for name := range t.Scan(memberPrefix + record.Issue.Id + "/") {
		if variant := (&VariantRecord{}); t.Get(variantPrefix+name, variant) {
			record.add(name, variant.Issue, variant.Issue.Count)
		}
	}
}
