package wire

import (
	"maps"
	"slices"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/pkg/events"
)

// Segments converts PT_LOAD headers.
func Segments(loads []elffile.Prog) []*events.Segment {
	var segments []*events.Segment
	for _, p := range loads {
		segments = append(segments, &events.Segment{Address: uint64(p.Addr), Size: p.MemSize, FileOffset: uint64(p.Offset), Permissions: p.Permissions()})
	}
	return segments
}

// FaultModule returns the module with a segment that holds the faulting access, or nil.
func FaultModule(o *events.Occurrence) (*events.Module, addr.ELF) {
	if !signals.HasDataAddress(o.GetSignal()) {
		return nil, 0
	}
	for _, m := range o.GetModules() {
		at := addr.Bias(m.GetLoadBias()).ELF(addr.Runtime(o.GetSignal().GetAddress()))
		if slices.ContainsFunc(m.GetSegments(), func(s *events.Segment) bool { return uint64(at)-s.GetAddress() < s.GetSize() }) {
			return m, at
		}
	}
	return nil, 0
}

// UsedModules returns, sorted, the modules whose symbols an occurrence needs.
func UsedModules(o *events.Occurrence) []elffile.ID {
	holder, _ := FaultModule(o)
	used := map[elffile.ID]bool{elffile.ID(holder.GetId()): true}
	for _, s := range o.GetStacks() {
		for _, f := range s.GetFrames() {
			used[elffile.ID(f.GetModuleId())] = true
		}
	}
	delete(used, "")
	return slices.Sorted(maps.Keys(used))
}
