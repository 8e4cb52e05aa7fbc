// Package wire holds the messages between services, and encodes them. They are no public API, but streams
// and spools store them. Start at wire.proto.
package wire

import (
	"bytes"
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Marshal encodes m, always to the same bytes. Programs' names and messages
// may be any bytes, which protobuf refuses, so it replaces invalid UTF-8 in m.
func Marshal(m proto.Message) []byte { return appendMessage([]byte{}, m) }

func appendMessage(b []byte, m proto.Message) []byte {
	options := proto.MarshalOptions{Deterministic: true}
	data, err := options.MarshalAppend(b, m)
	if err != nil {
		replaceInvalid(m.ProtoReflect())
		if data, err = options.MarshalAppend(b, m); err != nil {
			panic(err) // proto3 has no other way to fail
		}
	}
	return data
}

func replaceInvalid(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case field.IsList():
			for i := range v.List().Len() {
				v.List().Set(i, valid(v.List().Get(i)))
			}
		case field.IsMap():
			entries := m.NewField(field)
			v.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				entries.Map().Set(valid(key.Value()).MapKey(), valid(value))
				return true
			})
			m.Set(field, entries)
		default:
			m.Set(field, valid(v))
		}
		return true
	})
}

func valid(v protoreflect.Value) protoreflect.Value {
	switch value := v.Interface().(type) {
	case string:
		return protoreflect.ValueOfString(strings.ToValidUTF8(value, "\uFFFD"))
	case protoreflect.Message:
		replaceInvalid(value)
	}
	return v
}

// JSON encodes m as users get it: with the schema's field names and with zero values, on one line.
func JSON(m proto.Message) (json.RawMessage, error) {
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing on purpose.
	var line bytes.Buffer
	err = json.Compact(&line, data)
	return line.Bytes(), err
}
