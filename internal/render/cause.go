package render

import (
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/internal/signals"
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
}

// explanations say what a cause's name leaves open.
var explanations = map[events.Cause]string{
	events.Cause_CAUSE_GENERAL_PROTECTION: "The processor gives no address: it is a non-canonical pointer, a misaligned vector access or a privileged instruction.",
	events.Cause_CAUSE_UNBACKED_PAGE:      "The page is mapped but has nothing behind it: its file is shorter than the mapping, or its disk is full or failing.",
	events.Cause_CAUSE_HEAP_CORRUPTION:    "The allocator noticed it here. The damage may have been done earlier.",
}

// Title returns what happened and where, unescaped. culprit may be empty.
func Title(o *events.Occurrence, culprit string) string {
	title, known := causes[o.GetCause()]
	name := signals.Name(o.GetSignal().GetNumber())
	switch {
	case o.GetCause() == events.Cause_CAUSE_UNCAUGHT_EXCEPTION && o.GetExceptionType() != "":
		title += " " + Clip(o.GetExceptionType(), maxName)
	case o.GetCause() == events.Cause_CAUSE_RAISED_SIGNAL:
		title = "raised " + name
	case o.GetCause() == events.Cause_CAUSE_EXTERNAL_SIGNAL:
		title = name + " sent from outside"
	case !known:
		title = "killed by " + name
	}
	if culprit == "" {
		return title
	}
	return title + " in " + culprit
}

func signalText(o *events.Occurrence) string {
	s := o.GetSignal()
	text := signals.Name(s.GetNumber())
	if len(s.GetSiginfo()) > 0 || s.GetCode() != 0 {
		text += " (" + signals.CodeName(s) + ")"
	}
	switch {
	case signals.HasDataAddress(s):
		text += fmt.Sprintf(" at address %#x", s.GetAddress()) + placeText(o)
	case o.GetCause() == events.Cause_CAUSE_EXTERNAL_SIGNAL && s.GetSenderPid() != 0:
		text += fmt.Sprintf(" from process %d of user %d", s.GetSenderPid(), s.GetSenderUid())
	}
	if exit := o.GetProcess().GetExitSignal(); exit != 0 && exit != s.GetNumber() {
		text += ", whose handler ended the process with " + signals.Name(exit)
	}
	return text
}

func placeText(o *events.Occurrence) string {
	if l := o.GetLocation(); l != nil {
		where := "in"
		if l.GetOffset() > 0 {
			where = Count(l.GetOffset(), "byte") + " into"
		}
		return fmt.Sprintf(", %s global '%s' of size %d (%s)", where, Clip(l.GetName(), maxName), l.GetSize(),
			Clip(strings.TrimPrefix(l.GetSection()+" of "+l.GetModule(), " of "), maxPath))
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
