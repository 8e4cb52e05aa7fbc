package symbolize

import (
	"bytes"

	"github.com/stackyard/stackyard/internal/binary/funcname"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/plaintext"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

// The same names and paths are printed over and over, so each is demangled, checked and quoted only once.

// maxKept bounds the bytes of the texts that are kept.
const maxKept = 128 << 20

// keptText is where a text lies in the Tool's kept bytes. No text is empty, so the zero value means none.
type keptText struct{ start, end uint32 }

// reserveKept returns what releases the memory. It lies outside the heap, where growing would copy it.
func (t *Tool) reserveKept() (release func()) {
	memory, _ := mmap.Scratch(2 * maxKept) // without it, the heap will do
	t.kept = memory[:0]
	return func() { mmap.Free(memory) }
}

// keptName returns a symbol of a module, ready to be printed.
func (t *Tool) keptName(m *module, ref symindex.StringRef) []byte {
	return t.keptText(m, m.names, ref, (*Tool).appendName)
}

// keptPath does the same for a path.
func (t *Tool) keptPath(m *module, ref symindex.StringRef) []byte {
	return t.keptText(m, m.paths, ref, (*Tool).appendPath)
}

func (t *Tool) keptText(m *module, known []keptText, ref symindex.StringRef, appendText func(t *Tool, to, s []byte) []byte) []byte {
	if int(ref) >= len(known) {
		return appendText(t, nil, nil)
	}
	text := &known[ref]
	if text.end == 0 {
		if len(t.kept) > maxKept {
			t.forgetTexts()
		}
		text.start = uint32(len(t.kept))
		t.kept = appendText(t, t.kept, m.index.Text(ref))
		text.end = uint32(len(t.kept))
	}
	return t.kept[text.start:text.end]
}

// forgetTexts begins again in new memory, as the old may hold texts that are about to be printed.
func (t *Tool) forgetTexts() {
	t.kept = nil
	for _, m := range t.modules {
		clear(m.names)
		clear(m.paths)
	}
}

func (t *Tool) appendName(to, symbol []byte) []byte {
	if t.demangle && len(symbol) >= 3 && funcname.Mangled(string(symbol[:3])) {
		symbol = t.demangler.Demangle(string(symbol))
	}
	return t.appendPrintable(to, symbol)
}

func (t *Tool) appendPath(to, path []byte) []byte { return t.appendPrintable(to, t.shortened(path)) }

func (t *Tool) shortened(path []byte) []byte {
	if t.baseNames {
		return path[bytes.LastIndexByte(path, '/')+1:]
	}
	return path
}

// appendPrintable quotes for JSON. It escapes for the text styles, where a line break would put the reader of our answers out of step.
func (t *Tool) appendPrintable(to, s []byte) []byte {
	switch {
	case t.style == JSON:
		return appendQuoted(to, s)
	case len(s) == 0:
		return append(to, "??"...)
	case isPlain(s):
		return append(to, s...)
	}
	return append(to, plaintext.Escape(string(s))...)
}
