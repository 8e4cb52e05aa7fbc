package symbolize

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/names"
	"github.com/stackyard/stackyard/internal/symcache"
	"github.com/stackyard/stackyard/internal/symindex"
)

const (
	// maxLine is several times the longest path.
	maxLine    = 64 << 10
	flushSize  = 128 << 10
	maxNameMap = 1 << 18
)

// ErrNoObject says that --obj could not be read. The user has been told why.
var ErrNoObject = errors.New("the object could not be read")

// Tool answers requests.
type Tool struct {
	*Options
	Cache *symcache.Cache
	// Servers are debuginfod servers.
	Servers []string
	Warn    func(string)

	modules map[string]*module
	// demangled is keyed by where a name lies in its index.
	demangled map[*byte][]byte
	code      symindex.Code
	frames    []frame
	out       []byte
}

// frame is what is printed of one function.
type frame struct {
	*symindex.Frame
	function, file, declFile []byte
	// start is 0 for an inlined call.
	start addr.ELF
}

// Run answers the addresses among the options, or else each line of in.
func (t *Tool) Run(ctx context.Context, in io.Reader, out io.Writer) error {
	t.modules, t.demangled = map[string]*module{}, map[*byte][]byte{}
	flush := func() error {
		_, err := out.Write(t.out)
		t.out = t.out[:0]
		return err
	}
	if t.object != "" {
		if err := t.module(ctx, t.object).err; err != nil {
			t.printError(request{module: t.object, hasAddress: true}, err)
			t.endJSON(0)
			return errors.Join(flush(), ErrNoObject)
		}
	}
	return mmap.Guard(func() error {
		if len(t.inputs) > 0 {
			t.answerArguments(ctx)
			return flush()
		}
		return t.answerLines(ctx, bufio.NewReaderSize(in, maxLine), flush)
	})
}

// answerArguments makes JSON answers one array.
func (t *Tool) answerArguments(ctx context.Context) {
	for i, input := range t.inputs {
		if t.style == JSON {
			t.out = append(t.out, "[,"[min(i, 1)])
		}
		t.answer(ctx, input)
	}
	if t.style == JSON {
		t.out = append(t.out, ']')
	}
	t.endJSON(0)
}

func (t *Tool) answerLines(ctx context.Context, in *bufio.Reader, flush func() error) error {
	for first := true; ; first = false {
		// A sanitizer waits for each answer before it asks again.
		if waiting, _ := in.Peek(in.Buffered()); len(t.out) > flushSize || len(t.out) > 0 && bytes.IndexByte(waiting, '\n') < 0 {
			if err := flush(); err != nil {
				return err
			}
		}
		line, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return errors.Join(flush(), fmt.Errorf("a line of input is longer than %d bytes", maxLine))
		}
		if first {
			line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		}
		if start := len(t.out); len(line) > 0 {
			t.answer(ctx, string(line))
			t.endJSON(start)
		}
		if errors.Is(err, io.EOF) {
			return flush()
		} else if err != nil {
			return err
		}
	}
}

// answer prints exactly one answer, whatever the line holds.
func (t *Tool) answer(ctx context.Context, line string) {
	r, err := t.parseRequest(line)
	var index *symindex.Index
	if err != nil {
		if line = strings.TrimSpace(line); line != "" {
			t.Warn(fmt.Sprintf("%s: %v", line, err))
		}
	} else if m := t.module(ctx, r.module); m.err != nil && t.style == JSON {
		t.printError(r, m.err)
		return
	} else {
		index = m.index
	}
	at := r.address - addr.ELF(t.adjustment)
	switch {
	case r.command == commandFrame:
		t.printNoLocals(r)
	case r.command == commandData:
		var global symindex.Global
		if index != nil && r.hasAddress {
			global, _ = index.Global(at)
		}
		global.Name, global.DeclFile = t.name(global.Name), t.path(global.DeclFile)
		t.printGlobal(r, &global)
	case r.symbol != "" && index != nil:
		var found []frame
		for _, start := range index.Find(r.symbol) {
			f := t.lookup(index, start+r.address, false)[0]
			f.Frame = new(*f.Frame)
			found = append(found, f)
		}
		t.printFrames(r, found)
	default:
		t.printFrames(r, t.lookup(index, at, t.inlines))
	}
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
		if len(t.demangled) == maxNameMap {
			clear(t.demangled)
		}
		name = []byte(names.DemangleAsLLVM(string(symbol)))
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
