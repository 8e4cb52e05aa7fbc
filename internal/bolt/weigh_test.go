package bolt

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stackyard/stackyard/internal/bolt/branch"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/internal/wire"
)

func TestFunctionsWithShortBurstsAreWeightedByTheirTime(t *testing.T) {
	binary := assemble(t, "programs/returns.S")
	b, err := Open(binary)
	testprog.Check(t, err)
	defer b.Close()
	// recurse has 100 whole bursts of 500 traces. loop has 50 short ones of 2, leaf has 20 of none, and _start too few to tell.
	recorded := branch.New()
	testprog.Check(t, b.Read(written(t, binary,
		"T recurse+4 recurse+0 recurse+4 50000; T loop+b loop+0 loop+2 75; T _start+0 loop+0 loop+4 25"), recorded))
	for name, n := range map[string]uint64{"loop": 50, "leaf": 20, "_start": minShortBursts - 1} {
		recorded.ShortBursts[b.Find(name)[0].Addr] = n
	}
	counts := branch.New()
	counts.Taken = 170
	testprog.Check(t, counts.AddSeries(&wire.BranchSeries{Traces: recorded.Pack(), ShortBursts: recorded.PackShortBursts()}))
	p := b.Profile(counts)
	write := func(format string) string {
		out, err := os.Create(filepath.Join(t.TempDir(), format))
		testprog.Check(t, err)
		defer out.Close()
		testprog.Check(t, b.Write(out, p, format))
		return out.Name()
	}
	want := testprog.Edges{
		"recurse 4 recurse 0": 50000, "recurse 2 recurse 4": 50000,
		"loop b loop 0": 18750, "loop 2 loop 4": 6250, "_start 0 loop 0": 6250,
	}
	fdata := write("fdata")
	wantEdges(t, "fdata", testprog.ReadEdges(t, fdata), want)
	wantEdges(t, "preagg", edgesOf(t, binary, write("preagg")), want)
	testprog.Bolt(t, binary, fdata, os.DevNull)
	s := p.Summary()
	if s.Traces != 50100 || s.ShortBursts != 77 || len(s.WeightedFunctions) != 2 || s.WeightedFunctions[0].WeightedTraces != 25000 {
		t.Errorf("the summary is %v", s)
	}
}
