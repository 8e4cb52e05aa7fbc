package profile

import (
	"strings"
	"testing"
	"time"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/wire"
)

// leaf is a stack of one frame. It may have no name.
type leaf struct {
	module, name, file string
	address            addr.ELF
	count              uint64
}

func (p *Profile) with(t *testing.T, hz int, unsampled uint64, leaves ...leaf) *Profile {
	for i, l := range leaves {
		tree, names := calltree.NewBuilder(nil), &wire.Names{}
		var counter calltree.Counter
		counter.Add(tree.Call(0, tree.Place(tree.Code(l.module, l.module, ""), l.address, 0)), l.count)
		if l.name != "" {
			names = &wire.Names{
				Functions: []*wire.Function{{Name: l.name, DeclarationFile: l.file, DeclarationLine: uint32(l.address)}},
				Depths:    []uint32{1}, CallFunctions: []uint32{0}, CallLines: []uint32{1},
			}
		}
		series := &wire.Series{Tags: wire.Marshal(&wire.Tags{PeriodNanoseconds: uint64(time.Second) / uint64(hz)}), Counts: counter.Pack()}
		if i == 0 {
			series.Unsampled = unsampled
		}
		if err := p.Add(&wire.ProfilePart{Tree: tree.CallTree, Names: []*wire.Names{names}, Series: []*wire.Series{series}}); err != nil {
			t.Fatal(err)
		}
	}
	return p
}

func TestFoldedStacksWeighSamplesByTheirRate(t *testing.T) {
	p := new(Profile).with(t, 1000, 0, leaf{"app", "alpha", "", 1, 500}).with(t, 20, 0, leaf{"app", "beta", "", 2, 30})
	var folded strings.Builder
	if err := p.WriteFolded(&folded, nil); err != nil || folded.String() != "alpha 500\nbeta 1500\n" {
		t.Error(folded.String(), err)
	}
}

func TestFunctionsOfOneNameClaimOnlyThePlaceThatTheyShare(t *testing.T) {
	p := new(Profile).with(t, 100, 0,
		leaf{"app", "static", "a.c", 1, 9}, leaf{"app", "static", "b.c", 2, 9}, leaf{"app", "static", "a.c", 3, 9},
		leaf{"app", "overload", "/one/a.cc", 4, 5}, leaf{"app", "overload", "/two/a.cc", 5, 5}, leaf{"app", "single", "a.cc", 6, 1})
	f := p.Summary(0).Functions
	if f[0].File != "" || f[0].Line != 0 || f[1].File != "/one/a.cc" || f[1].Line != 0 || f[2].Line != 6 {
		t.Error(f)
	}
}

func TestOnlyRealChangesAreBeyondNoise(t *testing.T) {
	of := func(unsampled uint64, leaves ...leaf) *Profile {
		return new(Profile).with(t, 100, unsampled, leaves...)
	}
	named := func(module string, alpha, beta uint64) []leaf {
		return []leaf{{module, "alpha", "", 1, alpha}, {module, "beta", "", 2, beta}}
	}
	stripped := func(module string, at addr.ELF, first, second uint64) *Profile {
		return of(0, leaf{module, "", "", at, first}, leaf{module, "", "", at + 1, second})
	}
	for name, c := range map[string]struct {
		a, b    *Profile
		changes int
	}{
		"a change":                      {of(0, named("app", 700, 300)...), of(0, named("app", 300, 700)...), 2},
		"a change in a renamed program": {of(0, named("v1", 700, 300)...), of(0, named("v2", 300, 700)...), 2},
		"a change in a stripped build":  {stripped("app", 16, 700, 300), stripped("app", 16, 300, 700), 2},
		"a change, with equal gaps":     {of(900, named("app", 700, 300)...), of(900, named("app", 300, 700)...), 2},
		"noise":                         {of(0, named("app", 700, 300)...), of(0, named("app", 680, 320)...), 0},
		"one side is stripped":          {stripped("app", 16, 700, 300), of(0, named("app", 700, 300)...), 0},
		"and renamed":                   {stripped("v1", 16, 700, 300), of(0, named("v2", 700, 300)...), 0},
		"both are, and renamed":         {stripped("v1", 16, 700, 300), stripped("v2", 16, 700, 300), 0},
		"one side missed alpha":         {of(0, named("app", 500, 500)...), of(499, named("app", 1, 500)...), 0},
	} {
		for _, sides := range [][2]*Profile{{c.a, c.b}, {c.b, c.a}} {
			changes := 0
			for _, f := range sides[0].Compare(sides[1], 0).Functions {
				if f.Significant {
					changes++
				}
			}
			if changes != c.changes {
				t.Errorf("%s: %d changes, want %d", name, changes, c.changes)
			}
		}
	}
}
