package symbolize

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

// Keys come in alphabetical order, as in llvm-symbolizer.

// isPlain reports whether s is printable ASCII without a quote or a backslash.
// It looks at eight bytes at a time, as C++ names run to thousands.
func isPlain(s []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	if len(s) < 8 {
		return !slices.ContainsFunc(s, func(c byte) bool { return c < 0x20 || c > 0x7e || c == '"' || c == '\\' })
	}
	// A byte's high bit ends up set if it is over 0x7e, under 0x20, or one of the two.
	mark := func(w uint64) uint64 {
		return w | (w + ones) | (w - 0x20*ones) | ((w ^ '"'*ones) - ones) | ((w ^ '\\'*ones) - ones)
	}
	marks := mark(binary.LittleEndian.Uint64(s[len(s)-8:]))
	for i := 0; i < len(s)-8; i += 8 {
		marks |= mark(binary.LittleEndian.Uint64(s[i : i+8]))
	}
	return marks&highs == 0
}

func appendQuoted(to, s []byte) []byte {
	if isPlain(s) {
		return append(append(append(to, '"'), s...), '"')
	}
	encoded, _ := json.Marshal(string(s)) // any string can be encoded
	return append(to, encoded...)
}

func (t *Tool) quoted(s []byte) { t.out = appendQuoted(t.out, s) }

// jsonObject opens an answer, with what middle prints between its address and its module.
func (t *Tool) jsonObject(r *request, middle func()) {
	t.put("{")
	if r.hasAddress {
		t.put(`"Address":"`)
		t.hex(uint64(r.address))
		t.put(`",`)
	}
	middle()
	t.put(`"ModuleName":`)
	if start := len(t.out); r.module != t.lastModule || t.lastQuoted == nil {
		t.quoted([]byte(strings.TrimPrefix(r.module, buildIDPrefix)))
		t.lastModule = r.module
		t.lastQuoted = slices.Clone(t.out[start:])
	} else {
		t.out = append(t.out, t.lastQuoted...)
	}
}

func (t *Tool) jsonFrames(r *request, frames []frame) {
	if r.symbol == "" {
		t.jsonObject(r, func() {})
		t.put(`,"Symbol":`)
		t.jsonFrameList(frames)
	} else {
		t.jsonObject(r, func() {
			t.put(`"Loc":`)
			t.jsonFrameList(frames)
			t.put(",")
		})
		t.put(`,"SymName":`)
		t.quoted([]byte(r.symbol))
	}
	t.put("}")
}

func (t *Tool) jsonFrameList(frames []frame) {
	t.put("[")
	for i := range frames {
		f := &frames[i]
		if i > 0 {
			t.put(",")
		}
		t.put(`{"Column":`)
		t.number(uint32(f.Column))
		t.put(`,"Discriminator":`)
		t.number(uint32(f.Discriminator))
		t.put(`,"FileName":`)
		t.text(f.file)
		t.put(`,"FunctionName":`)
		if t.functions == "none" {
			t.put(`""`)
		} else {
			t.text(f.function)
		}
		t.put(`,"Line":`)
		t.number(f.Line)
		t.put(`,"StartAddress":"`)
		if f.start != 0 {
			t.hex(uint64(f.start))
		}
		t.put(`","StartFileName":`)
		t.text(f.declFile)
		t.put(`,"StartLine":`)
		t.number(f.DeclLine)
		t.put("}")
	}
	t.put("]")
}

func (t *Tool) jsonGlobal(r *request, g *symindex.Global) {
	t.jsonObject(r, func() {
		t.put(`"Data":{"Name":`)
		t.out = t.appendName(t.out, g.Name)
		t.put(`,"Size":"`)
		t.hex(g.Size)
		t.put(`","Start":"`)
		t.hex(uint64(g.Start))
		t.put(`"},`)
	})
	t.put("}")
}

// printError prints nothing in the text styles, which tell of errors on stderr.
func (t *Tool) printError(r *request, err error) {
	if t.style != JSON {
		return
	}
	t.jsonObject(r, func() {
		t.put(`"Error":{"Message":`)
		t.quoted([]byte(err.Error()))
		t.put("},")
	})
	t.put("}")
}

// endJSON ends the value that was printed from start on.
func (t *Tool) endJSON(start int) {
	if t.style != JSON {
		return
	}
	if t.pretty {
		var indented bytes.Buffer
		if json.Indent(&indented, t.out[start:], "", "  ") == nil {
			t.out = append(t.out[:start], indented.Bytes()...)
		}
	}
	t.put("\n")
}
