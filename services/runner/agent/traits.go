package agent

import (
	"slices"
	"syscall"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/occurrence/signals"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent/dedupe"
	"github.com/stackyard/stackyard/services/runner/capture/corefile"
	"github.com/stackyard/stackyard/services/runner/textreport"
)

// maxTraitFrames keeps the ledger small.
const maxTraitFrames = 64

func traitsOfReport(r *textreport.Report) (t dedupe.Traits) {
	t.Runtime = dedupe.Runtime(r.RuntimeMark())
	// A runtime that prints an Ending has turned the signal into something else, such as a panic.
	if r.Role == textreport.Ending {
		return t
	}
	if number := r.GetSignal().GetNumber(); number != 0 {
		t.Signals = []syscall.Signal{syscall.Signal(number)}
	}
	// Some handlers print the addresses of the files. Those of a process are high, at least in its libraries.
	const lowestLibrary = 1 << 32
	printed := addressesOf(occurrence.FaultingFrames(r.Occurrence))
	if len(printed) > 0 && slices.Max(printed) >= lowestLibrary {
		t.Addresses = printed[:min(len(printed), maxTraitFrames)]
	}
	return t
}

func traitsOfCore(dump *corefile.Dump) (t dedupe.Traits) {
	for _, mark := range textreport.RuntimeMarks() {
		if dump.LacksConstant(mark) {
			t.Lacks = append(t.Lacks, dedupe.Runtime(mark))
		}
	}
	// A stack that is cut short, or is still in a handler, may hide the signal that was printed.
	o := dump.Occurrence
	frames := occurrence.FaultingFrames(o)
	isInHandler := slices.ContainsFunc(frames, (*events.Frame).GetSignalTrampoline)
	if len(frames) == 0 || o.Stacks[0].End != events.StackEnd_STACK_END_ROOT || isInHandler {
		return t
	}
	t.Signals = []syscall.Signal{syscall.Signal(o.GetSignal().GetNumber()), syscall.Signal(o.GetProcess().GetExitSignal())}
	addresses := addressesOf(frames)
	switch {
	case signals.IsFault(o.GetSignal()):
		// Some handlers miss the faulting frame, and begin with its caller. Those further out are common to many bugs.
		t.Addresses = addresses[:min(len(addresses), 2)]
	case len(addresses) <= maxTraitFrames/2:
		// A program that prints its stack and then aborts shares only the outer frames with its core.
		t.Addresses = addresses
	}
	return t
}

func traitsOfKernelLine(o *events.Occurrence) (t dedupe.Traits) {
	if dedupe.SignalOf(o) != dedupe.Fault {
		return t
	}
	if number := o.GetSignal().GetNumber(); number != 0 {
		t.Signals = []syscall.Signal{syscall.Signal(number)}
	}
	// No handler prints the target of a wild jump, which lies in no file.
	if frames := occurrence.FaultingFrames(o); len(frames) > 0 && frames[0].GetModule() != "" {
		t.Addresses = addressesOf(frames[:1])
	}
	return t
}

// addressesOf returns the distinct ones, innermost first. An inlined call has that of its caller.
func addressesOf(frames []*events.Frame) (addresses []addr.Runtime) {
	for _, f := range frames {
		if f.GetRuntimeAddress() != 0 {
			addresses = append(addresses, addr.Runtime(f.GetRuntimeAddress()))
		}
	}
	return slices.Compact(addresses)
}
