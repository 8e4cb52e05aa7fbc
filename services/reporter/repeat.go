package reporter

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Nearly all of a fleet's occurrences repeat a stack that is known, and decoding,
// grouping and encoding its frames would be most of what counting one costs.

// arrival is an occurrence of the log.
type arrival struct {
	*wire.Symbolized
	// encoded is the whole occurrence. The decoded one lacks its registers, stacks and modules at first.
	encoded []byte
}

func decodeRest(shallow, into proto.Message) error {
	return proto.Unmarshal(shallow.ProtoReflect().GetUnknown(), into)
}

// decodeEntry returns its occurrences apart from the rest.
func decodeEntry(data []byte) (*wire.LogEntry, []arrival, error) {
	shallow, entry := &ShallowEntry{}, &wire.LogEntry{}
	data, err := wire.Unpack(data)
	err = errors.Join(err, proto.Unmarshal(data, shallow), decodeRest(shallow, entry))
	var arrivals []arrival
	for _, s := range shallow.GetOccurrences() {
		a, bulk := arrival{&wire.Symbolized{}, s.GetOccurrence()}, &Bulk{}
		err = errors.Join(err, decodeRest(s, a.Symbolized), proto.Unmarshal(a.encoded, bulk))
		a.Occurrence = &events.Occurrence{}
		arrivals, err = append(arrivals, a), errors.Join(err, decodeRest(bulk, a.Occurrence))
	}
	return entry, arrivals, err
}

func traitsOf(o *events.Occurrence) string {
	return wire.Digest(fmt.Sprint(int(o.GetCause()), int(o.GetSource()), o.GetSignal().GetCode()), o.GetTool(), o.GetExceptionType(), o.GetMessage(), o.GetProcess().GetExecutable())[:16]
}

// repeated returns the variant that an occurrence would change nothing of but the count and the sample, or nil.
func (t tracker) repeated(a arrival) *VariantRecord {
	variant := &VariantRecord{}
	if a.GetFingerprint() == "" || a.GetRevision() || a.Occurrence.GetReadTime() != nil || t.isStale(a.Symbolized) ||
		!t.Get(variantPrefix+variantName(a.GetFingerprint(), t.rule), variant) || !variant.sameFiles(a.Symbolized) || variant.Traits != traitsOf(a.Occurrence) {
		return nil
	}
	return variant
}

func (t tracker) countRepeat(a arrival, variant *VariantRecord) {
	name := variantName(a.GetFingerprint(), t.rule)
	if !a.Occurrence.GetTime().AsTime().Before(variant.Issue.GetLastSeen().AsTime()) {
		t.SetBytes(samplePrefix+name, a.encoded)
		variant.Unmarked = true
	}
	t.tally(a.Occurrence, name, variant, "", nil)
}
