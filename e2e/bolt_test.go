package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

var optimize = []string{"-reorder-blocks=ext-tsp", "-reorder-functions=cdsort", "-split-functions", "-split-all-cold", "-split-eh"}

// bolt returns the file that it wrote.
func (y *yard) bolt(binary string, flags ...string) (string, *events.BranchProfile) {
	y.t.Helper()
	out := filepath.Join(sharedDir(y.t), "out")
	return out, parseLines[events.BranchProfile](y.t, y.ok(append([]string{"bolt", binary, "--json", "-o", out}, flags...)...))[0]
}

// record runs a program until it has given so many branch stacks, and returns its output.
func (y *yard) record(stacks uint64, binary, rounds string) (output string) {
	y.t.Helper()
	for have := uint64(0); have < stacks; {
		output = y.ok("run", "--branches", "--bursts", "4000", "--", binary, rounds)
		_, summary := y.bolt(binary)
		have = summary.Samples
	}
	return output
}

// wantPerf2Bolt allows only for the returns that perf2bolt does not credit.
func (y *yard) wantPerf2Bolt(binary string) (fdata string) {
	y.t.Helper()
	fdata, summary := y.bolt(binary)
	records, _ := y.bolt(binary, "--format", "preagg")
	again, _ := y.bolt(binary, "--pa", "-p", records)
	ours, theirs := testprog.ReadEdges(y.t, fdata), testprog.Perf2Bolt(y.t, binary, records, "--pa")
	if diff := testprog.ReadEdges(y.t, again).Diff(ours); len(diff) > 0 {
		y.t.Errorf("the records give other edges: %v", diff)
	}
	for edge, n := range theirs {
		if f := strings.Fields(edge); ours[edge] < n || ours[edge] > n && f[0] != f[2] {
			y.t.Errorf("%s: %d, and perf2bolt has %d", edge, ours[edge], n)
		}
	}
	if more := len(ours.Diff(theirs)); more > len(theirs)/20 || summary.MismatchingTraces+summary.OutOfRangeTraces > 0 || summary.FlowGap > 0.2 {
		y.t.Errorf("%d of %d edges differ: %v", more, len(theirs), summary)
	}
	return fdata
}

func TestTheLoopWithBolt(t *testing.T) {
	for name, build := range map[string]func(*testing.T) string{
		"sqlite": func(t *testing.T) string { return testprog.SQLite(t) },
		"c++":    func(t *testing.T) string { return testprog.Parser(t, "g++") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y, binary, dir := newYard(t).withoutRoot(), build(t), sharedDir(t)
			want := testprog.Run(t, "", binary, "8")
			if got := y.record(1000, binary, "8"); got != want {
				t.Errorf("the program prints %q, and untraced %q", got, want)
			}
			fdata, better, blind := y.wantPerf2Bolt(binary), filepath.Join(dir, "better"), filepath.Join(dir, "blind")
			testprog.Bolt(t, binary, fdata, better, append(optimize, "--enable-bat")...)
			testprog.Bolt(t, binary, fdata, blind, "-reorder-blocks=reverse")
			wantText(t, y.do("bolt", blind, "-o", os.DevNull).stderr, "--enable-bat")
			wantText(t, y.do("bolt", better, "-o", os.DevNull).stderr, "no branches match")

			// The rewritten binary works, and its profile serves the original.
			if got := y.record(1000, better, "8"); got != want {
				t.Errorf("the rewritten program prints %q, not %q", got, want)
			}
			refreshed := y.wantPerf2Bolt(better)
			if testprog.Bolt(t, binary, refreshed, os.DevNull); testprog.ReadEdges(t, refreshed)["boltedcollection"] != 1 {
				t.Error("it does not say that it was translated")
			}

			// The aggregator's block maps give what the file does: from the symbolizer, and then from the cache.
			for _, path := range []string{binary, better, binary} {
				_, want := y.bolt(path)
				if got := y.profile("--service", filepath.Base(path)).Branches; !cmp.Equal(moduleOf(got, want.Module), want, protocmp.Transform()) {
					t.Errorf("the profile has %v, want %v", got, want)
				}
			}
		})
	}
}

func moduleOf(all []*events.BranchProfile, name string) *events.BranchProfile {
	for _, b := range all {
		if b.Module == name {
			return b
		}
	}
	return nil
}

func TestProfgenReachesClang(t *testing.T) {
	t.Parallel()
	flags := []string{"-g", "-fdebug-info-for-profiling", "-fuse-ld=lld"}
	y, binary, profile := newRaceYard(t), testprog.Parser(t, "clang++", flags...), filepath.Join(t.TempDir(), "parser.prof")
	want := y.record(500, binary, "10")
	counts, _ := y.bolt(binary, "--format", "profgen")
	log, err := exec.Command(testprog.Tool(t, "llvm-profgen"), "--binary", binary, "--unsymbolized-profile", counts, "--output", profile).CombinedOutput()
	if err != nil || strings.Contains(string(log), "boundary") || strings.Contains(string(log), "does not belong") {
		t.Fatalf("%v\n%s", err, log)
	}
	// Only a profile that fits its functions gives them counts.
	ir := testprog.Run(t, "", "clang++", testprog.Source("programs/parser.cc"), "-O2", flags[0], flags[1], "-fprofile-sample-use="+profile, "-S", "-emit-llvm", "-o", "-")
	if hot := strings.Count(ir, `!"function_entry_count", i64 `) - strings.Count(ir, `!"function_entry_count", i64 -1`); hot < 3 {
		t.Errorf("%d functions have counts", hot)
	}
	if got := testprog.Run(t, "", testprog.Parser(t, "clang++", append(flags, "-fprofile-sample-use="+profile)...), "10"); got != want {
		t.Errorf("the optimised program prints %q, not %q", got, want)
	}
}

func patient(t *testing.T) string {
	return testprog.Compile(t, "gcc", "programs/patient.c", "-O2", "-pthread")
}

// wantBothThreads also says that a thread which blocks all signals was stopped.
func (y *yard) wantBothThreads(flags ...string) {
	y.t.Helper()
	fdata, _ := y.bolt(patient(y.t.(*testing.T)), flags...)
	wantText(y.t, fmt.Sprint(testprog.ReadEdges(y.t, fdata)), "spin_open", "spin_blocked")
}

func TestBurstsChangeNoResult(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	if out := y.ok("run", "--branches", "--bursts", "10000", "--profile", "--", patient(t), "150"); out != "ready\n" {
		t.Error(out)
	}
	if y.wantBothThreads(); y.profile().Samples == 0 {
		t.Error("the profile has no samples beside its branches")
	}
}

func TestServeRunnerRecordsTheBranchesOfThoseThatOptIn(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	var programs, runners []*process
	var gates []*os.File
	for _, service := range []string{"api-1", "api-2", "db"} {
		cmd := y.wrapped(patient(t), "100")
		gate, open, err := os.Pipe()
		check(t, err)
		cmd.Stdin = gate
		p := start(t, cmd)
		p.awaitOutput("ready")
		runner := start(t, y.command("serve", "runner", "--pid", fmt.Sprint(p.Process.Pid), "--service", service, "--branches-of", "api-*", "--bursts", "3000"))
		eventually(t, "the runner", func() bool { return strings.Contains(runner.stderr.String(), "sampling at") })
		programs, runners, gates = append(programs, p), append(runners, runner), append(gates, open)
	}
	for _, open := range gates {
		check(t, open.Close())
	}
	for i, p := range programs {
		if p.wait() != 0 || p.stdout.String() != "ready\n" || runners[i].wait() != 0 {
			t.Errorf("%s%s", p.stdout.String(), runners[i].stderr.String())
		}
	}
	y.wantBothThreads("--service", "api-1")
	_, first := y.bolt(patient(t), "--service", "api-1")
	_, second := y.bolt(patient(t), "--service", "api-2")
	if _, all := y.bolt(patient(t)); all.Traces != first.Traces+second.Traces {
		t.Errorf("the sum has %d traces, and its parts %d and %d", all.Traces, first.Traces, second.Traces)
	}
	wantText(t, y.do("bolt", patient(t), "--service", "db", "-o", os.DevNull).stderr, "no branches match")
}

func TestServeRunnerRecordsAProgramWithoutThreads(t *testing.T) {
	t.Parallel()
	y, binary := newYard(t), testprog.SQLite(t)
	p := start(t, y.wrapped(binary, "1000000"))
	runner := start(t, y.command("serve", "runner", "--pid", fmt.Sprint(p.Process.Pid), "--branches", "--bursts", "1000"))
	eventually(t, "branches", func() bool { return y.do("bolt", binary, "-o", os.DevNull).status == 0 })
	runner.signal(syscall.SIGTERM)
	runner.wait()
	if p.signal(syscall.SIGTERM); p.wait() != -1 || p.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("the program ended with %v", p.ProcessState)
	}
}

func TestStaticTwinsKeepTheirProfilesThroughARewrite(t *testing.T) {
	t.Parallel()
	y, better := newYard(t), filepath.Join(t.TempDir(), "better")
	// The second twin is the hotter, so llvm-bolt puts it first.
	twin := func(name, body string) string {
		return writeFile(t, "util.c", `static __attribute__((noinline)) int helper(volatile int n) { `+body+` return n; } int `+name+`(int n) { return helper(n) + 1; }`)
	}
	binary := filepath.Join(t.TempDir(), "twins")
	testprog.Run(t, "", "gcc", "-O1", "-Wl,-q", "-o", binary, twin("one", "while (n > 5) n /= 2;"), twin("two", "for (int i = 0; i < 9; i++) if (n % 3) n += i; else n--;"),
		writeFile(t, "main.c", `int one(int), two(int); int main() { for (int i = 0; i < 5000000; i++) i % 9 ? two(i) : one(i); }`))
	y.record(300, binary, "")
	fdata, _ := y.bolt(binary)
	testprog.Bolt(t, binary, fdata, better, "--enable-bat", "-reorder-functions=exec-count", "-reorder-blocks=ext-tsp")
	y.record(300, better, "")
	fdata, _ = y.bolt(better)
	testprog.Bolt(t, binary, fdata, os.DevNull)
	wantText(t, fmt.Sprint(testprog.ReadEdges(t, fdata)), "helper/util.c/1", "helper/util.c/2")

	// Another rewrite has the same build ID, and other addresses.
	records, _ := y.bolt(better, "--format", "preagg")
	testprog.Bolt(t, binary, fdata, better, "--enable-bat", "-reorder-blocks=reverse")
	wantText(t, y.do("bolt", better, "-p", records, "-o", os.DevNull).stderr, "another build")
}

func TestChildrenThatOutliveARunAreNotHarmed(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	cmd := y.command("run", "--branches", "--bursts", "10000", "--", "sh", "-c", `("$0" 150 </dev/null; echo done) & sleep 0.2`, patient(t))
	read, write, err := os.Pipe()
	check(t, err)
	cmd.Stdout = write
	p := start(t, cmd)
	t.Cleanup(func() { _ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL) })
	check(t, write.Close())
	go func() { _, _ = read.WriteTo(&p.stdout) }()
	if p.awaitOutput("done"); p.wait() != 0 || p.stdout.String() != "ready\ndone\n" {
		t.Error(p.stdout.String())
	}
}
