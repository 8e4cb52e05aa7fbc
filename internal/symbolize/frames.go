package symbolize

import (
	"bytes"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/symindex"
)

const (
	// maxNameMap bounds the demangled names that are kept.
	maxNameMap = 1 << 18
	// Demangling makes much garbage on a tiny heap, which would be collected all
	// the time. Memory that is never touched makes the heap look larger.
	ballastSize = 16 << 20
)

// frame is what is printed of one function.
type frame struct {
	*symindex.Frame
	function, file, declFile []byte
	// start is 0 for an inlined call.
	start addr.ELF
}

// lookup returns at least one frame, valid until the next call.
func (t *Tool) lookup(index *symindex.Index, at addr.ELF, inlines bool) []frame {
	code := &t.code
	if *code = (symindex.Code{Frames: code.Frames[:0]}); index != nil {
		index.Lookup(at, code)
	}
	if len(code.Frames) == 0 {
		code.Frames = append(code.Frames, symindex.Frame{File: code.Symbol.File})
	}
	t.frames = t.frames[:0]
	for i := range code.Frames {
		f := frame{Frame: &code.Frames[i]}
		if f.function = f.LinkageName; len(f.function) == 0 || t.functions == "short" {
			f.function = f.Name
		}
		// Without inlines, LLVM's style names the symbol and GNU's the innermost call.
		if i == len(code.Frames)-1 || !inlines && t.style != GNU {
			if f.start = code.Symbol.Start; len(code.Symbol.Name) > 0 && (t.functions != "short" || len(f.function) == 0) {
				f.function = code.Symbol.Name
			}
		}
		f.function, f.file, f.declFile = t.name(f.function), t.path(f.File), t.path(f.DeclFile)
		if t.frames = append(t.frames, f); !inlines {
			break
		}
	}
	return t.frames
}

func (t *Tool) name(symbol []byte) []byte {
	if !t.demangle || len(symbol) < 3 || symbol[0] != '_' {
		return symbol
	}
	name, known := t.demangled[&symbol[0]]
	if !known {
		if t.ballast == nil {
			t.ballast = make([]byte, ballastSize)
		}
		if len(t.demangled) == maxNameMap {
			clear(t.demangled)
		}
		name = t.demangler.Demangle(string(symbol))
		t.demangled[&symbol[0]] = name
	}
	return name
}

func (t *Tool) path(path []byte) []byte {
	if t.baseNames {
		return path[bytes.LastIndexByte(path, '/')+1:]
	}
	return path
}
