// Package itanium demangles the common C++ symbols, as LLVM spells them.
//
// A complete demangler builds a tree, and takes longer than all else that
// `symbolize` does with a C++ program. This one writes text as it parses, and
// declines whatever would need more: special names, and a few rare types and
// expressions. The grammar is that of the Itanium C++ ABI, section 5.1.
package itanium

import "strings"

const (
	// Substitutions let a short symbol expand without bound.
	maxText    = 1 << 20
	maxDepth   = 256
	maxReplays = 1024
)

// span is a part of the demangler's text.
type span struct{ start, end int32 }

type shape uint8

const (
	plain shape = iota
	function
	array
	lvalueReference
	rvalueReference
	pack
)

// node is a demangled name or type. A declarator goes between left and right,
// as the "*" does in "void (*)(int)".
type node struct {
	left, right span
	// base is the last identifier, which a constructor repeats.
	base  span
	shape shape
	// parts holds a pack's elements, or what a reference refers to.
	parts span
}

// substitution is something that may be referred to again.
type substitution struct {
	node
	// A type that depends on a pack differs for each element, so it is parsed
	// again from source. That is 0 for other types, and -1 for such a prefix.
	source int
	params span
	// isPrefix says that it was first seen as the start of a longer name, as a namespace is.
	isPrefix bool
	// surplus is the Demangler's when this was added.
	surplus int
}

// Demangler reuses its memory between symbols. The zero value is ready.
type Demangler struct {
	symbol string
	at     int
	failed bool
	depth  int

	text          []byte
	parts, stack  []node
	substitutions []substitution
	// params are the template arguments that T_ refers to.
	params span
	// replaying is above 0 while a type is parsed again, which adds no substitutions.
	replaying, replays int
	expansion
	// These say what lies around the text that is being read.
	inArguments, inConstraint, inLambda bool
	// composed counts the bytes of the strings that expressions have made.
	composed int

	// surplus is how many more substitutions the library has counted so far.
	surplus      int
	renumberings []renumbering
}

// expansion is the state of a pack expansion.
type expansion struct {
	expanding     bool
	element, size int
	// packUses counts references to packs.
	packUses int
}

// Demangle returns a symbol's text, which is valid until the next call, or false if it declines.
func (d *Demangler) Demangle(symbol string) ([]byte, bool) {
	if !strings.HasPrefix(symbol, "_Z") {
		return nil, false
	}
	*d = Demangler{symbol: symbol, at: 2, text: d.text[:0], parts: d.parts[:0], stack: d.stack[:0], substitutions: d.substitutions[:0]}
	result := d.encoding()
	return d.text[result.start:result.end], !d.failed && d.at == len(symbol)
}

// fail also ends the input, and with it every loop.
func (d *Demangler) fail() node {
	d.failed, d.at = true, len(d.symbol)
	return node{}
}

func (d *Demangler) peek(ahead int) byte {
	if d.at+ahead < len(d.symbol) {
		return d.symbol[d.at+ahead]
	}
	return 0
}

func (d *Demangler) take(c byte) bool {
	if d.peek(0) != c {
		return false
	}
	d.at++
	return true
}

func (d *Demangler) takeCode(code string) bool {
	if d.code() != code {
		return false
	}
	d.at += len(code)
	return true
}

func (d *Demangler) expect(c byte) {
	if !d.take(c) {
		d.fail()
	}
}

// more reports whether a list that ends with E goes on.
func (d *Demangler) more() bool {
	if d.at >= len(d.symbol) {
		d.fail()
	}
	return !d.failed && !d.take('E')
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (d *Demangler) digits() string {
	start := d.at
	for isDigit(d.peek(0)) {
		d.at++
	}
	return d.symbol[start:d.at]
}

// index reads a number in the given base that ends with "_". None is 0, and "0" is 1.
func (d *Demangler) index(base int) int {
	if d.take('_') {
		return 0
	}
	n := 0
	for !d.take('_') {
		digit := strings.IndexByte("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:base], d.peek(0))
		if digit < 0 || n > maxText {
			d.fail()
			return 0
		}
		n, d.at = n*base+digit, d.at+1
	}
	return n + 1
}

// Text is composed at the end of d.text, from parts that were written before.

func (d *Demangler) mark() int32            { return int32(len(d.text)) }
func (d *Demangler) since(start int32) span { return span{start, d.mark()} }
func (d *Demangler) write(s string)         { d.text = append(d.text, s...) }

func (d *Demangler) copy(s span) {
	if len(d.text) > maxText {
		d.fail()
		return
	}
	d.text = append(d.text, d.text[s.start:s.end]...)
}

// extend begins a text with s, which need not be copied if it was written last.
func (d *Demangler) extend(s span) (start int32) {
	if s.end == d.mark() {
		return s.start
	}
	start = d.mark()
	d.copy(s)
	return start
}

func (d *Demangler) literal(s string) span {
	start := d.mark()
	d.write(s)
	return d.since(start)
}

// writeList writes the nodes on the stack from first on, with commas.
func (d *Demangler) writeList(first int) {
	start := d.mark()
	for _, n := range d.stack[first:] {
		if n.left.start == n.left.end {
			continue // an empty pack
		}
		if d.mark() > start {
			d.write(", ")
		}
		d.copy(n.left)
		d.copy(n.right)
	}
}

// listed writes the nodes on the stack from first on, and takes them off it.
func (d *Demangler) listed(first int) span {
	start := d.mark()
	d.writeList(first)
	d.stack = d.stack[:first]
	return d.since(start)
}

// keep moves the nodes on the stack from first on to where they last.
func (d *Demangler) keep(first int) span {
	start := len(d.parts)
	d.parts = append(d.parts, d.stack[first:]...)
	d.stack = d.stack[:first]
	return span{int32(start), int32(len(d.parts))}
}

func (d *Demangler) remember(s substitution) {
	if d.replaying == 0 {
		s.params, s.surplus = d.params, d.surplus
		d.substitutions = append(d.substitutions, s)
	}
}
