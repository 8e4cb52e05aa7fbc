package cfi

import (
	"errors"
	"fmt"

	"github.com/stackyard/stackyard/internal/bytesio"
)

// DW_OP_*, as far as call-frame information may use them.
const (
	opDeref      = 0x06
	opConst1u    = 0x08
	opConst8s    = 0x0f
	opConstu     = 0x10
	opConsts     = 0x11
	opDup        = 0x12
	opDrop       = 0x13
	opOver       = 0x14
	opPick       = 0x15
	opSwap       = 0x16
	opRot        = 0x17
	opAbs        = 0x19
	opAnd        = 0x1a
	opDiv        = 0x1b
	opMinus      = 0x1c
	opMod        = 0x1d
	opMul        = 0x1e
	opNeg        = 0x1f
	opNot        = 0x20
	opOr         = 0x21
	opPlus       = 0x22
	opPlusUconst = 0x23
	opShl        = 0x24
	opShr        = 0x25
	opShra       = 0x26
	opXor        = 0x27
	opBra        = 0x28
	opEq         = 0x29
	opGe         = 0x2a
	opGt         = 0x2b
	opLe         = 0x2c
	opLt         = 0x2d
	opNe         = 0x2e
	opSkip       = 0x2f
	opLit0       = 0x30
	opLit31      = 0x4f
	opBreg0      = 0x70
	opBreg31     = 0x8f
	opBregx      = 0x92
	opDerefSize  = 0x94
	opNop        = 0x96
)

// maxOperations ends an expression that loops. Real ones have about ten.
const maxOperations = 1000

var errBadExpression = errors.New("malformed expression")

type evaluator struct {
	code  bytesio.Reader
	stack []uint64
	regs  *Registers
	mem   Memory
	err   error
}

func evaluate(code []byte, regs *Registers, mem Memory, stack ...uint64) (uint64, error) {
	e := evaluator{code: bytesio.At(code, 0), stack: stack, regs: regs, mem: mem}
	for n := 0; e.code.Len() > 0 && e.err == nil; n++ {
		if e.step(e.code.U8()); e.code.Failed || n == maxOperations {
			return 0, errBadExpression
		}
	}
	result := e.pop()
	return result, e.err
}

func (e *evaluator) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *evaluator) push(values ...uint64) { e.stack = append(e.stack, values...) }

func (e *evaluator) peek(depth int) uint64 {
	if depth >= len(e.stack) {
		e.fail(errBadExpression)
		return 0
	}
	return e.stack[len(e.stack)-1-depth]
}

func (e *evaluator) pop() uint64 {
	value := e.peek(0)
	e.stack = e.stack[:max(0, len(e.stack)-1)]
	return value
}

func (e *evaluator) pushRegister(n uint64) {
	value, ok := e.regs.column(n)
	if !ok {
		e.fail(errUnknownRegister)
	}
	e.push(value + uint64(e.code.SLEB()))
}

func (e *evaluator) dereference(size uint8) {
	value, err := load(e.mem, e.pop())
	e.fail(err)
	e.push(value & (1<<(8*uint(size)) - 1))
}

func (e *evaluator) step(op uint8) {
	switch {
	case op >= opLit0 && op <= opLit31:
		e.push(uint64(op - opLit0))
	case op >= opBreg0 && op <= opBreg31:
		e.pushRegister(uint64(op - opBreg0))
	case op >= opConst1u && op <= opConst8s:
		// Unsigned and signed forms alternate, in sizes of 1, 2, 4 and 8.
		size := 1 << ((op - opConst1u) / 2)
		value, spare := e.code.Uint(size), 64-8*size
		if op%2 == 1 {
			value = uint64(int64(value<<spare) >> spare)
		}
		e.push(value)
	default:
		e.stepSimple(op)
	}
}

func (e *evaluator) stepSimple(op uint8) {
	switch op {
	case opNop:
	case opBregx:
		e.pushRegister(e.code.ULEB())
	case opDeref:
		e.dereference(8)
	case opDerefSize:
		e.dereference(e.code.U8())
	case opConstu:
		e.push(e.code.ULEB())
	case opConsts:
		e.push(uint64(e.code.SLEB()))
	case opDup:
		e.push(e.peek(0))
	case opDrop:
		e.pop()
	case opOver:
		e.push(e.peek(1))
	case opPick:
		e.push(e.peek(int(e.code.U8())))
	case opSwap:
		e.push(e.pop(), e.pop())
	case opRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top, third, second)
	case opAbs:
		value := int64(e.pop())
		e.push(uint64(max(value, -value)))
	case opNeg:
		e.push(-e.pop())
	case opNot:
		e.push(^e.pop())
	case opPlusUconst:
		e.push(e.pop() + e.code.ULEB())
	case opSkip, opBra:
		distance := int16(e.code.U16())
		if !e.code.Failed && (op == opSkip || e.pop() != 0) {
			e.code = bytesio.At(e.code.Data, uint64(e.code.Pos+int(distance)))
		}
	default:
		b, a := e.pop(), e.pop()
		value, err := binaryOperation(op, a, b)
		e.fail(err)
		e.push(value)
	}
}

func binaryOperation(op uint8, a, b uint64) (uint64, error) {
	if (op == opDiv || op == opMod) && b == 0 {
		return 0, errBadExpression
	}
	var holds bool
	switch op {
	case opAnd:
		return a & b, nil
	case opDiv:
		return uint64(int64(a) / int64(b)), nil
	case opMinus:
		return a - b, nil
	case opMod:
		return a % b, nil
	case opMul:
		return a * b, nil
	case opOr:
		return a | b, nil
	case opPlus:
		return a + b, nil
	case opShl:
		return a << b, nil
	case opShr:
		return a >> b, nil
	case opShra:
		return uint64(int64(a) >> b), nil
	case opXor:
		return a ^ b, nil
	case opEq:
		holds = a == b
	case opGe:
		holds = int64(a) >= int64(b)
	case opGt:
		holds = int64(a) > int64(b)
	case opLe:
		holds = int64(a) <= int64(b)
	case opLt:
		holds = int64(a) < int64(b)
	case opNe:
		holds = a != b
	default:
		return 0, fmt.Errorf("unknown operation %#x", op)
	}
	if holds {
		return 1, nil
	}
	return 0, nil
}
