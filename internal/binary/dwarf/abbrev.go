package dwarf

import (
	"github.com/stackyard/stackyard/internal/binary/bytesio"
)

// maxAttributes is over ten times what any compiler gives one entry. Attributes
// may take no bytes, so without it a byte of input could cost any amount of time.
const maxAttributes = 256

const variableSize = -1

type attrSpec struct {
	attr Attr
	// size is the value's size in bytes, or variableSize.
	size     int8
	form     form
	constant int64
}

// skipStep passes fixed bytes, and then one value of a form whose size varies.
type skipStep struct {
	fixed uint32
	form  form
}

type abbrev struct {
	tag         Tag
	hasChildren bool
	role        role
	// An entry is skipped by its steps, and then tail bytes.
	tail  uint32
	steps []skipStep
	// kept has a bit for each Attr among specs.
	kept  uint64
	specs []attrSpec
}

type abbrevTable struct {
	// dense holds code i+1 at i. Compilers number that way, and sparse has the rest.
	dense  []abbrev
	sparse map[uint64]*abbrev
	// rest is the part that has not been needed yet, so that reading a unit's
	// root entry does not cost its whole table.
	rest  bytesio.Reader
	specs []attrSpec
	steps []skipStep
}

func (u *Unit) abbrev(code uint64) *abbrev {
	if u.abbrevs == nil {
		u.abbrevs = &abbrevTable{rest: bytesio.At(u.data.abbrev, u.abbrevOffset), sparse: map[uint64]*abbrev{}}
	}
	for t := u.abbrevs; ; {
		if code-1 < uint64(len(t.dense)) {
			return &t.dense[code-1]
		}
		if a := t.sparse[code]; a != nil {
			return a
		}
		start := t.rest.Pos
		if !t.parseNext(u.encoding) || !u.data.spend((t.rest.Pos-start)/4) {
			t.rest.Fail()
			return nil
		}
	}
}

func (t *abbrevTable) parseNext(enc encoding) bool {
	r := &t.rest
	code := r.ULEB()
	if code == 0 {
		return false
	}
	a := abbrev{tag: Tag(r.ULEB()), hasChildren: r.U8() != 0}
	firstSpec, firstStep := len(t.specs), len(t.steps)
	for {
		name, f := r.ULEB(), form(r.ULEB())
		if name == 0 && f == 0 {
			break
		}
		spec := attrSpec{attr: attrOf(name), form: f, size: enc.size(f)}
		if f == formImplicitConst {
			spec.constant = r.SLEB()
		}
		a.kept |= 1 << spec.attr
		t.specs = append(t.specs, spec)
		if len(t.specs)-firstSpec > maxAttributes {
			return false
		}
		if spec.size == variableSize {
			t.steps, a.tail = append(t.steps, skipStep{a.tail, f}), 0
		} else {
			a.tail += uint32(spec.size)
		}
	}
	a.specs, a.steps = t.specs[firstSpec:], t.steps[firstStep:]
	a.role = a.findRole()
	if code == uint64(len(t.dense))+1 {
		t.dense = append(t.dense, a)
	} else {
		t.sparse[code] = new(a)
	}
	return !r.Failed
}

func (e encoding) size(f form) int8 {
	switch f {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formRef1, formFlag, formStrx1, formAddrx1:
		return 1
	case formData2, formRef2, formStrx2, formAddrx2:
		return 2
	case formStrx3, formAddrx3:
		return 3
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		return 4
	case formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formData16:
		return 16
	case formAddr:
		return int8(e.addressSize)
	case formRefAddr:
		if e.version == 2 {
			return int8(e.addressSize)
		}
		return int8(e.offsetSize)
	case formStrp, formLineStrp, formSecOffset, formStrpSup, formGNURefAlt, formGNUStrpAlt:
		return int8(e.offsetSize)
	}
	return variableSize
}

// value is an attribute as it is stored. For a string or a block that lies in
// the entry itself, number is its position.
type value struct {
	form   form
	size   uint32
	number uint64
}

func (e encoding) read(r *bytesio.Reader, f form) value {
	if f == formIndirect {
		f = form(r.ULEB())
	}
	var size uint64
	switch f {
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		return value{form: f, number: r.ULEB()}
	case formSdata:
		return value{form: f, number: uint64(r.SLEB())}
	case formString:
		at := r.Pos
		r.CString()
		return value{form: f, number: uint64(at)}
	case formExprloc, formBlock:
		size = r.ULEB()
	case formBlock1:
		size = uint64(r.U8())
	case formBlock2:
		size = uint64(r.U16())
	case formBlock4:
		size = uint64(r.U32())
	default:
		fixed := e.size(f)
		if fixed == variableSize {
			r.Fail() // an unknown form hides where the next value begins
			return value{}
		}
		return value{form: f, number: r.Uint(int(fixed))}
	}
	v := value{form: formBlock, number: uint64(r.Pos), size: uint32(size)}
	r.Skip(size)
	return v
}
