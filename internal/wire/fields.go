package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// UnmarshalWithout decodes a message but for its fields from first to last, which hold bytes or messages. It returns their values.
func UnmarshalWithout(data []byte, first, last protowire.Number, into proto.Message) (values [][]byte, err error) {
	var rest []byte
	// kept is where the run of other fields begins that has not been added to rest.
	kept := 0
	for at := 0; at < len(data); {
		number, kind, size := protowire.ConsumeField(data[at:])
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		if number >= first && number <= last && kind == protowire.BytesType {
			if values == nil {
				values = make([][]byte, 0, min(len(data)/size+1, usualValues))
			}
			_, _, tag := protowire.ConsumeTag(data[at:])
			value, _ := protowire.ConsumeBytes(data[at+tag:])
			values = append(values, value)
			rest = joined(rest, data[kept:at])
			kept = at + size
		}
		at += size
	}
	return values, proto.Unmarshal(joined(rest, data[kept:]), into)
}

// usualValues is more than most stacks have frames.
const usualValues = 64

// joined copies only if both have bytes.
func joined(a, b []byte) []byte {
	if len(a) == 0 {
		return slices.Clip(b)
	}
	return append(a, b...)
}

// AppendField adds a field to an encoded message. Its value is the parts in a row, which decode as one message.
func AppendField(message []byte, number protowire.Number, parts ...[]byte) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	message = slices.Grow(message, protowire.SizeTag(number)+protowire.SizeBytes(size))
	message = protowire.AppendTag(message, number, protowire.BytesType)
	message = protowire.AppendVarint(message, uint64(size))
	for _, part := range parts {
		message = append(message, part...)
	}
	return message
}
