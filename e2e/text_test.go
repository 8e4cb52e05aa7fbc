package e2e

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

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func sanitized(t testing.TB, compiler, source, sanitizer string, flags ...string) string {
	return testprog.Compile(t, compiler, source, append([]string{"-g", "-O1", "-pthread", "-fsanitize=" + sanitizer}, flags...)...)
}

func writeFile(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// logOf runs a command without Stackyard, and returns the path of its stderr. It may begin with variables.
func (y *yard) logOf(command ...string) string {
	return writeFile(y.t, "stderr.log", finish(y.t, y.wrapped("env", command...)).stderr)
}

func (y *yard) titles() map[string]uint64 {
	titles := map[string]uint64{}
	for _, issue := range y.issues() {
		titles[issue.Title] += issue.Count
	}
	return titles
}

func (y *yard) wantTitles(want map[string]uint64) {
	y.t.Helper()
	if diff := cmp.Diff(want, y.titles()); diff != "" || len(y.issues()) != len(want) {
		y.t.Errorf("(-want +got):\n%s%s", diff, y.ok("issues", "list"))
	}
}

func (y *yard) show(id string) *events.Issue {
	return parseLines[events.Issue](y.t, y.ok("issues", "show", "--json", id))[0]
}

func tallies(all []*events.Tally) map[string]uint64 {
	counts := map[string]uint64{}
	for _, tally := range all {
		counts[tally.Value] = tally.Count
	}
	return counts
}

func TestRaceCorpusGivesFourIssues(t *testing.T) {
	t.Parallel()
	const script = `for race in $("$0" --list); do for route in 0 1 2; do for named in 0 1; do
		TSAN_OPTIONS="symbolize=$named atexit_sleep_ms=0" "$0" $race $route; done; done; done`
	run, ingest := newRaceYard(t), newYard(t)
	for _, compiler := range []string{"g++", "clang++"} {
		for _, level := range []string{"-O0", "-O2"} {
			program := sanitized(t, compiler, "corpus/races.cc", "thread", level)
			run.do("run", "--service", "races", "--", "sh", "-c", script, program)
			printed, _ := exec.Command("sh", "-c", script, program).CombinedOutput() // a race makes it fail
			own := run.ok("issues", "show", run.issues()[0].Id)
			// The log holds Stackyard's own reports too, which must not count.
			flags := map[string][]string{"g++": {"--binary", program}}[compiler]
			if ingest.ok(slices.Concat([]string{"ingest", writeFile(t, "log", own+string(printed)+own)}, flags)...); compiler == "clang++" {
				ingest.ok("symbols", "upload", program)
			}
		}
	}
	for _, y := range []*yard{run, ingest} {
		y.wantTitles(map[string]uint64{
			"data race between bug_global_counter and reset_counter": 24, "data race between bug_heap_field and check_expiry": 24,
			"data race between bug_stack_slot and print_total": 24, "data race between bug_buffer_copy and clear_token": 24,
		})
	}
	issues := run.issues()
	global := run.show(issues[slices.IndexFunc(issues, func(i *events.Issue) bool { return i.Culprit == "bug_global_counter" })].Id)
	if l := global.Latest.Location; l.GetName() != "request_count" || l.GetSize() != 8 || global.Kind != events.Kind_KIND_RACE || ingest.show(global.Id).Count != 24 {
		t.Errorf("%v at %v", global.Kind, l)
	}
	if diff := cmp.Diff(map[string]uint64{"races.cc:25 and races.cc:26": 24}, tallies(global.Breakdown.Sites)); diff != "" {
		t.Error(diff)
	}
}

func TestPrintedFailuresGroupAlikeFromRunAndIngest(t *testing.T) {
	t.Parallel()
	type command = []string
	panics, unwraps := testprog.Compile(t, "go", "programs/panics.go", "-race"), testprog.Compile(t, "rustc", "programs/unwraps.rs", "-g")
	aborting := testprog.Compile(t, "rustc", "programs/unwraps.rs", "-g", "-Cpanic=abort")
	cases := map[string][]command{
		"null dereference in main.bugNil":                 {{panics, "nil"}, {"GOTRACEBACK=crash", panics, "nil"}},
		"panic in main.(*store).bugIndex":                 {{panics, "index"}, {"GOTRACEBACK=crash", panics, "index"}},
		"panic in main.bugLibrary":                        {{panics, "library"}},
		"panic in main.bugAgain":                          {{panics, "again"}},
		"fatal error in main.bugUnlock":                   {{panics, "unlock"}},
		"data race between main.bugWrite and main.main":   {{"GORACE=atexit_sleep_ms=0", panics, "race"}},
		"panic in unwraps::bug_unwrap":                    {{unwraps, "unwrap"}, {aborting, "unwrap"}, {"RUST_BACKTRACE=1", aborting, "unwrap"}, {"RUST_BACKTRACE=full", unwraps, "unwrap"}},
		"panic in unwraps::bug_compare":                   {{"RUST_BACKTRACE=1", unwraps, "thread"}},
		"use-of-uninitialized-value in bug_uninitialized": {{sanitized(t, "clang++", "programs/findings.cc", "memory"), "uninitialized"}},
	}
	for _, flags := range [][]string{{"-O2"}, {"-O0", "-rdynamic", "-no-pie"}} {
		for _, end := range []string{"raise", "exit"} {
			cases["failed assertion in bug_assert"] = append(cases["failed assertion in bug_assert"], command{testprog.Compile(t, "gcc", "programs/dumps.c", append(flags, "-g")...), "assert", end})
		}
	}
	for _, compiler := range []string{"g++", "clang++"} {
		address := sanitized(t, compiler, "programs/findings.cc", "address")
		for bug, title := range map[string]string{
			"use_after_free": "heap-use-after-free in bug_use_after_free", "double_free": "double-free in bug_double_free", "copy": "heap-buffer-overflow in bug_copy",
			"inlined": "heap-buffer-overflow in shop::Cart::bug_inlined", "null": "null dereference in bug_null", "recursion": "stack overflow in bug_recursion",
		} {
			cases[title] = append(cases[title], command{address, bug}, command{"ASAN_OPTIONS=symbolize=0:abort_on_error=1", "timeout", "60", address, bug})
		}
		cases["failed assertion in bug_assert"] = append(cases["failed assertion in bug_assert"], command{"ASAN_OPTIONS=handle_abort=1", address, "assert"})
		cases["lock-order-inversion in lock_both"] = append(cases["lock-order-inversion in lock_both"],
			command{"TSAN_OPTIONS=halt_on_error=1:abort_on_error=1", sanitized(t, compiler, "programs/findings.cc", "thread"), "lock_order"})
	}
	run, ingest, want := newYard(t), newYard(t), map[string]uint64{}
	var logs []string
	for title, commands := range cases {
		for _, c := range commands {
			// What is printed around a report tells two copies of it apart.
			text := run.do(append([]string{"run", "--service", "s", "--", "env"}, c...)...).stderr
			logs, want[title] = append(logs, writeFile(t, "log", fmt.Sprintln(len(logs))+text)), want[title]+1
		}
	}
	ingest.ok(append([]string{"ingest", "--service", "s"}, logs...)...)
	for _, issue := range run.issues() {
		if other := ingest.show(issue.Id); other.Count != issue.Count || other.Kind != issue.Kind {
			t.Errorf("%s: %d from run, and %d from its logs", issue.Title, issue.Count, other.Count)
		}
	}
	// An ASan report of an abort does not say that an assertion failed.
	got := run.titles()
	got["failed assertion in bug_assert"] += got["abort in bug_assert"]
	if delete(got, "abort in bug_assert"); cmp.Diff(want, got) != "" || len(run.issues()) != len(want) {
		t.Errorf("(-want +got):\n%s", cmp.Diff(want, got))
	}
}

func TestLLVMDumpIsBlamedBelowItsHandler(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	clang := []string{testprog.Tool(t, "clang"), "-fno-crash-diagnostics", "-fsyntax-only", testprog.Source("programs/crashes_clang.c")}
	y.ok("ingest", y.logOf(append([]string{"LLVM_DISABLE_SYMBOLIZATION=1"}, clang...)...))
	if issue := y.onlyIssue(); !strings.HasPrefix(issue.Culprit, "clang::Parser::") || issue.Service != filepath.Base(clang[0]) || strings.Contains(issue.String(), "fsyntax") {
		t.Error(issue)
	}
	y = newYard(t)
	y.ok("ingest", testprog.Source("logs/older.txt"), testprog.Source("logs/gpu.txt"))
	y.wantTitles(map[string]uint64{
		"panic in ledger::balance": 1, "failed assertion in llvm::Value::replace": 1, "null dereference in billing+0x4b7": 1,
		"integer division by zero or overflow in libxul.so+0x15c8": 1,
		"data race between scale and sum":                          2, "intra-wave data race in fill": 1, "data race of unknown origin in 0x1a40": 1,
	})
	wave := y.issues("--service", "unknown")
	o := wave[slices.IndexFunc(wave, func(i *events.Issue) bool { return i.Culprit == "fill" })].Latest
	if first, second := o.Stacks[0].Access, o.Stacks[1].Access; first.Thread.X != 3 || first.GetLane() != 3 || second.GetLane() != 7 || first.Block == nil {
		t.Error(first, second)
	}
}

func TestBacktraceBlamesNoPrinter(t *testing.T) {
	t.Parallel()
	y, program := newYard(t), testprog.Compile(t, "gcc", "programs/dumps.c", "-O2", "-g")
	y.ok("ingest", y.logOf(program, "call", "exit"), y.logOf(program, "none"), y.logOf(program, "null", "exit"))
	y.wantTitles(map[string]uint64{"killed by SIGSEGV in dumps": 1, "printed stack in bug_check": 1, "killed by SIGSEGV in bug_null": 1})
}

func TestEachPrintingCountsOnce(t *testing.T) {
	t.Parallel()
	python, undefined := testprog.Tool(t, "python3.11"), sanitized(t, "g++", "programs/findings.cc", "undefined")
	// Two programs of a suite have the same bug, and the harness prints their output again.
	const harness = `import subprocess, sys
for test in sys.argv[1:]: sys.stderr.write(subprocess.run([test, "undefined"], capture_output=True, text=True).stderr)`
	y, other := newYard(t), testprog.Copy(t, undefined, t.TempDir())
	y.do("run", "--sanitizer-logs", "--", python, "-c", harness, undefined, other, other)
	y.wantTitles(map[string]uint64{"signed-integer-overflow in bug_overflow": 3, "invalid-shift in bug_shift": 3})

	// A write to a full pipe that does not block is offered again and again.
	const retrier = `import os
r, w = os.pipe2(os.O_NONBLOCK); os.dup2(w, 2); text = b"x" * 200000 + b"\na.c:1:2: runtime error: division by zero\n"
while text:
    try: text = text[os.write(2, text):]
    except BlockingIOError: os.read(r, 1 << 16)`
	y = newYard(t)
	y.do("run", "--sanitizer-logs", "--", python, "-c", retrier)
	y.wantTitles(map[string]uint64{"divide-by-zero in a.c:1": 1})

	// A known finding is known with its stack and without.
	for _, flags := range [][2]string{{"--sanitizer-logs", "--label=a=b"}, {"--label=a=b", "--sanitizer-logs"}} {
		y = newYard(t)
		y.do("run", flags[0], "--", undefined, "undefined")
		if r := newYard(t).do("run", flags[1], "--fail-on-new", "--known", writeFile(t, "known", y.ok("issues", "list", "--json")), "--", undefined, "undefined"); r.status != 0 {
			t.Error(flags, r)
		}
	}
}

func TestSanitizerLogsOfASuite(t *testing.T) {
	t.Parallel()
	address, undefined := sanitized(t, "g++", "programs/findings.cc", "address"), sanitized(t, "clang++", "programs/findings.cc", "undefined")
	// The harness swallows stderr, and prints one test's again.
	const harness = `"$0" leaks 2>&- & "$0" assert 2>/dev/null & "$1" undefined_then_abort >/dev/null 2>&1 &
		"$0" copy 2>&1 | awk '{ print > "/dev/stderr" }'; wait`
	y := newYard(t).withoutRoot()
	if r := y.do("run", "--sanitizer-logs", "--", "sh", "-c", harness, address, undefined); r.status != 0 {
		t.Fatal(r)
	}
	y.wantTitles(map[string]uint64{
		"memory-leak in bug_leak_array": 1, "memory-leak in bug_leak_string": 1, "failed assertion in bug_assert": 1,
		"signed-integer-overflow in bug_overflow": 1, "abort in main": 1, "heap-buffer-overflow in bug_copy": 1,
	})
	y = newYard(t)
	y.run("sh", "-c", harness, address, undefined)
	y.wantTitles(map[string]uint64{"failed assertion in bug_assert": 1, "abort in main": 1, "heap-buffer-overflow in bug_copy": 1})

	// The same finding without its stack joins the same issue, whichever comes first.
	y = newYard(t)
	y.run(undefined, "undefined")
	y.do("run", "--sanitizer-logs", "--", undefined, "undefined")
	if r := y.run(address, "assert"); r.status != 134 {
		t.Error(r)
	}
	y.wantTitles(map[string]uint64{"signed-integer-overflow in bug_overflow": 2, "invalid-shift in bug_shift": 2, "failed assertion in bug_assert": 1})
}

func TestWatchingStderrChangesNothing(t *testing.T) {
	t.Parallel()
	y, chatter := newYard(t).withoutRoot(), testprog.Compile(t, "gcc", "programs/chatter.c")
	log, err := os.Create(filepath.Join(t.TempDir(), "both"))
	check(t, err)
	defer log.Close()
	cmd := y.command("run", "--", chatter, "5000", "timer")
	cmd.Stdout, cmd.Stderr = log, log
	status := finish(t, cmd).status
	text, _ := os.ReadFile(log.Name())
	for i, line := range strings.Fields(string(text)) {
		if line != fmt.Sprint(i) || status != 0 {
			t.Fatalf("exit %d; line %d is %s", status, i, line)
		}
	}
	// A descendant that lives on can still write.
	dir := sharedDir(t)
	y.ok("run", "--", "sh", "-c", `(until [ -e "$1/go" ]; do sleep 0.05; done; "$0" 2 && echo wrote) >"$1/out" 2>&1 &`, chatter, dir)
	check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o644))
	eventually(t, "the descendant's output", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "out"))
		return string(text) == "0\n1\nwrote\n"
	})
	for _, command := range [][]string{
		{"--", testprog.Compile(t, "go", "programs/panics.go", "-race"), "survive"}, {"--", testprog.Compile(t, "gcc", "programs/dumps.c", "-O2", "-g"), "none"},
		{"--ignore-stderr", "--", testprog.Compile(t, "go", "programs/panics.go", "-race"), "nil"},
	} {
		if y.do(append([]string{"run"}, command...)...); len(y.issues()) > 0 {
			t.Errorf("%v is reported", command)
		}
	}
}

func TestIngestCountsEachReportOnce(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	text := finish(t, y.wrapped(testprog.Compile(t, "go", "programs/panics.go", "-race"), "nil")).stderr
	log := writeFile(t, "app.log", text+text)
	y.ok("ingest", log)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text + text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	testprog.Run(t, "", "gzip", "-k", log)
	for _, same := range []string{log, log + ".gz", writeFile(t, "wide.log", string(wide))} {
		wantText(t, y.do("ingest", same).stderr, "ingested before")
	}
	wantText(t, y.do("ingest", writeFile(t, "grown.log", strings.Repeat(text, 700))).stderr, "2 of 700 reports")
	if issue := y.onlyIssue(); issue.Count != 700 || issue.Service != "unknown" {
		t.Errorf("%s has %d", issue.Service, issue.Count)
	}
	if r := y.do("ingest", writeFile(t, "clean.log", "all is well\n")); r.status != 0 || !strings.Contains(r.stderr, "holds no report") || !strings.Contains(r.stderr, "Rust panics") {
		t.Error(r)
	}
	r := y.do("ingest", "/no/such/file", t.TempDir(), faults(t), "/dev/zero", writeFile(t, "other.log", "\n"+text))
	wantText(t, r.stderr, "/no/such/file: no such file", "is a directory", "not a core", "/dev/zero: it is no log")
	if r.status != 1 || y.onlyIssue().Count != 701 {
		t.Errorf("exit %d; a bad file cost a good one", r.status)
	}
}

func TestFollowedLogIsCountedAsItComes(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	cmd := y.command("ingest", "-")
	in, err := cmd.StdinPipe()
	check(t, err)
	p := start(t, cmd)
	_, err = fmt.Fprintln(in, "2020-05-06T07:08:09Z a.c:3:1: runtime error: division by zero")
	check(t, err)
	p.awaitOutput("divide-by-zero in a.c:3")
	if check(t, in.Close()); p.wait() != 0 || y.onlyIssue().FirstSeen.AsTime().Year() != 2020 {
		t.Error(y.onlyIssue())
	}
}

func TestAnotherBuildDoesNotNameALog(t *testing.T) {
	t.Parallel()
	for _, compiler := range []string{"g++", "clang++"} {
		y := newYard(t)
		program := testprog.Copy(t, sanitized(t, compiler, "programs/findings.cc", "address"), t.TempDir())
		log := y.logOf("ASAN_OPTIONS=symbolize=0", program, "use_after_free")
		testprog.Copy(t, sanitized(t, compiler, "programs/findings.cc", "address", "-O0"), filepath.Dir(program))
		wantText(t, y.ok("ingest", "--binary", program, log), "is of another build")
		if issue := y.onlyIssue(); !issue.Provisional {
			t.Error(issue.Title)
		}
	}
}

func TestKernelLineIsNamedByItsBinary(t *testing.T) {
	t.Parallel()
	y, program := newYard(t), faults(t)
	crashed := y.crash(program, "member")
	f := crashed.Latest.Stacks[0].Frames[0]
	var code *events.Segment
	for _, m := range crashed.Latest.Modules {
		if m.Id == f.ModuleId {
			code = m.Segments[slices.IndexFunc(m.Segments, func(s *events.Segment) bool { return s.Permissions == "r-x" })]
		}
	}
	start, size := f.RuntimeAddress-f.Address+code.Address&^4095, (code.Address%4096+code.Size+4095)&^4095
	for _, offset := range []string{"", fmt.Sprintf("%x,", f.Address-code.Address+code.FileOffset)} {
		line := fmt.Sprintf("[  12.500000] faults[77]: segfault at 190 ip %016x sp 00007ffc00000000 error 4 in faults[%s%x+%x]\n", f.RuntimeAddress, offset, start, size)
		y.ok("ingest", writeFile(t, "dmesg", "[  11.000000] lost later\n"+line))
		y.ok("ingest", "--binary", program, writeFile(t, "dmesg", line))
	}
	y.wantTitles(map[string]uint64{"null dereference in fault_member": 3})
}

func TestProducerPublishesRawAddresses(t *testing.T) {
	t.Parallel()
	y, program := newYard(t), faults(t)
	_, endpoint := y.up()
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
		r := finish(t, y.wrapped(goBuild(t, "./examples/producer", false), endpoint.Url, endpoint.Credentials, program, fmt.Sprint(bias), at[pair[0]], at[pair[1]], at["sink"]))
		if r.status != 0 {
			t.Fatal(r)
		}
	}
	if issue := y.onlyIssue(); !issue.Provisional || issue.Count != 2 {
		t.Error(issue)
	}
	y.ok("symbols", "upload", program)
	if y.wantTitles(map[string]uint64{"data race between fault_null and fault_wild": 2}); y.onlyIssue().Latest.Location.GetName() != "sink" {
		t.Error(y.onlyIssue().Latest.Location)
	}
}
