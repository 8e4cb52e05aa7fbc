package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// UnmarshalWithout decodes a message but for its fields from first to last, which hold bytes or messages. It returns their values.
func UnmarshalWithout(data []byte, first, last protowire.Number, into proto.Message) (values [][]byte, err error) {
	rest := make([]byte, 0, min(len(data), 512))
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		if number >= first && number <= last && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			value, _ := protowire.ConsumeBytes(data[tag:])
			values = append(values, value)
		} else {
			rest = append(rest, data[:size]...)
		}
		data = data[size:]
	}
	return values, proto.Unmarshal(rest, into)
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
