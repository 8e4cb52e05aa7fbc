package reporter

import (
	"cmp"
	"fmt"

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

// These are the field numbers of an occurrence's registers, stacks and modules.
const firstBulkField, lastBulkField = 9, 11

// decodeEntry returns its occurrences apart from the rest.
func decodeEntry(data []byte) (entry *wire.LogEntry, arrivals []arrival, err error) {
	if data, err = wire.Unpack(data); err != nil {
		return nil, nil, err
	}
	entry = &wire.LogEntry{}
	all, err := wire.UnmarshalWithout(data, wire.OccurrenceField, wire.OccurrenceField, entry)
	for _, encoded := range all {
		a := arrival{Symbolized: &wire.Symbolized{}}
		parts, outerErr := wire.UnmarshalWithout(encoded, wire.OccurrenceField, wire.OccurrenceField, a.Symbolized)
		a.Occurrence = &events.Occurrence{}
		if len(parts) > 0 {
			a.encoded = parts[0]
		}
		_, innerErr := wire.UnmarshalWithout(a.encoded, firstBulkField, lastBulkField, a.Occurrence)
		arrivals = append(arrivals, a)
		err = cmp.Or(err, outerErr, innerErr)
	}
	return entry, arrivals, err
}

func traitsOf(o *events.Occurrence) string {
	return wire.Digest(fmt.Sprint(int(o.GetCause()), int(o.GetSource()), o.GetSignal().GetCode()), o.GetTool(), o.GetExceptionType(),
		o.GetMessage(), o.GetProcess().GetExecutable())[:16]
}

// repeated returns the variant that an occurrence would change nothing of but the count and the sample, or nil.
func (t tracker) repeated(a arrival) *VariantRecord {
	// Hangs and sanitizers' findings are searched by stacks that are no part of their fingerprint, so each has to be read.
	if a.Occurrence.GetKind() != events.Kind_KIND_CRASH {
		return nil
	}
	variant := &VariantRecord{}
	if a.GetFingerprint() == "" || a.GetRevision() || a.Occurrence.GetReadTime() != nil || t.isStale(a.Symbolized) ||
		!t.Get(variantPrefix+variantName(a.GetFingerprint(), t.rule), variant) || !variant.sameFiles(a.Symbolized) ||
		variant.Traits != traitsOf(a.Occurrence) {
		return nil
	}
	return variant
}

func (t tracker) countRepeat(a arrival, variant *VariantRecord) {
	name := variantName(a.GetFingerprint(), t.rule)
	t.keepIfNotable(name, variant, a.Symbolized, func() []byte { return a.encoded })
	if !a.Occurrence.GetTime().AsTime().Before(variant.Issue.GetLastSeen().AsTime()) {
		t.SetBytes(samplePrefix+name, a.encoded)
		variant.Unmarked = true
	}
	t.tally(a.Occurrence, name, variant, nil, nil)
}
