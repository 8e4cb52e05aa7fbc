package symbolize

import (
	"fmt"
	"strconv"

	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

// Printing is most of a warm run's time, so it appends to one buffer by hand.

func (t *Tool) put(s string)  { t.out = append(t.out, s...) }
func (t *Tool) text(s []byte) { t.out = append(t.out, s...) }
func (t *Tool) hex(n uint64)  { t.out = strconv.AppendUint(append(t.out, "0x"...), n, 16) }

// number writes in place those of up to four digits, as nearly all lines and columns are.
func (t *Tool) number(n uint32) {
	digit := func(unit uint32) byte { return '0' + byte(n/unit%10) }
	switch {
	case n < 10:
		t.out = append(t.out, digit(1))
	case n < 100:
		t.out = append(t.out, digit(10), digit(1))
	case n < 1000:
		t.out = append(t.out, digit(100), digit(10), digit(1))
	case n < 10000:
		t.out = append(t.out, digit(1000), digit(100), digit(10), digit(1))
	default:
		t.out = strconv.AppendUint(t.out, uint64(n), 10)
	}
}

func (t *Tool) printHeader(r *request) {
	if !t.printAddress || !r.hasAddress {
		return
	}
	t.hex(uint64(r.address))
	if t.pretty {
		t.put(": ")
	} else {
		t.put("\n")
	}
}

func (t *Tool) printFooter() {
	if t.style == LLVM {
		t.put("\n")
	}
}

func (t *Tool) printFrames(r *request, frames []frame) {
	if t.style == JSON {
		t.jsonFrames(r, frames)
		return
	}
	t.printHeader(r)
	for i := range frames {
		f := &frames[i]
		if t.functions != "none" {
			if t.pretty && i > 0 && r.symbol == "" {
				t.put(" (inlined by) ")
			}
			t.text(f.function)
			if t.pretty {
				t.put(" at ")
			} else {
				t.put("\n")
			}
		}
		if t.verbose {
			t.printVerbose(f)
		} else {
			t.printPlace(f)
		}
	}
	t.printFooter()
}

func (t *Tool) printPlace(f *frame) {
	t.text(f.file)
	t.put(":")
	t.number(f.Line)
	if t.style == LLVM {
		t.put(":")
		t.number(uint32(f.Column))
	} else if f.Discriminator != 0 {
		t.out = fmt.Appendf(t.out, " (discriminator %d)", f.Discriminator)
	}
	t.put("\n")
}

func (t *Tool) printVerbose(f *frame) {
	t.put("  Filename: ")
	t.text(f.file)
	if f.DeclLine != 0 {
		t.put("\n  Function start filename: ")
		t.text(f.declFile)
		t.out = fmt.Appendf(t.out, "\n  Function start line: %d", f.DeclLine)
	}
	if f.start != 0 {
		t.out = fmt.Appendf(t.out, "\n  Function start address: %#x", f.start)
	}
	t.out = fmt.Appendf(t.out, "\n  Line: %d\n  Column: %d\n", f.Line, f.Column)
	if f.Discriminator != 0 {
		t.out = fmt.Appendf(t.out, "  Discriminator: %d\n", f.Discriminator)
	}
}

func (t *Tool) printGlobal(r *request, g *symindex.Global) {
	if t.style == JSON {
		t.jsonGlobal(r, g)
		return
	}
	t.printHeader(r)
	t.out = t.appendName(t.out, g.Name)
	t.out = fmt.Appendf(t.out, "\n%d %d\n", g.Start, g.Size)
	switch {
	case len(t.shortened(g.DeclFile)) > 0:
		t.out = t.appendPath(t.out, g.DeclFile)
		t.out = fmt.Appendf(t.out, ":%d\n", g.DeclLine)
	case len(t.shortened(g.File)) > 0:
		t.out = t.appendPath(t.out, g.File)
		t.put(":0\n")
	default:
		t.put("??:?\n")
	}
	t.printFooter()
}

func (t *Tool) printNoLocals(r *request) {
	if t.style == JSON {
		t.jsonObject(r, func() { t.put(`"Frame":[],`) })
		t.put("}")
		return
	}
	t.printHeader(r)
	t.put("??\n")
	t.printFooter()
}
