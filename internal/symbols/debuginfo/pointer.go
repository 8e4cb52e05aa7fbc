package debuginfo

import (
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/dataflow"
	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/binary/x86"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// Site is an instruction that met a bad pointer, or that passed one on.
type Site struct {
	At addr.ELF
	// Hidden is how many of its innermost inlined calls are a library's, whose names mean nothing to the user.
	Hidden int
	// Statement is that of the innermost call which is not hidden.
	Statement Statement
}

// Fault is what is known of an access that failed.
type Fault struct {
	// Address is the one that the kernel gives, if HasAddress.
	Address    addr.Runtime
	HasAddress bool
	// Registers are by their names in lower case. A report that was printed may have none.
	Registers map[string]uint64
}

// Pointer is one that the source has a name for.
type Pointer struct {
	Expression string
	Value      uint64
	// Use is such as "reading field `name`", or empty.
	Use string
}

// NameAccess names the pointer through which an instruction failed to reach memory.
func (m *Module) NameAccess(site Site, fault Fault) (Pointer, bool) {
	t, inst := m.trace(site)
	if inst == nil {
		return Pointer{}, false
	}
	operand, how := accessOf(inst)
	base, displacement, known := fault.split(operand, inst.Op != 0)
	if !known || t.code.IsStack(operand.Base) {
		return Pointer{}, false
	}
	operand.Disp = int64(displacement)
	var best Pointer
	var surest certainty
	for _, r := range t.address(operand, inst.Address) {
		p := Pointer{Expression: r.pointer}
		if r.index == nil {
			p.Value = base + uint64(displacement) - uint64(r.at)
		}
		if !r.hasPointer() || !r.isToBlame(p.Value, fault) || site.Statement.disowns(r.pointer) {
			continue
		}
		// Of two names for one pointer, that with the right type is the one that the statement uses.
		var sure certainty
		p.Use, sure = r.use(how, site.Statement)
		if best.Expression == "" || sure > surest {
			best, surest = p, sure
		}
	}
	if t.language == dwarf.LanguageGo && inst.Op == x86asm.TEST { // which only checks for nil
		best.Use = ""
	}
	return best, best.Expression != ""
}

// isToBlame is false where it may be an index that is wrong, and not the pointer.
func (r *reach) isToBlame(value uint64, fault Fault) bool {
	switch {
	case r.index != nil:
		return fault.HasAddress && fault.Address < signals.NullPage
	case value == 0:
		return true
	}
	return r.at >= 0 && r.at < max(r.size(), 1) && !fault.mayBeMisaligned(value)
}

// mayBeMisaligned is for a fault that has no address, which a pointer that is not canonical would explain.
func (f Fault) mayBeMisaligned(pointer uint64) bool {
	const addressBits = 48
	return !f.HasAddress && extend(pointer, addressBits, true) == pointer
}

// floatingArithmetic matches what computes with one number of floating point. Compilers move any bytes with the other instructions.
var floatingArithmetic = lazy.Regexp(`^((ADD|SUB|MUL|DIV|MIN|MAX|SQRT|U?COMI)S[SD]|CVTT?S[SD]2..)$`)

// accessOf returns an instruction's one operand in memory, or one that has no base.
func accessOf(inst *dataflow.Instruction) (operand x86asm.Mem, how access) {
	count := 0
	how = access{verb: "reading", size: offset(inst.MemBytes), isFloating: floatingArithmetic().MatchString(inst.Op.String())}
	for i, arg := range inst.Args {
		if found, isMemory := arg.(x86asm.Mem); isMemory {
			operand = found
			count++
			if i == 0 && inst.WritesFirstOperand() {
				how.verb = "writing"
			}
		}
	}
	if count != 1 || operand.Segment == x86asm.FS || operand.Segment == x86asm.GS || inst.Op == x86asm.LEA {
		return x86asm.Mem{}, access{}
	}
	if name := inst.Op.String(); inst.Op == 0 || strings.HasPrefix(name, "F") {
		how.verb = "using" // their operands do not show which way they go
	}
	return operand, how
}

// split returns the value of an operand's base, and its displacement. It fails if the operand does not give the fault's address.
func (f Fault) split(operand x86asm.Mem, hasDisplacement bool) (base uint64, displacement offset, known bool) {
	if dataflow.Widen(operand.Base) == 0 {
		return 0, 0, false
	}
	displacement = offset(int32(operand.Disp))
	base, hasBase := f.Registers[x86.GeneralNames[dataflow.Widen(operand.Base)-x86asm.RAX]]
	var index uint64
	if whole := dataflow.Widen(operand.Index); whole != 0 {
		index = f.Registers[x86.GeneralNames[whole-x86asm.RAX]] * uint64(operand.Scale)
	}
	switch rest := uint64(f.Address) - base - index; {
	case !f.HasAddress:
		return base, displacement, hasBase && hasDisplacement
	case !hasBase:
		return uint64(f.Address) - uint64(displacement), displacement, hasDisplacement && operand.Index == 0
	case !hasDisplacement:
		return base, offset(rest), true
	default:
		return base, displacement, rest == uint64(displacement)
	}
}

// NameArgument names the pointer that a call passes in a register. callee is for a function that the call itself does not name.
func (m *Module) NameArgument(site Site, passedIn x86asm.Reg, callee string) (Pointer, bool) {
	t, inst := m.trace(site)
	if inst == nil || inst.Op != x86asm.CALL {
		return Pointer{}, false
	}
	// One function of a library may serve for several, as memmove does for memcpy.
	target, _ := inst.Target()
	for _, stub := range m.binary.PLT() {
		if stub.Addr == target && len(stub.Name) > 0 && stub.Name[0] != '_' {
			callee = string(stub.Name)
		}
	}
	for _, r := range t.register(passedIn, inst.Address) {
		switch {
		case !r.hasPointer(), site.Statement.disowns(r.pointer):
		case r.at != 0: // it is the address of a field that is passed
			use, _ := r.use(access{verb: "using"}, site.Statement)
			return Pointer{Expression: r.pointer, Use: use}, true
		case callee == "":
			return Pointer{Expression: r.pointer, Use: "passing it to a library"}, true
		default:
			return Pointer{Expression: r.pointer, Use: "passing it to `" + callee + "`"}, true
		}
	}
	return Pointer{}, false
}

// NameCallee names the pointer through which an instruction calls a function.
func (m *Module) NameCallee(site Site) (Pointer, bool) {
	t, inst := m.trace(site)
	if inst == nil || inst.Op != x86asm.CALL {
		return Pointer{}, false
	}
	for _, r := range t.operand(inst.Args[0], inst) {
		if r.hasPointer() && r.underlying().is(dwarf.TagSubroutineType) && !site.Statement.disowns(r.pointer) {
			return Pointer{Expression: r.pointer, Use: "calling it"}, true
		}
	}
	return Pointer{}, false
}

// hasPointer is false for an address in a variable, and for one that only the compiler has a pointer to.
func (r *reach) hasPointer() bool { return r.pointer != "" && r.pointer != closure && !r.isElements }
