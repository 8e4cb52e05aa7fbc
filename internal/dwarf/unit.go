package dwarf

import (
	"errors"
	"fmt"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/bytesio"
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
	language                               uint64
	base                                   addr.ELF
	discarded                              bool
	stmtList                               uint64
	hasLines                               bool
	strOffsetsBase, addrBase, rnglistsBase uint64
	rangesBase                             uint64
	splitID                                SplitID
	// skeleton is set in a split unit, which takes addresses and lines from it.
	skeleton *Unit

	// Made when needed, and dropped by Release.
	abbrevs *abbrevTable
	lines   *lineHeader
	scopes  []scope
}

func (d *Data) readUnit(r *bytesio.Reader) (*Unit, error) {
	u := &Unit{data: d, Offset: InfoOffset(r.Pos), kind: unitCompile}
	var length uint64
	length, u.offsetSize = r.InitialLength()
	// A unit that is cut short keeps the entries that it has.
	header := r.Limit(min(length, uint64(r.Len())))
	u.version = int(header.U16())
	if u.version >= 5 {
		u.kind, u.addressSize, u.abbrevOffset = header.U8(), int(header.U8()), header.Uint(u.offsetSize)
	} else {
		u.abbrevOffset, u.addressSize = header.Uint(u.offsetSize), int(header.U8())
	}
	switch u.kind {
	case unitSkeleton, unitSplitCompile:
		u.splitID = SplitID(header.U64())
	case unitType, unitSplitType:
		header.Skip(uint64(8 + u.offsetSize))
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
		u.strOffsetsBase, u.rnglistsBase = root.Uint(attrStrOffsetsBase), root.Uint(attrRnglistsBase)
		u.addrBase, u.rangesBase = root.Uint(attrAddrBase), root.Uint(attrRangesBase)
		u.base, _ = root.address(AttrLowPC)
		u.discarded = u.base == 0 && root.Has(AttrHighPC) && root.Uint(AttrHighPC) != 0
		u.stmtList, u.hasLines = root.Uint(attrStmtList), root.Has(attrStmtList)
	}
	u.name, u.compDir, u.dwoName = root.String(AttrName), root.String(attrCompDir), root.String(attrDwoName)
	u.language = root.Uint(attrLanguage)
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
func (u *Unit) Release() { u.abbrevs, u.lines, u.scopes = nil, nil, nil }

// linked returns the unit that the linker saw: u, or its skeleton.
func (u *Unit) linked() *Unit {
	if u.skeleton != nil {
		return u.skeleton
	}
	return u
}

func (u *Unit) indexedAddress(index uint64) (addr.ELF, bool) {
	u = u.linked()
	r := bytesio.At(u.data.addr, u.addrBase+index*uint64(u.addressSize))
	return addr.ELF(r.Uint(u.addressSize)), !r.Failed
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
