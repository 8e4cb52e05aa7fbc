package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
)

// Check returns an error if an occurrence cannot be counted.
func Check(o *events.Occurrence) error {
	switch {
	case o.GetId() == "" || len(o.GetId()) > events.MaxName:
		return fmt.Errorf("an occurrence needs an ID of 1 to %d bytes", events.MaxName)
	case o.GetOrigin().GetService() == "":
		return errors.New("an occurrence needs a service")
	case !o.GetTime().IsValid():
		return errors.New("an occurrence needs a time")
	case o.GetKind() < events.Kind_KIND_CRASH || o.GetKind() > events.Kind_KIND_SANITIZER:
		return errors.New("an occurrence needs a kind")
	}
	return o.GetOrigin().Check()
}

// Digest returns 32 hex digits that stand for the parts.
func Digest(parts ...string) string {
	text := make([]byte, 0, 2048)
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

// A finding and the tools that more than one package treats apart.
const (
	LockOrder = "lock-order-inversion"
	Backtrace = "backtrace_symbols"
	LLVM      = "LLVM"
)

// IsMerelyPrinted reports whether all that is known is that a program printed its stack, outside any signal handler.
func IsMerelyPrinted(o *events.Occurrence) bool {
	return o.GetTool() == Backtrace && o.GetSignal().GetNumber() == 0 && o.GetCause() == events.Cause_CAUSE_UNSPECIFIED &&
		!slices.ContainsFunc(FaultingFrames(o), (*events.Frame).GetSignalTrampoline)
}

// maxKeyStacks covers a cycle of four locks.
const maxKeyStacks = 4

// KeyStacks returns the stacks that decide an occurrence's issue. They come first.
func KeyStacks(o *events.Occurrence) []*events.Stack {
	stacks, n := o.GetStacks(), 1
	if o.GetKind() == events.Kind_KIND_RACE {
		n = 2
	}
	for o.GetFinding() == LockOrder && n < min(len(stacks), maxKeyStacks) && stacks[n].GetRole() == events.Role_ROLE_OTHER {
		n++
	}
	return stacks[:min(n, len(stacks))]
}

// Place returns where a frame lies in its module. Where a report gave only a
// runtime address, that is the part of it which loading does not change.
func Place(f *events.Frame) (place uint64, whole bool) {
	if f.GetAddress() == 0 && f.GetModuleId() == "" && f.GetModule() != "" {
		return f.GetRuntimeAddress() % 4096, false
	}
	return f.GetAddress(), true
}

// Fingerprint identifies an occurrence's raw stacks. It is the same before and
// after symbolization, and occurrences that share it always share an issue.
func Fingerprint(o *events.Occurrence) string {
	parts := []string{
		o.GetOrigin().GetService(), o.GetKind().String(), o.GetFinding(), strconv.Itoa(int(o.GetSignal().GetNumber())),
		strconv.FormatBool(o.GetCause() == events.Cause_CAUSE_STACK_OVERFLOW), o.GetPrintedSite().GetFile(), strconv.Itoa(int(o.GetPrintedSite().GetLine())),
	}
	if parts = slices.Grow(parts, 2*len(FaultingFrames(o))+2); len(FaultingFrames(o)) == 0 {
		parts = append(parts, o.GetProcess().GetExecutable())
	}
	for _, stack := range KeyStacks(o) {
		parts = append(parts, strconv.FormatBool(stack.GetAccess().GetSameWave()))
		for _, f := range stack.GetFrames() {
			switch place, _ := Place(f); {
			case f.GetModuleId() == "":
				parts = append(parts, f.GetModule(), f.GetFunction(), f.GetFile(), strconv.Itoa(int(f.GetLine())), strconv.FormatUint(place, 16))
			case !f.GetInlined():
				parts = append(parts, f.GetModuleId(), strconv.FormatUint(place, 16))
			}
			// What lies beyond a gap has no say in grouping.
			if f.GetOmittedAfter() > 0 {
				break
			}
		}
	}
	return Digest(parts...)
}

// The ranks of a death's witnesses, above any number of frames.
const (
	// stackRank is a stack that was printed by a signal handler, or that breaks off.
	stackRank = (1 + iota) << 24
	wholeCoreRank
	// reasonRank is a sanitizer's report or a panic. Its core shows only the abort that followed.
	reasonRank
)

// Wholeness compares two readings of one failure: by what they were read from, then
// by their frames, and by those that have their module. A kernel's line is the least.
func Wholeness(o *events.Occurrence) (n uint32) {
	for _, stack := range KeyStacks(o) {
		for _, f := range stack.GetFrames() {
			if !f.GetInlined() {
				n += 1 + uint32(min(len(f.GetModuleId()), 1))
			}
		}
	}
	switch tool := o.GetTool(); {
	case n == 0 && o.GetPrintedSite() != nil:
		return stackRank
	case n == 0, o.GetSource() == events.Source_SOURCE_KERNEL_LOG:
		return n
	case o.GetSource() == events.Source_SOURCE_TEXT && tool != Backtrace && tool != LLVM:
		return n + reasonRank
	case o.GetStacks()[0].GetEnd() == events.StackEnd_STACK_END_ROOT && o.GetSource() == events.Source_SOURCE_CORE:
		return n + wholeCoreRank
	}
	return n + stackRank
}

// Taken returns when an occurrence was taken in, from which its ID is remembered.
func Taken(o *events.Occurrence) time.Time {
	if o.GetReadTime() != nil {
		return o.GetReadTime().AsTime()
	}
	return o.GetTime().AsTime()
}
