// Package funcname turns symbols into names for people, and those into names
// that are the same from every compiler.
//
// Start with Demangle and Canonical.
package funcname

import (
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/stackyard/stackyard/internal/binary/itanium"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// A short symbol can refer to itself so as to expand without bound, so names
// are cut at 2^16 bytes.
const maxLengthPower = 16

// Mangled reports whether a symbol is one of C++ or Rust.
func Mangled(symbol string) bool {
	return strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R") && len(symbol) > 2 && strings.ContainsAny(symbol[2:3], "CMXYNIB")
}

// Demangle returns a symbol as its source spells it. Any other text is returned as it is.
func Demangle(symbol string) string {
	if strings.Contains(symbol, "::h") && hashedPart().MatchString(symbol) && halfRust().MatchString(symbol) {
		return finishRust(symbol)
	}
	return demangled(symbol)
}

// A demangler of C++ leaves a legacy Rust name with its hash, and with its signs spelt out.
var halfRust = lazy.Regexp(`^(.+)::h[0-9a-f]{16}(?: \(\..*\))?$`)

// hashedPart is much quicker to look for, and most names with "::h" are C++'s.
var hashedPart = lazy.Regexp(`::h[0-9a-f]{16}`)

// finishRust mangles such a name again, for the demangler of Rust.
func finishRust(name string) string {
	path := halfRust().FindStringSubmatch(name)[1]
	symbol := "_ZN"
	for part := range strings.SplitSeq(path, "::") {
		symbol += strconv.Itoa(len(part)) + part
	}
	symbol += "17h0123456789abcdefE"
	if whole := demangled(symbol); whole != symbol {
		return whole
	}
	return path
}

// Short is Demangle without the return type, the arguments and a clone's suffix, as profilers show names.
func Short(symbol string) string {
	return demangled(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoClones)
}

// LLVM demangles in llvm-symbolizer's spelling. The zero value is ready.
type LLVM struct{ quick itanium.Demangler }

// rustHash is how long the end of a legacy Rust symbol is: "17h", 16 hex digits and "E".
const rustHash = 20

// Demangle is like the function of that name. Its result is valid until the next call.
func (l *LLVM) Demangle(symbol string) []byte {
	name, suffix, isClone := strings.Cut(symbol, ".")
	isRust := len(name) > rustHash && strings.HasPrefix(name[len(name)-rustHash:], "17h")
	text, ok := l.quick.Demangle(name)
	if !ok || isRust {
		text = []byte(demangled(name, demangle.LLVMStyle))
	}
	if string(text) == name {
		return []byte(demangled(symbol, demangle.LLVMStyle)) // the dot may be part of the name
	}
	if isClone {
		// GNU writes " [clone .cold]".
		text = append(text, " (."+suffix+")"...)
	}
	return text
}

func demangled(symbol string, options ...demangle.Option) string {
	if !Mangled(symbol) {
		return symbol
	}
	name, isPLT := strings.CutSuffix(symbol, "@plt")
	name, err := demangle.ToString(itanium.Renumber(guardUnderscores(name)), append(options, demangle.MaxLength(maxLengthPower))...)
	if err != nil {
		return symbol
	}
	if isPLT {
		name += "@plt"
	}
	return name
}

var legacyRust = lazy.Regexp(`^_ZN\d.*17h[0-9a-f]{16}E(\.|$)`)

// guardUnderscores doubles the underscore that begins a part of a legacy Rust
// symbol. The library drops one, which is right only before an escape.
func guardUnderscores(symbol string) string {
	if !strings.Contains(symbol, "17h") || !legacyRust().MatchString(symbol) {
		return symbol
	}
	guarded, rest := []byte("_ZN"), symbol[len("_ZN"):]
	for !strings.HasPrefix(rest, "E") {
		after := strings.TrimLeft(rest, "0123456789")
		length, err := strconv.Atoi(rest[:len(rest)-len(after)])
		if err != nil || length > len(after) {
			return symbol
		}
		part := after[:length]
		if strings.HasPrefix(part, "_") && !strings.HasPrefix(part, "_$") {
			part = "_" + part
		}
		guarded = append(strconv.AppendInt(guarded, int64(len(part)), 10), part...)
		rest = after[length:]
	}
	return string(guarded) + rest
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
