package symbolize

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/funcname"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/symbols/symcache"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

const (
	// maxLine is several times the longest path.
	maxLine   = 64 << 10
	flushSize = 128 << 10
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
	// kept holds the names and paths that have been printed.
	kept      []byte
	demangler funcname.LLVM
	addresses []addr.ELF
	batch     symindex.Batch
	frames    []frame
	out       []byte
	// lastQuoted is lastModule in JSON.
	lastModule string
	lastQuoted []byte
}

// Run answers the addresses among the options, or else each line of in.
func (t *Tool) Run(ctx context.Context, in io.Reader, out io.Writer) error {
	t.modules = map[string]*module{}
	defer t.reserveKept()()
	flush := func() error {
		_, err := out.Write(t.out)
		t.out = t.out[:0]
		return err
	}
	if t.object != "" {
		if err := t.module(ctx, t.object).err; err != nil {
			t.printError(&request{module: t.object, hasAddress: true}, err)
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
		t.answer(ctx, new(t.parse(input)))
	}
	if t.style == JSON {
		t.out = append(t.out, ']')
	}
	t.endJSON(0)
}

func (t *Tool) answerLines(ctx context.Context, in *bufio.Reader, flush func() error) error {
	var batch []request
	for first := true; ; first = false {
		line, err := in.ReadSlice('\n')
		if first {
			line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			err = fmt.Errorf("a line of input is longer than %d bytes", maxLine)
		} else if a, isBare := bareAddress(line); isBare && t.object != "" {
			batch = append(batch, request{module: t.object, address: a, hasAddress: true})
		} else if len(line) > 0 {
			batch = append(batch, t.parse(string(line)))
		}
		// A sanitizer waits for each answer before it asks again.
		waiting, _ := in.Peek(in.Buffered())
		idle := err != nil || bytes.IndexByte(waiting, '\n') < 0
		if idle || len(batch) == symindex.BatchSize {
			t.answerBatch(ctx, batch)
			batch = batch[:0]
		}
		if idle || len(t.out) > flushSize {
			if err := flush(); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// answerBatch looks up together each run of addresses in one module.
func (t *Tool) answerBatch(ctx context.Context, batch []request) {
	for len(batch) > 0 {
		if m := t.modules[batch[0].module]; batch[0].isCode() && m != nil && m.err == nil {
			run := 1
			for run < len(batch) && batch[run].isCode() && batch[run].module == batch[0].module {
				run++
			}
			t.answerRun(m, batch[:run])
			batch = batch[run:]
			continue
		}
		start := len(t.out)
		t.answer(ctx, &batch[0])
		t.endJSON(start)
		batch = batch[1:]
	}
}

func (t *Tool) answerRun(m *module, run []request) {
	t.addresses = t.addresses[:0]
	for i := range run {
		t.addresses = append(t.addresses, run[i].address-addr.ELF(t.adjustment))
	}
	answers := m.index.LookupAll(t.addresses, &t.batch)
	for i := range answers {
		start := len(t.out)
		t.printAnswer(&run[i], m, &answers[i])
		t.endJSON(start)
	}
}

func (t *Tool) printAnswer(r *request, m *module, answer *symindex.Answer) {
	t.frames = t.appendFrames(t.frames[:0], m, answer, t.inlines)
	t.printFrames(r, t.frames)
}

// parse tells of a line that makes no sense. It is still answered, so that the asker stays in step.
func (t *Tool) parse(line string) request {
	r, err := t.parseRequest(line)
	if r.malformed = err != nil; r.malformed && strings.TrimSpace(line) != "" {
		t.Warn(fmt.Sprintf("%s: %v", strings.TrimSpace(line), err))
	}
	return r
}

func (t *Tool) answer(ctx context.Context, r *request) {
	m := &module{}
	if !r.malformed {
		m = t.module(ctx, r.module)
		if m.err != nil && t.style == JSON {
			t.printError(r, m.err)
			return
		}
	}
	at := r.address - addr.ELF(t.adjustment)
	switch {
	case r.command == commandFrame:
		t.printNoLocals(r)
	case r.command == commandData:
		var global symindex.Global
		if m.index != nil && r.hasAddress {
			global, _ = m.index.Global(at)
		}
		t.printGlobal(r, &global)
	case m.index == nil:
		t.printAnswer(r, m, &symindex.Answer{})
	case r.symbol != "":
		t.printFrames(r, t.framesOfSymbol(m, r.symbol, r.address))
	default:
		t.printAnswer(r, m, &m.index.LookupAll([]addr.ELF{at}, &t.batch)[0])
	}
}
