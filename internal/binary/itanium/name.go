package itanium

import (
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// functionName is what a name says of the function's type.
type functionName struct {
	// A template's type begins with its return type, unless it is a constructor or destructor.
	isTemplate, returnsNothing bool
	qualifiers                 string
}

func (d *Demangler) encoding() span {
	outer := d.params
	d.depth++
	defer func() { d.params, d.depth = outer, d.depth-1 }()
	d.params = span{}
	var f functionName
	name := d.name(&f)
	if d.peek(0) == 0 || d.peek(0) == 'E' {
		return name.left
	}
	var result node
	if f.isTemplate && !f.returnsNothing {
		result = d.typ()
	}
	first := d.parameters()
	if d.take('Q') {
		f.qualifiers += " requires " + d.constraint()
	}
	start := d.mark()
	d.copy(result.left)
	if result.left.start != result.left.end && result.right.start == result.right.end {
		d.write(" ")
	}
	d.copy(name.left)
	d.writeParameters(first)
	d.copy(result.right)
	d.write(f.qualifiers)
	return d.since(start)
}

// parameters pushes types up to their end, and returns where they begin on the stack.
func (d *Demangler) parameters() int {
	first := len(d.stack)
	if d.take('v') {
		return first
	}
	for !d.atEndOfParameters() {
		parameter := d.typ()
		d.stack = append(d.stack, parameter)
	}
	return first
}

func (d *Demangler) atEndOfParameters() bool {
	c := d.peek(0)
	return c == 0 || c == 'E' || c == 'Q' || (c == 'R' || c == 'O') && d.peek(1) == 'E'
}

func (d *Demangler) writeParameters(first int) {
	d.write("(")
	d.writeList(first)
	d.write(")")
	d.stack = d.stack[:first]
}

// name reads a name. f is nil unless it is that of the function being demangled.
func (d *Demangler) name(f *functionName) node {
	d.depth++
	if d.depth > maxDepth {
		return d.fail()
	}
	defer func() { d.depth-- }()
	switch {
	case d.take('N'):
		return d.nestedName(f)
	case d.take('Z'):
		return d.localName(f)
	}
	var scope node
	if strings.HasPrefix(d.symbol[d.at:], "St") {
		d.at += 2
		scope.left = d.literal("std")
	}
	n := d.unqualified(scope, f)
	if d.peek(0) == 'I' {
		d.remember(substitution{node: n})
		n = d.withArguments(n, f)
	}
	return n
}

func (d *Demangler) nestedName(f *functionName) node {
	qualifiers := d.qualifiers() + d.referenceQualifier()
	if f != nil {
		f.qualifiers = qualifiers
	}
	var n node
	for packUses, first := d.packUses, true; d.more(); first = false {
		c := d.peek(0)
		switch {
		case first && c == 'S' && d.peek(1) == 't':
			d.at += 2
			n.left = d.literal("std")
			continue
		case first && c == 'S':
			n = d.substitution()
			continue
		case first && c == 'T':
			n = d.templateParam()
		case !first && c == 'I':
			n = d.withArguments(n, f)
		case first && c == 'D':
			n = d.decltype()
		default:
			n = d.unqualified(n, f)
		}
		d.take('M') // what follows lies in this member's initializer
		// The whole name is for the caller to remember.
		if d.peek(0) != 'E' {
			d.remember(substitution{node: n, source: -min(1, d.packUses-packUses), isPrefix: c != 'T' && c != 'D'})
		}
	}
	if n.right.start != n.right.end {
		return d.fail()
	}
	return n
}

func (d *Demangler) localName(f *functionName) node {
	enclosing := d.encoding()
	if !d.take('E') {
		return d.fail()
	}
	outer := d.params
	d.params = span{}
	entity := d.name(f)
	d.params = outer
	if d.peek(0) == '_' && isDigit(d.peek(1)) {
		d.at += 2 // a discriminator
	}
	start := d.extend(enclosing)
	d.write("::")
	d.copy(entity.left)
	return node{left: d.since(start)}
}

func (d *Demangler) identifier() string {
	length, err := strconv.Atoi(d.digits())
	if err != nil || length == 0 || length > len(d.symbol)-d.at {
		d.fail()
		return ""
	}
	d.at += length
	if name := d.symbol[d.at-length : d.at]; !strings.HasPrefix(name, "_GLOBAL__N") {
		return name
	}
	return "(anonymous namespace)"
}

var templateParameter = lazy.Regexp(`T\d*_`)

// unqualified reads a name, and returns it within a scope, which may be empty.
func (d *Demangler) unqualified(scope node, f *functionName) node {
	isFriend := d.take('F')
	d.take('L') // internal linkage
	lambda := -1
	if d.peek(0) == 'U' && d.peek(1) == 'l' {
		lambda = d.lambdaParameters()
	}
	converted := ""
	if lambda < 0 && d.takeCode("cv") {
		from := d.at
		converted = d.typeText()
		// A template's parameter here refers to arguments that are yet to come.
		if templateParameter().MatchString(d.symbol[from:d.at]) {
			return d.fail()
		}
	}
	start := d.mark()
	if scope.left.start != scope.left.end {
		start = d.extend(scope.left)
		d.write("::")
	}
	if isFriend {
		d.write("friend ")
	}
	var n node
	c, next := d.peek(0), d.peek(1)
	structor := lambda < 0 && converted == "" && (c == 'C' || c == 'D') && isDigit(next) && scope.base.start != scope.base.end
	switch {
	case lambda >= 0:
		d.write("'lambda" + d.digits() + "'")
		d.writeParameters(lambda)
		if !d.take('_') {
			return d.fail()
		}
	case converted != "":
		d.write("operator " + converted)
	case d.takeCode("Ut"):
		d.write("'unnamed" + d.digits() + "'")
		d.expect('_')
	case isDigit(c):
		n.base = d.literal(d.identifier())
	case structor:
		d.at += 2
		if c == 'D' {
			d.write("~")
		}
		d.copy(scope.base)
	default:
		d.write(d.operatorName())
	}
	for d.take('B') {
		d.write("[abi:" + d.identifier() + "]")
		n.base = span{}
	}
	if f != nil {
		f.isTemplate, f.returnsNothing = false, structor || converted != ""
	}
	n.left = d.since(start)
	return n
}

func (d *Demangler) lambdaParameters() (first int) {
	d.at += len("Ul")
	outer := d.inLambda
	d.inLambda = true
	first = d.parameters()
	d.inLambda = outer
	d.expect('E')
	return first
}
