package controlflow

import (
	"slices"
	"sort"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/x86"
)

// drafts is a function with the parts that were split from it, by address.
type drafts []*draft

// before returns the last one that starts at or before an address, or nil.
func (ds drafts) before(a addr.ELF) *draft {
	if i := sort.Search(len(ds), func(i int) bool { return ds[i].Start > a }); i > 0 {
		return ds[i-1]
	}
	return nil
}

func (ds drafts) holding(a addr.ELF) *draft {
	if d := ds.before(a); d != nil && a < d.extent.end {
		return d
	}
	return nil
}

func (ds drafts) endsAt(a addr.ELF) bool {
	d := ds.before(a - 1)
	return d != nil && d.extent.end == a
}

func (ds drafts) markFrom(from *draft, target addr.ELF) {
	if d := ds.holding(target); d == from {
		d.mark(target, jumpedTo)
	} else if d != nil {
		d.mark(target, entered)
	}
}

// build makes the functions of one family, whose parts jump into one another.
func (b *Binary) build(extents []*extent) {
	var family drafts
	for _, e := range extents {
		d := b.newDraft(e)
		if t, ok := b.origins[e.start]; ok {
			if parent := b.extentAt(t.parent); parent != nil {
				d.Name, d.Parent, d.Origins = parent.name.String(), t.parent, t.origins
			}
		}
		family = append(family, d)
	}
	for _, d := range family {
		for _, pad := range b.landingPads(d) {
			if holder := family.holding(pad); holder != nil {
				holder.mark(pad, landedOn)
			}
		}
	}
	for _, d := range family {
		b.scan(d)
		d.extent.sortTables()
		for _, target := range d.outward {
			family.markFrom(d, target)
		}
	}
	hasTables := slices.ContainsFunc(family, func(d *draft) bool { return d.hasIndirects && !d.Stub })
	for _, d := range family {
		for _, t := range d.extent.tables {
			if hasTables {
				b.readTable(d, family, t)
			}
		}
	}
	for _, d := range family {
		if !d.Stub {
			b.checkPadding(d)
		}
		if len(d.Origins) > 0 {
			d.markOrigins()
		}
		b.blocks = d.cut(b.blocks[:0], b.startsOf(d))
		d.Blocks = slices.Clone(b.blocks)
		d.extent.function = d.Function
	}
}

// startsOf returns the offsets at which an instruction, or what does not decode, begins. They are valid until the next call.
func (b *Binary) startsOf(d *draft) []Offset {
	// Each offset is stored and only some are kept, as no processor can predict where instructions begin.
	b.offsets = slices.Grow(b.offsets[:0], len(d.marks))
	starts, kept := b.offsets[:len(d.marks)], 0
	for at, m := range d.marks {
		starts[kept] = Offset(at)
		kept += int(m&begins | m&undecoded/undecoded)
	}
	return starts[:kept]
}

// cut appends the blocks.
func (d *draft) cut(blocks []Block, starts []Offset) []Block {
	d.Instructions = make([]byte, (len(d.marks)+7)/8)
	var block *Block
	var last *Site
	sites := d.Sites
	for _, at := range starts {
		m := d.marks[at]
		var site *Site
		if len(sites) > 0 && sites[0].At == at {
			site, sites = &sites[0], sites[1:]
		}
		if block != nil && (m&undecoded != 0 || d.isLabel(at) || len(d.Origins) == 0 && d.endsBlock(last, site)) {
			block.End, block = at, nil
		}
		if m&undecoded != 0 {
			continue
		}
		d.Instructions[at/8] |= 1 << (at % 8)
		if block == nil {
			blocks = append(blocks, Block{
				Start:      at,
				End:        Offset(len(d.marks)),
				Last:       at,
				Entry:      at == 0 || m&entered != 0,
				LandingPad: m&landedOn != 0,
			})
			block = &blocks[len(blocks)-1]
		}
		last = site
		if len(d.Origins) == 0 {
			block.Last = at
		}
	}
	return blocks
}

// endsBlock takes two instructions in a row. Either is nil if it is a plain one.
func (d *draft) endsBlock(first, second *Site) bool {
	isLocal := func(s *Site) bool { return s.Target >= d.Start && s.Target < d.extent.end }
	switch {
	case first == nil || first.Kind.IsCall():
		return false
	case first.Kind == x86.ConditionalJump && second != nil && second.Kind == x86.Jump:
		return !isLocal(first) || !isLocal(second)
	}
	return true
}
