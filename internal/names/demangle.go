// Package names turns symbols into names for people, and those into names
// that are the same from every compiler.
package names

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// A short symbol can refer to itself so as to expand without bound, so names
// are cut at 2^16 bytes.
const maxLengthPower = 16

// Mangled reports whether a symbol is one of C++ or Rust.
func Mangled(symbol string) bool {
	return strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R") && len(symbol) > 2 && strings.ContainsAny(symbol[2:3], "CMXYNIB")
}

// Demangle returns a symbol as its source spells it. Any other text is returned as it is.
func Demangle(symbol string) string { return demangled(symbol) }

// DemangleAsLLVM is Demangle in llvm-symbolizer's spelling.
func DemangleAsLLVM(symbol string) string {
	// LLVM writes "f() (.cold)" where GNU writes "f() [clone .cold]".
	if name, suffix, ok := strings.Cut(symbol, "."); ok && strings.HasPrefix(name, "_Z") && !strings.HasPrefix(suffix, ".") {
		if text := demangled(name, demangle.LLVMStyle); text != name {
			return text + " (." + suffix + ")"
		}
	}
	return demangled(symbol, demangle.LLVMStyle)
}

func demangled(symbol string, options ...demangle.Option) string {
	if !Mangled(symbol) {
		return symbol
	}
	name, isPLT := strings.CutSuffix(symbol, "@plt")
	name = demangle.Filter(name, append(options, demangle.MaxLength(maxLengthPower))...)
	if isPLT {
		name += "@plt"
	}
	return name
}

// DemangleType returns the type whose std::type_info has the given name.
func DemangleType(name string) string {
	// gcc marks types with internal linkage by a star.
	text := Demangle("_ZTS" + strings.TrimPrefix(name, "*"))
	if typeName, ok := strings.CutPrefix(text, "typeinfo name for "); ok {
		return typeName
	}
	return name
}
