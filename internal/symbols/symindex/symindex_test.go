package symindex

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/dwarf"
	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

func TestBucketsChangeNoAnswer(t *testing.T) {
	f, err := elffile.Open(testprog.Compile(t, "g++", "programs/ledger.cc", "-g", "-O2", "-pthread"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	x := Build(Sources{Binary: f})
	for a := range addr.ELF(0x8000) {
		got, _ := x.find(a)
		if want, _ := x.locate(a, place{}, nowhere); got != want || len(x.buckets) < 10 {
			t.Fatalf("%#x is at %+v by %d buckets, but at %+v", a, got, len(x.buckets), want)
		}
	}
}

func TestInnermostCallWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := dwarfBuilder{builder: &builder{Index: &Index{scopes: make([]scope, 2), functions: make([]function, 1)}}}
		// A long run of adjacent calls, as in a huge function, and then any others.
		const run = 2 * maxScopeDepth
		var calls []interval
		for i := range addr.ELF(run) {
			calls = append(calls, interval{dwarf.Range{Start: i, End: i + 1}, 100 + scopeRef(i)})
		}
		for i := range scopeRef(rapid.IntRange(1, 8).Draw(t, "calls")) {
			start := addr.ELF(run + rapid.IntRange(0, 8).Draw(t, "start"))
			calls = append(calls, interval{dwarf.Range{Start: start, End: start + addr.ELF(rapid.IntRange(1, 8).Draw(t, "size"))}, 9 - i})
		}
		slices.SortStableFunc(calls, func(a, b interval) int { return int(a.Start) - int(b.Start) })
		d.blocks = d.appendBlocks(nil, 1, []dwarf.Range{{End: run + 20}}, calls)
		for a := addr.ELF(run); a < run+20; a++ {
			want := scopeRef(1)
			for _, call := range calls[run:] {
				if call.Contains(a) {
					want = max(want, call.scope)
				}
			}
			if p, _ := d.find(a); d.spans[p.span-1].scope != want {
				t.Fatalf("%d is in scope %d, want %d", a, d.spans[p.span-1].scope, want)
			}
		}
	})
}

func TestSymbolCoversItsAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := &Index{}
		names := newStringTable(x, minStringLimit)
		for range rapid.IntRange(0, 8).Draw(t, "count") {
			x.objects = append(x.objects, symbol{
				start: addr.ELF(rapid.IntRange(0, 20).Draw(t, "start")), size: rapid.Uint64Range(1, 12).Draw(t, "size"), name: names.add([]byte("s")),
			})
		}
		all := slices.Clone(x.objects)
		x.objects = sortSymbols(x.objects)
		linkEnclosing(x.objects)
		for a := range addr.ELF(34) {
			g, found := x.Global(a)
			if want := slices.ContainsFunc(all, func(s symbol) bool { return s.covers(a) }); found != want || found && uint64(a-g.Start) >= g.Size {
				t.Fatalf("%d is in %+v, of %+v", a, g, all)
			}
		}
	})
}

func TestDamageCostsOneUnit(t *testing.T) {
	data, err := os.ReadFile(testprog.Compile(t, "g++", "programs/ledger.cc", testprog.Source("programs/quiet.cc"), "-g", "-pthread"))
	if err != nil {
		t.Fatal(err)
	}
	f, _ := elffile.Parse(data)
	// The first unit gets an unknown abbreviation.
	copy(f.Raw(f.Section(".debug_info"))[12:], []byte{0xff, 0xff, 0x7f})
	index := Build(Sources{Binary: f})
	if problems := strings.Join(index.Diagnostics(), "\n"); !strings.Contains(problems, "entry at 0xc is malformed") {
		t.Errorf("diagnostics: %q", problems)
	}
	var damaged, whole Code
	index.Lookup(f.Find("main")[0].Addr, &damaged)
	index.Lookup(f.Find("_Z8third_ofRKSt6vectorIiSaIiEERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")[0].Addr, &whole)
	if string(damaged.Symbol.Name) != "main" || len(whole.Frames) != 1 || whole.Frames[0].Line != 6 {
		t.Errorf("in the damaged unit: %+v; in the next: %+v", damaged, whole)
	}
}

// lookUpAll checks what holds of any answer, however bad the input was.
func lookUpAll(t *testing.T, x *Index) {
	var code Code
	var batch Batch
	for a := addr.ELF(0x200); a < 0x600; a += 5 {
		x.Lookup(a, &code)
		wantSameAnswer(t, x, &code, x.LookupAll([]addr.ELF{a + 1, a}, &batch)[1])
		x.Global(a + 0x1000)
		if s := code.Symbol; len(s.Name) > 0 && uint64(a-s.Start) >= max(s.Size, 1) {
			t.Errorf("%#x is outside its symbol %+v", a, s)
		}
	}
	x.Diagnostics()
}

func wantSameAnswer(t *testing.T, x *Index, code *Code, answer Answer) {
	same := func(f Frame, s Site) bool {
		return bytes.Equal(f.Name, x.Text(s.Name)) && bytes.Equal(f.File, x.Text(s.File)) && f.Line == s.Line && f.Column == s.Column
	}
	if !slices.EqualFunc(code.Frames, answer.Sites, same) || !bytes.Equal(code.Symbol.Name, x.Text(answer.SymbolName)) {
		t.Errorf("alone it is %+v, and in a batch %+v", code, answer)
	}
}

func written(t testing.TB, x *Index) []byte {
	var file bytes.Buffer
	if err := x.Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func FuzzDWARF(f *testing.F) {
	testprog.AddELFSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := elffile.Parse(data)
		if err != nil {
			return
		}
		defer file.Close()
		x, _ := parse(written(t, Build(Sources{Binary: file, Alt: file})))
		if x == nil {
			t.Fatal("a new index does not parse")
		}
		lookUpAll(t, x)
	})
}

func FuzzSplitDWARF(f *testing.F) {
	library := testprog.Compile(f, "g++", "programs/tiny.cc", "-g", "-gdwarf-4", "-O2", "-gsplit-dwarf", "-shared", "-fPIC", "-nostdlib",
		"-Wl,-z,noseparate-code")
	testprog.Run(f, "", "dwp", library+".dwo", "-o", library+".dwp")
	for _, suffix := range []string{".dwo", ".dwp"} {
		data, err := os.ReadFile(library + suffix)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	skeleton, err := elffile.Open(library)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if split, err := elffile.Parse(data); err == nil {
			defer split.Close()
			lookUpAll(t, Build(Sources{Binary: skeleton, Splits: []*elffile.File{split}}))
		}
	})
}

// FuzzIndex skips the checksum, which would stop nearly every input.
func FuzzIndex(f *testing.F) {
	file, err := elffile.Open(testprog.Compile(f, "g++", "programs/tiny.cc", "-g", "-O2", "-shared", "-fPIC", "-nostdlib",
		"-Wl,-z,noseparate-code"))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(written(f, Build(Sources{Binary: file})))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Records are read in place, so they must be aligned as a mapping is.
		words := make([]uint64, len(data)/8+1)
		aligned := tableOf(&words).bytes()
		if x, _ := parse(aligned[:copy(aligned, data)]); x != nil {
			lookUpAll(t, x)
		}
	})
}
