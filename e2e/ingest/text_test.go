package ingest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

// logOf runs a command without Stackyard, and returns the path of its stderr. It may begin with variables.
func logOf(y *e2e.Yard, command ...string) string {
	return e2e.WriteFile(y.T, "stderr.log", e2e.Finish(y.T, y.Wrapped("env", command...)).Stderr)
}

func TestRaceCorpusGivesFourIssues(t *testing.T) {
	t.Parallel()
	const script = `for race in $("$0" --list); do for route in 0 1 2; do for named in 0 1; do
		TSAN_OPTIONS="symbolize=$named atexit_sleep_ms=0" "$0" $race $route; done; done; done`
	run, ingest := e2e.NewRaceYard(t), e2e.NewYard(t)
	for _, compiler := range []string{"g++", "clang++"} {
		for _, level := range []string{"-O0", "-O2"} {
			program := e2e.Sanitized(t, compiler, "corpus/races.cc", "thread", level)
			run.Do("run", "--service", "races", "--", "sh", "-c", script, program)
			printed, _ := exec.Command("sh", "-c", script, program).CombinedOutput() // a race makes it fail
			own := run.Ok("issues", "show", run.Issues()[0].Id)
			// The log holds Stackyard's own reports too, which must not count.
			flags := map[string][]string{"g++": {"--binary", program}}[compiler]
			ingest.Ok(slices.Concat([]string{"ingest", e2e.WriteFile(t, "log", own+string(printed)+own)}, flags)...)
			if compiler == "clang++" {
				ingest.Ok("symbols", "upload", program)
			}
		}
	}
	for _, y := range []*e2e.Yard{run, ingest} {
		y.WantTitles(map[string]uint64{
			"data race between bug_global_counter and reset_counter": 24, "data race between bug_heap_field and check_expiry": 24,
			"data race between bug_stack_slot and print_total": 24, "data race between bug_buffer_copy and clear_token": 24,
		})
	}
	issues := run.Issues()
	global := run.Show(issues[slices.IndexFunc(issues, func(i *events.Issue) bool { return i.Culprit == "bug_global_counter" })].Id)
	if l := global.Latest.Location; l.GetName() != "request_count" || l.GetSize() != 8 || global.Kind != events.Kind_KIND_RACE ||
		ingest.Show(global.Id).Count != 24 {
		t.Errorf("%v at %v", global.Kind, l)
	}
	if diff := cmp.Diff(map[string]uint64{"races.cc:25 and races.cc:26": 24}, e2e.Tallies(global.Breakdown.Sites)); diff != "" {
		t.Error(diff)
	}
}

func TestGoWithoutTracebacksGivesTheSameIssueUnderRun(t *testing.T) {
	t.Parallel()
	program := testprog.Compile(t, "go", "programs/silent.go", "-ldflags=")
	described := func(setting, name string) (all []string) {
		y := e2e.NewYard(t)
		y.Env = []string{"GOTRACEBACK=" + setting}
		if r := y.Run(program, name); r.Status != 2 {
			t.Fatal(r)
		}
		issue := y.OnlyIssue()
		for _, f := range issue.Latest.Stacks[0].Frames {
			all = append(all, fmt.Sprint(f.Function, f.File, f.Line, f.Inlined))
		}
		return append(all, issue.Id, issue.Title, issue.Latest.Message, issue.Latest.Expression, fmt.Sprint(issue.Count))
	}
	for _, name := range []string{"nil", "generic", "again", "goroutine", "unlock", "deadlock", "overflow"} {
		if diff := cmp.Diff(described("single", name), described("none", name)); diff != "" {
			t.Errorf("%s (-single +none):\n%s", name, diff)
		}
	}
	y := e2e.NewYard(t)
	y.Env = []string{"GOTRACEBACK=none"}
	if r := y.Run(program, "pretend"); len(y.Issues()) > 0 {
		t.Errorf("a program that only prints such words has failed: %v", r)
	}
}

func TestPrintedFailuresGroupAlikeFromRunAndIngest(t *testing.T) {
	t.Parallel()
	type command = []string
	panics := testprog.Compile(t, "go", "programs/panics.go", "-race")
	unwraps := testprog.Compile(t, "rustc", "programs/unwraps.rs", "-g")
	aborting := testprog.Compile(t, "rustc", "programs/unwraps.rs", "-g", "-Cpanic=abort")
	cases := map[string][]command{
		"null dereference in main.bugNil":               {{panics, "nil"}, {"GOTRACEBACK=crash", panics, "nil"}},
		"panic in main.(*store).bugIndex":               {{panics, "index"}, {"GOTRACEBACK=crash", panics, "index"}},
		"panic in main.bugLibrary":                      {{panics, "library"}},
		"panic in main.bugAgain":                        {{panics, "again"}},
		"fatal error in main.bugUnlock":                 {{panics, "unlock"}},
		"data race between main.bugWrite and main.main": {{"GORACE=atexit_sleep_ms=0", panics, "race"}},
		"panic in unwraps::bug_unwrap": {
			{unwraps, "unwrap"}, {aborting, "unwrap"}, {"RUST_BACKTRACE=1", aborting, "unwrap"}, {"RUST_BACKTRACE=full", unwraps, "unwrap"},
		},
		"panic in unwraps::bug_compare":                   {{"RUST_BACKTRACE=1", unwraps, "thread"}},
		"use-of-uninitialized-value in bug_uninitialized": {{e2e.Sanitized(t, "clang++", "programs/findings.cc", "memory"), "uninitialized"}},
	}
	for _, flags := range [][]string{{"-O2"}, {"-O0", "-rdynamic", "-no-pie"}} {
		for _, end := range []string{"raise", "exit"} {
			cases["failed assertion in bug_assert"] = append(cases["failed assertion in bug_assert"], command{
				testprog.Compile(t, "gcc", "programs/dumps.c", append(flags, "-g")...), "assert", end,
			})
		}
	}
	for _, compiler := range []string{"g++", "clang++"} {
		address := e2e.Sanitized(t, compiler, "programs/findings.cc", "address")
		for bug, title := range map[string]string{
			"use_after_free": "heap-use-after-free in bug_use_after_free", "double_free": "double-free in bug_double_free",
			"copy":    "heap-buffer-overflow in bug_copy",
			"inlined": "heap-buffer-overflow in shop::Cart::bug_inlined", "null": "null dereference in bug_null",
			"recursion": "stack overflow in bug_recursion",
		} {
			cases[title] = append(cases[title], command{address, bug}, command{
				"ASAN_OPTIONS=symbolize=0:abort_on_error=1", "timeout", "60", address, bug,
			})
		}
		cases["failed assertion in bug_assert"] = append(cases["failed assertion in bug_assert"],
			command{"ASAN_OPTIONS=handle_abort=1", address, "assert"})
		cases["lock-order-inversion in lock_both"] = append(cases["lock-order-inversion in lock_both"],
			command{"TSAN_OPTIONS=halt_on_error=1:abort_on_error=1", e2e.Sanitized(t, compiler, "programs/findings.cc", "thread"), "lock_order"})
	}
	run, ingest, want := e2e.NewYard(t), e2e.NewYard(t), map[string]uint64{}
	var logs []string
	for title, commands := range cases {
		for _, c := range commands {
			// What is printed around a report tells two copies of it apart.
			text := run.Do(append([]string{"run", "--service", "s", "--", "env"}, c...)...).Stderr
			logs, want[title] = append(logs, e2e.WriteFile(t, "log", fmt.Sprintln(len(logs))+text)), want[title]+1
		}
	}
	ingest.Ok(append([]string{"ingest", "--service", "s"}, logs...)...)
	for _, issue := range run.Issues() {
		if other := ingest.Show(issue.Id); other.Count != issue.Count || other.Kind != issue.Kind {
			t.Errorf("%s: %d from run, and %d from its logs", issue.Title, issue.Count, other.Count)
		}
	}
	// An ASan report of an abort does not say that an assertion failed.
	got := run.Titles()
	got["failed assertion in bug_assert"] += got["abort in bug_assert"]
	delete(got, "abort in bug_assert")
	// Two of the programs have a bug_assert.
	if cmp.Diff(want, got) != "" || len(run.Issues()) != len(want)+1 {
		t.Errorf("(-want +got):\n%s", cmp.Diff(want, got))
	}
}

func TestLLVMDumpIsBlamedBelowItsHandler(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	clang := []string{testprog.Tool(t, "clang"), "-fno-crash-diagnostics", "-fsyntax-only", testprog.Source("programs/crashes_clang.c")}
	y.Ok("ingest", logOf(y, append([]string{"LLVM_DISABLE_SYMBOLIZATION=1"}, clang...)...))
	if issue := y.OnlyIssue(); !strings.HasPrefix(issue.Culprit, "clang::Parser::") || issue.Service != filepath.Base(clang[0]) ||
		strings.Contains(issue.String(), "fsyntax") {
		t.Error(issue)
	}
	y = e2e.NewYard(t)
	y.Ok("ingest", testprog.LogFile(t, "older"), testprog.LogFile(t, "gpu"))
	y.WantTitles(map[string]uint64{
		"panic in ledger::balance": 1, "failed assertion in llvm::Value::replace": 1, "null dereference in billing+0x4b7": 1,
		"integer division by zero or overflow in libxul.so+0x15c8": 1,
		"data race between scale and sum":                          2, "intra-wave data race in fill": 1,
		"data race of unknown origin in 0x1a40": 1,
	})
	wave := y.Issues("--service", "unknown")
	o := wave[slices.IndexFunc(wave, func(i *events.Issue) bool { return i.Culprit == "fill" })].Latest
	if first, second := o.Stacks[0].Access, o.Stacks[1].Access; first.Thread.X != 3 || first.GetLane() != 3 || second.GetLane() != 7 ||
		first.Block == nil {
		t.Error(first, second)
	}
}

func TestBacktraceBlamesNoPrinter(t *testing.T) {
	t.Parallel()
	y, program := e2e.NewYard(t), testprog.Compile(t, "gcc", "programs/dumps.c", "-O2", "-g")
	y.Ok("ingest", logOf(y, program, "call", "exit"), logOf(y, program, "none"), logOf(y, program, "null", "exit"))
	y.WantTitles(map[string]uint64{"killed by SIGSEGV in dumps": 1, "printed stack in bug_check": 1, "killed by SIGSEGV in bug_null": 1})
}

func TestEachPrintingCountsOnce(t *testing.T) {
	t.Parallel()
	python := testprog.Tool(t, "python3.11")
	undefined := e2e.Sanitized(t, "g++", "programs/findings.cc", "undefined")
	// Two programs of a suite have the same bug, and the harness prints their output again.
	const harness = `import subprocess, sys
for test in sys.argv[1:]: sys.stderr.write(subprocess.run([test, "undefined"], capture_output=True, text=True).stderr)`
	y, other := e2e.NewYard(t), testprog.Copy(t, undefined, t.TempDir())
	y.Do("run", "--sanitizer-logs", "--", python, "-c", harness, undefined, other, other)
	y.WantTitles(map[string]uint64{"signed-integer-overflow in bug_overflow": 3, "invalid-shift in bug_shift": 3})

	// A write to a full pipe that does not block is offered again and again.
	const retrier = `import os
r, w = os.pipe2(os.O_NONBLOCK); os.dup2(w, 2); text = b"x" * 200000 + b"\na.c:1:2: runtime error: division by zero\n"
while text:
    try: text = text[os.write(2, text):]
    except BlockingIOError: os.read(r, 1 << 16)`
	y = e2e.NewYard(t)
	y.Do("run", "--sanitizer-logs", "--", python, "-c", retrier)
	y.WantTitles(map[string]uint64{"divide-by-zero in a.c:1": 1})

	// A known finding is known with its stack and without.
	for _, flags := range [][2]string{{"--sanitizer-logs", "--label=a=b"}, {"--label=a=b", "--sanitizer-logs"}} {
		y = e2e.NewYard(t)
		y.Do("run", flags[0], "--", undefined, "undefined")
		if r := e2e.NewYard(t).Do("run", flags[1], "--fail-on-new", "--known", e2e.WriteFile(t, "known", y.Ok("issues", "list", "--json")),
			"--", undefined, "undefined"); r.Status != 0 {
			t.Error(flags, r)
		}
	}
}

func TestSanitizerLogsOfASuite(t *testing.T) {
	t.Parallel()
	address := e2e.Sanitized(t, "g++", "programs/findings.cc", "address")
	undefined := e2e.Sanitized(t, "clang++", "programs/findings.cc", "undefined")
	// The harness swallows stderr, and prints one test's again.
	const harness = `"$0" leaks 2>&- & "$0" assert 2>/dev/null & "$1" undefined_then_abort >/dev/null 2>&1 &
		"$0" copy 2>&1 | awk '{ print > "/dev/stderr" }'; wait`
	y := e2e.NewYard(t).WithoutRoot()
	if r := y.Do("run", "--sanitizer-logs", "--", "sh", "-c", harness, address, undefined); r.Status != 0 {
		t.Fatal(r)
	}
	y.WantTitles(map[string]uint64{
		"memory-leak in bug_leak_array": 1, "memory-leak in bug_leak_string": 1, "failed assertion in bug_assert": 1,
		"signed-integer-overflow in bug_overflow": 1, "abort in main": 1, "heap-buffer-overflow in bug_copy": 1,
	})
	y = e2e.NewYard(t)
	y.Run("sh", "-c", harness, address, undefined)
	y.WantTitles(map[string]uint64{
		"memory-leak in bug_leak_array": 1, "memory-leak in bug_leak_string": 1, "failed assertion in bug_assert": 1,
		"signed-integer-overflow in findings.cc:38": 1, "abort in main": 1, "heap-buffer-overflow in bug_copy": 1,
	})

	// The same finding without its stack joins the same issue, whichever comes first.
	y = e2e.NewYard(t)
	y.Run(undefined, "undefined")
	y.Do("run", "--sanitizer-logs", "--", undefined, "undefined")
	if r := y.Run(address, "assert"); r.Status != 134 {
		t.Error(r)
	}
	y.WantTitles(map[string]uint64{
		"signed-integer-overflow in bug_overflow": 2, "invalid-shift in bug_shift": 2, "failed assertion in bug_assert": 1,
	})
}

func TestWatchingStderrChangesNothing(t *testing.T) {
	t.Parallel()
	y, chatter := e2e.NewYard(t).WithoutRoot(), testprog.Compile(t, "gcc", "programs/chatter.c")
	log, err := os.Create(filepath.Join(t.TempDir(), "both"))
	check(t, err)
	defer log.Close()
	cmd := y.Command("run", "--", chatter, "5000", "timer")
	cmd.Stdout, cmd.Stderr = log, log
	status := e2e.Finish(t, cmd).Status
	text, _ := os.ReadFile(log.Name())
	for i, line := range strings.Fields(string(text)) {
		if line != fmt.Sprint(i) || status != 0 {
			t.Fatalf("exit %d; line %d is %s", status, i, line)
		}
	}
	// A descendant that lives on can still write.
	dir := e2e.SharedDir(t)
	y.Ok("run", "--", "sh", "-c", `(until [ -e "$1/go" ]; do sleep 0.05; done; "$0" 2 && echo wrote) >"$1/out" 2>&1 &`, chatter, dir)
	check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o644))
	e2e.Eventually(t, "the descendant's output", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "out"))
		return string(text) == "0\n1\nwrote\n"
	})
	for _, command := range [][]string{
		{"--", testprog.Compile(t, "go", "programs/panics.go", "-race"), "survive"}, {
			"--", testprog.Compile(t, "gcc", "programs/dumps.c", "-O2", "-g"), "none",
		},
		{"--ignore-stderr", "--", testprog.Compile(t, "go", "programs/panics.go", "-race"), "nil"},
	} {
		y.Do(append([]string{"run"}, command...)...)
		if len(y.Issues()) > 0 {
			t.Errorf("%v is reported", command)
		}
	}
}

func TestIngestCountsEachReportOnce(t *testing.T) {
	t.Parallel()
	y := e2e.NewRaceYard(t)
	text := e2e.Finish(t, y.Wrapped(testprog.Compile(t, "go", "programs/panics.go", "-race"), "nil")).Stderr
	log := e2e.WriteFile(t, "app.log", text+text)
	y.Ok("ingest", log)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text + text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	testprog.Run(t, "", "gzip", "-k", log)
	for _, same := range []string{log, log + ".gz", e2e.WriteFile(t, "wide.log", string(wide))} {
		e2e.WantText(t, y.Do("ingest", same).Stderr, "ingested before")
	}
	e2e.WantText(t, y.Do("ingest", e2e.WriteFile(t, "grown.log", strings.Repeat(text, 700))).Stderr, "2 of 700 reports")
	if issue := y.OnlyIssue(); issue.Count != 700 || issue.Service != "unknown" {
		t.Errorf("%s has %d", issue.Service, issue.Count)
	}
	if r := y.Do("ingest", e2e.WriteFile(t, "clean.log", "all is well\n")); r.Status != 0 ||
		!strings.Contains(r.Stderr, "holds no report") || !strings.Contains(r.Stderr, "Rust panics") {
		t.Error(r)
	}
	r := y.Do("ingest", "/no/such/file", t.TempDir(), e2e.Faults(t), "/dev/zero", e2e.WriteFile(t, "other.log", "\n"+text))
	e2e.WantText(t, r.Stderr, "/no/such/file: no such file", "is a directory", "not a core", "/dev/zero: it is no log")
	if r.Status != 1 || y.OnlyIssue().Count != 701 {
		t.Errorf("exit %d; a bad file cost a good one", r.Status)
	}
}

func TestFollowedLogIsCountedAsItComes(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	cmd := y.Command("ingest", "-")
	in, err := cmd.StdinPipe()
	check(t, err)
	p := e2e.Start(t, cmd)
	_, err = fmt.Fprintln(in, "2020-05-06T07:08:09Z a.c:3:1: runtime error: division by zero")
	check(t, err)
	p.AwaitOutput("divide-by-zero in a.c:3")
	check(t, in.Close())
	if p.Wait() != 0 || y.OnlyIssue().FirstSeen.AsTime().Year() != 2020 {
		t.Error(y.OnlyIssue())
	}
}

func TestAnotherBuildDoesNotNameALog(t *testing.T) {
	t.Parallel()
	for _, compiler := range []string{"g++", "clang++"} {
		y := e2e.NewYard(t)
		program := testprog.Copy(t, e2e.Sanitized(t, compiler, "programs/findings.cc", "address"), t.TempDir())
		log := logOf(y, "ASAN_OPTIONS=symbolize=0", program, "use_after_free")
		testprog.Copy(t, e2e.Sanitized(t, compiler, "programs/findings.cc", "address", "-O0"), filepath.Dir(program))
		e2e.WantText(t, y.Ok("ingest", "--binary", program, log), "is of another build")
		if issue := y.OnlyIssue(); !issue.Provisional {
			t.Error(issue.Title)
		}
	}
}

func TestKernelLineIsNamedByItsBinary(t *testing.T) {
	t.Parallel()
	y, program := e2e.NewYard(t), e2e.Faults(t)
	crashed := y.Crash(program, "member")
	f := crashed.Latest.Stacks[0].Frames[0]
	var code *events.Segment
	for _, m := range crashed.Latest.Modules {
		if m.Id == f.ModuleId {
			code = m.Segments[slices.IndexFunc(m.Segments, func(s *events.Segment) bool { return s.Permissions == "r-x" })]
		}
	}
	start, size := f.RuntimeAddress-f.Address+code.Address&^4095, (code.Address%4096+code.Size+4095)&^4095
	for _, offset := range []string{"", fmt.Sprintf("%x,", f.Address-code.Address+code.FileOffset)} {
		line := fmt.Sprintf("[  12.500000] faults[77]: segfault at 190 ip %016x sp 00007ffc00000000 error 4 in faults[%s%x+%x]\n",
			f.RuntimeAddress, offset, start, size)
		y.Ok("ingest", e2e.WriteFile(t, "dmesg", "[  11.000000] lost later\n"+line))
		y.Ok("ingest", "--binary", program, e2e.WriteFile(t, "dmesg", line))
	}
	y.WantTitles(map[string]uint64{"null dereference in fault_member": 3})
}

func TestProducerPublishesRawAddresses(t *testing.T) {
	t.Parallel()
	y, program := e2e.NewYard(t), e2e.Faults(t)
	_, endpoint := y.Up()
	const bias = 0x7f0000000000
	at := map[string]string{}
	for line := range strings.Lines(testprog.Run(t, "", "nm", program)) {
		var address uint64
		var kind, name string
		if n, _ := fmt.Sscanf(line, "%x %s %s", &address, &kind, &name); n == 3 {
			at[name] = fmt.Sprint(bias + address)
		}
	}
	for _, pair := range [][2]string{{"fault_null", "fault_wild"}, {"fault_wild", "fault_null"}} {
		r := e2e.Finish(t, y.Wrapped(e2e.GoBuild(t, "./examples/producer", false), endpoint.Url, endpoint.Credentials, program,
			fmt.Sprint(bias), at[pair[0]], at[pair[1]], at["sink"]))
		if r.Status != 0 {
			t.Fatal(r)
		}
	}
	if issue := y.OnlyIssue(); !issue.Provisional || issue.Count != 2 {
		t.Error(issue)
	}
	y.Ok("symbols", "upload", program)
	y.WantTitles(map[string]uint64{"data race between fault_null and fault_wild": 2})
	if y.OnlyIssue().Latest.Location.GetName() != "sink" {
		t.Error(y.OnlyIssue().Latest.Location)
	}
}
