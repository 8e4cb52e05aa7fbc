package dwarf

import (
	"encoding/binary"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/bytesio"
)

// Entry is a debugging information entry, with the attributes that Attr names.
type Entry struct {
	Ref
	Tag Tag

	present uint64
	values  [attrCount]value
}

// Has reports whether the entry has an attribute.
func (e *Entry) Has(a Attr) bool { return e.present&(1<<a) != 0 }

// Uint returns a constant or an offset, or 0 if there is none.
func (e *Entry) Uint(a Attr) uint64 {
	if !e.Has(a) {
		return 0
	}
	return e.values[a].number
}

// String returns a string, or nil if there is none.
func (e *Entry) String(a Attr) []byte {
	if !e.Has(a) {
		return nil
	}
	return e.Unit.str(e.values[a])
}

// Address returns one, directly or from the table of addresses.
func (e *Entry) Address(a Attr) (addr.ELF, bool) {
	if !e.Has(a) {
		return 0, false
	}
	switch v := e.values[a]; v.form {
	case formAddr:
		return addr.ELF(v.number), true
	case formAddrx, formAddrx1, formAddrx2, formAddrx3, formAddrx4, formGNUAddrIndex:
		return e.Unit.IndexedAddress(v.number)
	}
	return 0, false
}

// Origin returns the entry that this one is an instance or the definition of.
// It may lie in another unit, or in the dwz file.
func (e *Entry) Origin() (Ref, bool) {
	a := AttrAbstractOrigin
	if !e.Has(a) {
		a = AttrSpecification
	}
	return e.Reference(a)
}

// Reference returns the entry that an attribute points to.
func (e *Entry) Reference(a Attr) (Ref, bool) {
	if !e.Has(a) {
		return Ref{}, false
	}
	switch v := e.values[a]; v.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return Ref{e.Unit, e.Unit.Offset + InfoOffset(v.number)}, true
	case formRefAddr:
		return e.Unit.data.ref(InfoOffset(v.number))
	case formGNURefAlt, formRefSup4, formRefSup8:
		return e.Unit.data.alt.ref(InfoOffset(v.number))
	case formRefSig8:
		ref, found := e.Unit.data.types[typeSignature(v.number)]
		return ref, found
	}
	return Ref{}, false
}

// DW_OP_* that give a global's address.
const (
	opAddr         = 0x03
	opAddrx        = 0xa1
	opGNUAddrIndex = 0xfb
)

// StaticAddress returns where a variable lies, if that is one fixed address.
func (e *Entry) StaticAddress() (a addr.ELF, ok bool) {
	expression, isBlock := e.Block(AttrLocation)
	if !isBlock {
		return 0, false
	}
	r := bytesio.At(expression, 0)
	switch r.U8() {
	case opAddr:
		a, ok = addr.ELF(r.Uint(e.Unit.addressSize)), true
	case opAddrx, opGNUAddrIndex:
		a, ok = e.Unit.IndexedAddress(r.ULEB())
	}
	return a, ok && r.Len() == 0 && !r.Failed
}

// Read decodes the entry at offset into e.
func (u *Unit) Read(offset InfoOffset, e *Entry) bool {
	u.open()
	r := bytesio.At(u.data.info[:u.end], uint64(offset))
	code := r.ULEB()
	if offset < u.root || code == 0 {
		return false
	}
	a := u.abbrev(code)
	if a == nil {
		return false
	}
	e.Unit, e.Offset = u, offset
	return e.decode(a, &r)
}

// Root returns where the unit's first entry is.
func (u *Unit) Root() Ref { return Ref{u, u.root} }

// Below returns a Cursor on an entry, whose Depth is 0. Its descendants come next, up to another entry of that depth.
func (r Ref) Below() Cursor {
	r.Unit.open()
	c := r.Unit.cursorAt(r.Offset)
	c.Next()
	return c
}

// Cursor visits a unit's entries in order.
type Cursor struct {
	Offset InfoOffset
	Tag    Tag
	// Depth is 0 for the unit's root entry.
	Depth int

	unit    *Unit
	r       bytesio.Reader
	current *abbrev
	// unread says that r is still before the current entry's attributes.
	unread bool
}

func (u *Unit) cursorAt(offset InfoOffset) Cursor {
	return Cursor{unit: u, r: bytesio.At(u.data.info[:u.end], uint64(offset))}
}

// Next moves to the next entry. It stops at damage.
func (c *Cursor) Next() bool {
	r := &c.r
	if a := c.current; a != nil {
		if c.unread {
			r.Skip(uint64(c.unit.skipSteps(a, r.Data, r.Pos)-r.Pos) + uint64(a.tail))
		}
		if a.hasChildren {
			c.Depth++
		}
	}
	for c.current = nil; r.Pos < len(r.Data); c.Depth-- {
		c.Offset = InfoOffset(r.Pos)
		code := r.ULEB()
		if code == 0 {
			continue
		}
		if t := c.unit.abbrevs; t != nil && code <= uint64(len(t.dense)) {
			c.current = &t.dense[code-1]
		} else if c.current = c.unit.abbrev(code); c.current == nil {
			r.Fail()
			return false
		}
		c.Tag, c.unread = c.current.tag, true
		return true
	}
	return false
}

// Has reports, without decoding it, whether the current entry has an attribute.
func (c *Cursor) Has(a Attr) bool { return c.current.kept&(1<<a) != 0 }

// Read decodes the current entry into e. It may be called once for an entry.
func (c *Cursor) Read(e *Entry) bool {
	e.Unit, e.Offset = c.unit, c.Offset
	c.unread = false
	return e.decode(c.current, &c.r)
}

// decode reads the attributes, given the entry's unit.
func (e *Entry) decode(a *abbrev, r *bytesio.Reader) bool {
	e.Tag = a.tag
	e.present = a.kept
	for i := range a.specs {
		spec := &a.specs[i]
		v := &e.values[spec.attr]
		switch {
		case spec.size > 0 && spec.size <= 8 && r.Len() >= 8:
			// One load and a mask serve every size, with no branch on it.
			*v = value{form: spec.form, number: binary.LittleEndian.Uint64(r.Data[r.Pos:]) & (^uint64(0) >> (64 - 8*uint(spec.size)))}
			r.Pos += int(spec.size)
		case spec.form == formFlagPresent:
			*v = value{form: spec.form, number: 1}
		case spec.form == formImplicitConst:
			*v = value{form: spec.form, number: uint64(spec.constant)}
		default:
			*v = e.Unit.read(r, spec.form)
		}
	}
	return !r.Failed
}
