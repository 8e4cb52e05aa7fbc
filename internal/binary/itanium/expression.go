package itanium

import "strings"

// Few symbols have expressions, so these are composed as plain strings.

// bounded fails on a text that has grown too long.
func (d *Demangler) bounded(text string) string {
	d.composed += len(text)
	if d.composed > maxText {
		d.fail()
		return ""
	}
	return text
}

func (d *Demangler) spell(n node) string {
	return d.bounded(string(d.text[n.left.start:n.left.end]) + string(d.text[n.right.start:n.right.end]))
}

func (d *Demangler) typeText() string { return d.spell(d.typ()) }

// expression reads one, and puts it in brackets if it binds more loosely than its place allows.
func (d *Demangler) expression(loosest precedence) string {
	d.depth++
	defer func() { d.depth-- }()
	if d.depth > maxDepth {
		d.fail()
		return ""
	}
	scope := ""
	if d.takeCode("gs") {
		scope = "::"
	}
	op := operators[d.code()]
	if op.syntax == noOperator {
		return d.bounded(scope + d.primary())
	}
	d.at += 2
	if op.syntax == increment && d.take('_') {
		op.syntax, op.precedence = prefixed, unary
	}
	endsArguments := d.inArguments && (op.text == ">" || op.text == ">>")
	if op.precedence > loosest || endsArguments {
		return d.bounded(d.bracketed(func() string { return scope + d.operation(op) }))
	}
	return d.bounded(scope + d.operation(op))
}

func (d *Demangler) anyExpression() string { return d.expression(comma) }

// bracketed returns what read does, in round brackets. Within them a ">" cannot end a template's arguments.
func (d *Demangler) bracketed(read func() string) string {
	outer := d.inArguments
	d.inArguments = false
	text := read()
	d.inArguments = outer
	return "(" + text + ")"
}

// listUntil reads expressions up to a letter, and joins them with commas.
func (d *Demangler) listUntil(end byte) string {
	var items []string
	for !d.failed && !d.take(end) {
		if item := d.expression(assignment); item != "" { // an empty pack
			items = append(items, item)
		}
	}
	return strings.Join(items, ", ")
}

func (d *Demangler) list() string { return d.listUntil('E') }

// operation reads an operator's operands. Go makes the calls in an expression from left to right.
func (d *Demangler) operation(op operator) string {
	same, tighter := op.precedence, op.precedence-1
	switch op.syntax {
	case prefixed:
		return op.text + d.expression(tighter)
	case increment:
		return d.expression(same) + op.text
	case member:
		return d.expression(same) + op.text + d.expression(tighter)
	case call:
		return d.expression(same) + d.bracketed(d.list)
	case subscript:
		return d.expression(tighter) + "[" + d.anyExpression() + "]"
	case choice:
		return d.expression(tighter) + " ? " + d.anyExpression() + " : " + d.expression(assignment)
	case conversion:
		target := d.bracketed(d.typeText)
		if d.take('_') {
			return target + d.bracketed(d.list)
		}
		return target + d.bracketed(d.anyExpression)
	case namedCast:
		return op.text + "<" + d.typeText() + ">" + d.bracketed(d.anyExpression)
	case ofType:
		return op.text + " " + d.bracketed(d.typeText)
	case ofExpression:
		return op.text + " " + d.bracketed(d.anyExpression)
	case allocation:
		return op.text + d.allocated()
	case deletion:
		return op.text + " " + d.anyExpression()
	}
	switch op.precedence {
	case comma:
		return d.expression(same) + ", " + d.expression(tighter)
	case assignment:
		return d.expression(logicalAnd) + " " + op.text + " " + d.expression(same)
	}
	return d.expression(same) + " " + op.text + " " + d.expression(tighter)
}

// allocated reads what follows "new": the placement, the type and the initializer.
func (d *Demangler) allocated() string {
	placement := d.bracketed(func() string { return d.listUntil('_') })
	text := strings.TrimPrefix(placement, "()") + " " + d.typeText()
	d.takeCode("pi")
	if d.take('E') {
		return text
	}
	return text + d.bracketed(d.list)
}

// primary reads an expression that never needs brackets.
func (d *Demangler) primary() string {
	switch code := d.code(); {
	case d.take('L'):
		return d.spell(node{left: d.constant()})
	case d.peek(0) == 'T':
		return d.spell(d.templateParam())
	case code == "fp", code == "fL" && isDigit(d.peek(2)):
		return d.functionParam()
	case code == "fl", code == "fr", code == "fL", code == "fR":
		return d.bracketed(d.fold)
	case d.takeCode("sp"):
		return d.expandedExpression()
	case d.takeCode("sZ"):
		if d.peek(0) == 'T' {
			return "sizeof..." + d.bracketed(d.expandedExpression)
		}
		return "sizeof... " + d.bracketed(d.functionParam)
	case d.takeCode("sP"):
		return "sizeof... " + d.bracketed(d.argumentText)
	case d.takeCode("il"):
		return "{" + d.list() + "}"
	case d.takeCode("tl"):
		return d.typeText() + "{" + d.list() + "}"
	case d.takeCode("tw"):
		return "throw " + d.anyExpression()
	case d.takeCode("tr"):
		return "throw"
	case d.takeCode("sr"):
		return d.unresolvedScope() + "::" + d.unresolvedBase()
	case d.take('u'): // a compiler's built-in, such as __is_same
		return d.identifier() + d.bracketed(d.argumentText)
	}
	return d.unresolvedBase()
}

func (d *Demangler) argumentText() string { return d.spell(node{left: d.listed(d.arguments(nil))}) }

func (d *Demangler) expandedExpression() string {
	return d.spell(d.packExpansion(func() node { return node{left: d.literal(d.anyExpression())} }))
}

// functionParam's text is all that the symbol says of it: its number.
func (d *Demangler) functionParam() string {
	d.expect('f')
	if d.take('L') {
		d.digits() // how many functions further out
	}
	d.expect('p')
	if d.take('T') {
		return "this"
	}
	d.qualifiers()
	number := d.digits()
	d.expect('_')
	return "fp" + number
}

// fold reads an operator that is applied to all of a pack, from the left or the right. A capital means an initial value.
func (d *Demangler) fold() string {
	kind := d.peek(1)
	d.at += 2
	op := operators[d.code()]
	if op.syntax != infixed {
		d.fail()
		return ""
	}
	d.at += 2
	sign := " " + op.text + " "
	switch kind {
	case 'l':
		return "..." + sign + d.bracketed(d.expandedExpression)
	case 'r':
		return d.bracketed(d.expandedExpression) + sign + "..."
	case 'L':
		return d.expression(cast) + sign + "..." + sign + d.bracketed(d.expandedExpression)
	}
	return d.bracketed(d.expandedExpression) + sign + "..." + sign + d.expression(cast)
}

// constraint reads a requires clause. It may name the parameters of enclosing templates, which the symbol
// does not list, so all parameters in it are left as they are mangled.
func (d *Demangler) constraint() string {
	outer := d.inConstraint
	d.inConstraint = true
	text := d.anyExpression()
	d.inConstraint = outer
	return text
}
