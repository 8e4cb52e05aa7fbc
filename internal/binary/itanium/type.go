package itanium

var (
	builtins = [256]string{
		'v': "void", 'w': "wchar_t", 'b': "bool", 'c': "char", 'a': "signed char", 'h': "unsigned char", 's': "short",
		't': "unsigned short", 'i': "int", 'j': "unsigned int", 'l': "long", 'm': "unsigned long", 'x': "long long",
		'y': "unsigned long long", 'n': "__int128", 'o': "unsigned __int128", 'f': "float", 'd': "double", 'e': "long double",
		'g': "__float128", 'z': "...",
	}
	// Those after a D.
	longBuiltins = [256]string{'n': "std::nullptr_t", 'i': "char32_t", 's': "char16_t", 'u': "char8_t", 'a': "auto", 'c': "decltype(auto)"}
	// Those after an S.
	abbreviations = [256]string{'a': "allocator", 'b': "basic_string", 's': "string", 'i': "istream", 'o': "ostream", 'd': "iostream"}
)

func (d *Demangler) qualifiers() string {
	switch volatile, constant := d.take('V'), d.take('K'); {
	case volatile && constant:
		return " const volatile"
	case volatile:
		return " volatile"
	case constant:
		return " const"
	}
	return ""
}

func (d *Demangler) referenceQualifier() string {
	switch {
	case d.take('R'):
		return " &"
	case d.take('O'):
		return " &&"
	}
	return ""
}

func (d *Demangler) typ() node {
	c, next := d.peek(0), d.peek(1)
	if name := builtins[c]; name != "" {
		d.at++
		return node{left: d.literal(name)}
	}
	if name := longBuiltins[next]; c == 'D' && name != "" {
		d.at += 2
		return node{left: d.literal(name)}
	}
	d.depth++
	if d.depth > maxDepth {
		return d.fail()
	}
	source, packUses := d.at, d.packUses
	n, isNew := d.compoundType(c, next)
	d.depth--
	if d.packUses == packUses {
		source = 0
	}
	if isNew {
		d.remember(substitution{node: n, source: source})
	}
	return n
}

// compoundType's isNew is false for a mere substitution.
func (d *Demangler) compoundType(c, next byte) (n node, isNew bool) {
	switch {
	case c == 'V' || c == 'K' || c == 'F' || c == 'D' && next == 'o':
		qualifiers := d.qualifiers()
		if d.peek(0) == 'F' || d.code() == "Do" {
			return d.functionType(qualifiers), true
		}
		if n = d.typ(); n.shape == lvalueReference || n.shape == rvalueReference {
			n.shape = plain
		}
		start := d.extend(n.left)
		d.write(qualifiers)
		return node{left: d.since(start), right: n.right, shape: n.shape}, true
	case d.take('P'):
		return d.declare(d.typ(), "*"), true
	case d.take('R'):
		return d.reference(d.typ(), lvalueReference), true
	case d.take('O'):
		return d.reference(d.typ(), rvalueReference), true
	case d.take('A'):
		return d.arrayType(), true
	case d.take('M'):
		return d.memberPointer(), true
	case c == 'D' && next == 'p':
		d.at += 2
		return d.packExpansion(d.typ), true
	case c == 'D' && (next == 't' || next == 'T'):
		return d.decltype(), true
	case c == 'T':
		packUses := d.packUses
		n = d.templateParam()
		if d.peek(0) != 'I' {
			return n, true
		}
		d.remember(substitution{node: n, source: -min(1, d.packUses-packUses)})
		return d.withArguments(n, nil), true
	case c == 'S' && next != 't':
		n = d.substitution()
		if d.peek(0) != 'I' {
			return n, false
		}
		return d.withArguments(n, nil), true
	case c == 'N' || c == 'Z' || c == 'S' || isDigit(c):
		return d.name(nil), true
	}
	return d.fail(), false
}

func (d *Demangler) decltype() node {
	if !d.takeCode("Dt") && !d.takeCode("DT") {
		return d.fail()
	}
	text := "decltype" + d.bracketed(d.anyExpression)
	d.expect('E')
	return node{left: d.literal(text)}
}

// declare adds "*", "&" or "&&" to a type.
func (d *Demangler) declare(n node, declarator string) node {
	start := d.extend(n.left)
	if n.shape != function && n.shape != array {
		d.write(declarator)
		return node{left: d.since(start), right: n.right}
	}
	if n.shape == array {
		d.write(" ")
	}
	d.write("(" + declarator)
	return d.closeDeclarator(d.since(start), n)
}

func (d *Demangler) closeDeclarator(left span, n node) node {
	start := d.literal(")").start
	d.copy(n.right)
	return node{left: left, right: d.since(start)}
}

func (d *Demangler) reference(n node, kind shape) node {
	// A reference to a reference collapses, to "&" if either is one.
	if n.shape == lvalueReference || n.shape == rvalueReference {
		kind, n = min(kind, n.shape), d.parts[n.parts.start]
	}
	declarator := "&"
	if kind == rvalueReference {
		declarator = "&&"
	}
	result := d.declare(n, declarator)
	d.stack = append(d.stack, n)
	result.shape, result.parts = kind, d.keep(len(d.stack)-1)
	return result
}

func (d *Demangler) functionType(qualifiers string) node {
	isNoexcept := d.takeCode("Do")
	d.expect('F')
	result := d.typ()
	first := d.parameters()
	qualifiers += d.referenceQualifier()
	if isNoexcept {
		qualifiers += " noexcept"
	}
	if !d.take('E') {
		return d.fail()
	}
	start := d.extend(result.left)
	d.write(" ")
	n := node{left: d.since(start), shape: function}
	d.writeParameters(first)
	d.copy(result.right)
	d.write(qualifiers)
	n.right = d.since(n.left.end)
	return n
}

func (d *Demangler) arrayType() node {
	length := d.digits()
	if length == "" && d.peek(0) != '_' {
		length = d.anyExpression()
	}
	if !d.take('_') {
		return d.fail()
	}
	element := d.typ()
	if element.right.start != element.right.end {
		return d.fail()
	}
	return node{left: element.left, right: d.literal(" [" + length + "]"), shape: array}
}

func (d *Demangler) memberPointer() node {
	class := d.typ()
	member := d.typ()
	start := d.extend(member.left)
	bracketed := member.shape == function || member.shape == array
	if bracketed {
		d.write("(")
	} else {
		d.write(" ")
	}
	d.copy(class.left)
	d.write("::*")
	if bracketed {
		return d.closeDeclarator(d.since(start), member)
	}
	return node{left: d.since(start), right: member.right}
}

func (d *Demangler) substitution() node {
	at := d.at
	d.at++
	if code := d.peek(0); abbreviations[code] != "" {
		d.at++
		start := d.literal("std::").start
		base := d.literal(abbreviations[code])
		if code != 'a' && code != 'b' {
			base = span{} // the constructor of such a typedef has another name
		}
		return node{left: d.since(start), base: base}
	}
	i := d.index(36)
	if i >= len(d.substitutions) || d.substitutions[i].source < 0 {
		return d.fail()
	}
	if surplus := d.substitutions[i].surplus; surplus != 0 && d.replaying == 0 {
		d.renumberings = append(d.renumberings, renumbering{at, d.at, i + surplus})
	}
	if source := d.substitutions[i].source; source > 0 {
		// Its T_ must mean what it did then.
		if d.substitutions[i].params != d.params {
			return d.fail()
		}
		return d.replay(source, d.typ)
	}
	return d.substitutions[i].node
}

// replay parses an earlier type or expression again.
func (d *Demangler) replay(source int, parse func() node) node {
	d.replays++
	if d.failed || d.replays > maxReplays {
		return d.fail()
	}
	resume := d.at
	d.at, d.replaying = source, d.replaying+1
	n := parse()
	d.replaying--
	if !d.failed {
		d.at = resume
	}
	return n
}

func (d *Demangler) templateParam() node {
	start := d.at
	d.at++
	if d.inConstraint && d.take('L') {
		d.index(10) // which enclosing template it belongs to
	}
	params, i := d.parts[d.params.start:d.params.end], d.index(10)
	switch {
	case d.failed:
		return node{}
	case d.inConstraint:
		return node{left: d.literal(d.symbol[start : d.at-1])}
	case d.inLambda && len(params) == 0:
		return node{left: d.literal("auto")}
	case i >= len(params):
		return d.fail()
	}
	if params[i].shape != pack {
		return params[i]
	}
	elements := d.parts[params[i].parts.start:params[i].parts.end]
	d.packUses++
	if !d.expanding || d.size >= 0 && d.size != len(elements) {
		return d.fail()
	}
	if d.size = len(elements); d.size == 0 {
		return node{left: d.literal("none")} // the expansion drops it
	}
	return elements[d.element]
}

// packExpansion lists a type or an expression once for each element of the pack that it mentions.
func (d *Demangler) packExpansion(parse func() node) node {
	outer := d.expansion
	source := d.at
	first := len(d.stack)
	d.expansion = expansion{expanding: true, size: -1}
	n := parse()
	for ; d.element < d.size; n = d.replay(source, parse) {
		d.stack = append(d.stack, n)
		d.element++
		if d.element == d.size {
			break
		}
	}
	// A function's parameter pack has no elements in the symbol.
	if d.size < 0 {
		d.stack = append(d.stack, node{left: d.literal(d.spell(n) + "...")})
	}
	d.expansion = outer
	return node{left: d.listed(first)}
}
