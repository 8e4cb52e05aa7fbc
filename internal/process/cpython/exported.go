package cpython

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/objfile"
)

// exportedFunctions are those that Python has in a program into which it is linked. Their names are reserved to it.
// Its static functions cannot be told from the program's own.
type exportedFunctions struct {
	module objfile.Loaded
	// code is nil until it is needed.
	code process.Regions[struct{}]
}

func (e *exportedFunctions) hold(at addr.Runtime) bool {
	if e.code == nil {
		e.find()
	}
	return e.code.At(at) != nil
}

func (e *exportedFunctions) find() {
	symbols := e.module.ELF.DynamicSymbols()
	if symbols.Len() <= 1 { // it is a static program
		symbols = e.module.ELF.Symbols()
	}
	e.code = process.Regions[struct{}]{}
	for s := range symbols.All() {
		// A program's own modules begin with PyInit_.
		isReserved := bytes.HasPrefix(bytes.TrimPrefix(s.Name, []byte("_")), []byte("Py")) && !bytes.HasPrefix(s.Name, []byte("PyInit_"))
		if isReserved && s.Type == elf.STT_FUNC && s.Size > 0 {
			start := e.module.Bias.Runtime(s.Addr)
			e.code = append(e.code, process.Region[struct{}]{Start: start, End: start + addr.Runtime(s.Size)})
		}
	}
	slices.SortFunc(e.code, func(a, b process.Region[struct{}]) int { return cmp.Compare(a.Start, b.Start) })
}
