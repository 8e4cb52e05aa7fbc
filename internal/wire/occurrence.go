package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// MaxOccurrenceSize leaves room, in NATS's 1 MiB, for an issue and a report's text.
	MaxOccurrenceSize = 768 << 10

	maxNameLength  = 256
	maxValueLength = 1024
	maxLabels      = 64
	maxTextLength  = 16 << 10
)

// CheckOrigin returns an error if an origin is past its limits.
func CheckOrigin(o *events.Origin) error {
	if len(o.GetLabels()) > maxLabels {
		return fmt.Errorf("more than %d labels", maxLabels)
	}
	for _, name := range []string{o.GetService(), o.GetRelease(), o.GetNode()} {
		if len(name) > maxNameLength {
			return fmt.Errorf("a service, release or node name is longer than %d bytes", maxNameLength)
		}
	}
	for key, value := range o.GetLabels() {
		if key == "" || len(key) > maxNameLength || len(value) > maxValueLength {
			return fmt.Errorf("a label needs a key of 1 to %d bytes, and a value of at most %d", maxNameLength, maxValueLength)
		}
	}
	return nil
}

// Check returns an error if an occurrence cannot be counted.
func Check(o *events.Occurrence) error {
	switch {
	case o.GetId() == "" || len(o.GetId()) > maxNameLength:
		return fmt.Errorf("an occurrence needs an ID of 1 to %d bytes", maxNameLength)
	case o.GetOrigin().GetService() == "":
		return errors.New("an occurrence needs a service")
	case !o.GetTime().IsValid():
		return errors.New("an occurrence needs a time")
	case o.GetKind() < events.Kind_KIND_CRASH || o.GetKind() > events.Kind_KIND_SANITIZER:
		return errors.New("an occurrence needs a kind")
	}
	return CheckOrigin(o.GetOrigin())
}

// Digest returns 32 hex digits that stand for the parts.
func Digest(parts ...string) string {
	var text []byte
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// FaultingFrames returns the frames of the first stack, if there is one.
func FaultingFrames(o *events.Occurrence) []*events.Frame {
	if len(o.GetStacks()) == 0 {
		return nil
	}
	return o.GetStacks()[0].GetFrames()
}

// Fingerprint identifies an occurrence's raw stack. It is the same before and
// after symbolization, and occurrences that share it always share an issue.
func Fingerprint(o *events.Occurrence) string {
	parts := []string{
		o.GetOrigin().GetService(), o.GetKind().String(), strconv.Itoa(int(o.GetSignal().GetNumber())),
		strconv.FormatBool(o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW),
	}
	frames := FaultingFrames(o)
	if len(frames) == 0 {
		parts = append(parts, o.GetProcess().GetExecutable())
	}
	for _, f := range frames {
		switch {
		case f.GetModuleId() == "":
			parts = append(parts, f.GetModule(), f.GetFunction(), strconv.FormatUint(f.GetAddress(), 16))
		case !f.GetInlined():
			parts = append(parts, f.GetModuleId(), strconv.FormatUint(f.GetAddress(), 16))
		}
		// What lies beyond a gap has no say in grouping.
		if f.GetOmittedAfter() > 0 {
			break
		}
	}
	return Digest(parts...)
}

// Fit cuts an occurrence down to MaxOccurrenceSize, and says so in its
// diagnostics. The faulting thread is the last to lose anything.
func Fit(o *events.Occurrence) {
	for _, cut := range []func(*events.Occurrence){foldIdenticalStacks, shortenText, dropIdleModules, dropStacks, dropInlinedFrames, dropAllButFault} {
		if proto.Size(o) <= MaxOccurrenceSize {
			return
		}
		cut(o)
	}
}

func noteCut(o *events.Occurrence, format string, args ...any) {
	o.Diagnostics = append(o.Diagnostics, "too large for one message: "+fmt.Sprintf(format, args...))
}

func foldIdenticalStacks(o *events.Occurrence) {
	if len(o.Stacks) < 3 {
		return
	}
	first, kept := map[string]*events.Stack{}, o.Stacks[:1]
	for _, s := range o.Stacks[1:] {
		key := string(Marshal(&events.Stack{Frames: s.Frames, End: s.End}))
		if same := first[key]; same != nil {
			same.IdenticalThreads = append(append(same.IdenticalThreads, s.Thread), s.IdenticalThreads...)
		} else {
			first[key], kept = s, append(kept, s)
		}
	}
	if folded := len(o.Stacks) - len(kept); folded > 0 {
		noteCut(o, "%d threads are listed under another thread's identical stack", folded)
	}
	o.Stacks = kept
}

func shorten(s *string, limit int) {
	if len(*s) > limit {
		*s = strings.ToValidUTF8((*s)[:limit], "") + "…"
	}
}

func shortenText(o *events.Occurrence) {
	shorten(&o.Message, maxTextLength)
	for _, s := range o.Stacks {
		for _, f := range s.Frames {
			shorten(&f.Function, maxValueLength)
			shorten(&f.File, maxValueLength)
		}
	}
}

func dropIdleModules(o *events.Occurrence) {
	used, before := UsedModules(o), len(o.Modules)
	o.Modules = slices.DeleteFunc(o.Modules, func(m *events.Module) bool { return !slices.Contains(used, elffile.ID(m.Id)) })
	if dropped := before - len(o.Modules); dropped > 0 {
		noteCut(o, "%d modules that no stack runs through are left out", dropped)
	}
}

// noteSize is room for the diagnostics that the cuts add.
const noteSize = 1024

func dropStacks(o *events.Occurrence) {
	threads := 0
	for excess := proto.Size(o) + noteSize - MaxOccurrenceSize; excess > 0 && len(o.Stacks) > 1; {
		last := o.Stacks[len(o.Stacks)-1]
		o.Stacks, excess, threads = o.Stacks[:len(o.Stacks)-1], excess-proto.Size(last), threads+1+len(last.IdenticalThreads)
	}
	if threads > 0 {
		noteCut(o, "the stacks of %d threads are left out", threads)
	}
}

// innerFrames is how many frames stay as they are when even one stack is too large.
const innerFrames = 64

// dropInlinedFrames keeps every address, and so the fingerprint.
func dropInlinedFrames(o *events.Occurrence) {
	frames := FaultingFrames(o)
	if len(frames) <= innerFrames {
		return
	}
	outer := slices.DeleteFunc(frames[innerFrames:], (*events.Frame).GetInlined)
	o.Stacks[0].Frames = frames[:innerFrames+len(outer)]
	noteCut(o, "inlined calls beyond frame %d are left out", innerFrames)
}

// dropAllButFault bounds whatever a producer may have sent.
func dropAllButFault(o *events.Occurrence) {
	var frames []*events.Frame
	for size := 0; len(frames) < len(FaultingFrames(o)); {
		next := FaultingFrames(o)[len(frames)]
		if size += proto.Size(next) + 8; size > MaxOccurrenceSize/2 {
			break
		}
		frames = append(frames, next)
	}
	*o = events.Occurrence{
		Id: o.Id, Time: o.Time, Count: o.Count, Origin: o.Origin, Kind: o.Kind, Cause: o.Cause, Message: o.Message,
		Signal: &events.Signal{Number: o.Signal.GetNumber(), Code: o.Signal.GetCode(), Address: o.Signal.GetAddress()},
		Stacks: []*events.Stack{{Frames: frames, End: events.StackEnd_STACK_END_TOO_DEEP}},
	}
	noteCut(o, "only the signal and the innermost %d frames are kept", len(frames))
}
