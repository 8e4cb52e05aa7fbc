package grouping

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/internal/occurrence/fact"
	"github.com/stackyard/stackyard/pkg/events"
)

// Reason says in one sentence what the occurrences of the filing's issue have in common.
func (f *Filing) Reason() string {
	e, b, culprit := f.Evidence, &f.blame, f.Issue.Culprit
	switch {
	case f.Issue.Provisional:
		return fmt.Sprintf("Its occurrences fail in one function of one build, %s, which has no name yet.", culprit)
	case f.Issue.Kind == events.Kind_KIND_RACE && len(f.culprits) > 0:
		return fmt.Sprintf("Its occurrences are races of %s, at any of their lines.", strings.Join(f.culprits, " with "))
	case len(e.Cycle) > 0:
		return fmt.Sprintf("Its occurrences overflow the stack in recursions that share a function, here through %s.",
			strings.Join(e.Cycle, ", "))
	case e.Culprit == nil && e.Printed != nil:
		return fmt.Sprintf("Its occurrences name one place, %s, with the same message, and no stack says more.", f.Site)
	case len(b.frames) == 0:
		return "Its occurrences are of one program and one cause, and no stack says more."
	case e.Culprit == nil:
		return fmt.Sprintf("Its occurrences fail in the same way in %s, at any of its lines.", culprit)
	case e.Receiver != "":
		return fmt.Sprintf("Its occurrences are where %s calls a method of %s on a null pointer, whichever method that is.", culprit, e.Receiver)
	case b.user.Frame != nil && !e.Coarse:
		return fmt.Sprintf("Its occurrences fail the check of %s at %s when %s calls it at %s, and other callers get issues of their own.",
			culprit, f.Site, b.user.label(), b.user.site())
	case b.helper.Frame != nil && !e.Coarse:
		return fmt.Sprintf("Its occurrences come from one call in %s, now at %s, of %s, which fails on purpose and so is not blamed.",
			culprit, f.Site, b.helper.label())
	case e.Coarse:
		return fmt.Sprintf("Its occurrences name one place, now %s, and fail in %s or in a function that is inlined into that.", f.Site, culprit)
	case e.Culprit.Line == 0:
		return fmt.Sprintf("Its occurrences fail in the same way at one place in %s, whose line the latest does not show.", culprit)
	case b.frames[0].isTailCall:
		return fmt.Sprintf("Its occurrences fail in one tail call of %s, now at %s, which leaves that function no frame.", culprit, f.Site)
	case e.Culprit.Closure:
		culprit = "a closure of " + culprit
	}
	return fmt.Sprintf("Its occurrences fail in the same way at one statement of %s, now at %s, whoever calls it.", culprit, f.Site)
}

// MayBeHelper reports whether the culprit may only have been handed something bad, so that each caller would have its own bug.
func (f *Filing) MayBeHelper() bool {
	b := &f.blame
	if !b.isPlaced || b.user.Frame != nil || b.frames[0].closure || b.frames[0].ownName() == "main" {
		return false
	}
	return b.frames[0].GetNullSource() != events.NullSource_NULL_SOURCE_OWN
}

// Resemblance says why two occurrences that are kept apart may yet be one bug, or returns "".
func Resemblance(a, b *Evidence) string {
	switch {
	case fact.Agree(a.FreedBy, b.FreedBy):
		return "the memory is freed in " + a.FreedBy + " in both"
	case a.HeapDamage && b.HeapDamage:
		return "both find the heap damaged, which may show far from its cause"
	case a.Culprit == nil || b.Culprit == nil:
		return printedResemblance(a, b)
	case a.User != nil && b.User != nil && isSameFunction(a.Culprit, b.Culprit) && a.User.Function != b.User.Function:
		return "both fail a check in " + a.Culprit.Function + ", for different callers"
	case isSameFunction(a.Culprit, b.Culprit):
		return "both are in " + a.Culprit.Function
	case a.Class != b.Class:
		return ""
	case fact.Agree(a.Receiver, b.Receiver):
		return "both call a method of " + a.Receiver + " on a null pointer"
	case isSameFunction(a.Surface, b.Surface):
		return "both fail in " + a.Surface.Function
	case a.Check == nilMapCheck && b.Check == nilMapCheck:
		return "both write to a map that was never made"
	case a.LastCall == b.LastCall && a.Check == b.Check && (calls(a, b) || calls(b, a)):
		return "one's culprit calls the other's, and an edit or the optimiser may have moved the fault between them"
	}
	return ""
}

func calls(caller, callee *Evidence) bool {
	return caller.Surface.Function == callee.SurfaceCaller.GetFunction()
}

func printedResemblance(a, b *Evidence) string {
	if a.Class != b.Class || a.Printed == nil || b.Printed == nil || !isSameFile(a.Printed.File, b.Printed.File) {
		return ""
	}
	if (pair{a, b}).messagesAgree(sameLine) {
		return "both say the same in " + cmp.Or(a.Printed.File, b.Printed.File) + ", and an edit may have moved the line"
	}
	return ""
}
