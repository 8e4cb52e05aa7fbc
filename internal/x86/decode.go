// Package x86 decodes x86-64 instructions.
package x86

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"
)

// MaxLength is the length of the longest instruction.
const MaxLength = 15

var (
	endbr64    = []byte{0xf3, 0x0f, 0x1e, 0xfa}
	vzeroupper = []byte{0xc5, 0xf8, 0x77}
)

// Decode returns the instruction that code begins with, if it is a known one.
// It mends what x86asm gets wrong without an error: ENDBR64, which it returns
// as a NOP, and VZEROUPPER, which x86asm makes too long.
func Decode(code []byte) (x86asm.Inst, bool) {
	switch {
	case bytes.HasPrefix(code, endbr64):
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}, true
	case bytes.HasPrefix(code, vzeroupper):
		return x86asm.Inst{Op: x86asm.VZEROUPPER, Len: len(vzeroupper)}, true
	}
	inst, err := x86asm.Decode(code, 64)
	return inst, err == nil && inst.Op != 0
}
