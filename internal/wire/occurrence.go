package wire

import (
	"bytes"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/pkg/events"
)

// Frames are nearly all of an occurrence, and each service decodes and encodes them. The library, which looks up each of a frame's
// 33 fields in a table, spent half of the symbolizer's time on that. So the functions here leave it all else, and do the frames
// themselves: see frame.go. What they write is ordinary protobuf, and they read what the library wrote.

const (
	// OccurrenceField is that of a Symbolized, and also the number of a LogEntry's and a CrashBatch's occurrences.
	OccurrenceField protowire.Number = 1

	stacksField protowire.Number = 10
	framesField protowire.Number = 1
)

// scratch is room for encoding, which is used again.
type scratch struct{ field, occurrence, stack, frame []byte }

var scratchPool = sync.Pool{New: func() any { return &scratch{} }}

// MarshalOccurrence is a faster Marshal. No other goroutine may use o meanwhile.
func MarshalOccurrence(o *events.Occurrence) []byte {
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	return bytes.Clone(s.encodeOccurrence(o))
}

// MarshalEntry encodes a LogEntry of one occurrence.
func MarshalEntry(symbolized *Symbolized) []byte {
	o := symbolized.Occurrence
	if o == nil {
		return Marshal(&LogEntry{Occurrences: []*Symbolized{symbolized}})
	}
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	s.field = AppendField(s.field[:0], OccurrenceField, s.encodeOccurrence(o))
	symbolized.Occurrence = nil
	rest := Marshal(symbolized)
	symbolized.Occurrence = o
	return AppendField(nil, OccurrenceField, s.field, rest)
}

func (s *scratch) encodeOccurrence(o *events.Occurrence) []byte {
	stacks := o.Stacks
	o.Stacks = nil
	s.occurrence = append(s.occurrence[:0], Marshal(o)...)
	o.Stacks = stacks
	for _, stack := range stacks {
		s.occurrence = AppendField(s.occurrence, stacksField, s.encodeStack(stack))
	}
	return s.occurrence
}

func (s *scratch) encodeStack(stack *events.Stack) []byte {
	if stack == nil {
		return nil
	}
	s.stack = s.stack[:0]
	frames := stack.Frames
	for _, f := range frames {
		s.frame = appendFrame(s.frame[:0], f)
		s.stack = AppendField(s.stack, framesField, s.frame)
	}
	stack.Frames = nil
	s.stack = append(s.stack, Marshal(stack)...)
	stack.Frames = frames
	return s.stack
}

// UnmarshalOccurrence is a faster proto.Unmarshal.
func UnmarshalOccurrence(data []byte, o *events.Occurrence) error {
	stacks, err := UnmarshalWithout(data, stacksField, stacksField, o)
	if err != nil {
		return err
	}
	for _, encoded := range stacks {
		stack, err := decodeStack(encoded)
		if err != nil {
			return err
		}
		o.Stacks = append(o.Stacks, stack)
	}
	return nil
}

func decodeStack(data []byte) (*events.Stack, error) {
	stack := &events.Stack{}
	encoded, err := UnmarshalWithout(data, framesField, framesField, stack)
	if err != nil || len(encoded) == 0 {
		return stack, err
	}
	frames := make([]events.Frame, len(encoded))
	stack.Frames = make([]*events.Frame, len(encoded))
	for i := range frames {
		stack.Frames[i] = &frames[i]
		if decodePlainFrame(encoded[i], &frames[i], &frames[max(i-1, 0)]) {
			continue
		}
		if err := proto.Unmarshal(encoded[i], &frames[i]); err != nil {
			return nil, err
		}
	}
	return stack, nil
}

// MarshalCrashes encodes a CrashBatch.
func MarshalCrashes(all []*events.Occurrence) (batch []byte) {
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	for _, o := range all {
		batch = AppendField(batch, OccurrenceField, s.encodeOccurrence(o))
	}
	return batch
}

// UnmarshalCrashes decodes a CrashBatch.
func UnmarshalCrashes(batch []byte) ([]*events.Occurrence, error) {
	encoded, err := UnmarshalWithout(batch, OccurrenceField, OccurrenceField, &CrashBatch{})
	if err != nil {
		return nil, err
	}
	all := make([]*events.Occurrence, len(encoded))
	for i := range all {
		all[i] = &events.Occurrence{}
		if err := UnmarshalOccurrence(encoded[i], all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}
