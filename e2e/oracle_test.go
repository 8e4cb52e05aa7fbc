package e2e

import (
	"bufio"
	"debug/dwarf"
	"debug/elf"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/internal/testprog"
)

// functionSymbols are a file's functions, by debug/elf, sorted.
type functionSymbols []elf.Symbol

func readFunctions(t testing.TB, path string) functionSymbols {
	f, err := elf.Open(path)
	check(t, err)
	defer func() { check(t, f.Close()) }()
	symbols, err := f.Symbols()
	check(t, err)
	symbols = slices.DeleteFunc(symbols, func(s elf.Symbol) bool {
		kind := elf.ST_TYPE(s.Info)
		return kind != elf.STT_FUNC && kind != elf.STT_LOOS || s.Size == 0 || s.Section == elf.SHN_UNDEF
	})
	sort.SliceStable(symbols, func(i, j int) bool { return symbols[i].Value < symbols[j].Value })
	return symbols
}

// randomAddresses returns n addresses, spread evenly over the functions' bytes.
func (symbols functionSymbols) randomAddresses(n int) []uint64 {
	symbols = slices.CompactFunc(slices.Clone(symbols), func(a, b elf.Symbol) bool { return a.Value == b.Value })
	ends, total := make([]uint64, len(symbols)), uint64(0)
	for i, s := range symbols {
		total += s.Size
		ends[i] = total
	}
	random, addresses := rand.New(rand.NewPCG(3, 4)), make([]uint64, n)
	for i := range addresses {
		at := random.Uint64N(total)
		j, _ := slices.BinarySearch(ends, at+1)
		addresses[i] = symbols[j].Value + symbols[j].Size - (ends[j] - at)
	}
	return addresses
}

func (symbols functionSymbols) covering(address uint64) (names []string) {
	end := sort.Search(len(symbols), func(i int) bool { return symbols[i].Value > address })
	for _, s := range symbols[max(0, end-500):end] {
		if address < s.Value+s.Size {
			name, _, _ := strings.Cut(s.Name, "@")
			names = append(names, name)
		}
	}
	return names
}

func addressFile(t testing.TB, addresses []uint64) string {
	var text []byte
	for _, a := range addresses {
		text = fmt.Appendf(text, "%#x\n", a)
	}
	path := filepath.Join(t.TempDir(), "addresses")
	check(t, os.WriteFile(path, text, 0o600))
	return path
}

type answerFrame struct {
	FunctionName, FileName string
	Line, Column           int
}

var oracleFlags = []string{"--output-style=JSON", "--inlines", "--no-demangle", "--obj"}

func answers(t testing.TB, cmd *exec.Cmd, addresses []uint64) (all [][]answerFrame) {
	t.Helper()
	input, err := os.Open(addressFile(t, addresses))
	check(t, err)
	defer input.Close()
	cmd.Stdin = input
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	for decoder := json.NewDecoder(bufio.NewReader(out)); decoder.More(); {
		var answer struct{ Symbol []answerFrame }
		check(t, decoder.Decode(&answer))
		for i := range answer.Symbol {
			answer.Symbol[i].FileName = filepath.Clean(answer.Symbol[i].FileName)
		}
		all = append(all, answer.Symbol)
	}
	if check(t, cmd.Wait()); len(all) != len(addresses) {
		t.Fatalf("%s gave %d answers for %d addresses", cmd, len(all), len(addresses))
	}
	return all
}

func (y *yard) answers(file string, addresses []uint64) [][]answerFrame {
	y.t.Helper()
	return answers(y.t, y.command(slices.Concat([]string{"symbolize"}, oracleFlags, []string{file})...), addresses)
}

// wantLLVMAnswers compares our answers for file with llvm-symbolizer's for
// reference, which is the same build. Depth, lines, columns, paths and inlined
// names must be equal. The outermost name may be any symbol that covers the address.
func (y *yard) wantLLVMAnswers(file, reference string, n int) {
	t := y.t
	t.Helper()
	symbols := readFunctions(t, reference)
	addresses := symbols.randomAddresses(n)
	theirs := answers(t, exec.Command(testprog.Tool(t, "llvm-symbolizer"), append(oracleFlags, reference)...), addresses)
	differences, withLines := 0, 0
	for i, ours := range y.answers(file, addresses) {
		want, last := theirs[i], len(ours)-1
		if slices.Contains(symbols.covering(addresses[i]), ours[last].FunctionName) {
			want[len(want)-1].FunctionName = ours[last].FunctionName
		}
		if !slices.Equal(ours, want) {
			if differences < 3 && isAnOverlappingUnitsAnswer(t, reference, addresses[i], ours) {
				t.Logf("%#x: units overlap, and ours is another's answer", addresses[i])
			} else if differences++; differences <= 3 {
				t.Errorf("%#x:\n ours %v\n llvm %v", addresses[i], ours, want)
			}
		} else if ours[0].Line != 0 {
			withLines++
		}
	}
	if differences > 0 || withLines < n/2 {
		t.Errorf("%s: %d of %d answers differ, and %d agree on a line", file, differences, n, withLines)
	}
}

// isAnOverlappingUnitsAnswer asks debug/dwarf whether several units claim an
// address, and whether one of them gives it exactly these lines.
func isAnOverlappingUnitsAnswer(t testing.TB, file string, pc uint64, frames []answerFrame) bool {
	f, err := elf.Open(file)
	check(t, err)
	defer func() { check(t, f.Close()) }()
	data, err := f.DWARF()
	check(t, err)
	var units [][]int
	for r := data.Reader(); ; {
		entry, err := r.Next()
		if check(t, err); entry == nil {
			break
		}
		ranges, _ := data.Ranges(entry) // most entries have none
		holds := slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= pc && pc < r[1] })
		switch {
		case entry.Tag == dwarf.TagCompileUnit && !holds:
			r.SkipChildren()
		case entry.Tag == dwarf.TagCompileUnit:
			units = append(units, []int{lineAt(t, data, entry, pc)})
		case entry.Tag == dwarf.TagInlinedSubroutine && holds:
			line, _ := entry.Val(dwarf.AttrCallLine).(int64)
			units[len(units)-1] = slices.Insert(units[len(units)-1], 1, int(line))
		}
	}
	return len(units) > 1 && slices.ContainsFunc(units, func(lines []int) bool {
		return slices.EqualFunc(lines, frames, func(line int, f answerFrame) bool { return line == f.Line })
	})
}

// lineAt scans the whole table, as SeekPC misses sequences that are out of order.
func lineAt(t testing.TB, data *dwarf.Data, unit *dwarf.Entry, pc uint64) int {
	lines, err := data.LineReader(unit)
	check(t, err)
	for before, row := (dwarf.LineEntry{EndSequence: true}), (dwarf.LineEntry{}); lines.Next(&row) == nil; before = row {
		if !before.EndSequence && before.Address <= pc && pc < row.Address {
			return before.Line
		}
	}
	return 0
}

// debianDebugFile returns the largest debug file of an installed package.
func debianDebugFile(t testing.TB, pkg string) string {
	list, _ := exec.Command("dpkg", "-L", pkg).Output() // without it, none is found
	var largest string
	var size int64
	for path := range strings.FieldsSeq(string(list)) {
		isDebugFile := strings.HasSuffix(path, ".debug") || strings.Contains(path, "/debug/libstdc++.so")
		if info, err := os.Lstat(path); isDebugFile && err == nil && info.Size() > size {
			largest, size = path, info.Size()
		}
	}
	if largest == "" {
		testprog.Missing(t, "Debian's "+pkg)
	}
	return largest
}

func TestDebianFilesAgreeWithLLVM(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"libc6-dbg", "libstdc++6-12-dbg"} {
		t.Run(pkg, func(t *testing.T) {
			file := debianDebugFile(t, pkg)
			newYard(t).wantLLVMAnswers(file, file, 100_000)
		})
	}
}

func ledger(t testing.TB, compiler string, flags ...string) string {
	return testprog.Compile(t, compiler, "programs/ledger.cc", append([]string{testprog.Source("programs/quiet.cc"), "-pthread", "-g", "-O2"}, flags...)...)
}

func TestBuildsAgreeWithLLVM(t *testing.T) {
	t.Parallel()
	for _, build := range []string{
		"g++", "g++ -gdwarf-2 -gstrict-dwarf", "g++ -gdwarf-3", "g++ -gdwarf-4 -fuse-ld=gold -fdebug-types-section", "g++ -gdwarf64 -gz",
		"g++ -flto", "g++ -gsplit-dwarf", "g++ -gsplit-dwarf -gdwarf-4",
		"clang++ -fuse-ld=lld -Wl,--compress-debug-sections=zstd", "clang++ -gdwarf-4 -gdwarf64 -fuse-ld=mold",
		"clang++ -flto -fuse-ld=lld", "clang++ -gsplit-dwarf -ffunction-sections -fbasic-block-sections=all",
	} {
		t.Run(build, func(t *testing.T) {
			words := strings.Fields(build)
			program := ledger(t, words[0], words[1:]...)
			newYard(t).wantLLVMAnswers(program, program, 4000)
		})
	}
	t.Run("old compression", func(t *testing.T) { // which llvm-symbolizer no longer reads
		compressed := testprog.Copy(t, ledger(t, "g++"), t.TempDir())
		testprog.Run(t, "", "objcopy", "--compress-debug-sections=zlib-gnu", compressed)
		newYard(t).wantLLVMAnswers(compressed, ledger(t, "g++"), 4000)
	})
	t.Run("rustc", func(t *testing.T) {
		program := testprog.Compile(t, "rustc", "programs/unsafe_sum.rs", "-g", "-O")
		newYard(t).wantLLVMAnswers(program, program, 10_000)
	})
}

func TestGoAgreesWithLLVM(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	for _, mode := range []string{"-buildmode=exe", "-buildmode=pie"} {
		program := testprog.Compile(t, "go", "programs/recovers.go", mode)
		y.wantLLVMAnswers(program, program, 10_000)

		// Stripped, the same answers come from Go's own table, which spells a few names differently.
		stripped, _ := testprog.Strip(t, program)
		addresses := readFunctions(t, program).randomAddresses(10_000)
		whole, differences := y.answers(program, addresses), 0
		for i, got := range y.answers(stripped, addresses) {
			// Go's DWARF has no lines for generated wrappers.
			if whole[i][0].Line != 0 && !slices.EqualFunc(got, whole[i], func(a, b answerFrame) bool {
				return a.Line == b.Line && filepath.Base(a.FileName) == filepath.Base(b.FileName) && a.FunctionName != "" &&
					strings.HasPrefix(strings.ReplaceAll(b.FunctionName, "·", "."), strings.ReplaceAll(a.FunctionName, "·", "."))
			}) {
				if differences++; differences <= 3 {
					t.Errorf("%s %#x:\nstripped %v\n   DWARF %v", mode, addresses[i], got, whole[i])
				}
			}
		}
	}
}
