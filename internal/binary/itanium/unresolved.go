package itanium

import (
	"strconv"
	"strings"
)

// An unresolved name is one that depends on a template's parameters, such as is_integral<T>::value.
//
// In the ABI, and from clang, the scopes of such a name are bare identifiers, which are not substitutions. gcc writes
// them as a type, each part of which is one. LLVM's demangler always counts the first way, and so misreads gcc.
// The library github.com/ianlancetaylor/demangle counts one for each scope with template arguments, which is right for
// neither. It then takes each later substitution for another, and prints wrong types. Renumber makes up for that.

// unresolvedScope reads what comes between "sr" and the last part of the name.
func (d *Demangler) unresolvedScope() string {
	var levels []string
	switch {
	case isDigit(d.peek(0)):
	case d.atNestedType():
		return d.spell(d.nestedScope())
	case d.take('N'):
		levels = append(levels, d.unresolvedType())
	default:
		return d.unresolvedType()
	}
	for d.more() {
		name := d.identifier()
		if d.peek(0) == 'I' {
			d.miscount(1)
		}
		levels = append(levels, d.withAnyArguments(name))
	}
	return strings.Join(levels, "::")
}

// atNestedType reports whether a scope is written as a type. The ABI's own form cannot begin with a namespace.
func (d *Demangler) atNestedType() bool {
	if d.peek(0) != 'N' {
		return false
	}
	if isDigit(d.peek(1)) || d.peek(1) == 'S' && d.peek(2) == 't' {
		return true
	}
	ahead := Demangler{symbol: d.symbol, at: d.at + 1}
	if !ahead.take('S') {
		return false
	}
	i := ahead.index(36)
	return !ahead.failed && i < len(d.substitutions) && d.substitutions[i].isPrefix
}

// nestedScope reads such a type. The library reads its first part as a type too, and so miscounts only the others.
func (d *Demangler) nestedScope() node {
	d.expect('N')
	packUses := d.packUses
	n := d.typ()
	remember := func() { d.remember(substitution{node: n, source: -min(1, d.packUses-packUses), isPrefix: true}) }
	for d.more() {
		n = d.unqualified(n, nil)
		remember()
		if d.peek(0) == 'I' {
			n = d.withArguments(n, nil)
			remember()
		}
		d.miscount(-1)
	}
	return n
}

// miscount notes that the library has counted so many more substitutions than there are.
func (d *Demangler) miscount(n int) {
	if d.replaying == 0 {
		d.surplus += n
	}
}

// unresolvedType reads a template parameter, a decltype, a type in std, or a substitution.
func (d *Demangler) unresolvedType() string {
	if c := d.peek(0); c != 'T' && c != 'D' && c != 'S' {
		d.fail()
	}
	return d.typeText()
}

// unresolvedBase reads the last part of a name.
func (d *Demangler) unresolvedBase() string {
	if isDigit(d.peek(0)) {
		return d.withAnyArguments(d.identifier())
	}
	if !d.takeCode("dn") {
		d.takeCode("on") // gcc leaves it out
		return d.withAnyArguments(d.operatorName())
	}
	if isDigit(d.peek(0)) {
		return "~" + d.withAnyArguments(d.identifier())
	}
	return "~" + d.unresolvedType()
}

func (d *Demangler) withAnyArguments(name string) string {
	if d.peek(0) != 'I' {
		return name
	}
	return d.spell(d.withArguments(node{left: d.literal(name)}, nil))
}

// renumbering is a reference to a substitution, where it lies in the symbol, and the library's index for it.
type renumbering struct{ start, end, index int }

// Renumber returns a symbol with its substitutions numbered as the library counts them.
// A symbol that Demangle declines is returned as it is.
func Renumber(symbol string) string {
	if !strings.Contains(symbol, "sr") {
		return symbol
	}
	var d Demangler
	name, _, _ := strings.Cut(symbol, ".")
	if _, ok := d.Demangle(name); !ok {
		return symbol
	}
	var text strings.Builder
	copied := 0
	for _, r := range d.renumberings {
		text.WriteString(symbol[copied:r.start])
		text.WriteString(reference(r.index))
		copied = r.end
	}
	return text.String() + symbol[copied:]
}

func reference(index int) string {
	if index == 0 {
		return "S_"
	}
	return "S" + strings.ToUpper(strconv.FormatInt(int64(index-1), 36)) + "_"
}
