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

// DataAddress returns the address that the fault, the finding or the race is about, or 0.
func DataAddress(o *events.Occurrence) addr.Runtime {
	if signals.HasDataAddress(o.GetSignal()) {
		return addr.Runtime(o.GetSignal().GetAddress())
	}
	if len(o.GetStacks()) == 0 {
		return 0
	}
	return addr.Runtime(o.GetStacks()[0].GetAccess().GetAddress())
}

// DataModule returns the module that holds that address, or nil.
func DataModule(o *events.Occurrence) (*events.Module, addr.ELF) {
	if l := o.GetLocation(); l.GetModuleId() != "" {
		if i := slices.IndexFunc(o.GetModules(), func(m *events.Module) bool { return m.GetId() == l.GetModuleId() }); i >= 0 {
			return o.GetModules()[i], addr.ELF(l.GetAddress())
		}
	}
	if at := DataAddress(o); at != 0 {
		return ModuleAt(o, at)
	}
	return nil, 0
}

// ModuleAt returns the module with a segment that holds an address, or nil.
func ModuleAt(o *events.Occurrence, address addr.Runtime) (*events.Module, addr.ELF) {
	for _, m := range o.GetModules() {
		at := addr.Bias(m.GetLoadBias()).ELF(address)
		if slices.ContainsFunc(m.GetSegments(), func(s *events.Segment) bool { return uint64(at)-s.GetAddress() < s.GetSize() }) {
			return m, at
		}
	}
	return nil, 0
}

// UsedModules returns, sorted, the modules whose symbols an occurrence needs.
func UsedModules(o *events.Occurrence) []elffile.ID {
	holder, _ := DataModule(o)
	used := map[elffile.ID]bool{elffile.ID(holder.GetId()): true}
	for _, s := range o.GetStacks() {
		for _, f := range s.GetFrames() {
			used[elffile.ID(f.GetModuleId())] = true
		}
	}
	delete(used, "")
	return slices.Sorted(maps.Keys(used))
}
