package symbolize

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

// frame is what is printed of one function.
type frame struct {
	*symindex.Site
	// These are ready to be printed, and declFile is set only in the styles that print it.
	function, file, declFile []byte
	// start is 0 for an inlined call.
	start addr.ELF
}

// appendFrames appends at least one frame. They point into the answer.
func (t *Tool) appendFrames(frames []frame, m *module, answer *symindex.Answer, inlines bool) []frame {
	sites := answer.Sites
	if len(sites) == 0 {
		sites = []symindex.Site{{File: answer.SymbolFile}}
	}
	isShort := t.functions == "short"
	for i := range sites {
		site := &sites[i]
		name := site.LinkageName
		if name == 0 || isShort {
			name = site.Name
		}
		frames = append(frames, frame{})
		f := &frames[len(frames)-1]
		f.Site = site
		// Without inlines, LLVM's style names the symbol and GNU's the innermost call.
		if i == len(sites)-1 || !inlines && t.style != GNU {
			f.start = answer.SymbolStart
			if answer.SymbolName != 0 && (!isShort || name == 0) {
				name = answer.SymbolName
			}
		}
		f.function = t.keptName(m, name)
		f.file = t.keptPath(m, site.File)
		if t.style == JSON || t.verbose {
			f.declFile = t.keptPath(m, site.DeclFile)
		}
		if !inlines {
			break
		}
	}
	return frames
}

// framesOfSymbol returns the innermost frame at an offset into each symbol of a name.
func (t *Tool) framesOfSymbol(m *module, name string, offset addr.ELF) (frames []frame) {
	starts := m.index.Find(name)
	for i := range starts {
		starts[i] += offset
	}
	for _, answer := range m.index.LookupAll(starts, &t.batch) {
		frames = t.appendFrames(frames, m, &answer, false)
	}
	if len(frames) == 0 && t.style != JSON {
		return t.appendFrames(nil, m, &symindex.Answer{}, false)
	}
	return frames
}
