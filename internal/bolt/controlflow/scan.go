package controlflow

import (
	"bytes"
	"slices"
	"sort"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/x86"
)

// mark is what is known of one byte of a function.
type mark uint8

const (
	begins mark = 1 << iota
	undecoded
	// The others say why a block begins there.
	jumpedTo
	entered
	landedOn
)

// draft is a function that is being built.
type draft struct {
	*Function
	extent *extent
	marks  []mark
	// outward holds the addresses beyond it that it jumps to.
	outward      []addr.ELF
	hasIndirects bool
}

func (b *Binary) newDraft(e *extent) *draft {
	d := &draft{extent: e, marks: make([]mark, e.end-e.start)}
	d.Function = &Function{Name: e.name.String(), Start: e.start, Parent: e.start, Span: Offset(e.limit - e.start), Stub: e.stub}
	for _, l := range b.labels[sort.Search(len(b.labels), func(i int) bool { return b.labels[i].at >= e.start }):] {
		if !d.mark(l.at, jumpedTo) {
			break
		} else if l.entry {
			d.mark(l.at, entered)
		}
	}
	return d
}

// mark reports whether the address lies in the function's code.
func (d *draft) mark(a addr.ELF, m mark) bool {
	inside := uint64(a-d.Start) < uint64(len(d.marks))
	if inside {
		d.marks[a-d.Start] |= m
	}
	return inside
}

func (d *draft) isLabel(at Offset) bool { return d.marks[at] >= jumpedTo }

// scan decodes from the start. After data it goes on at the next place that is known to be jumped to.
func (b *Binary) scan(d *draft) {
	const lock = 0xf0
	code := b.file.At(d.Start)[:len(d.marks)]
	d.extent.tables, d.extent.scanned = nil, true
	b.sites = b.sites[:0]
	var inst x86.Inst
	for at := Offset(0); int(at) < len(code); {
		ok, next := inst.Parse(code[at:]), at+1
		for int(next) < len(code) && !d.isLabel(next) && (!ok || next < at+Offset(inst.Len)) {
			next++
		}
		switch {
		case ok && code[at] == lock: // which LLVM takes for an instruction, and which code may jump over
			d.marks[at], next = d.marks[at]|begins, at+1
		case ok && next == at+Offset(inst.Len):
			b.note(d, &inst, at)
		default:
			if len(bytes.TrimLeft(code[at:next], "\x00")) > 0 && !d.Stub {
				b.diagnose(d.Function, d.Start+addr.ELF(at), "bytes in the function do not decode, and may be data")
			}
			d.marks[at] |= undecoded
		}
		at = next
	}
	d.Sites = slices.Clone(b.sites)
}

func (b *Binary) note(d *draft, inst *x86.Inst, at Offset) {
	site := Site{At: at, Next: at + Offset(inst.Len), Kind: inst.Kind()}
	next := d.Start + addr.ELF(site.Next)
	d.marks[at] |= begins
	if site.Kind.IsDirect() {
		site.Target = next + addr.ELF(inst.Imm)
	}
	switch isJump := site.Kind == x86.Jump || site.Kind == x86.ConditionalJump; {
	// A compiler lets a jump to unreachable code point just past the function.
	case site.Kind == x86.NOP, isJump && site.Target == d.extent.end && site.Target < d.extent.limit:
		return
	case site.Kind.IsDirect():
		if !d.mark(site.Target, jumpedTo) && isJump {
			d.outward = append(d.outward, site.Target)
		}
	case site.Kind == x86.IndirectJump:
		d.hasIndirects = true
	}
	if site.Kind != x86.Plain {
		b.sites = append(b.sites, site)
	}
	b.noteReference(d, inst, next)
}

// checkPadding looks at what lies between a function and the next.
func (b *Binary) checkPadding(d *draft) {
	const int3 = 0xcc
	e := d.extent
	var inst x86.Inst
	for rest := b.file.At(e.start)[e.end-e.start : e.limit-e.start]; len(rest) > 0; {
		switch ok := inst.Parse(rest); {
		case rest[0] == 0 || rest[0] == int3:
			rest = rest[1:]
		case ok && inst.Kind() == x86.NOP:
			rest = rest[inst.Len:]
		case ok && inst.Kind() == x86.Jump && inst.Imm >= 0 && inst.Imm <= int64(len(rest)): // over the NOPs of a long gap
			rest = rest[inst.Len:]
		default:
			b.diagnose(d.Function, e.limit-addr.ELF(len(rest)), "the padding after the function holds data")
			return
		}
	}
	if next := b.extentAt(e.limit); next != nil && next.data {
		b.diagnose(d.Function, next.start, "the padding after the function holds data")
	}
}

// landingPads returns none if the function's exception table is not in order.
func (b *Binary) landingPads(d *draft) []addr.ELF {
	frame := d.extent.frame
	if frame.LSDAField == 0 {
		return nil
	}
	section := b.sectionAt(frame.LSDA)
	switch {
	case frame.LSDA == 0:
		b.diagnose(d.Function, frame.LSDAField, "its CIE promises an LSDA, but this field of its FDE is 0")
		return nil
	case section == nil || !strings.Contains(section.Name, ".gcc_except_table"):
		b.diagnose(d.Function, frame.LSDA, "its LSDA lies outside .gcc_except_table, and is not read")
		return nil
	}
	table := b.file.Raw(section)
	pads, ok := frame.LandingPads(table[min(uint64(frame.LSDA-section.Addr), uint64(len(table))):])
	if !ok {
		b.diagnose(d.Function, frame.LSDA, "its LSDA is malformed, and is not read")
		return nil
	}
	slices.Sort(pads)
	return slices.Compact(pads)
}
