package symbolizer

import (
	"context"
	"fmt"
	"slices"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/flow"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
)

// blocks answers with the block maps of the functions that hold some addresses.
func (s *service) blocks(ctx context.Context, q *wire.BlocksQuery) (*wire.BlockMaps, error) {
	id := elffile.ID(q.GetModuleId())
	if !symfile.ValidID(id) {
		return nil, fmt.Errorf("%q is no module's ID", id)
	}
	held, err := s.files.held(ctx, id, true)
	if err != nil {
		return nil, err
	}
	// The last of the contents has the best symbols.
	code := slices.IndexFunc(held, func(c string) bool { return symfile.Content(c).HasCode() && symfile.Content(c) != symfile.Partial })
	if held = slices.DeleteFunc(slices.Clone(held), func(c string) bool { return symfile.Content(c) == symfile.Split }); code < 0 {
		return &wire.BlockMaps{Problem: "its binary has not been uploaded"}, nil
	}
	var files [2]*elffile.File
	for i, content := range []string{held[code], held[len(held)-1]} {
		local, err := s.files.local(ctx, symfile.Name{ID: id, Content: symfile.Content(content)})
		if err == nil {
			files[i], err = elffile.Open(local.Path)
		}
		if err != nil {
			return nil, err
		}
		defer files[i].Close()
	}
	answer := &wire.BlockMaps{Source: fmt.Sprintf("%d,%s,%s", flow.Version, held[code], held[len(held)-1]), Rewritten: files[0].Rewritten()}
	if len(q.GetAddresses()) > 0 {
		answer.Functions, answer.Problem = mapFunctions(files[0], files[1], q.GetAddresses())
	}
	return answer, nil
}

func mapFunctions(code, symbols *elffile.File, addresses []uint64) (maps []*wire.BlockMap, problem string) {
	binary, err := flow.Open(code, symbols)
	if err != nil {
		return nil, err.Error()
	}
	sent := map[*flow.Function]bool{nil: true}
	for _, address := range addresses {
		if f := binary.At(addr.ELF(address)); !sent[f] {
			sent[f], maps = true, append(maps, f.Encode())
		}
	}
	return maps, ""
}
