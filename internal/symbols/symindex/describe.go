package symindex

import (
	"slices"

	"github.com/stackyard/stackyard/internal/binary/dwarf"
)

const (
	// maxOrigins ends a chain of references that loops. Real ones have up to four links.
	maxOrigins = 16
	// maxNesting does the same for scopes.
	maxNesting = 32
	// maxForeignUnits bounds the other units that stay parsed, which LTO and dwz refer to.
	maxForeignUnits = 2048
)

// describer finds the names and declarations of entries, which DWARF spreads
// over a chain of them.
type describer struct {
	b    *builder
	unit *dwarf.Unit
	// paths caches by file number, and current is its entry for unit.
	paths      map[*dwarf.Unit][]StringRef
	current    []StringRef
	origins    map[dwarf.Ref]functionRef
	qualifiers map[dwarf.Ref]StringRef
	foreign    map[*dwarf.Unit]bool
	buffer     []byte
	link       dwarf.Entry
}

func newDescriber(b *builder) describer {
	return describer{
		b: b, paths: map[*dwarf.Unit][]StringRef{}, origins: map[dwarf.Ref]functionRef{},
		qualifiers: map[dwarf.Ref]StringRef{}, foreign: map[*dwarf.Unit]bool{},
	}
}

func (d *describer) begin(u *dwarf.Unit) { d.unit, d.current = u, d.pathsOf(u) }

func (d *describer) end() {
	d.unit.Release()
	if len(d.foreign) == 0 || len(d.foreign) > maxForeignUnits {
		for u := range d.foreign {
			u.Release()
		}
		clear(d.foreign)
		clear(d.paths)
		clear(d.origins)
		clear(d.qualifiers)
	}
}

func (d *describer) pathsOf(u *dwarf.Unit) []StringRef {
	paths, ok := d.paths[u]
	if !ok {
		paths = make([]StringRef, u.FileCount())
		d.paths[u] = paths
	}
	return paths
}

func (d *describer) path(u *dwarf.Unit, n dwarf.FileNumber) StringRef {
	paths := d.current
	if u != d.unit {
		paths = d.pathsOf(u)
	}
	if int(n) >= len(paths) {
		return 0
	}
	if paths[n] == 0 {
		d.buffer = u.AppendPath(d.buffer[:0], n)
		paths[n] = d.b.names.add(d.buffer)
	}
	return paths[n]
}

// describe returns the function of which e is an instance.
func (d *describer) describe(e *dwarf.Entry) functionRef {
	origin, shared := e.Origin()
	shared = shared && !e.Has(dwarf.AttrName) && !e.Has(dwarf.AttrLinkageName) && !e.Has(dwarf.AttrDeclLine)
	if ref, ok := d.origins[origin]; shared && ok {
		return ref
	}
	f, declaration := d.attributes(e)
	if f.linkageName == 0 && f.name != 0 {
		f.qualifier = d.qualifier(declaration, 0)
	}
	ref := d.b.addFunction(f)
	if shared {
		d.origins[origin] = ref
	}
	return ref
}

// attributes takes each attribute from the first entry of the chain that has
// it. It also returns the last entry, which lies in the declaration's scope.
func (d *describer) attributes(e *dwarf.Entry) (f function, last dwarf.Ref) {
	for range maxOrigins {
		last = e.Ref
		if f.linkageName == 0 {
			f.linkageName = d.b.names.add(e.String(dwarf.AttrLinkageName))
		}
		if f.name == 0 {
			f.name = d.b.names.add(e.String(dwarf.AttrName))
		}
		if f.file == 0 && e.Has(dwarf.AttrDeclFile) {
			f.file = d.path(e.Unit, dwarf.FileNumber(e.Uint(dwarf.AttrDeclFile)))
		}
		if f.line == 0 {
			f.line = uint32(e.Uint(dwarf.AttrDeclLine))
		}
		if e.Uint(dwarf.AttrNoReturn) != 0 {
			f.traits |= noReturn
		}
		if e.Has(dwarf.AttrObjectPointer) {
			f.traits |= isMethod | hasParameters
		}
		origin, ok := e.Origin()
		if !ok || !d.read(origin) {
			break
		}
		e = &d.link
	}
	return f, last
}

func (d *describer) read(ref dwarf.Ref) bool {
	if ref.Unit != d.unit {
		d.foreign[ref.Unit] = true
	}
	return ref.Unit.Read(ref.Offset, &d.link)
}

// qualifier returns the scopes around an entry, as in "ns::Class::".
func (d *describer) qualifier(ref dwarf.Ref, depth int) StringRef {
	parent, ok := ref.Parent()
	if !ok || depth == maxNesting {
		return 0
	}
	if known, ok := d.qualifiers[parent]; ok || !d.read(parent) {
		return known
	}
	tag := d.link.Tag
	f, declaration := d.attributes(&d.link)
	outer := d.qualifier(declaration, depth+1)
	name := d.b.Text(f.name)
	switch {
	case tag == dwarf.TagSubprogram:
		name = slices.Concat(name, []byte("()"))
	case len(name) > 0:
	case tag == dwarf.TagNamespace:
		name = []byte("(anonymous namespace)")
	default:
		name = []byte("{unnamed type}")
	}
	d.qualifiers[parent] = d.b.names.add(slices.Concat(d.b.Text(outer), name, []byte("::")))
	return d.qualifiers[parent]
}
