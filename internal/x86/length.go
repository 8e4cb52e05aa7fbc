package x86

// The tables say what follows each opcode in 64-bit mode, sixteen opcodes to a
// row, as appendix A of volume 2 of Intel's manual has them.
//
//	.  nothing                  m  ModRM
//	b  imm8                     B  ModRM, imm8
//	z  imm16 or imm32           Z  ModRM, imm16 or imm32
//	w  imm16                    r  ModRM that is always a register
//	d  rel32                    t  ModRM, and imm8 if it is TEST
//	e  imm16, imm8              T  ModRM, and imm16 or imm32 if it is TEST
//	q  imm16, imm32 or imm64    D  ModRM, imm32
//	a  an address               W  ModRM, imm8, imm8
//	p  it is a prefix           >  it leads to another table
//	-  it is no instruction
const (
	oneByte = "" +
		"mmmmbz--mmmmbz->" +
		"mmmmbz--mmmmbz--" +
		"mmmmbzp-mmmmbzp-" +
		"mmmmbzp-mmmmbzp-" +
		"pppppppppppppppp" +
		"................" +
		"-->mppppzZbB...." +
		"bbbbbbbbbbbbbbbb" +
		"BZ-Bmmmmmmmmmmmm" +
		"..........-....." +
		"aaaa....bz......" +
		"bbbbbbbbqqqqqqqq" +
		"BBw.>>BZe.w..b-." +
		"mmmm---.mmmmmmmm" +
		"bbbbbbbbdd-b...." +
		"p.pp..tT......mm"
	twoByte = "" +
		"mmmm-.....-.-m.B" +
		"mmmmmmmmmmmmmmmm" +
		"rrrr----mmmmmmmm" +
		"......-.>->-----" +
		"mmmmmmmmmmmmmmmm" +
		"mmmmmmmmmmmmmmmm" +
		"mmmmmmmmmmmmmmmm" +
		"BBBBmmm.mmmmmmmm" +
		"dddddddddddddddd" +
		"mmmmmmmmmmmmmmmm" +
		"...mBmmm...mBmmm" +
		"mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" +
		"mmmmmmmmmmmmmmmm" +
		"mmmmmmmmmmmmmmmm" +
		"mmmmmmmmmmmmmmmm"
)

// prefixes are those that change an instruction's length.
type prefixes struct{ operand16, address32, wide, repne bool }

// Length returns the length of the instruction that code begins with. It is 0
// if code ends first, or if no instruction has such a form. It goes by the
// form alone, so it also serves for vector instructions that are yet to come.
func Length(code []byte) int {
	// There is room to read on past the longest run of prefixes, so that only the sum needs a check.
	var padded [2 * MaxLength]byte
	held := copy(padded[:MaxLength], code)
	var p prefixes
	n := 0
	for ; oneByte[padded[n]] == 'p'; n++ {
		b := padded[n]
		// REX counts only as the last prefix.
		p = prefixes{p.operand16 || b == 0x66, p.address32 || b == 0x67, b&0xf8 == 0x48, p.repne || b == 0xf2}
	}
	form, length := opcode(padded[n:], p)
	n += length
	rest, ok := operands(form, padded[n:], p)
	if n += rest; !ok || n > held {
		return 0
	}
	return n
}

// opcode returns the form of the operands, and where they begin.
func opcode(code []byte, p prefixes) (form byte, length int) {
	switch first, second := code[0], code[1]; {
	case first == 0x0f && second == 0x38:
		return 'm', 3
	case first == 0x0f && second == 0x3a:
		return 'B', 3
	case first == 0x0f && second == 0x78 && (p.operand16 || p.repne): // EXTRQ and INSERTQ
		return 'W', 2
	case first == 0x0f:
		return twoByte[second], 2
	case first == 0xc5: // VEX
		return vectorForm(1, code[2]), 3
	case first == 0xc4:
		return vectorForm(second&0x1f, code[3]), 4
	case first == 0x62: // EVEX
		return vectorForm(second&7, code[4]), 5
	case first == 0x8f && second&0x1f >= 8: // XOP, where POP has no such ModRM
		return vectorForm(second&0x1f, code[3]), 4
	}
	return oneByte[code[0]], 1
}

func vectorForm(table, opcode byte) byte {
	switch table {
	case 1:
		if form := twoByte[opcode]; form == 'B' || opcode == 0x77 { // VZEROUPPER and VZEROALL
			return form
		}
		return 'm'
	case 2, 5, 6, 9:
		return 'm'
	case 3, 8:
		return 'B'
	case 10:
		return 'D'
	}
	return '-'
}

// operands returns the length of what follows an opcode.
func operands(form byte, code []byte, p prefixes) (length int, ok bool) {
	z := 4
	if p.operand16 && !p.wide {
		z = 2
	}
	isTest := code[0]>>3&7 < 2
	switch {
	case form == '.':
		return 0, true
	case form == 'b', form == 'r':
		return 1, true
	case form == 'w':
		return 2, true
	case form == 'e':
		return 3, true
	case form == 'd', form == 'a' && p.address32:
		return 4, true
	case form == 'a', form == 'q' && p.wide:
		return 8, true
	case form == 'z', form == 'q':
		return z, true
	case form == 'B', form == 't' && isTest:
		return modRM(code) + 1, true
	case form == 'Z', form == 'T' && isTest:
		return modRM(code) + z, true
	case form == 'W':
		return modRM(code) + 2, true
	case form == 'D':
		return modRM(code) + 4, true
	case form == 'm', form == 't', form == 'T':
		return modRM(code), true
	}
	return 0, false
}

// modRM returns the length of a ModRM byte with its SIB byte and displacement.
func modRM(code []byte) int {
	mod, base, length := code[0]>>6, code[0]&7, 1
	if mod == 3 {
		return length
	}
	if base == 4 {
		base, length = code[1]&7, 2
	}
	switch {
	case mod == 1:
		return length + 1
	case mod == 2, base == 5:
		return length + 4
	}
	return length
}
