package wire

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/stackyard/stackyard/pkg/events"
)

// fill sets a field to a value that is not its zero.
func fill(m protoreflect.Message, field protoreflect.FieldDescriptor, n uint64, text string) {
	var value protoreflect.Value
	switch field.Kind() {
	case protoreflect.BoolKind:
		value = protoreflect.ValueOf(true)
	case protoreflect.EnumKind:
		value = protoreflect.ValueOfEnum(protoreflect.EnumNumber(n) | 1)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		value = protoreflect.ValueOf(uint32(n) | 1)
	case protoreflect.StringKind:
		value = protoreflect.ValueOf("s" + text)
	case protoreflect.BytesKind:
		value = protoreflect.ValueOf([]byte("b" + text))
	case protoreflect.MessageKind:
		value = m.NewField(field).List().NewElement()
	default:
		value = protoreflect.ValueOf(n | 1)
	}
	if field.IsList() {
		m.Mutable(field).List().Append(value)
	} else {
		m.Set(field, value)
	}
}

var frameFields = (&events.Frame{}).ProtoReflect().Descriptor().Fields()

func withFrames(frames ...*events.Frame) *events.Occurrence {
	return &events.Occurrence{
		Id: "id", Message: "message", Origin: &events.Origin{Labels: map[string]string{"a": "1", "b": "2"}},
		Stacks: []*events.Stack{{Frames: frames, Heading: "first"}, {}, {Frames: frames[:len(frames)/2], Thread: &events.Thread{Id: 7}}},
	}
}

func wantSameAsLibrary(t rapid.TB, o *events.Occurrence) {
	encoded, before := MarshalOccurrence(o), proto.CloneOf(o)
	byLibrary, byUs, fromLibrary := &events.Occurrence{}, &events.Occurrence{}, &events.Occurrence{}
	for _, err := range []error{
		proto.Unmarshal(encoded, byLibrary), UnmarshalOccurrence(encoded, byUs), UnmarshalOccurrence(Marshal(o), fromLibrary),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, got := range []*events.Occurrence{o, byLibrary, byUs, fromLibrary} {
		if !proto.Equal(got, before) {
			t.Fatalf("got %v, want %v", got, before)
		}
	}
	if !bytes.Equal(encoded, MarshalOccurrence(byUs)) {
		t.Fatal("it encodes to other bytes the second time")
	}
}

func TestEachFieldOfAFrameSurvives(t *testing.T) {
	for i := range frameFields.Len() {
		f := &events.Frame{}
		fill(f.ProtoReflect(), frameFields.Get(i), 1<<40+5, "é")
		wantSameAsLibrary(t, withFrames(f, f))
	}
	newer := &events.Frame{Line: 3}
	newer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "of a later release"))
	wantSameAsLibrary(t, withFrames(newer, &events.Frame{Function: "not \xff UTF-8"}))
}

func anyOccurrence(t *rapid.T) *events.Occurrence {
	frames := make([]*events.Frame, rapid.IntRange(0, 6).Draw(t, "frames"))
	for i := range frames {
		frames[i] = &events.Frame{}
		for _, field := range rapid.SliceOfN(rapid.IntRange(0, frameFields.Len()-1), 0, 6).Draw(t, "fields") {
			fill(frames[i].ProtoReflect(), frameFields.Get(field), rapid.Uint64().Draw(t, "n"), rapid.StringN(0, 2, -1).Draw(t, "text"))
		}
	}
	return withFrames(frames...)
}

func TestOccurrencesEncodeAsByTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { wantSameAsLibrary(t, anyOccurrence(t)) })
}

func TestDamagedCrashesDecodeAsByTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sound := MarshalCrashes([]*events.Occurrence{anyOccurrence(t), anyOccurrence(t)})
		flipped := rapid.ByteRange(1, 255).Draw(t, "bits")
		for at := range sound {
			data := bytes.Clone(sound)
			data[at] ^= flipped
			want := &CrashBatch{}
			wantErr := proto.Unmarshal(data, want)
			got, err := UnmarshalCrashes(data)
			if (err != nil) != (wantErr != nil) {
				t.Fatalf("at %d: got error %v, want %v", at, err, wantErr)
			}
			// Unknown fields may keep an overlong tag, or not.
			if err == nil && !proto.Equal(known(t, &CrashBatch{Occurrences: got}), known(t, want)) {
				t.Fatalf("at %d: got %v, want %v", at, got, want)
			}
		}
	})
}

func known(t *rapid.T, batch *CrashBatch) *CrashBatch {
	bare := &CrashBatch{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(Marshal(batch), bare); err != nil {
		t.Fatal(err)
	}
	return bare
}
