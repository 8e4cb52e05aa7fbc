package aggregator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
)

const (
	// maxAsked is how many addresses fit one request.
	maxAsked = 80_000
	// maxAsking is how many modules are named at once.
	maxAsking = 4
)

// name has the symbolizer name an answer's places. A module that it cannot name costs only its own names.
func (p *partition) name(ctx context.Context, answer *wire.ProfilePart) {
	tree := answer.GetTree()
	addresses := make([][]uint64, len(tree.Codes))
	for place, code := range tree.PlaceCodes {
		addresses[code] = append(addresses[code], tree.PlaceAddresses[place])
	}
	var asking errgroup.Group
	var problems sync.Mutex
	asking.SetLimit(maxAsking)
	for i, code := range tree.Codes {
		names := &wire.Names{}
		if answer.Names = append(answer.Names, names); code.GetModuleId() == "" {
			continue
		}
		asking.Go(func() error {
			if err := p.nameModule(ctx, code.GetModuleId(), addresses[i], names); err != nil {
				problems.Lock()
				defer problems.Unlock()
				answer.Problems = append(answer.Problems, fmt.Sprintf("%s is not named: %v", code.GetModule(), err))
			}
			return nil
		})
	}
	_ = asking.Wait() // none fails
}

func (p *partition) nameModule(ctx context.Context, id string, addresses []uint64, names *wire.Names) error {
	layout := &wire.Layout{}
	if err := p.DB.View(func(r *store.Reader) { r.Get(layoutPrefix+id, layout) }); err != nil {
		return err
	}
	names.Layout = layout
	for some := range slices.Chunk(addresses, maxAsked) {
		// Only the binary has the segments, and its debug file may have come first.
		q, more := &wire.NamesQuery{ModuleId: id, Addresses: some, WithLayout: len(names.Layout.GetSegments()) == 0}, &wire.Names{}
		if err := p.Bus.Ask(ctx, bus.NamesSubject, q, more); err != nil {
			return err
		}
		for _, function := range more.CallFunctions {
			names.CallFunctions = append(names.CallFunctions, function+uint32(len(names.Functions)))
		}
		names.Functions, names.Depths, names.CallLines = append(names.Functions, more.Functions...), append(names.Depths, more.Depths...), append(names.CallLines, more.CallLines...)
		if names.Level = more.Level; len(more.GetLayout().GetSections())+len(more.GetLayout().GetSegments()) > 0 {
			names.Layout = more.Layout
			if err := p.DB.Update(false, func(b *store.Batch) { b.Set(layoutPrefix+id, more.Layout) }); err != nil {
				return err
			}
		}
	}
	return nil
}
