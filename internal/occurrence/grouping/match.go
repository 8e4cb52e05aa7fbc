package grouping

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/fact"
)

// likeness is how sure it is that two occurrences are one bug. Any above unsure makes them one, unless another fits better.
type likeness int

const (
	// different is proof of two bugs, as two lines of one build are.
	different likeness = -1
	unsure    likeness = 0
	// plausible has nothing against it, in reports that show too little to tell more.
	plausible likeness = 100
	// rewritten has taken the place of a statement that is gone.
	rewritten likeness = 150
	// sameColumn has moved within its function, but begins in the same column.
	sameColumn likeness = 200
	// sameWords has moved, but says the same as before.
	sameWords likeness = 300
	sameLine  likeness = 400
	// sameDepth is as many lines, or bytes, into its function.
	sameDepth     likeness = 500
	sameStatement likeness = 600
	certain       likeness = 700
)

// Member is one stack of a bug that is known.
type Member struct {
	// Group names the bug.
	Group    string
	Evidence *Evidence
}

// Choose returns the group that an occurrence belongs to: the one with the most alike
// member, of those in which none is proven to be another bug. Of equals it takes the first.
func Choose(e *Evidence, members []Member) (group string, found bool) {
	likenesses := make([]likeness, len(members))
	refuted := map[string]bool{}
	for i, m := range members {
		if likenesses[i] = compare(e, m.Evidence); likenesses[i] == different {
			refuted[m.Group] = true
		}
	}
	best := unsure
	for i, m := range members {
		if likenesses[i] > best && !refuted[m.Group] {
			best = likenesses[i]
			group = m.Group
		}
	}
	return group, best > unsure
}

// Same reports whether two occurrences are taken for one bug.
func Same(a, b *Evidence) bool { return compare(a, b) > unsure }

// AreOneBug reports whether the occurrences would make one group, in some order.
func AreOneBug(all []*Evidence) bool {
	var members []Member
	for left := all; len(left) > 0; {
		before := len(members)
		left = slices.DeleteFunc(slices.Clone(left), func(e *Evidence) bool {
			_, joins := Choose(e, members)
			if joins = joins || len(members) == 0; joins {
				members = append(members, Member{Evidence: e})
			}
			return joins
		})
		if len(members) == before {
			return false
		}
	}
	return true
}

// pair is two occurrences of one class.
type pair struct{ a, b *Evidence }

func compare(a, b *Evidence) likeness {
	switch {
	case a.Class != b.Class:
		return unsure
	case a.Key != "" || b.Key != "":
		return only(a.Key == b.Key, certain)
	case len(a.Cycle) > 0 || len(b.Cycle) > 0:
		// The input decides which way a recursion goes round, but each way passes the function that lacks a limit.
		shared := len(slices.DeleteFunc(slices.Clone(a.Cycle), func(function string) bool { return !slices.Contains(b.Cycle, function) }))
		return certain * likeness(2*shared) / likeness(len(a.Cycle)+len(b.Cycle))
	}
	p := pair{a, b}
	l := p.byPlace()
	if l <= unsure {
		return l
	}
	return only(p.messagesAgree(l), l+p.tieBreak())
}

func only(holds bool, l likeness) likeness {
	if holds {
		return l
	}
	return unsure
}

func (p pair) byPlace() likeness {
	a, b := p.a, p.b
	switch {
	case a.Culprit == nil || b.Culprit == nil:
		return p.byPrintedPlace()
	case (a.Coarse || b.Coarse) && a.Culprit.Function != b.Culprit.Function && !fact.Agree(a.Culprit.Build, b.Culprit.Build):
		return p.byPrintedPlace()
	case a.Receiver != "" && b.Receiver != "":
		// Which of the type's methods is called first is up to the input.
		if !p.shareReceiver() {
			return different
		}
		return max(p.comparePlaces(a.Culprit, b.Culprit), sameWords)
	case p.shareReceiver():
		return max(p.comparePlaces(a.Culprit, b.Culprit), sameWords)
	case p.isInlinedIn(a, b), p.isInlinedIn(b, a):
		return sameColumn
	case a.Receiver != b.Receiver && a.Culprit.Function == b.Culprit.Function:
		// The optimiser has left no trace of the method in one of them.
		return max(p.comparePlaces(a.Culprit, b.Culprit), unsure)
	case a.User != nil && b.User != nil:
		return min(p.comparePlaces(a.Culprit, b.Culprit), p.compareUsers(a.User, b.User))
	case a.Receiver == b.Receiver && a.User == nil && b.User == nil && a.Culprit.Function == b.Culprit.Function:
		return p.comparePlaces(a.Culprit, b.Culprit)
	case a.Surface.Function == b.Surface.Function && !fact.Differ(a.SurfaceCaller.GetFunction(), b.SurfaceCaller.GetFunction()):
		// One was read from the machine code, and the other only from names.
		return p.comparePlaces(a.Surface, b.Surface)
	case p.isExtracted(a, b), p.isExtracted(b, a):
		return rewritten
	}
	return only(fact.Agree(a.Culprit.Build, b.Culprit.Build) && a.Surface.Function != b.Surface.Function, different)
}

// shareReceiver reports whether both call methods on one null pointer, though the optimiser has left no frame of one method or of both.
func (p pair) shareReceiver() bool {
	a, b := p.a, p.b
	if !isSameFunction(a.Culprit, b.Culprit) || fact.Differ(a.Culprit.Parameters, b.Culprit.Parameters) ||
		!fact.Agree(cmp.Or(a.Receiver, scopeOf(a.InlinedMethod)), cmp.Or(b.Receiver, scopeOf(b.InlinedMethod))) {
		return false
	}
	if fact.Agree(a.Culprit.Build, b.Culprit.Build) && a.NullPointer != "" && b.NullPointer != "" {
		return a.NullPointer == b.NullPointer || a.Culprit.Line == b.Culprit.Line
	}
	return a.Receiver != "" || b.Receiver != ""
}

// isInlinedIn reports whether the bug of a method shows in a caller, to which the optimiser has given the method's instruction.
func (p pair) isInlinedIn(method, caller *Evidence) bool {
	return method.Culprit.Function == caller.InlinedMethod && method.NullOffset != nil && caller.NullOffset != nil && !p.nullOffsetsDiffer()
}

func (p pair) byPrintedPlace() likeness {
	a, b := p.a.Printed, p.b.Printed
	if a == nil || b == nil || !isSameFile(a.File, b.File) {
		return unsure
	}
	// A file has many panics, so it takes more than it does within a function.
	l := p.comparePlaces(a, b)
	return only(l == different || l >= sameWords && !fact.Differ(a.Column, b.Column), l)
}

// compareUsers compares two calls of one checker. Its message is the same for all of them.
func (p pair) compareUsers(a, b *Place) likeness {
	return pair{&Evidence{Release: p.a.Release}, &Evidence{Release: p.b.Release}}.comparePlaces(a, b)
}

func isSameFile(a, b string) bool {
	return a == "" || b == "" || strings.HasSuffix("/"+a, "/"+b) || strings.HasSuffix("/"+b, "/"+a)
}

func isSameFunction(a, b *Place) bool {
	// The folder of another build's file may be that of its checkout.
	sameFile := isSameFile(a.File, b.File) ||
		!fact.Agree(a.Build, b.Build) && !a.InSubfolder && !b.InSubfolder && lastParts(a.File, 1) == lastParts(b.File, 1)
	return a.Function == b.Function && a.Closure == b.Closure && sameFile
}

func (p pair) comparePlaces(a, b *Place) likeness {
	isSameBuild := fact.Agree(a.Build, b.Build) || (a.Build == "" || b.Build == "") && fact.Agree(p.a.Release, p.b.Release)
	switch {
	case a.Function != b.Function:
		return different
	case !isSameFunction(a, b), fact.Differ(a.Parameters, b.Parameters) && !isSameBuild:
		// It may have been moved to another file, or have got another parameter.
		if isSameBuild {
			return different
		}
		sameCaller := fact.Agree(p.a.SurfaceCaller.GetFunction(), p.b.SurfaceCaller.GetFunction())
		isNamesake := !isSameFunction(a, b) && lastParts(a.File, 1) == lastParts(b.File, 1)
		return only(sameCaller && !isNamesake && fact.Agree(a.StatementDigest, b.StatementDigest), sameWords)
	case a.Line == 0 || b.Line == 0:
		if isSameBuild && (p.nullOffsetsDiffer() || fact.Differ(a.Parameters, b.Parameters) || fact.Differ(a.CodeOffset, b.CodeOffset)) {
			return different
		}
		return only(!p.nullOffsetsDiffer(), plausible)
	case !isSameBuild:
		return p.acrossBuilds(a, b)
	case a.Line != b.Line, fact.Differ(a.Column, b.Column) && (a.Closure || p.haveExactColumns()):
		return different
	}
	return certain
}

// haveExactColumns is true of Rust's panics. But an overflow is caught a little before the check that it would else fail.
func (p pair) haveExactColumns() bool {
	return p.a.Printed != nil && p.b.Printed != nil && p.a.Check != overflowCheck && p.b.Check != overflowCheck
}

// isExtracted reports whether an edit has replaced one's statement by a call of the function in which the other fails alike.
func (p pair) isExtracted(from, to *Evidence) bool {
	return to.SurfaceCaller != nil && isSameFunction(from.Culprit, to.SurfaceCaller) && p.isRewritten(from.Culprit, to.SurfaceCaller)
}

// isRewritten reports whether each of two statements is missing from the other's source, and they fail alike.
func (p pair) isRewritten(a, b *Place) bool {
	return fact.Differ(a.Build, b.Build) && !p.a.Coarse && !p.b.Coarse && !p.nullOffsetsDiffer() && p.a.LastCall == p.b.LastCall &&
		occurrence.StatementSet(a.NearbyStatements).Lacks(b.StatementDigest) &&
		occurrence.StatementSet(b.NearbyStatements).Lacks(a.StatementDigest)
}

// acrossBuilds compares two lines of one function, which an edit may have moved.
func (p pair) acrossBuilds(a, b *Place) likeness {
	aDepth, aKnown := a.depth()
	bDepth, bKnown := b.depth()
	switch {
	case fact.Agree(a.StatementDigest, b.StatementDigest):
		return sameStatement
	case fact.Differ(a.StatementDigest, b.StatementDigest):
		return max(only(p.saysTheSame(), sameWords), only(p.isRewritten(a, b) && !a.Closure, rewritten))
	case aKnown && bKnown && aDepth == bDepth:
		return only(!p.nullOffsetsDiffer(), sameDepth)
	case p.saysTheSame() && a.Line != b.Line:
		return sameWords
	case p.nullOffsetsDiffer():
		return unsure
	case fact.Agree(a.CodeOffset, b.CodeOffset):
		return sameDepth
	case aKnown && bKnown:
		// Go has no columns, but a call of one library function tells about as much.
		return only(fact.Agree(a.Column, b.Column) || a.Column == 0 && !p.a.Direct && fact.Agree(p.a.LastCall, p.b.LastCall), sameColumn)
	case p.movedWithCaller(a, b):
		return sameDepth
	case a.Line == b.Line:
		return sameLine
	case p.isCalledFromBelow(a, b):
		return unsure
	case fact.Agree(a.Column, b.Column):
		return sameColumn
	case p.haveExactColumns():
		return unsure
	}
	// Nothing says that they are of two builds at all, and their code or their columns differ.
	mayBeOneBuild := !fact.Differ(a.Build, b.Build) && !fact.Differ(p.a.Release, p.b.Release)
	return only(!mayBeOneBuild || !fact.Differ(a.CodeOffset, b.CodeOffset) && !fact.Differ(a.Column, b.Column), plausible)
}

// isCalledFromBelow reports whether both are called from one line further down their file, so that no edit has moved them.
func (p pair) isCalledFromBelow(a, b *Place) bool {
	aCaller, bCaller := p.a.SurfaceCaller, p.b.SurfaceCaller
	return fact.Agree(aCaller.GetLine(), bCaller.GetLine()) && isSameFunction(aCaller, bCaller) && aCaller.File == a.File &&
		aCaller.Line > max(a.Line, b.Line)
}

// movedWithCaller reports whether a line has moved just as far as the function that called it. gcc does not say where a lambda begins.
func (p pair) movedWithCaller(a, b *Place) bool {
	aCaller, bCaller := p.a.SurfaceCaller, p.b.SurfaceCaller
	return aCaller.GetFunctionLine() != 0 && bCaller.GetFunctionLine() != 0 && isSameFunction(aCaller, bCaller) && aCaller.File == a.File &&
		aCaller.FunctionLine-bCaller.FunctionLine == a.Line-b.Line
}

func (p pair) nullOffsetsDiffer() bool {
	return p.a.NullOffset != nil && p.b.NullOffset != nil && p.a.GetNullOffset() != p.b.GetNullOffset()
}

// saysTheSame reports whether both have a text that is the program's own, which marks a place as well as a line does.
func (p pair) saysTheSame() bool {
	return p.a.Direct && p.b.Direct && (fact.Agree(p.a.Assertion, p.b.Assertion) || len(p.a.Words) > 0 && slices.Equal(p.a.Words, p.b.Words))
}

// messagesAgree is more lenient the surer the place is. One call can fail with many errors, and one fix handles them all.
func (p pair) messagesAgree(place likeness) bool {
	a, b := p.a, p.b
	isSure := place >= sameStatement
	switch {
	case fact.Differ(a.ExceptionType, b.ExceptionType):
		return isSure && !a.Direct && !b.Direct && fact.Agree(a.LastCall, b.LastCall)
	case fact.Differ(a.Assertion, b.Assertion), fact.Differ(a.FreedBy, b.FreedBy):
		return false
	case a.Check == overflowCheck || b.Check == overflowCheck:
		return a.Check == b.Check || place >= sameLine
	case a.Check != "" || b.Check != "":
		return !fact.Differ(a.Check, b.Check) && len(a.Words)+len(b.Words) == 0
	case len(a.Words) == 0 || len(b.Words) == 0, slices.Equal(a.Words, b.Words):
		return true
	case isSure && (!a.Direct || !b.Direct):
		return true
	}
	return place >= sameLine && areAlike(a.Words, b.Words)
}

// tieBreak rates the lesser evidence, which decides only between bugs that are equally alike.
func (p pair) tieBreak() (l likeness) {
	a := cmp.Or(p.a.Culprit, p.a.Printed)
	b := cmp.Or(p.b.Culprit, p.b.Printed)
	aDepth, aKnown := a.depth()
	bDepth, bKnown := b.depth()
	for _, hint := range []bool{
		aKnown && bKnown && aDepth == bDepth,
		p.a.NullOffset != nil && p.b.NullOffset != nil && !p.nullOffsetsDiffer(),
		fact.Agree(a.Parameters, b.Parameters),
		fact.Agree(a.File, b.File),
		fact.Agree(a.Column, b.Column) || fact.Agree(a.CodeOffset, b.CodeOffset),
		fact.Agree(p.a.SurfaceCaller.GetFunction(), p.b.SurfaceCaller.GetFunction()),
		fact.Agree(p.a.LastCall, p.b.LastCall),
		slices.Equal(p.a.Words, p.b.Words),
	} {
		l += only(hint, 10)
	}
	const nearLines = 9
	distance := max(a.Line, b.Line) - min(a.Line, b.Line)
	if a.Line == 0 && b.Line == 0 {
		distance = uint32(bits.Len32(max(a.CodeOffset, b.CodeOffset) - min(a.CodeOffset, b.CodeOffset)))
	}
	return l + likeness(nearLines-min(distance, nearLines))
}
