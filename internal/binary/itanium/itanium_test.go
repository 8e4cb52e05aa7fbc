package itanium

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ianlancetaylor/demangle"

	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// realSymbols returns those of LLVM's own libraries, and of gcc's.
func realSymbols(t testing.TB) []string {
	filter := testprog.Tool(t, "llvm-cxxfilt")
	resolved, _ := filepath.EvalSymlinks(filter) // it was just found
	libraries, _ := filepath.Glob(filepath.Join(resolved, "../../lib/lib[cL]*.so.*"))
	listing := testprog.Run(t, "", "nm", append([]string{"-Dj", "--without-symbol-versions"}, libraries...)...) +
		testprog.Run(t, "", "nm", "-j", strings.TrimSpace(testprog.Run(t, "", "g++", "-print-file-name=libstdc++.a")),
			testprog.Compile(t, "g++", "programs/ledger.cc", "-pthread"), testprog.Compile(t, "clang++", "programs/ledger.cc", "-pthread"))
	for _, standard := range []string{"-std=c++17", "-std=c++20"} {
		listing += testprog.Run(t, "", "nm", "-j", testprog.Compile(t, "clang++", "programs/dependent.cc", "-c", standard))
	}
	var symbols []string
	for symbol := range strings.FieldsSeq(listing) {
		if strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(symbol, "_ZT") && !strings.Contains(symbol, ".") {
			symbols = append(symbols, symbol)
		}
	}
	return symbols
}

// Whatever it does not decline must be exactly LLVM's text.
func TestAgreesWithLLVM(t *testing.T) {
	filter, symbols := testprog.Tool(t, "llvm-cxxfilt"), realSymbols(t)
	cmd := exec.Command(filter)
	cmd.Stdin = strings.NewReader(strings.Join(symbols, "\n"))
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var d Demangler
	taken, differences := 0, 0
	for i, want := range strings.Split(string(out), "\n")[:len(symbols)] {
		got, ok := d.Demangle(symbols[i])
		if !ok {
			if strings.Contains(symbols[i], "4shop") && want != symbols[i] && strings.Contains(symbols[i], "sr") {
				t.Errorf("declined %s", symbols[i])
			}
			continue
		}
		taken++
		if string(got) != want && want != symbols[i] {
			differences++
			if differences <= 5 {
				t.Errorf("%s\n got %s\nwant %s", symbols[i], got, want)
			}
		}
	}
	t.Logf("took %d of %d symbols, and %d differ", taken, len(symbols), differences)
	if taken < len(symbols)*99/100 || taken < 1000 {
		t.Error("too many are declined")
	}
}

func FuzzDemangle(f *testing.F) {
	for _, symbol := range []string{
		"_ZN1A1fIJiRcEEEvDpOT_PFvS3_E", "_ZZ1fvENKUlM1AKFivEE0_clES1_", "_ZNSt6vectorIA3_iSaIS0_EED2Ev", "_Z1fB3tagILb1ELin3EEvv",
		"_Z1fIiEN1AIXaasr1BIT_E1vntsrN1n1CIS1_EE1vEE1tEPS1_S7_", "_Z1fIJiETnPT_Li0EEDTclfp_spcvT__fp0_EEDpT_Qflaasr1AIS1_E1v",
	} {
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		if text, ok := new(Demangler).Demangle(symbol); ok && len(text) > 3*maxText {
			t.Errorf("%d bytes", len(text))
		}
		Renumber(symbol)
	})
}

// The package earns its place only while it is several times faster than the library that it falls back on.
func BenchmarkAgainstTheLibrary(b *testing.B) {
	symbols := realSymbols(b)
	var d Demangler
	library := func(symbol string) { demangle.Filter(symbol, demangle.LLVMStyle) }
	own := func(symbol string) {
		if _, ok := d.Demangle(symbol); !ok {
			library(symbol)
		}
	}
	for name, demangleOne := range map[string]func(string){"library": library, "own": own} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				for _, symbol := range symbols {
					demangleOne(symbol)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(symbols)), "ns/symbol")
		})
	}
}
