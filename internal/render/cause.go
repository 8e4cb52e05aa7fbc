package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

var causes = map[events.Cause]string{
	events.Cause_CAUSE_NULL_DEREFERENCE:      "null dereference",
	events.Cause_CAUSE_NULL_CALL:             "call through a null pointer",
	events.Cause_CAUSE_UNMAPPED_ADDRESS:      "access to unmapped memory",
	events.Cause_CAUSE_READ_ONLY_WRITE:       "write to read-only memory",
	events.Cause_CAUSE_PROTECTED_ADDRESS:     "access to protected memory",
	events.Cause_CAUSE_BAD_JUMP:              "jump to memory that is not executable",
	events.Cause_CAUSE_STACK_OVERFLOW:        "stack overflow",
	events.Cause_CAUSE_GENERAL_PROTECTION:    "general protection fault",
	events.Cause_CAUSE_UNBACKED_PAGE:         "bus error",
	events.Cause_CAUSE_MISALIGNED_ACCESS:     "misaligned access",
	events.Cause_CAUSE_INTEGER_DIVISION:      "integer division by zero or overflow",
	events.Cause_CAUSE_FLOATING_POINT:        "floating-point exception",
	events.Cause_CAUSE_ILLEGAL_INSTRUCTION:   "illegal instruction",
	events.Cause_CAUSE_TRAP:                  "trap instruction",
	events.Cause_CAUSE_ABORT:                 "abort",
	events.Cause_CAUSE_ASSERTION:             "failed assertion",
	events.Cause_CAUSE_UNCAUGHT_EXCEPTION:    "uncaught exception",
	events.Cause_CAUSE_PURE_VIRTUAL_CALL:     "pure virtual call",
	events.Cause_CAUSE_HEAP_CORRUPTION:       "heap corruption",
	events.Cause_CAUSE_BUFFER_OVERFLOW:       "buffer overflow",
	events.Cause_CAUSE_FORBIDDEN_SYSTEM_CALL: "forbidden system call",
	events.Cause_CAUSE_RESOURCE_LIMIT:        "exceeded resource limit",
	events.Cause_CAUSE_PANIC:                 "panic",
	events.Cause_CAUSE_FATAL_ERROR:           "fatal error",
	events.Cause_CAUSE_STILL_RUNNING:         "core of a running process",
	events.Cause_CAUSE_OUT_OF_MEMORY:         "OOM kill",
}

// explanations say what a cause's name leaves open.
var explanations = map[events.Cause]string{
	events.Cause_CAUSE_GENERAL_PROTECTION: "The processor gives no address: it is a non-canonical pointer, a misaligned vector access or a privileged instruction.",
	events.Cause_CAUSE_UNBACKED_PAGE:      "The page is mapped but has nothing behind it: its file is shorter than the mapping, or its disk is full or failing.",
	events.Cause_CAUSE_HEAP_CORRUPTION:    "The allocator noticed it here. The damage may have been done earlier.",
	events.Cause_CAUSE_OUT_OF_MEMORY:      "Memory ran out, and the kernel chose this process. It records no stack.",
}

const unknownOrigin = " of unknown origin"

// Title returns what happened and where, unescaped. A race may have two culprits, and anything none.
func Title(o *events.Occurrence, culprits ...string) string {
	title, known := causes[o.GetCause()]
	name := signals.Name(o.GetSignal().GetNumber())
	switch {
	case o.GetKind() == events.Kind_KIND_RACE:
		if title = Clip(cmp.Or(o.GetFinding(), "data race"), maxName); len(culprits) < 2 && !strings.HasSuffix(title, unknownOrigin) {
			title += unknownOrigin
		}
	case o.GetSource() == events.Source_SOURCE_SNIPPET:
		title = name
	case o.GetKind() == events.Kind_KIND_SANITIZER:
		title = Clip(cmp.Or(o.GetFinding(), "finding"), maxName)
	case o.GetCause() == events.Cause_CAUSE_UNCAUGHT_EXCEPTION && o.GetExceptionType() != "":
		title += " " + Clip(o.GetExceptionType(), maxName)
	case o.GetCause() == events.Cause_CAUSE_RAISED_SIGNAL:
		title = "raised " + name
	case o.GetCause() == events.Cause_CAUSE_EXTERNAL_SIGNAL:
		title = name + " sent from outside"
	case known:
	case wire.IsMerelyPrinted(o):
		title = "printed stack"
	case o.GetSignal().GetNumber() == 0:
		title = "crash"
	default:
		title = "killed by " + name
	}
	switch culprits = slices.Compact(slices.Clone(culprits)); len(culprits) {
	case 0:
		return title
	case 1:
		if o.GetCause() == events.Cause_CAUSE_OUT_OF_MEMORY {
			return title + " of " + culprits[0]
		}
		if lacksCaller(o) && len(wire.FaultingFrames(o)) > 1 {
			return title + " below " + culprits[0]
		}
		return title + " in " + culprits[0]
	}
	return title + " between " + strings.Join(culprits, " and ")
}

// lacksCaller reports whether the stack is a sanitizer's after a wild call, which misses the function that made it.
func lacksCaller(o *events.Occurrence) bool {
	return strings.HasSuffix(o.GetTool(), "Sanitizer") && (o.GetCause() == events.Cause_CAUSE_NULL_CALL || o.GetCause() == events.Cause_CAUSE_BAD_JUMP)
}

// evidence returns the lines that say what was seen, and by what.
func evidence(o *events.Occurrence) (lines []string) {
	if o.GetSignal().GetNumber() != 0 {
		lines = append(lines, signalText(o))
	}
	if at := wire.DataAddress(o); !signals.HasDataAddress(o.GetSignal()) && at != 0 {
		lines = append(lines, fmt.Sprintf("At address %#x", at)+placeText(o))
	} else if !signals.HasDataAddress(o.GetSignal()) && o.GetLocation() != nil {
		lines = append(lines, "At an address"+placeText(o))
	}
	switch {
	case o.GetSource() == events.Source_SOURCE_CORE:
		lines = append(lines, "Read from a core.")
	case o.GetSource() == events.Source_SOURCE_KERNEL_LOG:
		lines = append(lines, "Reported by the kernel.")
	case o.GetTool() != "":
		lines = append(lines, "Reported by "+Clip(o.GetTool(), maxName)+".")
	}
	if lacksCaller(o) {
		lines = append(lines, "Its stack may lack the function that made the call.")
	}
	return lines
}

func signalText(o *events.Occurrence) string {
	s := o.GetSignal()
	text := signals.Name(s.GetNumber())
	if len(s.GetSiginfo()) > 0 || s.GetCode() != 0 {
		text += " (" + signals.CodeName(s) + ")"
	}
	switch {
	case signals.HasDataAddress(s), s.GetCode() == 0 && s.GetAddress() != 0: // a report may have the address and no code
		text += fmt.Sprintf(" at address %#x", s.GetAddress()) + placeText(o)
	case o.GetCause() == events.Cause_CAUSE_EXTERNAL_SIGNAL && s.GetSenderPid() != 0:
		text += fmt.Sprintf(" from process %d of user %d", s.GetSenderPid(), s.GetSenderUid())
	}
	if exit := o.GetProcess().GetExitSignal(); exit != 0 && exit != s.GetNumber() {
		text += ", whose handler ended the process with " + signals.Name(exit)
	}
	return text
}

func locationText(l *events.Location) string {
	name := ""
	if l.GetName() != "" {
		name = " '" + Clip(l.GetName(), maxName) + "'"
	}
	what := "global" + name
	switch l.GetStorage() {
	case events.Storage_STORAGE_HEAP:
		what = "a heap block"
	case events.Storage_STORAGE_STACK:
		if what = "stack variable" + name; name == "" {
			what = "a thread's stack"
		}
	case events.Storage_STORAGE_THREAD_LOCAL:
		what = "a thread's local storage"
	case events.Storage_STORAGE_DESCRIPTOR:
		return "which stands for file descriptor " + Clip(l.GetName(), maxName)
	default:
		if name == "" {
			what = "a global"
		}
	}
	if l.GetSize() > 0 {
		what += fmt.Sprintf(" of size %d", l.GetSize())
	}
	if l.GetModule() != "" {
		what += " (" + Clip(strings.TrimPrefix(l.GetSection()+" of "+l.GetModule(), " of "), maxPath) + ")"
	}
	switch offset := l.GetOffset(); {
	case offset < 0:
		return Count(uint64(-offset), "byte") + " before " + what
	case offset == 0:
		return "in " + what
	case l.GetSize() > 0 && uint64(offset) >= l.GetSize():
		return Count(uint64(offset)-l.GetSize(), "byte") + " after " + what
	default:
		return Count(uint64(offset), "byte") + " into " + what
	}
}

func placeText(o *events.Occurrence) string {
	if l := o.GetLocation(); l != nil {
		return ", " + locationText(l)
	}
	r := o.GetRegion()
	switch {
	case r == nil || o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW:
		return ""
	case r.GetSection() != "":
		return fmt.Sprintf(", in %s of %s", Clip(r.GetSection(), maxName), Clip(r.GetPath(), maxPath))
	case r.GetPath() != "":
		return fmt.Sprintf(", in a mapping (%s) of %s", Clip(r.GetPermissions(), 4), Clip(r.GetPath(), maxPath))
	}
	return fmt.Sprintf(", in an anonymous mapping (%s)", Clip(r.GetPermissions(), 4))
}
