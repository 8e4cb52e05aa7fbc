package itanium

import (
	"strconv"
	"strings"
)

// withArguments reads a template's arguments. Those in a function's name are what T_ then refers to.
func (d *Demangler) withArguments(template node, f *functionName) node {
	d.at++
	if f != nil {
		d.params, f.isTemplate = span{}, true
	}
	outer := d.inArguments
	d.inArguments = true
	first := d.arguments(f)
	d.inArguments = outer
	start := d.extend(template.left)
	d.write("<")
	d.writeList(first)
	d.write(">")
	if f != nil {
		d.shareArguments(first)
	}
	d.stack = d.stack[:first]
	return node{left: d.since(start), base: template.base}
}

// arguments pushes them up to an E, and returns where they begin on the stack.
func (d *Demangler) arguments(f *functionName) (first int) {
	d.depth++
	if d.depth > maxDepth {
		d.fail()
	}
	for first = len(d.stack); d.more(); {
		if d.take('Q') {
			d.constraint() // LLVM prints only a function's
			continue
		}
		if d.atDeclaration() {
			if f != nil {
				d.shareArguments(first)
			}
			d.skipDeclaration()
		}
		argument := d.argument()
		d.stack = append(d.stack, argument)
	}
	d.depth--
	return first
}

func (d *Demangler) argument() node {
	switch {
	case d.take('J'):
		elements := d.arguments(nil)
		start := d.mark()
		d.writeList(elements)
		return node{left: d.since(start), shape: pack, parts: d.keep(elements)}
	case d.take('L'):
		return node{left: d.constant()}
	case d.take('X'):
		text := d.expression(assignment)
		d.expect('E')
		return node{left: d.literal(text)}
	}
	return d.typ()
}

// atDeclaration reports whether an argument begins with the declaration of its parameter.
// clang writes one where the argument does not tell overloads apart.
func (d *Demangler) atDeclaration() bool {
	return d.peek(0) == 'T' && strings.IndexByte("yknp", d.peek(1)) >= 0
}

// shareArguments lets T_ refer to the arguments that have been read, which a declaration may do before the list ends.
func (d *Demangler) shareArguments(first int) {
	if len(d.parts) > maxText {
		d.fail()
	}
	fewer := d.params
	d.params = d.keep(first)
	d.stack = append(d.stack, d.parts[d.params.start:d.params.end]...)
	if fewer.start == fewer.end {
		return
	}
	// In the types of the declarations so far, T_ still means the same.
	for i := range d.substitutions {
		if d.substitutions[i].params == fewer {
			d.substitutions[i].params = d.params
		}
	}
}

// skipDeclaration reads one only for its substitutions.
func (d *Demangler) skipDeclaration() {
	d.takeCode("Tp")
	switch {
	case d.takeCode("Tn"):
		d.typ()
	case d.takeCode("Tk"):
		outer := d.inConstraint
		d.inConstraint = true
		d.name(nil)
		d.inConstraint = outer
	case !d.takeCode("Ty"):
		d.fail()
	}
}

var integerSuffixes = map[byte]string{'i': "", 'j': "u", 'l': "l", 'm': "ul", 'x': "ll", 'y': "ull"}

// constant reads an integer, a bool, an enumerator, a null pointer, or the name of a function or variable.
func (d *Demangler) constant() span {
	switch {
	case d.takeCode("_Z"):
		name := d.encoding()
		d.expect('E')
		return name
	case d.takeCode("Dn"):
		d.take('0')
		d.expect('E')
		return d.literal("nullptr")
	}
	code := d.peek(0)
	kind := d.typ()
	start := d.mark()
	suffix, isInteger := integerSuffixes[code]
	if !isInteger && code != 'b' {
		d.write("(")
		d.copy(kind.left)
		d.write(")")
	}
	if d.take('n') {
		d.write("-")
	}
	switch value := d.digits(); {
	case value == "" || !d.take('E') || strings.IndexByte("defgA", code) >= 0:
		d.fail()
	case code == 'b':
		d.write(strconv.FormatBool(value != "0"))
	default:
		d.write(value)
		d.write(suffix)
	}
	return d.since(start)
}
