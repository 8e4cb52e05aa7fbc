package symindex

import (
	"bytes"
	"sort"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/pkg/events"
)

// Frame is a function and a place in it. Its slices point into the index.
type Frame struct {
	// LinkageName is empty in C, and for what gcc gives internal linkage.
	LinkageName []byte
	Name        []byte
	// Qualifier, such as "ns::Class::", is set only where LinkageName is empty.
	Qualifier             []byte
	File                  []byte
	Line                  uint32
	Column, Discriminator uint16
	DeclFile              []byte
	DeclLine              uint32
	NoReturn              bool
	// Method says that the first of its parameters is `this`.
	HasParameters, Method bool
	// scope tells apart two calls of one function that are inlined.
	scope scopeRef
}

// Symbol is an entry of the symbol table.
type Symbol struct {
	Name  []byte
	Start addr.ELF
	Size  uint64
	// File is the base name of a local symbol's source file.
	File []byte
}

// Code is what is known of an instruction.
type Code struct {
	// Frames holds the inlined calls, innermost first, and then the function.
	// It is empty where there is no debug information.
	Frames []Frame
	// Symbol covers the address, or has no Name.
	Symbol Symbol
}

// SharedFrames returns how many of the outermost frames of two instructions are the very same calls.
func (c *Code) SharedFrames(other *Code) (n int) {
	for n < min(len(c.Frames), len(other.Frames)) && c.Frames[len(c.Frames)-1-n].scope == other.Frames[len(other.Frames)-1-n].scope {
		n++
	}
	return n
}

// Global is a variable.
type Global struct {
	Symbol
	// These come from debug information, and may be empty.
	SourceName, DeclFile []byte
	DeclLine             uint32
}

// Level says what the index was built from.
func (x *Index) Level() events.SymbolLevel { return x.level }

// Diagnostics lists the damage that its build met.
func (x *Index) Diagnostics() []string {
	return strings.FieldsFunc(string(x.Text(x.diagnostics)), func(r rune) bool { return r == '\n' })
}

// StringCount returns how many strings the index has.
func (x *Index) StringCount() int { return len(x.stringEnds) }

// Text returns a string, which points into the index.
func (x *Index) Text(ref StringRef) []byte {
	start, end := recordAt(x.stringEnds, ref-1), recordAt(x.stringEnds, ref)
	if ref == 0 || start >= end || int(end) > len(x.strings) {
		return nil
	}
	return x.strings[start:end:end]
}

// recordAt returns the zero record for a reference that leads nowhere.
func recordAt[T any, I ~uint32 | ~uint64](records []T, i I) (record T) {
	if uint64(i) < uint64(len(records)) {
		record = records[i]
	}
	return record
}

// These stand for records that are not there, and are never written.
var (
	noScope    scope
	noFunction function
	noSymbol   symbol
)

// recordOr is recordAt without the copy.
func recordOr[T any, I ~uint32](records []T, i I, missing *T) *T {
	if uint64(i) < uint64(len(records)) {
		return &records[i]
	}
	return missing
}

func part[T any](records []T, first, count uint32) []T {
	if uint64(first)+uint64(count) > uint64(len(records)) {
		return nil
	}
	return records[first:][:count]
}

// Lookup fills in c for the instruction at a, reusing its memory.
func (x *Index) Lookup(a addr.ELF, c *Code) {
	p, b := x.find(a)
	outermost := &noFunction
	c.Frames = c.Frames[:0]
	if b != nil {
		c.Frames = x.appendFrames(c.Frames, b, p)
		outermost = recordOr(x.functions, recordAt(x.scopes, c.Frames[len(c.Frames)-1].scope).function, &noFunction)
	}
	c.Symbol = x.spell(x.symbolAt(x.code[:p.symbol], a, outermost))
}

// innermost returns the line and the scope at a place in a block.
func (x *Index) innermost(b *block, p place) (at position, ref scopeRef) {
	if p.row > 0 {
		at = x.rows[b.firstRow+p.row-1].position
	}
	if p.span > 0 {
		ref = x.spans[b.firstSpan+p.span-1].scope
	}
	return at, ref
}

func (x *Index) appendFrames(frames []Frame, b *block, p place) []Frame {
	at, ref := x.innermost(b, p)
	for {
		s := recordAt(x.scopes, ref)
		f := recordAt(x.functions, s.function)
		frames = append(frames, Frame{
			LinkageName: x.Text(f.linkageName), Name: x.Text(f.name), Qualifier: x.Text(f.qualifier),
			File: x.Text(at.file), Line: at.line, Column: at.column, Discriminator: at.discriminator,
			DeclFile: x.Text(f.file), DeclLine: f.line, scope: ref,
			NoReturn: f.traits&noReturn != 0, HasParameters: f.traits&hasParameters != 0, Method: f.traits&isMethod != 0,
		})
		if !s.isInlined(ref) {
			return frames
		}
		at, ref = s.call, s.parent
	}
}

// InlinedMethod returns the last method that is inlined on the line of an instruction's innermost frame, even if it has no code.
func (x *Index) InlinedMethod(c *Code) (method Frame, found bool) {
	if len(c.Frames) == 0 {
		return method, false
	}
	caller := &c.Frames[0]
	// The calls within a scope follow it in the table.
	for _, s := range x.scopes[min(len(x.scopes), int(caller.scope)+1):] {
		if s.parent < caller.scope || s.parent == 0 {
			break
		}
		if f := recordAt(x.functions, s.function); s.parent == caller.scope && s.call.line == caller.Line && f.traits&isMethod != 0 {
			method = Frame{LinkageName: x.Text(f.linkageName), Name: x.Text(f.name), Qualifier: x.Text(f.qualifier)}
			found = true
		}
	}
	return method, found
}

// symbolAt returns the innermost symbol that covers a, given those that start by
// then. Of several at one address it takes the one that names f: identical code folding gives
// unrelated functions one address, and the lines are those of just one.
func (x *Index) symbolAt(symbols []symbol, a addr.ELF, f *function) *symbol {
	n := len(symbols)
	for n > 0 && !symbols[n-1].covers(a) {
		n = min(int(symbols[n-1].enclosing), n-1)
	}
	if n == 0 {
		return &noSymbol
	}
	best, bestMatch := &symbols[n-1], 0
	if n > 1 && symbols[n-2].start == best.start {
		for i := n - 1; i >= 0 && symbols[i].start == best.start && symbols[i].covers(a) && bestMatch < 3; i-- {
			if rating := match(x.Text(symbols[i].name), x.Text(f.name), x.Text(f.linkageName)); rating > bestMatch {
				best, bestMatch = &symbols[i], rating
			}
		}
	}
	return best
}

func (x *Index) spell(s *symbol) Symbol {
	return Symbol{Name: x.Text(s.name), Start: s.start, Size: s.size, File: x.Text(s.file)}
}

func (s *symbol) covers(a addr.ELF) bool { return uint64(a-s.start) < max(s.size, 1) }

// match rates how well a symbol names a function.
func match(symbol, name, linkageName []byte) int {
	symbol, _, _ = bytes.Cut(symbol, []byte(".")) // .cold, .constprop.0
	plain, _, _ := bytes.Cut(name, []byte("<"))
	switch {
	case len(plain) == 0 && len(linkageName) == 0:
		return 0
	case bytes.Equal(symbol, name):
		return 3
	case bytes.Equal(symbol, linkageName):
		return 2
	case len(linkageName) == 0 && bytes.Contains(symbol, append(strconv.AppendInt(nil, int64(len(plain)), 10), plain...)):
		return 1
	}
	return 0
}

// Global returns the variable that holds a.
func (x *Index) Global(a addr.ELF) (Global, bool) {
	earlier := sort.Search(len(x.objects), func(i int) bool { return x.objects[i].start > a })
	g := Global{Symbol: x.spell(x.symbolAt(x.objects[:earlier], a, &noFunction))}
	if len(g.Name) == 0 {
		return g, false
	}
	i := sort.Search(len(x.variables), func(i int) bool { return x.variables[i].start >= g.Start })
	if i < len(x.variables) && x.variables[i].start == g.Start {
		v := &x.variables[i]
		g.SourceName = x.Text(v.name)
		g.DeclFile = x.Text(v.file)
		g.DeclLine = v.line
	}
	return g, true
}

// Find returns the addresses of the functions and variables with a symbol name.
func (x *Index) Find(name string) []addr.ELF {
	var found []addr.ELF
	for _, symbols := range [][]symbol{x.code, x.objects} {
		for i := range symbols {
			if string(x.Text(symbols[i].name)) == name {
				found = append(found, symbols[i].start)
			}
		}
	}
	return found
}
