package wire

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stackyard/stackyard/pkg/events"
)

// A plain frame has only the fields 1 to 21, which are those of a native call. The library does all other frames.
// A field that is added to Frame must be added to isPlain, and a test fails until it is.

func isPlain(f *events.Frame) bool {
	return f != nil && f.StatementDigest == 0 && f.CodeDigest == 0 && f.NullSource == 0 && !f.Interpreter &&
		f.NullPointer == "" && f.InlinedMethod == "" && f.Language == "" && f.QualifiedFunction == "" &&
		len(f.NearbyStatements) == 0 && len(f.NullMakers) == 0 && len(f.TailCalls) == 0 && len(f.Variables) == 0 &&
		len(f.ProtoReflect().GetUnknown()) == 0
}

func hasValidText(f *events.Frame) bool {
	return utf8.ValidString(f.Function) && utf8.ValidString(f.File) && utf8.ValidString(f.Module) && utf8.ValidString(f.ModuleId)
}

func appendFrame(b []byte, f *events.Frame) []byte {
	if !isPlain(f) || !hasValidText(f) {
		return append(b, Marshal(f)...)
	}
	b = appendText(b, 1, f.Function)
	b = appendText(b, 2, f.File)
	b = appendNumber(b, 3, uint64(f.Line))
	b = appendNumber(b, 4, uint64(f.Column))
	b = appendText(b, 5, f.Module)
	b = appendFlag(b, 6, f.Inlined)
	b = appendText(b, 7, f.ModuleId)
	b = appendNumber(b, 8, f.Address)
	b = appendNumber(b, 9, f.RuntimeAddress)
	b = appendFlag(b, 10, f.ReturnAddress)
	b = appendNumber(b, 11, uint64(f.FoundBy))
	b = appendNumber(b, 12, f.FunctionAddress)
	b = appendFlag(b, 13, f.SignalTrampoline)
	b = appendNumber(b, 14, uint64(f.OmittedAfter))
	b = appendFlag(b, 15, f.NoReturn)
	b = appendFlag(b, 16, f.Runtime)
	b = appendFlag(b, 17, f.Culprit)
	b = appendNumber(b, 18, uint64(f.FunctionLine))
	b = appendNumber(b, 19, uint64(f.FunctionOffset))
	b = appendFlag(b, 20, f.HasParameters)
	b = appendFlag(b, 21, f.Method)
	return b
}

func appendText(b []byte, field protowire.Number, text string) []byte {
	if text == "" {
		return b
	}
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

func appendNumber(b []byte, field protowire.Number, n uint64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), n)
}

func appendFlag(b []byte, field protowire.Number, isSet bool) []byte {
	return appendNumber(b, field, protowire.EncodeBool(isSet))
}

// decodePlainFrame reports false for any other frame, and for a damaged one. before is the frame above it in its stack.
func decodePlainFrame(data []byte, f, before *events.Frame) bool {
	for len(data) > 0 {
		field, kind, size := protowire.ConsumeTag(data)
		if size < 0 {
			return false
		}
		data = data[size:]
		isKnown := false
		switch kind {
		case protowire.VarintType:
			var n uint64
			n, size = protowire.ConsumeVarint(data)
			isKnown = setNumber(f, field, n)
		case protowire.BytesType:
			var text []byte
			text, size = protowire.ConsumeBytes(data)
			isKnown = utf8.Valid(text) && setText(f, field, text, before)
		default:
		}
		if size < 0 || !isKnown {
			return false
		}
		data = data[size:]
	}
	return true
}

func setNumber(f *events.Frame, field protowire.Number, n uint64) (isKnown bool) {
	switch field {
	case 3:
		f.Line = uint32(n)
	case 4:
		f.Column = uint32(n)
	case 6:
		f.Inlined = n != 0
	case 8:
		f.Address = n
	case 9:
		f.RuntimeAddress = n
	case 10:
		f.ReturnAddress = n != 0
	case 11:
		f.FoundBy = events.FoundBy(n)
	case 12:
		f.FunctionAddress = n
	case 13:
		f.SignalTrampoline = n != 0
	case 14:
		f.OmittedAfter = uint32(n)
	case 15:
		f.NoReturn = n != 0
	case 16:
		f.Runtime = n != 0
	case 17:
		f.Culprit = n != 0
	case 18:
		f.FunctionLine = uint32(n)
	case 19:
		f.FunctionOffset = uint32(n)
	case 20:
		f.HasParameters = n != 0
	case 21:
		f.Method = n != 0
	default:
		return false
	}
	return true
}

func setText(f *events.Frame, field protowire.Number, text []byte, before *events.Frame) (isKnown bool) {
	switch field {
	case 1:
		f.Function = shared(text, before.Function)
	case 2:
		f.File = shared(text, before.File)
	case 5:
		f.Module = shared(text, before.Module)
	case 7:
		f.ModuleId = shared(text, before.ModuleId)
	default:
		return false
	}
	return true
}

// shared spares a copy of what neighbouring frames mostly have in common.
func shared(text []byte, neighbour string) string {
	if string(text) == neighbour {
		return neighbour
	}
	return string(text)
}
