package debuginfo

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// A cast leaves no trace in the code, so a pointer's declared type only suggests which field an instruction uses. The field
// is named outright if the statement's text has it. Otherwise the report claims no more than its offset, and only if the
// instruction could be an access to it.

// certainty ranks what can be said of the use of a pointer.
type certainty int

const (
	unknownUse certainty = iota
	byDeclaration
	bySource
)

// access is what an instruction does to memory.
type access struct {
	verb string
	// size is 0 if it is not known.
	size       offset
	isFloating bool
}

// fits reports whether an access could be to the whole of the number or pointer that a path ends in.
func (a access) fits(leaf path) bool {
	if leaf.isBitField { // the compiler takes as many of its neighbours along as it likes
		return !a.isFloating
	}
	return leaf.at == 0 && (a.size == 0 || a.size == leaf.size()) && (!a.isFloating || leaf.isFloating())
}

// isFloating is asked of an underlying type.
func (t dataType) isFloating() bool {
	return t.is(dwarf.TagBaseType) && encoding(t.e.Uint(dwarf.AttrEncoding)) == encodingFloat
}

// use says what an access at this address does.
func (r reach) use(a access, s Statement) (string, certainty) {
	naming := func(field string) string { return fmt.Sprintf("%s field `%s`", a.verb, field) }
	leaf, isLeaf := r.leaf()
	fits := !isLeaf || a.fits(leaf)
	// An operand without a name, such as the result of a call, may be any pointer.
	isWritten := leaf.field != "" && (s.selects(r.pointer, leaf.field) || slices.Contains(s.holdersOf(leaf.field), ""))
	cast := s.fieldsAfterCast(r.pointer)
	switch {
	case isWritten && (fits || len(cast) == 0):
		return naming(leaf.field), bySource
	case len(cast) == 1:
		return naming(cast[0]), bySource
	case len(cast) > 1:
	case leaf.isVirtualTable && fits:
		return "calling a virtual method", byDeclaration
	case leaf.field != "" && fits:
		return fmt.Sprintf("%s at the offset of field `%s`", a.verb, leaf.field), byDeclaration
	case r.size() > 0 && !r.underlying().isStruct():
		return a.verb + " through it", byDeclaration
	}
	return "", unknownUse
}

// Statement is the source text of one, or "" if that is not at hand.
type Statement string

var (
	// selection matches the use of a field. It also matches a call, by its parenthesis.
	selection = lazy.Regexp(`(?:->|\.)\s*([A-Za-z_]\w*)(\s*\()?`)
	anyWord   = lazy.Regexp(`\w+`)
	// endingName has the name as its first group, or as its second if that is cast.
	endingName = lazy.Regexp(`(?:(\w+)(?:\[[^\]]*\])*|\*\s*(?:\)|>\s*\()\s*(\w+)\s*\)+)\s*$`)
	macroCall  = lazy.Regexp(`\b[A-Z][A-Z0-9_]+\s*\(([^()]*)\)`)
	// pointerCast matches one of C, C++, Rust or Go.
	pointerCast = lazy.Regexp(`\w\s*\*+\s*\)\s*[\w(&*]|_cast\s*<|\bas\s+\*|\.cast\b|unsafe\.Pointer\(`)
)

// selects reports whether the statement takes a field from a pointer. A method may use its own object's without naming the object.
func (s Statement) selects(pointer, field string) bool {
	if pointer == "this" {
		return slices.Contains(anyWord().FindAllString(string(s), -1), field)
	}
	return slices.Contains(s.holdersOf(field), lastName(pointer))
}

// holdersOf returns the lastName of each operand from which the statement takes a field.
func (s Statement) holdersOf(field string) (holders []string) {
	text := string(s)
	for _, m := range selection().FindAllStringSubmatchIndex(text, -1) {
		if text[m[2]:m[3]] == field {
			holders = append(holders, lastName(text[:m[0]]))
		}
	}
	return holders
}

// lastName returns the variable or field that an expression ends in, behind any subscripts or within a cast, or else "".
func lastName(expression string) string {
	m := endingName().FindStringSubmatch(expression)
	if m == nil {
		return ""
	}
	return m[1] + m[2]
}

// fieldsAfterCast returns the distinct fields that the statement takes from a pointer which it has cast.
func (s Statement) fieldsAfterCast(pointer string) (fields []string) {
	if s == "" {
		return nil
	}
	name := regexp.QuoteMeta(pointer)
	pattern, err := regexp.Compile(`(?:(?:\)\(*|[*&]>\(\*?|unsafe\.Pointer\()` + name + `|\(` + name + `as\*\w+)\)+(?:->|\.)(\w+)(\(?)`)
	if err != nil { // the name is not UTF-8
		return nil
	}
	seen := map[string]bool{}
	for _, m := range pattern.FindAllStringSubmatch(strings.Join(strings.Fields(string(s)), ""), -1) {
		if isCall := m[2] != ""; !isCall && !seen[m[1]] {
			seen[m[1]] = true
			fields = append(fields, m[1])
		}
	}
	return fields
}

// disowns reports whether a pointer may have been loaded through a cast, and so from another field than its name says.
func (s Statement) disowns(pointer string) bool {
	hasCast := pointerCast().MatchString(string(s))
	for _, m := range selection().FindAllStringSubmatchIndex(pointer, -1) {
		holder, field := pointer[:m[0]], pointer[m[2]:m[3]]
		mayBeCast := hasCast && len(s.fieldsAfterCast(holder)) > 0 || s.passesToMacro(holder)
		if mayBeCast && !s.selects(holder, field) {
			return true
		}
	}
	return false
}

// passesToMacro reports whether a pointer is a whole argument of a macro, which may hide a cast.
func (s Statement) passesToMacro(pointer string) bool {
	for _, m := range macroCall().FindAllStringSubmatch(string(s), -1) {
		for argument := range strings.SplitSeq(m[1], ",") {
			if strings.TrimSpace(argument) == pointer {
				return true
			}
		}
	}
	return false
}
