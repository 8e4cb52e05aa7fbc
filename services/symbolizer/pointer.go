package symbolizer

import (
	"context"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/binary/funcname"
	"github.com/stackyard/stackyard/internal/fileio/sourcefile"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/symbols/debuginfo"
	"github.com/stackyard/stackyard/internal/symbols/sources"
	"github.com/stackyard/stackyard/pkg/events"
)

// pointerQuestion is all that the name of a bad pointer depends on, so that a crash which repeats is worked out once.
type pointerQuestion struct {
	module, indexKey string
	site             debuginfo.Site
	cause            events.Cause
	address          addr.Runtime
	// passedIn is set where the program has passed the pointer to callee, which is a library's.
	passedIn x86asm.Reg
	callee   string
}

var accessCauses = []events.Cause{
	events.Cause_CAUSE_NULL_DEREFERENCE, events.Cause_CAUSE_UNMAPPED_ADDRESS, events.Cause_CAUSE_GENERAL_PROTECTION,
}

// askForPointer finds the program's innermost frame, if the failure lets that name a pointer.
func (in *inspection) askForPointer() (q pointerQuestion, isAsked bool) {
	o := in.o
	q.cause, q.address = o.GetCause(), addr.Runtime(o.GetSignal().GetAddress())
	if q.cause != events.Cause_CAUSE_NULL_CALL && !slices.Contains(accessCauses, q.cause) {
		return q, false
	}
	var passed *events.Frame
	for depth, calls := range physicalFrames(o) {
		f := calls[len(calls)-1]
		own := slices.IndexFunc(calls, isOwn)
		if own < 0 || depth == 0 && q.cause == events.Cause_CAUSE_NULL_CALL {
			passed = f
			continue
		}
		if !in.hasLines(f) {
			return q, false
		}
		if jumps := calls[0].GetTailCalls(); len(jumps) > 0 {
			passed = jumps[len(jumps)-1]
		}
		q.module, q.indexKey = f.GetModuleId(), in.named[f.GetModuleId()].GetIndexKey()
		in.asked = calls[own]
		q.site = debuginfo.Site{At: occurrence.SiteOf(f), Hidden: own}
		switch {
		case q.cause == events.Cause_CAUSE_NULL_CALL:
			return q, depth == 1 && len(calls[0].GetTailCalls()) == 0 && slices.ContainsFunc(calls, madeNull)
		case passed == nil:
			return q, isExact(o, f)
		}
		q.passedIn, q.callee = argumentRegisters[passed.GetNullPointer()], publicName(passed)
		return q, q.passedIn != 0
	}
	return q, false
}

func madeNull(f *events.Frame) bool { return f.GetNullSource() == events.NullSource_NULL_SOURCE_OWN }

// isExact reports whether a frame's address is that of the faulting instruction.
func isExact(o *events.Occurrence, f *events.Frame) bool {
	return !f.GetReturnAddress() && (o.GetRegisters()["rip"] == f.GetRuntimeAddress() || signals.HasDataAddress(o.GetSignal()))
}

// argumentRegisters are by a frame's NullPointer, where that is an argument.
var argumentRegisters = map[string]x86asm.Reg{
	"RDI": x86asm.RDI, "RSI": x86asm.RSI, "RDX": x86asm.RDX, "RCX": x86asm.RCX, "R8": x86asm.R8, "R9": x86asm.R9,
}

// internalName matches what glibc adds to a function's name for one kind of processor, or for its own calls.
var internalName = lazy.Regexp(`^_+(GI_+)?(IO_(new_)?|libc_)?|_(sse|ssse|avx|evex|erms)\w*$`)

func publicName(f *events.Frame) string {
	return internalName().ReplaceAllString(funcname.Canonical(f.GetFunction()), "")
}

func (in *inspection) namePointer(ctx context.Context, q pointerQuestion) {
	m := in.debugInfo(q.module)
	if m == nil {
		return
	}
	site := q.site
	site.Statement = in.statementOf(ctx, in.asked)
	var p debuginfo.Pointer
	switch {
	case q.cause == events.Cause_CAUSE_NULL_CALL:
		p, _ = m.NameCallee(site)
	case q.passedIn != 0:
		p, _ = m.NameArgument(site, q.passedIn, q.callee)
	default:
		fault := debuginfo.Fault{Address: q.address, HasAddress: signals.HasDataAddress(in.o.GetSignal()), Registers: in.o.GetRegisters()}
		p, _ = m.NameAccess(site, fault)
	}
	setPointer(in.o, p)
	// Without an address, the answer depends on the registers.
	if q.cause != events.Cause_CAUSE_GENERAL_PROTECTION {
		in.inspector.pointers.Add(q, p)
	}
}

// statementOf reads only source that is quick to get, as the crash waits for it: this machine's own, or an upload.
func (in *inspection) statementOf(ctx context.Context, f *events.Frame) debuginfo.Statement {
	var text string
	if built := occurrence.BuiltAt(in.o, f); built != nil && !in.Bus.Fleet {
		path := sourcefile.Locate(f.GetFile(), occurrence.ModuleOf(in.o, f).GetPath())
		text, _ = sourcefile.Read(path, built.AsTime()) // without it, the report claims less
	}
	if text == "" {
		uploaded, _ := in.uploadedText(ctx, elffile.ID(f.GetModuleId()), &sources.File{Path: f.GetFile()})
		text = string(uploaded)
	}
	return debuginfo.Statement(sourcefile.StatementAt(f.GetFile(), text, f.GetLine()))
}

func setPointer(o *events.Occurrence, p debuginfo.Pointer) {
	if p.Expression != "" {
		o.Expression, o.ExpressionUse, o.ExpressionValue = p.Expression, p.Use, p.Value
	}
}
