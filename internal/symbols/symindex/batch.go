package symindex

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
)

// BatchSize is how many addresses LookupAll should be given: enough to keep the processor's cache misses under way, and
// so few that what they read stays in its cache.
const BatchSize = 128

// Site is a Frame for those who print many. It refers to its strings, so that what is made of each can be kept.
type Site struct {
	LinkageName, Name, File, DeclFile StringRef
	Line, DeclLine                    uint32
	Column, Discriminator             uint16
}

// Answer is the same for a Code.
type Answer struct {
	Sites                  []Site
	SymbolName, SymbolFile StringRef
	SymbolStart            addr.ELF
}

// Batch is memory that LookupAll reuses. The zero value is ready.
type Batch struct {
	searches  []search
	scopes    []scopeRef
	functions []functionRef
	sites     []Site
	answers   []Answer
	// touched is the sum of values that are read only to bring them into the cache.
	touched uint32
}

// search is what is known so far of one address.
type search struct {
	low, high place
	found     place
	inBlock   bool
	at        position
	scope     scopeRef
}

// LookupAll returns an answer for each address, valid until the batch is used again.
//
// Each cache miss of one lookup waits for the one before. Here each step is taken for all addresses before the next,
// in loops without branches to mispredict, so that their misses overlap.
func (x *Index) LookupAll(addresses []addr.ELF, b *Batch) []Answer {
	b.searches = append(b.searches[:0], make([]search, len(addresses))...)
	for i, a := range addresses {
		b.searches[i].low, b.searches[i].high = x.bounds(a)
	}
	x.touchBuckets(b)
	b.scopes = b.scopes[:0]
	for i, a := range addresses {
		s := &b.searches[i]
		var k *block
		if s.found, k = x.locate(a, s.low, s.high); k != nil {
			s.inBlock = true
			s.at, s.scope = x.innermost(k, s.found)
			b.scopes = append(b.scopes, s.scope)
		}
	}
	x.touchScopes(b)
	b.sites, b.answers = b.sites[:0], b.answers[:0]
	for i, a := range addresses {
		x.addAnswer(b, a, &b.searches[i])
	}
	return b.answers
}

// touchBuckets reads the records with which each search begins.
func (x *Index) touchBuckets(b *Batch) {
	const rowsPerCacheLine = 4
	var sum uint32
	for i := range b.searches {
		low := &b.searches[i].low
		sum += recordAt(x.blocks, low.block).firstRow + recordAt(x.code, low.symbol).enclosing + recordAt(x.code, low.symbol-1).enclosing
	}
	for i := range b.searches {
		low := &b.searches[i].low
		k := recordAt(x.blocks, low.block)
		row := k.firstRow + low.row
		sum += recordAt(x.rows, row).offset + recordAt(x.rows, row+rowsPerCacheLine).offset + recordAt(x.spans, k.firstSpan+low.span).offset
	}
	b.touched += sum
}

// touchScopes reads the batch's scopes, those around them, and then the functions of all.
func (x *Index) touchScopes(b *Batch) {
	b.functions = b.functions[:0]
	for pending := b.scopes; len(pending) > 0; {
		kept := 0
		for _, ref := range pending {
			s := recordOr(x.scopes, ref, &noScope)
			b.functions = append(b.functions, s.function)
			pending[kept] = s.parent
			if s.isInlined(ref) {
				kept++
			}
		}
		pending = pending[:kept]
	}
	var sum uint32
	for _, ref := range b.functions {
		sum += recordAt(x.functions, ref).line
	}
	b.touched += sum
}

// addAnswer sets fields in place. Building a record and then copying it would make the processor wait for its own stores.
func (x *Index) addAnswer(b *Batch, a addr.ELF, s *search) {
	first := len(b.sites)
	f := &noFunction
	for at, ref, more := &s.at, s.scope, s.inBlock; more; {
		scope := recordOr(x.scopes, ref, &noScope)
		f = recordOr(x.functions, scope.function, &noFunction)
		site := extend(&b.sites)
		site.LinkageName, site.Name = f.linkageName, f.name
		site.DeclFile, site.DeclLine = f.file, f.line
		site.File, site.Line = at.file, at.line
		site.Column, site.Discriminator = at.column, at.discriminator
		at, ref, more = &scope.call, scope.parent, scope.isInlined(ref)
	}
	covering := x.symbolAt(x.code[:s.found.symbol], a, f)
	answer := extend(&b.answers)
	answer.Sites = b.sites[first:]
	answer.SymbolName, answer.SymbolFile, answer.SymbolStart = covering.name, covering.file, covering.start
}

// extend appends a zero record, and returns it.
func extend[T any](records *[]T) *T {
	var zero T
	*records = append(*records, zero)
	return &(*records)[len(*records)-1]
}
