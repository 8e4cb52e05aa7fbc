package dwarf

import (
	"errors"
	"fmt"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/bytesio"
)

var errMalformed = errors.New("malformed")

// encoding is what the size of a form depends on.
type encoding struct {
	version                 int
	offsetSize, addressSize int
}

// Unit is a compile, partial, skeleton or split unit.
type Unit struct {
	// Offset is where its header is.
	Offset InfoOffset

	encoding
	data         *Data
	kind         uint8
	root, end    InfoOffset
	abbrevOffset uint64

	// From the root entry, once open has run.
	opened                                 bool
	name, compDir, dwoName                 []byte
	language                               Language
	base                                   addr.ELF
	discarded                              bool
	stmtList                               uint64
	hasLines                               bool
	strOffsetsBase, addrBase, rnglistsBase uint64
	rangesBase, loclistsBase               uint64
	splitID                                SplitID
	// skeleton is set in a split unit, which takes addresses and lines from it.
	skeleton *Unit

	// Made when needed, and dropped by Release.
	abbrevs *abbrevTable
	lines   *lineHeader
	outline *outline
}

func (d *Data) readUnit(r *bytesio.Reader) (*Unit, error) {
	u := &Unit{data: d, Offset: InfoOffset(r.Pos), kind: unitCompile}
	var length uint64
	length, u.offsetSize = r.InitialLength()
	// A unit that is cut short keeps the entries that it has.
	header := r.Limit(min(length, uint64(r.Len())))
	u.version = int(header.U16())
	if u.version >= 5 {
		u.kind = header.U8()
		u.addressSize = int(header.U8())
		u.abbrevOffset = header.Uint(u.offsetSize)
	} else {
		u.abbrevOffset = header.Uint(u.offsetSize)
		u.addressSize = int(header.U8())
	}
	switch u.kind {
	case unitSkeleton, unitSplitCompile:
		u.splitID = SplitID(header.U64())
	case unitType, unitSplitType:
		signature := typeSignature(header.U64())
		d.types[signature] = Ref{u, u.Offset + InfoOffset(header.Uint(u.offsetSize))}
	}
	u.root, u.end = InfoOffset(header.Pos), InfoOffset(r.Pos)
	switch {
	case header.Failed:
		return nil, errMalformed
	case u.version < 2 || u.version > 5:
		return nil, fmt.Errorf("unknown DWARF version %d", u.version)
	case u.addressSize != 8 && u.addressSize != 4:
		return nil, fmt.Errorf("addresses of %d bytes", u.addressSize)
	}
	return u, nil
}

// Language is a DW_LANG_* value.
type Language uint16

// The languages whose source reaches through a pointer with a dot.
const (
	LanguageGo   Language = 0x16
	LanguageRust Language = 0x1c
)

// Language returns that of the unit's source.
func (u *Unit) Language() Language {
	u.open()
	return u.language
}

// Version returns the unit's DWARF version.
func (u *Unit) Version() int { return u.version }

// HoldsTypes reports whether this is a type unit, which has no code.
func (u *Unit) HoldsTypes() bool { return u.kind == unitType || u.kind == unitSplitType }

// open reads the root entry, on which the meaning of the others depends.
func (u *Unit) open() {
	if u.opened {
		return
	}
	u.opened = true
	var root Entry
	if !u.Read(u.root, &root) {
		return
	}
	if u.skeleton == nil {
		u.strOffsetsBase = root.Uint(attrStrOffsetsBase)
		u.rnglistsBase = root.Uint(attrRnglistsBase)
		u.loclistsBase = root.Uint(attrLoclistsBase)
		u.addrBase = root.Uint(attrAddrBase)
		u.rangesBase = root.Uint(attrRangesBase)
		u.base, _ = root.Address(AttrLowPC)
		u.discarded = u.base == 0 && root.Has(AttrHighPC) && root.Uint(AttrHighPC) != 0
		u.stmtList = root.Uint(attrStmtList)
		u.hasLines = root.Has(attrStmtList)
	}
	u.name = root.String(AttrName)
	u.compDir = root.String(attrCompDir)
	u.dwoName = root.String(attrDwoName)
	u.language = Language(root.Uint(attrLanguage))
	if root.Has(attrDwoID) {
		u.splitID = SplitID(root.Uint(attrDwoID))
	}
}

// Discarded reports whether the linker dropped all the unit's code, and left it at address 0.
func (u *Unit) Discarded() bool {
	u.open()
	return u.discarded
}

// Release frees what was parsed for the unit. It is parsed again if it is needed.
func (u *Unit) Release() {
	if u.outline != nil && cap(u.outline.nodes) > cap(u.data.spareNodes) {
		u.data.spareNodes = u.outline.nodes[:0]
	}
	u.abbrevs, u.lines, u.outline = nil, nil, nil
}

// linked returns the unit that the linker saw: u, or its skeleton.
func (u *Unit) linked() *Unit {
	if u.skeleton != nil {
		return u.skeleton
	}
	return u
}

// str resolves a value of any string form. It is nil if that fails.
func (u *Unit) str(v value) []byte {
	switch v.form {
	case formString:
		return bytesio.CStringAt(u.data.info, v.number)
	case formStrp:
		return bytesio.CStringAt(u.data.str, v.number)
	case formLineStrp:
		return bytesio.CStringAt(u.data.lineStr, v.number)
	case formGNUStrpAlt, formStrpSup:
		if u.data.alt != nil {
			return bytesio.CStringAt(u.data.alt.str, v.number)
		}
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		r := bytesio.At(u.data.strOffsets, u.strOffsetsBase+v.number*uint64(u.offsetSize))
		if offset := r.Uint(u.offsetSize); !r.Failed {
			return bytesio.CStringAt(u.data.str, offset)
		}
	}
	return nil
}
