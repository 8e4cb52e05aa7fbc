package symbolizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/names"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/symindex"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// diagnosticPrefix marks the symbolizer's own, which a revision replaces.
	diagnosticPrefix = "symbols of "
	maxAwaited       = 256
	// maxNamed bounds the addresses whose names a module remembers.
	maxNamed = 4096
	// maxFunctionName is where a name is cut. Templates can make one of any length.
	maxFunctionName = 8 << 10
)

// job says how an occurrence came here.
type job struct {
	// revision is one that was counted before.
	revision bool
	// overdue is one that has been tried before, and must not block the queue.
	overdue bool
}

// symbolize names an occurrence in place.
func (s *service) symbolize(ctx context.Context, o *events.Occurrence, j job) (*wire.Symbolized, error) {
	ids := slices.DeleteFunc(wire.UsedModules(o), func(id elffile.ID) bool { return !symfile.ValidID(id) })
	found := make([]*module, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, id := range ids {
		if !j.revision {
			if found[i] = s.modules.opened(id); found[i] != nil {
				continue
			}
		}
		group.Go(func() (err error) {
			found[i], err = s.modules.get(ctx, id, j.revision)
			if err != nil && j.overdue && ctx.Err() == nil && !errors.Is(err, errBusy) {
				found[i], err = &module{ModuleRecord: &ModuleRecord{Problems: []string{err.Error()}, Awaited: []*wire.Awaited{{Id: string(id)}}}}, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(found)

	result := &wire.Symbolized{Occurrence: o, Revision: j.revision}
	n := namer{modules: map[string]*module{}}
	for i, m := range found {
		id := string(ids[i])
		n.modules[id] = m
		result.Awaited = append(result.Awaited, m.GetAwaited()[:min(len(m.GetAwaited()), maxAwaited-len(result.Awaited))]...)
		// Other threads differ between occurrences of one raw stack, so they have no say in its rank.
		if slices.ContainsFunc(wire.KeyStacks(o), func(s *events.Stack) bool {
			return slices.ContainsFunc(s.GetFrames(), func(f *events.Frame) bool { return f.GetModuleId() == id })
		}) {
			result.SymbolRank += m.GetRank()
		}
	}
	o.Diagnostics = slices.DeleteFunc(o.Diagnostics, func(d string) bool { return strings.HasPrefix(d, diagnosticPrefix) })
	if err := mmap.Guard(func() error { n.name(o); return nil }); err != nil {
		o.Diagnostics = append(o.Diagnostics, fmt.Sprintf("%sthis crash: %v", diagnosticPrefix, err))
	}
	return result, nil
}

type namer struct {
	modules map[string]*module
	code    symindex.Code
}

func (n *namer) name(o *events.Occurrence) {
	for _, stack := range o.GetStacks() {
		stack.Frames = n.nameFrames(stack.GetFrames())
	}
	for _, m := range o.GetModules() {
		known := n.modules[m.GetId()]
		if known == nil {
			continue
		}
		m.Symbols = events.SymbolLevel_SYMBOL_LEVEL_NONE
		problems := known.GetProblems()
		if known.index != nil {
			m.Symbols, problems = known.index.Level(), slices.Concat(problems, known.index.Diagnostics())
		}
		if len(m.Segments) == 0 {
			m.Segments = known.GetSegments()
		}
		for _, problem := range problems {
			o.Diagnostics = append(o.Diagnostics, diagnosticPrefix+filepath.Base(m.GetPath())+": "+problem)
		}
	}
	n.nameData(o)
}

// nameFrames expands each physical frame. One that it cannot name keeps what it had.
func (n *namer) nameFrames(frames []*events.Frame) []*events.Frame {
	named := make([]*events.Frame, 0, len(frames))
	first := 0
	for i, f := range frames {
		if f.GetInlined() && i+1 < len(frames) {
			continue
		}
		calls := n.lookup(f)
		// A report's own lines are worth more than a name from the symbol table.
		if len(calls) == 0 || f.GetLine() != 0 && calls[len(calls)-1].GetLine() == 0 {
			calls = nil
			named = append(named, frames[first:i+1]...)
		}
		for depth, call := range calls {
			expanded := f
			if depth < len(calls)-1 {
				expanded = proto.CloneOf(f)
			}
			expanded.Function, expanded.File, expanded.Line, expanded.Column = call.Function, call.File, call.Line, call.Column
			if expanded.NoReturn, expanded.Inlined = call.NoReturn, depth < len(calls)-1; expanded.Inlined {
				expanded.OmittedAfter = 0
			}
			named = append(named, expanded)
		}
		first = i + 1
	}
	return named
}

func (n *namer) lookup(f *events.Frame) []*events.Frame {
	m, at := n.modules[f.GetModuleId()], addr.ELF(f.GetAddress())
	if m == nil || m.index == nil {
		return nil
	}
	// A call that never returns may be its function's last instruction.
	if f.GetReturnAddress() {
		at--
	}
	m.namedMu.Lock()
	defer m.namedMu.Unlock()
	calls, known := m.named[at]
	if !known {
		if m.index.Lookup(at, &n.code); len(m.named) == maxNamed {
			clear(m.named)
		}
		calls = callsOf(&n.code)
		m.named[at] = calls
	}
	return calls
}

func callsOf(code *symindex.Code) []*events.Frame {
	frames := code.Frames
	if len(frames) == 0 {
		frames = []symindex.Frame{{}}
	}
	var calls []*events.Frame
	for i, f := range frames {
		var symbol string
		if i == len(frames)-1 {
			symbol = string(code.Symbol.Name)
		}
		name := functionName(&f, symbol, names.Demangle)
		call := &events.Frame{Function: name[:min(len(name), maxFunctionName)], Line: f.Line, Column: uint32(f.Column), NoReturn: f.NoReturn}
		if len(f.File) > 0 {
			call.File = filepath.Clean(string(f.File))
		}
		calls = append(calls, call)
	}
	if len(calls) == 1 && calls[0].Function == "" {
		return nil // padding has lines, but lies in no function
	}
	return calls
}

// functionName prefers the name that says the most. In C that is the source's
// own, not an alias such as __GI_abort or a clone such as parse.part.0.
func functionName(f *symindex.Frame, symbol string, demangle func(string) string) string {
	switch linkage := string(f.LinkageName); {
	case names.Mangled(linkage):
		return demangle(linkage)
	case names.Mangled(symbol):
		return demangle(symbol)
	case len(f.Name) > 0:
		return string(f.Qualifier) + string(f.Name)
	default:
		return cmp.Or(linkage, symbol)
	}
}

func (n *namer) nameData(o *events.Occurrence) {
	holder, at := wire.DataModule(o)
	m := n.modules[holder.GetId()]
	if m == nil || m.index == nil {
		return
	}
	var section string
	for _, s := range m.GetSections() {
		if uint64(at)-s.GetAddress() < s.GetSize() {
			section = s.GetName()
		}
	}
	if o.Region != nil {
		o.Region.Section = section
	}
	// A sanitizer knows better: it pads its globals, and an overrun lies in none.
	if g, ok := m.index.Global(at); ok && (o.GetSource() != events.Source_SOURCE_TEXT || o.Location.GetSize() == 0) {
		o.Location = &events.Location{
			Name: globalName(g), Size: g.Size, Offset: int64(at - g.Start), Module: filepath.Base(holder.GetPath()), Section: section,
			Storage: events.Storage_STORAGE_GLOBAL, ModuleId: holder.GetId(), Address: uint64(at),
		}
	}
}

// globalName leaves off the function of a static local, and the number that makes it unique.
func globalName(g symindex.Global) string {
	name := names.Demangle(string(g.Name))
	switch isLocal := strings.HasPrefix(string(g.Name), "_ZZ"); {
	case len(g.SourceName) > 0 && (isLocal || !names.Mangled(string(g.Name))):
		return string(g.SourceName)
	case isLocal:
		return name[strings.LastIndex(name, ":")+1:]
	}
	return name
}
